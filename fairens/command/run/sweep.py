"""`fairens run --sweep`: a run for each point of a grid, skipping those that are finished."""

import csv
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from fairens.command.run import batch, joining, pairs, parameters, wheel
from fairens.command.run.kernels import Job, outcomes
from fairens.command.run.script import fingerprint
from fairens.errors import InputError
from fairens.files import atomic
from fairens.paths import data_dir
from fairens.training import watching

VERSION = 1  # of the records that say what was written, and from what
MOST_POINTS = 10_000
_LOOKS = ("FAIRENS_FORMATS", "FAIRENS_FIGURE_WIDTH")


def sweep(request: batch.Request, swept: Sequence[Sequence[str]]) -> tuple[list[str], list[str]]:
    """Run the points and join their tables. Return the failures, and the claims that were false."""
    out, points = request.elsewhere, grid(swept, request.given)
    names = [name for name, _ in swept]
    sources = request.sources(names)
    if not request.names:
        having = {k: v for k, v in sources.items() if parameters.defaults(v).keys() & names}
        sources = having or sources
    jobs = {}
    for place, point in points.items():
        values = parameters.assign(sources, {**request.given, **point}, request.optional)
        for name, notebook in sources.items():
            jobs[Job(f"{place}: {name}", notebook, values[name])] = place, name
    out.mkdir(parents=True, exist_ok=True)

    look, versions = cache(watching.state), batch.versions()
    looks = [(os.environ | request.environment).get(name) for name in _LOOKS]
    common = {
        "the installed packages": versions,
        "the formats of figures": looks,
        "the files in FAIRENS_DATA": _listing(data_dir(), out),
        "fairens's own files": [look("file", str(path)) for path in wheel.own_files().values()],
    }
    keys = {
        job: {what: _digest(value) for what, value in (_inputs(job, out, look) | common).items()}
        for job in jobs
    }
    records = {job: out / place / f"{Path(name).name}.json" for job, (place, name) in jobs.items()}
    waiting = []
    for job in jobs:
        if not records[job].exists():
            waiting.append(job)
        elif reason := _why_unfinished(records[job], keys[job], look):
            waiting.append(job)
            print(f"{job.name}: to run again, since {reason}")
        else:
            print(f"{job.name}: skipped, since it is finished and nothing changed")

    failures = {}
    with tempfile.TemporaryDirectory(prefix="fairens-figures-") as scratch:
        stages = {job: Path(scratch, str(number)) for number, job in enumerate(waiting)}
        for job, stage in stages.items():
            stage.mkdir()
            job.environment["FAIRENS_FIGURES"] = str(stage)
            job.log = stage.with_suffix(".log")
        with closing(outcomes(waiting, request.environment, request.at_once)) as results:
            for job, result in results:
                if isinstance(result, Exception):
                    failures[job] = f"{job.name}\n{result}"
                    continue
                batch.repeat_notes(job.name, result)
                folder = records[job].parent
                (stages[job] / "versions.txt").write_text(versions, encoding="utf-8")
                _replace_record(records[job], files=[])  # so that an interruption leaves no record
                files = batch.copy_figures(stages[job], folder)
                saved = pairs.publish(result, folder / "notebooks" / f"{jobs[job][1]}.ipynb")
                _replace_record(
                    records[job],
                    files=files,
                    key=keys[job],
                    reads=watching.account(stages[job].with_suffix(".log").read_bytes()),
                    notebook=saved.relative_to(folder).as_posix(),
                    false_claims=batch.false_claims(result),
                    headlines=[remark for remark in batch.remarks(result) if "headline" in remark],
                )

    done = {job: _read(records[job]) for job in jobs if job not in failures}
    parts = [
        joining.Part(points[jobs[job][0]], jobs[job][1], records[job].parent, record)
        for job, record in done.items()
    ]
    _replace_record(out / "sweep" / "sweep.json", files=[])
    files = joining.write(parts, out / "sweep", request)
    failed = [job.name for job in jobs if job in failures]
    _replace_record(out / "sweep" / "sweep.json", files=files, failed=failed)
    false = [f"{job.name}: {claim}" for job in done for claim in done[job]["false_claims"]]
    return [failures[job] for job in jobs if job in failures], false


def grid(swept: Sequence[Sequence[str]], given: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Each point's folder, and its values as typed. A value with a comma goes in double quotes."""
    axes: dict[str, dict[str, str]] = {}
    size = 1
    for name, text in swept:
        rows = csv.reader(text.strip().splitlines(), skipinitialspace=True)
        values = [value.strip() for row in rows for value in row]
        if name in axes or name in given:
            raise InputError(f"The parameter {name} is swept, so it cannot be set again.")
        if not values or len(set(values)) < len(values):
            raise InputError(f"--sweep {name} needs values that differ, like A,B,C, not {text!r}.")
        if (size := size * len(values)) > MOST_POINTS:
            raise InputError(f"A sweep may have at most {MOST_POINTS:,} points.")
        axes[name] = {value: f"{name}={_folder_name(value, values)}" for value in values}
    return {
        "/".join(folder for _, folder in point): dict(zip(axes, (v for v, _ in point), strict=True))
        for point in product(*(axis.items() for axis in axes.values()))
    }


def _folder_name(value: str, values: Iterable[str]) -> str:
    """The value itself where that is safe on any file system, else its plain part and a hash."""
    has_twin = sum(other.lower() == value.lower() for other in values) > 1
    if re.fullmatch(r"[A-Za-z0-9_+.-]{0,39}[A-Za-z0-9_]", value) and not has_twin:
        return value
    return f"{re.sub(r'[^A-Za-z0-9.-]+', '_', value)[-30:]}~{_digest(value)[:10]}"


def _inputs(job: Job, out: Path, look: Callable) -> dict[str, Any]:
    """A job's cells and parameters, and the files that they name, which may be opened unseen."""
    values = parameters.defaults(job.notebook) | job.parameters
    values.pop("scheduler", None)  # where members train does not change them
    texts = _texts(values)
    code = "\n".join(cell.source for cell in job.notebook.cells if cell.cell_type == "code")
    quoted = [text for _, text in re.findall(r"""(?=(["'])(.+?)\1)""", code)]
    words = [word for text in texts for word in text.split()]
    named = sorted({os.path.expanduser(text) for text in [*texts, *words, *quoted]})
    folders = [Path(text).expanduser() for text in texts if os.path.isdir(text)]
    return {
        "its cells": fingerprint(job.notebook.cells),
        "its parameters": repr(values),
        "the files that it names": {n: look("file", n) for n in named if os.path.isfile(n)},
        "the folders that it names": [_listing(folder, out) for folder in folders],
    }


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [text for part in parts for text in _texts(part)]
    return [value] if isinstance(value, str) else []


def _listing(folder: Path, out: Path) -> str:
    """A checksum of the sizes and times of a folder's files, which may be too many to read."""
    out = out.resolve()
    files = (p for p in folder.resolve().rglob("*") if p.is_file() and not p.is_relative_to(out))
    return _digest(sorted((str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in files))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _why_unfinished(path: Path, key: dict[str, str], look: Callable) -> str:
    """Why a point that has a record must run again. It is empty if all is accounted for."""
    record = _read(path)
    if "reads" not in record:
        return "there is no account of what it read"
    if changed := [what for what in key if record["key"].get(what) != key[what]]:
        return f"{changed[0]} have changed"
    if not all((path.parent / file).is_file() for file in [record["notebook"], *record["files"]]):
        return "one of its outputs is missing"
    return watching.why_stale(record["reads"], look)


def _read(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        return record if record["version"] == VERSION else {}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _replace_record(path: Path, files: list[str], **facts: Any) -> None:
    """Write a record, and remove the files that only the one before it listed."""
    for file in set(_read(path).get("files", [])) - set(files):
        if (path.parent / file).resolve().is_relative_to(path.parent.resolve()):
            (path.parent / file).unlink(missing_ok=True)
    record = {"version": VERSION, "files": files, **facts}
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
