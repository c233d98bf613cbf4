"""The `fairens` command. Each subcommand imports what it needs only when it runs."""

import io
import signal
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import fairens
from fairens.datasets import catalog
from fairens.errors import InputError, NotebookFailed, as_flag, spelling
from fairens.intake import Reading
from fairens.postprocess.goal import Goal

PROFILES = ("smoke", "quick", "faces", "pretrained", "paper")

_FILE_HELP = "CSV, TSV (also compressed), Parquet, xlsx or npz"
_COST_HELP = "what an error costs, as in fn=9, fp=2 or TRUE:DECISION=9; the others cost 1"
_REFERENCE_HELP = "the reference group for disparate impact (default: the most selected)"
_GATE_HELP = "exit with 3 if a gap is above this, or cannot be judged"
_SETTLED_BY_THE_RULE = ("positive", "split", "fit_on", "threshold", "favourable")

FORMATS = ("pdf", "tex")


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
    _add_notebook_commands(commands)
    _add_audit_commands(commands)
    _add_data_commands(commands)
    top.set_defaults(commands=commands.choices)  # from which the site lists their flags
    return top


def _add_notebook_commands(commands: Any) -> None:
    """`fairens run`, `sync` and `student`."""
    run = command(commands, "run", _run, "execute notebooks and save their figures", add_help=False)
    run.set_defaults(command=partial(_run, run))
    add = run.add_argument
    pair: dict[str, Any] = {"nargs": 2, "action": "append", "default": []}
    add("names", nargs="*", metavar="NOTEBOOK", help="numbers or names, such as 01 04 lab1")
    add("-h", "--help", action="store_true", help="show this, and the notebooks' parameters")
    add("--profile", choices=PROFILES, help="which studies, at which size (default: quick)")
    add("-p", **pair, metavar=("NAME", "VALUE"), help="set a notebook's parameter")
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
        from fairens.plots.style import checked_width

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
        failures, false = batch.sweep(request, arguments.sweep)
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


def _add_audit_commands(commands: Any) -> None:
    """The commands on users' predictions: `fairens audit`, `apply`, `check` and `export`."""
    text = "audit your own ensemble, from a file of its predictions"
    audit = command(commands, "audit", _audit, text)
    add = audit.add_argument
    add("file", type=Path, metavar="FILE", help=_FILE_HELP)
    add("--out", type=Path, required=True, metavar="DIR", help="where the report is written")
    add("--tables-only", action="store_true", help="skip the page, the figures and the rules")
    add("--fail-above", type=share, metavar="GAP", help=_GATE_HELP)
    add("--resamples", type=positive, default=1000, metavar="N", help="bootstrap draws (1000)")
    add("--seed", type=whole, default=0, metavar="N", help="seeds the split and bootstrap (0)")
    add("--format", choices=FORMATS, action="append", default=[], help="also save in this format")
    add("--reference", action="append", metavar="COL=GROUP", help=_REFERENCE_HELP)
    Reading.add_flags(audit)
    rule = audit.add_argument_group("the rule")
    Goal.add_flags(rule)
    rule.add_argument("--cost", action="append", metavar="ERROR=X", help=_COST_HELP)

    apply = command(commands, "apply", _apply, "add a saved rule's decisions to a table")
    add = apply.add_argument
    add("rule", type=Path, metavar="RULE", help="a rule's JSON file")
    add("file", type=Path, metavar="FILE", help=_FILE_HELP)
    add("--out", type=Path, required=True, metavar="FILE", help="CSV, TSV, Parquet or xlsx")
    add("--seed", type=whole, metavar="N", help="repeat the draws (default: by --key, or fresh)")
    add("--places", type=whole, metavar="N", help="at most this many positive decisions")
    Reading.add_flags(apply, without=(*_SETTLED_BY_THE_RULE, "label", "weight", "cluster"))

    text = "test a saved rule's constraints on new batches, and look for drift; an alarm exits 3"
    check = command(commands, "check", _check, text)
    add = check.add_argument
    add("rule", type=Path, metavar="RULE", help="a rule's JSON file")
    add("files", type=Path, nargs="+", metavar="FILE", help="a table for each batch, oldest first")
    add("--decisions", default="", metavar="COL", help="judge the decisions really made")
    add("--out", type=Path, metavar="DIR", help="write a table and a chart over time")
    add("--strict", action="store_true", help="exit with 4 if a group or batch is not judged")
    Reading.add_flags(check, without=_SETTLED_BY_THE_RULE)

    text = "write a two-class rule as SQL or Python that runs without fairens"
    add = command(commands, "export", _export, text).add_argument
    add("rule", type=Path, metavar="RULE", help="a rule's JSON file")
    add("--to", choices=("sql", "python"), required=True, help="a CASE expression, or a module")
    add("--out", type=Path, required=True, metavar="FILE", help="where the code is written")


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
    if options.goal.constraints[1:] and any(finding.no_rule for finding in facts.findings):
        raise InputError("The audit is written, but lacks a rule that you asked for: see above.")
    return 0


def _apply(arguments: Namespace) -> None:
    from fairens.command.apply import apply

    flags = Reading.from_flags(arguments)
    options = arguments.seed, arguments.places
    print(apply(arguments.rule, arguments.file, arguments.out, flags, *options))


def _export(arguments: Namespace) -> None:
    from fairens.api.estimators import load_rule
    from fairens.files import atomic

    code, out = load_rule(arguments.rule).export(arguments.to), arguments.out
    if out.exists() and out.samefile(arguments.rule):
        raise InputError(f"--out would overwrite {arguments.rule}. Choose another name.")
    with atomic(out) as scratch:
        scratch.write_text(code, encoding="utf-8", newline="")
    print(f"Wrote {out}. The comment at its top says what the score must be.")


def _check(arguments: Namespace) -> int:
    from fairens.api.estimators import load_rule
    from fairens.command import check

    rule, flags = load_rule(arguments.rule), Reading.from_flags(arguments)
    result = check.check_files(rule, arguments.files, flags, arguments.decisions)
    print(result)
    if arguments.out:
        check.write(rule, result, arguments.out)
        print(f"Wrote {check.TABLE} and {check.CHART} to {arguments.out}.")
    return result.status or (4 if arguments.strict and result.unjudged else 0)


def _add_data_commands(commands: Any) -> None:
    """`fairens data`."""
    data = command(commands, "data", None, "list or download data sets")
    actions = data.add_subparsers(required=True, metavar="ACTION")
    listing = actions.add_parser("list", help="what is present, and how to get the rest")
    listing.set_defaults(command=lambda _: print(catalog.describe()))
    download = actions.add_parser("download", help="fetch one data set into FAIRENS_DATA")
    download.add_argument("name", metavar="NAME")
    download.set_defaults(command=lambda given: print(*catalog.download(given.name), sep="\n"))


def command(
    commands: Any, name: str, function: object, text: str, **options: Any
) -> ArgumentParser:
    """Add a command. Its ``function`` takes the parsed flags, and may return an exit status."""
    description = f"{text[0].upper()}{text[1:]}."
    sub = commands.add_parser(name, help=text, description=description, **options)
    sub.set_defaults(command=function)
    return sub


def whole(text: str) -> int:
    """A whole number from 0 up, for argparse."""
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def positive(text: str) -> int:
    """A whole number above 0, for argparse."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)
