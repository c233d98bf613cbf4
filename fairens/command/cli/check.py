"""`fairens check`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from fairens.command.cli.flags import command
from fairens.intake import Reading


def add_commands(commands: Any) -> None:
    """Add this command to the parser."""
    text = "test a saved rule's promise on a new batch, and look for drift; an alarm exits with 3"
    check = command(commands, "check", _check, text)
    check.add_argument("rule", type=Path, metavar="RULE", help="a rule's JSON file")
    check.add_argument("file", type=Path, metavar="FILE", help="a table, with --label or without")
    Reading.add_flags(check, without=("positive", "split", "fit_on", "threshold", "favourable"))


def _check(arguments: Namespace) -> int:
    from fairens.api.check import check
    from fairens.api.estimators import load_rule
    from fairens.command import batch

    rule = load_rule(arguments.rule)
    rows = batch.read(rule, arguments.file, Reading.from_flags(arguments))
    others = dict(sample_weight=rows.weights, proxy=rows.proxy, clusters=rows.clusters)
    found = check(rule, rows.values, rows.labels, sensitive_features=rows.groups, **others)
    print(found)
    return 0 if found.passed else 3
