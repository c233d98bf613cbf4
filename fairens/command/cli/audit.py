"""`fairens audit`."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from fairens.command.cli.flags import FORMATS, command, positive, whole
from fairens.errors import InputError
from fairens.intake import Reading

_CRITERION_HELP = (
    "equalized_odds (default), demographic_parity, equal_opportunity, predictive_equality, "
    "average_odds or term_by_term"
)
_COST_HELP = "what an error costs, as in fn=9, fp=2 or TRUE:DECISION=9; the others cost 1"
_ALWAYS = ("criterion", "tolerance", "confidence", "loss", "resamples", "seed")
_IF_GIVEN = ("costs", "budget", "min_ratio", "min_recall", "no_harm", "blind")


def add_commands(commands: Any) -> None:
    """Add these commands to the parser."""
    audit = command(
        commands, "audit", _audit, "audit your own ensemble, from a file of its predictions"
    )
    add = audit.add_argument
    add("file", type=Path, metavar="FILE", help="CSV, TSV (also compressed), Parquet, xlsx or npz")
    add("--out", type=Path, required=True, metavar="DIR", help="where the report is written")
    add("--tables-only", action="store_true", help="skip the page, the figures and the rules")
    add("--fail-above", type=share, metavar="GAP", help="exit with 3 if a gap is above this")
    add("--resamples", type=positive, default=1000, metavar="N", help="of the bootstrap (1000)")
    add("--seed", type=whole, default=0, metavar="N", help="of the split and the bootstrap (0)")
    add("--format", choices=FORMATS, action="append", default=[], help="also save in this format")
    Reading.add_flags(audit)
    add = audit.add_argument_group("the repair").add_argument
    add("--criterion", default="equalized_odds", metavar="NAME", help=_CRITERION_HELP)
    add("--tolerance", type=float, default=0.05, metavar="X", help="the widest gap allowed (0.05)")
    add("--confidence", type=float, metavar="X", help="such as 0.95: keep the gap on new data too")
    add("--loss", default="unweighted", metavar="NAME", help="unweighted, weighted or balanced")
    add("--cost", dest="costs", action="append", metavar="ERROR=X", help=_COST_HELP)
    add("--budget", type=float, metavar="SHARE", help="at most this share is decided positive")
    add("--min-ratio", type=float, metavar="R", help="of the lowest group's rate to the highest's")
    add("--min-recall", type=float, metavar="R", help="the least true positive rate of any group")
    add("--no-harm", action="store_const", const=True, help="no group's true positive rate falls")
    add("--blind", action="store_const", const=True, help="decide without a person's group")


def share(text: str) -> float:
    """A number from 0 to 1, for argparse."""
    if not 0 <= float(text) <= 1:
        raise ValueError(text)
    return float(text)


def _audit(arguments: Namespace) -> int:
    from fairens.command.report import build

    given, reading = vars(arguments), Reading.from_flags(arguments)
    options = {name: given[name] for name in _ALWAYS}
    options |= {name: given[name] for name in _IF_GIVEN if given[name] is not None}
    out, tables_only, limit = arguments.out, arguments.tables_only, arguments.fail_above
    outcome = build.audit(arguments.file, reading, out, options, tables_only, arguments.format)
    print(outcome.text)
    if limit is not None:
        if failures := build.failures(outcome.report, arguments.criterion, limit):
            print(*(f"Failed: {line}" for line in failures), sep="\n", file=sys.stderr)
            return 3
        print(f"Passed: no gap in {arguments.criterion} is above {limit:g}.")
    if outcome.unmet:
        raise InputError("The audit is written, but lacks a rule that you asked for: see the note.")
    return 0
