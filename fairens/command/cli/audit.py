"""`fairens audit`."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from fairens.command.cli.flags import FORMATS, command, positive, whole
from fairens.errors import InputError
from fairens.intake import Reading
from fairens.postprocess.goal import Goal

_COST_HELP = "what an error costs, as in fn=9, fp=2 or TRUE:DECISION=9; the others cost 1"
_REFERENCE_HELP = "the group that adverse impact is measured against (the most selected)"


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
    add("--reference", action="append", metavar="COL=GROUP", help=_REFERENCE_HELP)
    Reading.add_flags(audit)
    repair = audit.add_argument_group("the repair")
    Goal.add_flags(repair, criterion="equalized_odds", tolerance=0.05, loss="unweighted")
    repair.add_argument("--cost", dest="costs", action="append", metavar="ERROR=X", help=_COST_HELP)


def share(text: str) -> float:
    """A number from 0 to 1, for argparse."""
    if not 0 <= float(text) <= 1:
        raise ValueError(text)
    return float(text)


def _audit(arguments: Namespace) -> int:
    from fairens.command.report import build

    wished = Goal.from_flags(arguments)
    goal, limit, reading = Goal(**wished), arguments.fail_above, Reading.from_flags(arguments)
    others = {
        name: getattr(arguments, name) for name in ("resamples", "seed", "costs", "reference")
    }
    options = {"confidence": None} | wished | {k: v for k, v in others.items() if v is not None}
    how = (arguments.out, options, arguments.tables_only, arguments.format)
    verdicts = build.audit(arguments.file, reading, *how)
    if limit is not None:
        if failures := build.failures(verdicts, limit):
            print(*(f"Failed: {line}" for line in failures), sep="\n", file=sys.stderr)
            return 3
        print(f"Passed: no gap in {goal.criterion} is above {limit:g}.")
    has_rule = (verdicts["decided_by"] == "rule").groupby(verdicts["attribute"]).any()
    if goal.wishes[1:] and not (arguments.tables_only or has_rule.all()):
        raise InputError("The audit is written, but lacks a rule that you asked for: see the note.")
    return 0
