"""The `fairens` command. Each subcommand imports what it needs only when it runs."""

import io
import signal
import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Sequence

import fairens
from fairens.command.cli import audit, data, notebooks
from fairens.errors import InputError, NotebookFailed, as_flag, spelling


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. A notebook that fails exits with 1, bad input with 2, an alarm with 3."""
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names that the terminal cannot show
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that either signal cleans up
    try:
        with warnings.catch_warnings(), spelling(as_flag):
            warnings.showwarning = lambda message, *_: print(f"Note: {message}", file=sys.stderr)
            return arguments.command(arguments) or 0
    except (InputError, NotebookFailed, OSError) as error:
        print(f"fairens: {error}", file=sys.stderr)
        return 1 if isinstance(error, NotebookFailed) else 2
    except KeyboardInterrupt:
        print("fairens: interrupted.", file=sys.stderr)
        return 130


def parser() -> ArgumentParser:
    """Every command and its options."""
    top = ArgumentParser(prog="fairens", description=fairens.__doc__.partition("\n")[0])
    top.add_argument("--version", action="version", version=f"fairens {fairens.__version__}")
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    for module in (notebooks, audit, data):
        module.add_commands(commands)
    return top
