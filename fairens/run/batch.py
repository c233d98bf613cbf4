"""`fairens run`: choose the notebooks, execute them, and publish the outputs if all succeed."""

import platform
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from importlib.metadata import distributions
from pathlib import Path

import joblib
from nbformat import NotebookNode

from fairens.files import atomic
from fairens.run import pairs, parameters
from fairens.run.kernels import Job, execute

# The other notebooks give the same results under every profile, so these skip them.
DEFAULT_NOTEBOOKS = {"faces": ("01", "02", "04", "07"), "paper": ("01", "02", "04")}
MOST_KERNELS = 4


def run(
    names: Sequence[str] = (),
    *,
    profile: str | None = None,
    given: Mapping[str, str] | None = None,
    out: Path | None = None,
    scheduler: str | None = None,
    formats: Sequence[str] = (),
    at_once: int | None = None,
) -> tuple[Path, list[str]]:
    """Execute notebooks. Return the folder of their outputs, and their claims that were false."""
    given = given or {}
    profile = given.get("profile", profile)
    if out is None:
        is_default = profile in (None, "quick") and not given
        out = Path() if is_default else Path("runs", profile or "quick")
    local = Path("notebooks")
    in_place = (out / "notebooks").resolve() == local.resolve()

    folder = pairs.source_folder()
    paths = pairs.find(folder, names)
    if not names and (numbers := DEFAULT_NOTEBOOKS.get(profile or "")):
        paths = [path for path in paths if path.name.startswith(numbers)] or paths
    sources = {path.stem: pairs.source(path) for path in paths}
    optional = {k: v for k, v in {"profile": profile, "scheduler": scheduler}.items() if v}
    values = parameters.assign(sources, given, optional)

    out.mkdir(parents=True, exist_ok=True)
    if in_place and folder != local:
        _copy_sources(folder, local)
    for name in sources if in_place else ():
        if pairs.edited_side(local / f"{name}.ipynb") == "ipynb":
            pairs.sync(local / f"{name}.ipynb")
            print(f"{name}: copied the edits of its .ipynb to its .py")

    jobs = [Job(name, notebook, values[name]) for name, notebook in sources.items()]
    with tempfile.TemporaryDirectory(prefix="fairens-figures-") as stage:
        environment = {"FAIRENS_FIGURES": stage}
        if formats:
            environment["FAIRENS_FORMATS"] = ",".join(formats)
        executed = execute(jobs, environment, at_once or min(joblib.cpu_count(), MOST_KERNELS))
        Path(stage, "versions.txt").write_text(versions(), encoding="utf-8")
        for file in Path(stage).rglob("*"):
            if file.is_file():
                with atomic(out / "figures" / file.relative_to(stage)) as scratch:
                    shutil.copyfile(file, scratch)

    for job, notebook in zip(jobs, executed, strict=True):
        path = out / "notebooks" / f"{job.name}.ipynb"
        if in_place:
            notebook.cells = pairs.without_injected(notebook.cells)
        pairs.publish(notebook, path)
    results = zip(sources, executed, strict=True)
    return out, [f"{name}: {claim}" for name, done in results for claim in false_claims(done)]


def false_claims(notebook: NotebookNode) -> list[str]:
    """The sentences that `Lesson.claim` found not to hold."""
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    marks = (output.get("metadata", {}).get("fairens", {}) for output in outputs)
    return [mark["claim"] for mark in marks if mark.get("holds") is False]


def versions() -> str:
    """The exact version of Python and of every installed package, in pip's notation."""
    found = {f"{package.name}=={package.version}" for package in distributions() if package.name}
    python = f"# Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    return "\n".join([python, *sorted(found, key=str.casefold), ""])


def _copy_sources(packaged: Path, local: Path) -> None:
    """Give the user every packaged notebook to edit, including those not run this time."""
    local.mkdir()
    shutil.copyfile(packaged / "jupytext.toml", local / "jupytext.toml")
    for path in pairs.find(packaged):
        shutil.copyfile(path.with_suffix(".py"), local / f"{path.stem}.py")
        pairs.sync(local / path.name)
