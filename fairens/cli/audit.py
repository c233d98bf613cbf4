"""`fairens audit`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from fairens.cli.flags import FORMATS, command, positive, whole
from fairens.datasets.tables.reading import Reading

CRITERIA = (
    "equalized_odds (default), demographic_parity, equal_opportunity, average_odds or term_by_term"
)


def add_commands(commands: Any) -> None:
    """Add these commands to the parser."""
    audit = command(
        commands, "audit", _audit, "audit your own ensemble, from a file of its predictions"
    )
    add = audit.add_argument
    add("file", type=Path, metavar="FILE", help="CSV, TSV (also gzipped), Parquet, xlsx or npz")
    add("--out", type=Path, required=True, metavar="DIR", help="where the report is written")
    add("--tables-only", action="store_true", help="skip the page, the figures and the rules")
    add("--resamples", type=positive, default=1000, metavar="N", help="of the bootstrap (1000)")
    add("--seed", type=whole, default=0, metavar="N", help="of the split and the bootstrap (0)")
    add("--format", choices=FORMATS, action="append", default=[], help="also save in this format")
    Reading.add_flags(audit)
    add = audit.add_argument_group("the repair").add_argument
    add("--criterion", default="equalized_odds", metavar="NAME", help=CRITERIA)
    add("--tolerance", type=float, default=0.05, metavar="X", help="the widest gap allowed (0.05)")
    add("--confidence", type=float, metavar="X", help="such as 0.95: keep the gap on new data too")
    add("--loss", default="unweighted", metavar="NAME", help="unweighted, weighted or balanced")


def _audit(arguments: Namespace) -> None:
    from fairens.report.build import audit

    names = ("criterion", "tolerance", "confidence", "loss", "resamples", "seed")
    options = {name: getattr(arguments, name) for name in names}
    reading = Reading.from_flags(arguments)
    tables_only, formats = arguments.tables_only, arguments.format
    print(audit(arguments.file, reading, arguments.out, options, tables_only, formats))
