"""`fairens run`: choose the notebooks, execute them, and publish the outputs if all succeed.

With ``--sweep`` there is a run for each point of a grid, and their tables are joined.
"""

import csv
import platform
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from importlib.metadata import distributions
from itertools import product
from pathlib import Path

import pandas as pd
from nbformat import NotebookNode

from fairens import pairs
from fairens.command.run import parameters
from fairens.command.run.kernels import Job, execute, outcomes
from fairens.errors import InputError, note
from fairens.files import atomic, safe_name, write_csv

LOCAL = Path("notebooks")
# The other notebooks give the same results under every profile, so these skip them.
DEFAULT_NOTEBOOKS = {
    "faces": ("01", "02", "04", "07", "11"),
    "pretrained": ("10b", "12"),
    "paper": ("01", "02", "04"),
}
# These start first: 01, and then the longest, so that no core idles at the end.
_FIRST = ("01", "01b", "03", "04b", "11", "10", "07", "02", "04")
MOST_POINTS = 10_000


@dataclass(frozen=True)
class Request:
    """What the command line asks for. ``given`` holds each ``-p``, as typed."""

    names: Sequence[str] = ()
    profile: str | None = None
    given: Mapping[str, str] = field(default_factory=dict)
    out: Path | None = None
    scheduler: str | None = None
    formats: Sequence[str] = ()
    figure_width: float | None = None
    at_once: int | None = None

    def sources(self) -> dict[str, NotebookNode]:
        """The chosen notebooks in the order of starting, by their places within notebooks/."""
        folder = pairs.source_folder(self.names)
        paths = pairs.find(folder, self.names)
        if not self.names and (numbers := DEFAULT_NOTEBOOKS.get(self.profile or "")):
            paths = [path for path in paths if path.name.startswith(numbers)] or paths
        turns = {number: turn for turn, number in enumerate(_FIRST)}
        paths.sort(key=lambda path: turns.get(path.stem.partition("_")[0], len(turns)))
        sources = {}
        for path in paths:
            notebook, (newer, *older) = _source(path), pairs.sides(path)
            if older and pairs.holds_other_edits(older[0], notebook):
                note(f"{newer} differs from {older[0].name}. It is newer, so it is what runs.")
            sources[path.relative_to(folder).with_suffix("").as_posix()] = notebook
        return sources

    @property
    def environment(self) -> dict[str, str]:
        """The flags that reach a notebook as environment variables."""
        flags = {
            "FAIRENS_SCHEDULER": self.scheduler,
            "FAIRENS_FORMATS": ",".join(self.formats),
            "FAIRENS_FIGURE_WIDTH": self.figure_width,
        }
        return {name: str(value) for name, value in flags.items() if value}

    @property
    def is_bare(self) -> bool:
        """Whether this is the run that makes the committed notebooks and figures."""
        choices = (self.names, self.given, self.out, self.formats, self.figure_width)
        return not any(choices) and self.profile in (None, "quick")

    @property
    def elsewhere(self) -> Path:
        """The folder for a run that is not to refresh the notebooks themselves."""
        return self.out or Path("runs", self.profile or "quick")


def run(request: Request) -> tuple[Path, list[str]]:
    """Execute notebooks. Return the folder of their outputs, and their claims that were false."""
    sources = request.sources()
    values = parameters.assign(sources, request.given, request.profile)
    out = Path() if request.is_bare else request.elsewhere
    in_place = (out / LOCAL).resolve() == LOCAL.resolve()
    if in_place and (folder := pairs.source_folder(request.names)) != LOCAL:
        _copy_sources(folder)
    out.mkdir(parents=True, exist_ok=True)

    jobs = [Job(name, notebook, values[name]) for name, notebook in sources.items()]
    with tempfile.TemporaryDirectory(prefix="fairens-figures-") as stage:
        variables = request.environment | {"FAIRENS_FIGURES": stage}
        all_train = not request.names and request.profile not in DEFAULT_NOTEBOOKS
        executed = execute(jobs, variables, request.at_once, all_train)
        publish_figures(Path(stage), out)

    false_claims = []
    for job, notebook in zip(jobs, executed, strict=True):
        if in_place:
            _refresh(job, notebook, Path("runs", request.profile or "quick"))
        else:
            pairs.save(notebook, out / LOCAL / f"{job.name}.ipynb")
        false_claims += review(job.name, notebook)
    return out, false_claims


def publish_figures(stage: Path, out: Path) -> None:
    """Copy all that notebooks saved into ``out/figures``, with the versions that made it."""
    (stage / "versions.txt").write_text(_versions(), encoding="utf-8")
    for file in filter(Path.is_file, stage.rglob("*")):
        with atomic(out / "figures" / file.relative_to(stage)) as scratch:
            shutil.copyfile(file, scratch)


def review(name: str, notebook: NotebookNode) -> list[str]:
    """Repeat a notebook's notes in the terminal, and return its claims that were false."""
    notes, false_claims = [], []
    for cell in notebook.cells:
        is_exercise = "solution" in cell.metadata.get("tags", [])  # some provoke a note on purpose
        for output in cell.get("outputs", []):
            if output.get("name") == "stderr" and not is_exercise:
                notes += re.findall(r"(?m)^Note: (.+)", output.text)
            remark = output.get("metadata", {}).get("fairens", {})
            if remark.get("holds") is False:
                false_claims.append(f"{name}: {remark['claim']}")
    for text in dict.fromkeys(notes):
        note(f"{name}: {text}")
    return false_claims


def _source(path: Path) -> NotebookNode:
    notebook = pairs.read(path)
    notebook.cells = parameters.without_injected(notebook.cells)
    return notebook


def _refresh(job: Job, executed: NotebookNode, spare_folder: Path) -> None:
    """Give a notebook its new outputs, unless an edit was saved while it ran."""
    path = LOCAL / f"{job.name}.ipynb"
    if pairs.sides(path) and pairs.checksum(_source(path)) == pairs.checksum(job.notebook):
        executed.cells = parameters.without_injected(executed.cells)
        pairs.save_pair(executed, path)
    else:
        pairs.save(executed, spare_folder / path)
        note(f"{job.name} changed while it ran, so it is left alone. See {spare_folder / path}.")


def _copy_sources(packaged: Path) -> None:
    """Give the user every packaged notebook to edit, including those not run this time."""
    if any(LOCAL.glob("*")):
        raise InputError(
            f"The files in {LOCAL} are not fairens's lessons, so they are left alone. "
            "To run the lessons, choose a folder for them with --out."
        )
    ignored = shutil.ignore_patterns("*.ipynb", ".*", "__pycache__", "replaced")
    shutil.copytree(
        packaged, LOCAL, ignore=ignored, copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    for path in pairs.find(LOCAL):
        pairs.save_pair(pairs.read(path), path)


def _versions() -> str:
    """The exact version of Python and of every installed package, in pip's notation."""
    pins = {f"{package.name}=={package.version}" for package in distributions() if package.name}
    python = f"# Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    return "\n".join([python, *sorted(pins, key=str.casefold), ""])


def sweep(request: Request, swept: Sequence[Sequence[str]]) -> tuple[list[str], list[str]]:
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
                publish_figures(stage, out / place)
                pairs.save(result, out / place / "notebooks" / f"{name}.ipynb")
                false_claims += review(job.name, result)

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
