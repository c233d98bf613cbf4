"""`fairens run`: choose the notebooks, execute them, and publish the outputs if all succeed."""

import platform
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

from fairens.command.run import pairs, parameters
from fairens.command.run.kernels import Job, execute
from fairens.errors import note
from fairens.files import atomic
from fairens.training import pool

# The other notebooks give the same results under every profile, so these skip them.
DEFAULT_NOTEBOOKS = {
    "faces": ("01", "02", "04", "07"),
    "pretrained": ("10",),
    "paper": ("01", "02", "04"),
}
# A notebook with this tag runs a second time, on Adult, unless a parameter chooses its study.
_ALSO_ON_ADULT, _ON_ADULT = "also-on-adult", "_on_adult"
_CHOOSE_A_STUDY = {"study", "feature_table", "targets", "architectures", "old_from"}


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

    def sources(self, swept: Sequence[str] = ()) -> dict[str, NotebookNode]:
        """The chosen notebooks, by their places within notebooks/, without a suffix.

        What a first reader needs comes first, and then the sequels and the second runs.
        """
        folder = pairs.source_folder()
        paths = pairs.find(folder, self.names)
        if not self.names and (numbers := DEFAULT_NOTEBOOKS.get(self.profile or "")):
            paths = [path for path in paths if path.name.startswith(numbers)] or paths
        paths.sort(key=lambda path: bool(re.match(r"\d+[a-z]_", path.name)))
        found = {p.relative_to(folder).with_suffix("").as_posix(): pairs.source(p) for p in paths}
        if self.profile in DEFAULT_NOTEBOOKS or _CHOOSE_A_STUDY & {*self.given, *swept}:
            return found
        return found | {
            name + _ON_ADULT: copy for name, its in found.items() if (copy := _on_adult(its))
        }

    @property
    def optional(self) -> dict[str, str]:
        """The parameters that flags set, in the notebooks that have them."""
        flags = {"profile": self.profile, "scheduler": self.scheduler}
        return {name: value for name, value in flags.items() if value}

    @property
    def environment(self) -> dict[str, str]:
        flags = {"FORMATS": ",".join(self.formats), "FIGURE_WIDTH": self.figure_width}
        return {f"FAIRENS_{name}": str(value) for name, value in flags.items() if value}

    @property
    def elsewhere(self) -> Path:
        """The folder for a run that is not to refresh the notebooks themselves."""
        return self.out or Path("runs", self.profile or "quick")


def run(request: Request) -> tuple[Path, list[str]]:
    """Execute notebooks. Return the folder of their outputs, and their claims that were false."""
    folder, local, sources = pairs.source_folder(), Path("notebooks"), request.sources()
    values = parameters.assign(sources, request.given, request.optional)
    has_lab = any(name.startswith(f"{pairs.LABS}/") for name in sources)
    is_special = request.given or request.figure_width or request.profile not in (None, "quick")
    out = request.elsewhere if request.out or is_special or has_lab else Path()
    in_place = (out / "notebooks").resolve() == local.resolve()

    out.mkdir(parents=True, exist_ok=True)
    if in_place and folder != local:
        _copy_sources(folder, local)
    paired = [name for name in sources if name.removesuffix(_ON_ADULT) == name]
    for name in paired if in_place else ():
        path = local / f"{name}.ipynb"
        is_edited = path.exists() and not pairs.is_as_written(pairs.read(path))
        if (is_edited or not path.with_suffix(".py").exists()) and pairs.sync(path) == "ipynb":
            print(f"{name}: copied the edits of its .ipynb to its .py")

    jobs = [Job(name, notebook, values[name]) for name, notebook in sources.items()]
    sharing: Any = pool.shared() if len(jobs) > 1 else nullcontext({})
    with tempfile.TemporaryDirectory(prefix="fairens-figures-") as stage, sharing as workers:
        variables = request.environment | workers | {"FAIRENS_FIGURES": stage}
        executed = execute(jobs, variables, request.at_once)
        Path(stage, "versions.txt").write_text(versions(), encoding="utf-8")
        copy_figures(Path(stage), out)

    false = []
    for name, notebook in zip(sources, executed, strict=True):
        if in_place:
            notebook.cells = pairs.without_injected(notebook.cells)
        home = request.elsewhere if in_place and name not in paired else out
        pairs.publish(notebook, home / "notebooks" / f"{name}.ipynb")
        repeat_notes(name, notebook)
        false += [f"{name}: {claim}" for claim in false_claims(notebook)]
    return out, false


def copy_figures(stage: Path, out: Path) -> list[str]:
    """Copy all that notebooks saved into ``out/figures``, and list it as seen from ``out``."""
    files = [file for file in sorted(stage.rglob("*")) if file.is_file()]
    places = {Path("figures", file.relative_to(stage)).as_posix(): file for file in files}
    for place, file in places.items():
        with atomic(out / place) as scratch:
            shutil.copyfile(file, scratch)
    return list(places)


def remarks(notebook: NotebookNode) -> list[dict[str, Any]]:
    """What a `Lesson` put in the metadata of a notebook's outputs: claims, and headlines."""
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    return [o.metadata.fairens for o in outputs if "fairens" in o.get("metadata", {})]


def false_claims(notebook: NotebookNode) -> list[str]:
    """The sentences that `Lesson.claim` found not to hold."""
    return [remark["claim"] for remark in remarks(notebook) if remark.get("holds") is False]


def repeat_notes(name: str, notebook: NotebookNode) -> None:
    """Pass on a notebook's notes, except those of its exercises, which provoke some on purpose."""
    cells = (cell for cell in notebook.cells if "solution" not in cell.metadata.get("tags", []))
    printed = (o.text for c in cells for o in c.get("outputs", []) if o.get("name") == "stderr")
    for doubt in dict.fromkeys(re.findall(r"(?m)^Note: (.+)", "\n".join(printed))):
        note(f"{name}: {doubt}")


def versions() -> str:
    """The exact version of Python and of every installed package, in pip's notation."""
    found = {f"{package.name}=={package.version}" for package in distributions() if package.name}
    python = f"# Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    return "\n".join([python, *sorted(found, key=str.casefold), ""])


def _on_adult(notebook: NotebookNode) -> NotebookNode | None:
    """A copy whose study is Adult, if the notebook asks for one."""
    copy = deepcopy(notebook)
    for cell in copy.cells:
        if _ALSO_ON_ADULT in cell.metadata.get("tags", []):
            cell.source += '\nstudy = "adult"'
            return copy
    return None


def _copy_sources(packaged: Path, local: Path) -> None:
    """Give the user every packaged notebook to edit, including those not run this time."""
    ignored = shutil.ignore_patterns("*.ipynb", ".*", "__pycache__")
    shutil.copytree(packaged, local, ignore=ignored, copy_function=shutil.copyfile)
    for path in pairs.find(local):
        pairs.sync(path)
