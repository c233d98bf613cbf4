"""`fairens run --sweep`: a run for each point of a grid, and their tables joined."""

import csv
import re
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from itertools import product
from pathlib import Path

import pandas as pd

from fairens import pairs
from fairens.command.run import batch, parameters
from fairens.command.run.kernels import Job, outcomes
from fairens.errors import InputError
from fairens.files import safe_name, write_csv

MOST_POINTS = 10_000


def sweep(request: batch.Request, swept: Sequence[Sequence[str]]) -> tuple[list[str], list[str]]:
    """Run the points and join their tables. Return the failures, and the claims that were false."""
    out, points, sources = request.elsewhere, grid(swept, request.given), request.sources()
    if not request.names:
        names = {name for name, _ in swept}
        sources = {
            name: notebook
            for name, notebook in sources.items()
            if names & parameters.defaults(notebook).keys()
        } or sources

    with tempfile.TemporaryDirectory(prefix="fairens-figures-") as scratch:
        jobs: dict[Job, tuple[str, str, Path]] = {}
        for place, point in points.items():
            values = parameters.assign(sources, {**request.given, **point}, request.profile)
            for name, notebook in sources.items():
                stage = Path(tempfile.mkdtemp(dir=scratch))
                job = Job(
                    f"{place}: {name}", notebook, values[name], {"FAIRENS_FIGURES": str(stage)}
                )
                jobs[job] = place, name, stage
        out.mkdir(parents=True, exist_ok=True)

        failures, false_claims = {}, []
        with closing(outcomes(list(jobs), request.environment, request.at_once)) as results:
            for job, result in results:
                place, name, stage = jobs[job]
                if isinstance(result, Exception):
                    failures[job] = f"{job.name}\n{result}"
                    continue
                batch.publish_figures(stage, out / place)
                pairs.save(result, out / place / "notebooks" / f"{name}.ipynb")
                false_claims += batch.review(job.name, result)

        stages = defaultdict(list)
        for job, (place, name, stage) in jobs.items():
            if job not in failures:
                stages[name].append((stage, points[place]))
        for name, finished in stages.items():
            _join(Path(name).name, finished, out / "sweep")
    return list(failures.values()), false_claims


def grid(swept: Sequence[Sequence[str]], given: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Each point's folder, and its values as typed. A value with a comma goes in double quotes."""
    axes: dict[str, list[str]] = {}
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
        axes[name] = values
    points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    return {"/".join(map(_folder_name, point, point.values())): point for point in points}


def _folder_name(name: str, value: str) -> str:
    is_plain = re.fullmatch(r"[a-z0-9_+.-]{0,39}[a-z0-9_]", value)
    return f"{name}={value if is_plain else safe_name(value)}"


def _join(notebook: str, finished: list[tuple[Path, dict[str, str]]], out: Path) -> None:
    """Stack one notebook's tables as text, so that no cell changes, after the swept values."""
    # A study may be named after the very file that is swept. The notebook then names the join.
    studies = {tuple(sorted(path.name for path in stage.glob("*/"))) for stage, _ in finished}
    is_study_swept = len(studies) > 1 and all(len(names) == 1 for names in studies)
    tables = defaultdict(list)
    for stage, point in finished:
        for file in stage.rglob("*.csv"):
            with suppress(pd.errors.EmptyDataError):
                table = pd.read_csv(file, dtype=str, keep_default_na=False)
                table = table.rename(columns={name: f"{name}_in_table" for name in point})
                place = Path(notebook, file.name) if is_study_swept else file.relative_to(stage)
                tables[place].append(table.assign(**point)[[*point, *table]])
    for place, parts in tables.items():
        write_csv(pd.concat(parts, ignore_index=True), out / place)
