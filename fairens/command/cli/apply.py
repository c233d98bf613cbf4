"""`fairens apply`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from fairens.command.cli.flags import command, whole
from fairens.intake import Reading

_NOT_TO_DECIDE = (
    *("label", "positive", "split", "fit_on"),
    *("threshold", "weight", "cluster", "favourable"),
)


def add_commands(commands: Any) -> None:
    """Add these commands to the parser."""
    apply = command(commands, "apply", _apply, "add a saved rule's decisions to a table")
    add = apply.add_argument
    add("rule", type=Path, metavar="RULE", help="a rule's JSON file")
    add("file", type=Path, metavar="FILE", help="CSV, TSV (also compressed), Parquet, xlsx or npz")
    add("--out", type=Path, required=True, metavar="FILE", help="CSV, TSV, Parquet or xlsx")
    add("--seed", type=whole, metavar="N", help="of the decisions (default: the rule's own)")
    add("--places", type=whole, metavar="N", help="at most this many positive decisions")
    Reading.add_flags(apply, without=_NOT_TO_DECIDE)


def _apply(arguments: Namespace) -> None:
    from fairens.command.apply import apply

    flags = Reading.from_flags(arguments)
    options = arguments.seed, arguments.places
    print(apply(arguments.rule, arguments.file, arguments.out, flags, *options))
