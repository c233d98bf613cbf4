"""The commands on a user's own predictions: `fairens audit`, `apply` and `check`."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from fairens.command.cli.flags import FORMATS, command, positive, whole
from fairens.errors import InputError
from fairens.intake import Reading
from fairens.postprocess.goal import Goal

_FILE_HELP = "CSV, TSV (also compressed), Parquet, xlsx or npz"
_COST_HELP = "what an error costs, as in fn=9, fp=2 or TRUE:DECISION=9; the others cost 1"
_REFERENCE_HELP = "the group that adverse impact is measured against (the most selected)"
_SETTLED_BY_THE_RULE = ("positive", "split", "fit_on", "threshold", "favourable")


def add_commands(commands: Any) -> None:
    """Add these commands to the parser."""
    text = "audit your own ensemble, from a file of its predictions"
    audit = command(commands, "audit", _audit, text)
    add = audit.add_argument
    add("file", type=Path, metavar="FILE", help=_FILE_HELP)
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
    repair.add_argument("--cost", action="append", metavar="ERROR=X", help=_COST_HELP)

    apply = command(commands, "apply", _apply, "add a saved rule's decisions to a table")
    add = apply.add_argument
    add("rule", type=Path, metavar="RULE", help="a rule's JSON file")
    add("file", type=Path, metavar="FILE", help=_FILE_HELP)
    add("--out", type=Path, required=True, metavar="FILE", help="CSV, TSV, Parquet or xlsx")
    add("--seed", type=whole, metavar="N", help="of the decisions (default: the rule's own)")
    add("--places", type=whole, metavar="N", help="at most this many positive decisions")
    Reading.add_flags(apply, without=(*_SETTLED_BY_THE_RULE, "label", "weight", "cluster"))

    text = "test a saved rule's promise on new batches, and look for drift; an alarm exits with 3"
    check = command(commands, "check", _check, text)
    add = check.add_argument
    add("rule", type=Path, metavar="RULE", help="a rule's JSON file")
    add("files", type=Path, nargs="+", metavar="FILE", help="a table for each batch, oldest first")
    add("--decisions", default="", metavar="COL", help="judge the decisions really made")
    add("--out", type=Path, metavar="DIR", help="write a table and a chart over time")
    add("--strict", action="store_true", help="exit with 4 if a promise could not be judged")
    Reading.add_flags(check, without=_SETTLED_BY_THE_RULE)


def share(text: str) -> float:
    """A number from 0 to 1, for argparse."""
    if not 0 <= float(text) <= 1:
        raise ValueError(text)
    return float(text)


def _audit(arguments: Namespace) -> int:
    from fairens.command.report import build
    from fairens.command.report.options import Options

    options = Options(
        arguments.file,
        Reading.from_flags(arguments),
        repair=Goal.from_flags(arguments),
        costs=arguments.cost or (),
        reference=arguments.reference or (),
        resamples=arguments.resamples,
        seed=arguments.seed,
        tables_only=arguments.tables_only,
        formats=arguments.format,
    )
    facts, limit = build.audit(options, arguments.out), arguments.fail_above
    if limit is not None:
        if failures := facts.failures(limit):
            print(*(f"Failed: {line}" for line in failures), sep="\n", file=sys.stderr)
            return 3
        print(f"Passed: no gap in {options.goal.criterion} is above {limit:g}.")
    if facts.refusals and options.goal.constraints[1:]:
        raise InputError("The audit is written, but lacks a rule that you asked for: see the note.")
    return 0


def _apply(arguments: Namespace) -> None:
    from fairens.command.apply import apply

    flags = Reading.from_flags(arguments)
    options = arguments.seed, arguments.places
    print(apply(arguments.rule, arguments.file, arguments.out, flags, *options))


def _check(arguments: Namespace) -> int:
    from fairens.api.estimators import load_rule
    from fairens.command import check

    rule, flags = load_rule(arguments.rule), Reading.from_flags(arguments)
    result = check.check_files(rule, arguments.files, flags, arguments.decisions)
    print(result)
    if arguments.out:
        check.write(rule, result, arguments.out)
        print(f"Wrote {check.TABLE} and {check.CHART} to {arguments.out}.")
    if not result.passed:
        return 3
    return 4 if arguments.strict and result.unjudged else 0
