"""`fairens data`."""

from argparse import Namespace
from typing import Any

from fairens.command.cli.flags import command


def add_commands(commands: Any) -> None:
    """Add these commands to the parser."""
    data = command(commands, "data", None, "list or download data sets")
    actions = data.add_subparsers(required=True, metavar="ACTION")
    actions.add_parser("list", help="what is present, and how to get the rest").set_defaults(
        command=_list
    )
    download = actions.add_parser("download", help="fetch one data set into FAIRENS_DATA")
    download.add_argument("name", metavar="NAME")
    download.set_defaults(command=_download)


def _list(arguments: Namespace) -> None:
    from fairens.datasets import catalog

    print(catalog.describe())


def _download(arguments: Namespace) -> None:
    from fairens.datasets import catalog

    print(*catalog.download(arguments.name), sep="\n")
