"""`fairens run`, `sync` and `student`."""

import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import Any

from fairens.command.cli.flags import FORMATS, command, positive
from fairens.errors import InputError

PROFILES = ("smoke", "quick", "faces", "pretrained", "paper")


def add_commands(commands: Any) -> None:
    """Add these commands to the parser."""
    run = command(commands, "run", _run, "execute notebooks and save their figures", add_help=False)
    run.set_defaults(command=partial(_run, run))
    add = run.add_argument
    pair: dict[str, Any] = {"nargs": 2, "action": "append", "default": []}
    add("names", nargs="*", metavar="NOTEBOOK", help="numbers or names, such as 01 04 lab1")
    add("-h", "--help", action="store_true", help="show this, and the notebooks' parameters")
    add("--profile", choices=PROFILES, help="which studies, at which size (default: quick)")
    add("-p", **pair, metavar=("NAME", "VALUE"), help="a parameter")
    add("--sweep", **pair, metavar=("NAME", "A,B,C"), help="run each value; repeat for a grid")
    add("--strict", action="store_true", help="exit with 1 if a notebook's claim is false")
    add("--out", type=Path, metavar="DIR", help="where to write notebooks/ and figures/")
    add("--scheduler", metavar="ADDRESS", help="train on this Dask cluster")
    add("--format", choices=FORMATS, action="append", default=[], help="also save in this format")
    add("--figure-width", metavar="INCHES", help="fit every figure to this width, such as 3.25")
    add("--jobs", type=positive, metavar="N", help="notebooks at once (default: cores, up to 4)")

    sync = command(commands, "sync", _sync, "copy the newer of each .py and .ipynb to the other")
    sync.add_argument("names", nargs="*", metavar="NOTEBOOK")

    student = command(commands, "student", _student, "copy the notebooks without their solutions")
    add = student.add_mutually_exclusive_group().add_argument
    add("folder", nargs="?", type=Path, metavar="DIR", help="default: student")
    add("--out", type=Path, metavar="DIR", help="the same as DIR")
    add = student.add_argument
    add("--install", action="store_true", help="add a first cell that installs fairens if missing")
    add("--package", metavar="ADDRESS", help="what it installs (default: a wheel of this copy)")


def _run(parser: ArgumentParser, arguments: Namespace) -> int:
    if arguments.help:
        print(parser.format_help(), _parameters(arguments.names), sep="\n")
        parser.exit()
    from fairens.command.run import batch

    width = arguments.figure_width
    if width is not None:
        from fairens.plots.saving import checked_width

        width = checked_width(width)
    given = dict(arguments.p)
    request = batch.Request(
        names=arguments.names,
        profile=given.get("profile", arguments.profile),
        given=given,
        out=arguments.out,
        scheduler=arguments.scheduler,
        formats=arguments.format,
        figure_width=width,
        at_once=arguments.jobs,
    )
    failures: list[str] = []
    if arguments.sweep:
        from fairens.command.run.sweep import sweep

        failures, false = sweep(request, arguments.sweep)
        print(f"The finished points' tables are joined in {request.elsewhere / 'sweep'}.")
    else:
        out, false = batch.run(request)
        print(f"Wrote {out / 'notebooks'} and {out / 'figures'}.")
    sys.stdout.flush()
    for claim in false:
        print(f"Not so in {claim}", file=sys.stderr)
    if failures:
        names = [f"  {failure.splitlines()[0]}" for failure in failures]
        print(*failures, "\n".join(["These failed:", *names]), sep="\n\n", file=sys.stderr)
    return int(bool(failures or (arguments.strict and false)))


def _parameters(names: list[str]) -> str:
    from fairens import pairs
    from fairens.command.run import parameters

    paths = pairs.find(pairs.source_folder(names), names)
    return "\n\n".join(parameters.described(path.stem, pairs.read(path)) for path in paths)


def _sync(arguments: Namespace) -> None:
    from fairens import pairs

    folder = Path("notebooks")
    if pairs.source_folder(arguments.names) != folder:
        raise InputError(f"There are no lessons in {folder}.")
    everything = pairs.within(folder) + pairs.within(folder / pairs.LABS)
    for path in pairs.find(folder, arguments.names) if arguments.names else everything:
        files = pairs.sides(path)
        if len({pairs.checksum(pairs.read_file(file)) for file in files}) > 1:
            print(f"{path.stem}: took the {files[0].suffix}, which is newer")
        pairs.save_pair(pairs.read(path), path)


def _student(arguments: Namespace) -> None:
    from fairens.command.run.student import write_copy

    out = arguments.folder or arguments.out or Path("student")
    for path, is_new in write_copy(out, arguments.install, arguments.package).items():
        print(f"Wrote {path}" if is_new else f"Kept {path}, which may hold a student's work")
    if arguments.install or arguments.package:
        print(f"Hand out the whole of {out}. Its README.txt says how to start.")
