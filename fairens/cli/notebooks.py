"""`fairens run`, `sync` and `student`."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from fairens.cli.flags import FORMATS, command, positive
from fairens.errors import InputError

PROFILES = ("smoke", "quick", "faces", "paper")


def add_commands(commands: Any) -> None:
    """Add these commands to the parser."""
    add = command(commands, "run", _run, "execute notebooks and save their figures").add_argument
    add("names", nargs="*", metavar="NOTEBOOK", help="numbers or names, such as 01 04")
    add("--profile", choices=PROFILES, help="which studies, at which size (default: quick)")
    add("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="a parameter")
    add("--out", type=Path, metavar="DIR", help="where notebooks/ and figures/ are written")
    add("--scheduler", metavar="ADDRESS", help="train on this Dask cluster")
    add("--format", choices=FORMATS, action="append", default=[], help="also save in this format")
    add("--strict", action="store_true", help="exit with 1 if a notebook's claim is false")
    add("--jobs", type=positive, metavar="N", help="notebooks at once (default: cores, up to 4)")

    add = command(
        commands, "sync", _sync, "copy edits between each notebook's .py and .ipynb"
    ).add_argument
    add("names", nargs="*", metavar="NOTEBOOK")
    add("--take", choices=("py", "ipynb"), help="keep this side and overwrite the other")

    add = command(
        commands, "student", _student, "copy the notebooks without their solutions"
    ).add_argument
    add("--out", type=Path, default=Path("student"), metavar="DIR", help="default: student")


def _run(arguments: Namespace) -> int:
    from fairens.run.batch import run

    out, false = run(
        arguments.names,
        profile=arguments.profile,
        given=dict(arguments.p),
        out=arguments.out,
        scheduler=arguments.scheduler,
        formats=arguments.format,
        at_once=arguments.jobs,
    )
    print(f"Wrote {out / 'notebooks'} and {out / 'figures'}.")
    for claim in false:
        print(f"Not so in {claim}", file=sys.stderr)
    return int(arguments.strict and bool(false))


def _sync(arguments: Namespace) -> None:
    from fairens.run import pairs

    if arguments.take and not arguments.names:
        raise InputError("--take overwrites edits, so name the notebooks that it applies to.")
    for path in pairs.find(Path("notebooks"), arguments.names):
        if side := pairs.sync(path, arguments.take):
            print(f"{path.stem}: took the .{side}")


def _student(arguments: Namespace) -> None:
    from fairens.run.student import write_copy

    for path, is_new in write_copy(arguments.out).items():
        print(f"Wrote {path}" if is_new else f"Kept {path}, which may hold a student's work")
