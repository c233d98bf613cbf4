"""`fairens check`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from fairens.command.cli.flags import command
from fairens.intake import Reading


def add_commands(commands: Any) -> None:
    """Add this command to the parser."""
    text = "test a saved rule's promise on new batches, and look for drift; an alarm exits with 3"
    check = command(commands, "check", _check, text)
    add = check.add_argument
    add("rule", type=Path, metavar="RULE", help="a rule's JSON file")
    add("files", type=Path, nargs="+", metavar="FILE", help="a table for each batch, oldest first")
    add("--decisions", default="", metavar="COL", help="judge the decisions really made")
    add("--out", type=Path, metavar="DIR", help="write a table and a chart over time")
    add("--strict", action="store_true", help="exit with 4 if a promise could not be judged")
    Reading.add_flags(check, without=("positive", "split", "fit_on", "threshold", "favourable"))


def _check(arguments: Namespace) -> int:
    from fairens.api.estimators import load_rule
    from fairens.command import check

    rule, flags = load_rule(arguments.rule), Reading.from_flags(arguments)
    found = check.check_files(rule, arguments.files, flags, arguments.decisions)
    print(found)
    if arguments.out:
        check.write(rule, found, arguments.out)
        print(f"Wrote {check.TABLE} and {check.CHART} to {arguments.out}.")
    if not found.passed:
        return 3
    return 4 if arguments.strict and found.unjudged else 0
