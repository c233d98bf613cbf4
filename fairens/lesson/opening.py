"""A lesson: what its notebook's parameters ask for, and where its results are saved."""

import os
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import pandas as pd
from IPython.core.inputtransformer2 import TransformerManager

from fairens import studies
from fairens.core.predictions import Predictions
from fairens.errors import InputError
from fairens.files import atomic, safe_name, write_csv
from fairens.intake import reader
from fairens.lesson import findings, outputs
from fairens.paths import bundled
from fairens.plots import style
from fairens.publication import write_tex

SMOKE_RUNS, SMOKE_MEMBERS = 2, 4

NOTEBOOK_01 = "01_disparate_benefits"
_TIMING = re.compile(r"(?m)^%%?time\b *")  # would run its code among the other notebook's names


@dataclass(frozen=True)
class Lesson:
    """One notebook's settings, with the chores that follow from them. `start` makes one."""

    name: str
    profile: str = "quick"
    seed: int = 0
    runs: int | list[int] | None = None
    members: int | list[int] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    own: list[Predictions] = field(default_factory=list, repr=False)
    _announced: set[Path] = field(default_factory=set, repr=False, compare=False)

    claim = staticmethod(outputs.claim)

    def thinned(self, rows: Any, every: int = 16) -> Any:
        """All of these rows, or under the profile "smoke" just enough to try every cell."""
        return rows[::every] if self.profile == "smoke" else rows

    def size(self, runs: int = 1, members: int = 10) -> dict[str, Any]:
        """Arguments for `fairens.train`: this size, unless the parameters ask for another."""
        if self.profile == "smoke":
            runs, members = min(runs, SMOKE_RUNS), min(members, SMOKE_MEMBERS)
        return {"runs": self.runs or runs, "members": self.members or members, "seed": self.seed}

    def notebook_01(self, *, trained: bool = True) -> SimpleNamespace:
        """What notebook 01 defines, as it was last saved, down to its ensemble of faces.

        With ``trained=False``, it stops just short of the cell that trains that ensemble.
        """
        return _run_notebook_01(
            trained, profile=self.profile, study="eigenfaces", **self._chosen_size
        )

    @property
    def study(self) -> str:
        """The name of the study, or "" for a reader's own predictions."""
        return "" if self.own else self.name

    @cached_property
    def predictions(self) -> list[Predictions]:
        """The study's predictions, one for each target, after training any missing members."""
        if self.own:
            return self.own
        if self.study == "eigenfaces":
            return self.notebook_01().every_target()
        return studies.load(self.study, self.profile, **self._chosen_size | self.options)

    def describe(self) -> None:
        """Say what the study's data are, what is predicted, and how many models predict it."""
        outputs.say(*findings.describe_study(self.study, self.predictions))

    def networks(self, **options: Any) -> dict[str, studies.Variant]:
        """The study with each of its networks. Notebook 01's study and a reader's have none."""
        if self.study in ("", "eigenfaces"):
            return {}
        options |= self._chosen_size | self.options
        return studies.variants(self.study, self.profile, **options)

    def saving_to(self, name: str) -> Self:
        """The same lesson, for results that belong in another folder."""
        return replace(self, name=name)

    @property
    def folder(self) -> Path:
        """Where results are saved: under ``FAIRENS_FIGURES``, or else under ``runs/``."""
        here = Path.cwd().parent if Path.cwd().match("notebooks/labs") else Path.cwd()
        root = here.parent if here.name == "notebooks" else here
        figures = os.environ.get("FAIRENS_FIGURES") or root / "runs" / self.profile / "figures"
        return Path(figures, safe_name(self.name))

    def figure(
        self,
        name: str,
        figure: Any,
        table: pd.DataFrame,
        *,
        shown: bool = True,
        description: str = "",
    ) -> None:
        """Show a figure, and save it beside a table of the numbers that it draws.

        It may be any Matplotlib figure, one of its axes, or a seaborn grid. The ``description``
        is for readers who cannot see it, and by default is made of its titles and caption.

        Under ``--figure-width`` or ``--format`` the figure is saved for a paper: its caption is
        left out of the picture, and saved beside it as ``NAME.caption.txt``.
        """
        path, width = self._path(name, "png"), style.checked_width()
        is_for_paper = bool(width or os.environ.get("FAIRENS_FORMATS"))
        if is_for_paper:
            with style.caption_removed(figure.figure) as caption:
                style.save(figure, path, width, _is_wanted("pdf"))
            self._save_text(name, "caption.txt", caption)
        else:
            style.save(figure, path)
        write_csv(table, self._path(name, "csv"))
        if shown:
            picture = style.render(figure.figure) if is_for_paper else path.read_bytes()
            outputs.show(picture, description or _in_words(figure.figure) or name.replace("_", " "))

    def table(
        self,
        name: str,
        table: pd.DataFrame,
        shown: pd.DataFrame | bool | None = None,
        *,
        key: str = "",
    ) -> None:
        """Save a table, and show it, or the more readable form of it given as ``shown``.

        With ``shown=False`` it is only saved. A ``key`` says how to read the cells. It is shown
        under the table, and saved beside the LaTeX as ``NAME.key.txt``.
        """
        readable = shown if isinstance(shown, pd.DataFrame) else table
        write_csv(table, self._path(name, "csv"))
        if _is_wanted("tex"):
            write_tex(readable, self._path(name, "tex"))
            self._save_text(name, "key.txt", key)
        if shown is not False:
            outputs.show(readable)
            outputs.say(key)

    def _save_text(self, name: str, suffix: str, text: str) -> None:
        if text:
            with atomic(self._path(name, suffix)) as scratch:
                scratch.write_text(f"{text}\n", encoding="utf-8")

    @property
    def _chosen_size(self) -> dict[str, Any]:
        size = {"runs": self.runs, "members": self.members, "seed": self.seed}
        return {name: value for name, value in size.items() if value is not None}

    def _path(self, name: str, suffix: str) -> Path:
        """A result's file. The page names its folder once, unless the reader chose that."""
        if not os.environ.get("FAIRENS_FIGURES") and self.folder not in self._announced:
            self._announced.add(self.folder)
            outputs.say(os.path.relpath(self.folder), lead="Results are saved in")
        return self.folder / f"{safe_name(name)}.{suffix}"


def start(
    name: str,
    profile: str = "quick",
    *,
    seed: int = 0,
    runs: int | list[int] | None = None,
    members: int | list[int] | None = None,
    study: str | Predictions | None = None,
    reading: str = "",
    options: dict[str, Any] | None = None,
) -> Lesson:
    """Begin a lesson, with its notebook's parameters.

    Args:
        name: The folder for its results, which is also its usual study, if it has one.
        profile: Which studies to run, at which size.
        seed: Any number but 0 trains other members.
        runs: How many ensembles to train, in place of the page's own number.
        members: Likewise, how many members each has.
        study: What to examine in place of the usual study: another by name, a file of
            predictions, or a `Predictions`. If it is "", the profile may choose one.
        reading: How to read that file, in the flags of `fairens audit`.
        options: For `studies.load`, such as ``{"targets": "age"}``.
    """
    of_profile, own = studies.default_study(profile), []
    if isinstance(study, Predictions):
        name, own = "own", [study]
    elif not isinstance(study, str | None):
        raise InputError(f"study must be a name, a file or a Predictions, not {type(study)}.")
    elif study and reader.is_file(study):
        name, own = Path(study).stem, [reader.load(study, reading)]
    elif study:
        name = study
    elif study == "" and profile in ("faces", "paper"):
        name = of_profile

    if options and (own or name == "eigenfaces"):
        raise InputError(
            "options select from one of the package's studies, such as faces. To change the "
            "eigenfaces, edit notebook 01. To read a file another way, set `reading`."
        )
    return Lesson(name, profile, seed, runs, members, options or {}, own)


def _is_wanted(suffix: str) -> bool:
    """Whether results are to be saved in this further format too: "pdf" or "tex"."""
    return suffix in os.environ.get("FAIRENS_FORMATS", "").split(",")


def _in_words(figure: Any) -> str:
    """What a figure says of itself: its panels' titles, or else their axes, and its caption."""
    names = (ax.get_title() or ax.get_ylabel() for ax in figure.axes)
    panels = "; ".join(dict.fromkeys(filter(None, names)))
    parts = [figure.get_suptitle(), panels and f"Chart of {panels}.", figure.get_supxlabel()]
    return " ".join(" ".join(parts).split())


def _run_notebook_01(trained: bool, **parameters: Any) -> SimpleNamespace:
    """Run notebook 01 with these parameters, as far as its cell tagged "ensemble".

    Every cell on the way runs, so that one which a reader has added counts too. Only those tagged
    "illustration" are left out.
    """
    names: dict[str, Any] = {"__name__": "__main__"}
    for number, cell in enumerate(_cells_to_ensemble()[: None if trained else -1], start=1):
        tags = cell.metadata.get("tags", [])
        if cell.cell_type != "code" or {"illustration", "injected-parameters"} & set(tags):
            continue
        source = TransformerManager().transform_cell(_TIMING.sub("", cell.source))
        exec(compile(source, f"<{NOTEBOOK_01}, cell {number}>", "exec"), names)
        if "parameters" in tags:
            names |= parameters | {"options": {}}
    return SimpleNamespace(**names)


def _cells_to_ensemble() -> list[Any]:
    """From the copy beside the running notebook, or else the one that came with fairens."""
    from fairens import pairs  # nbformat takes over a second to import

    nearby = (Path(folder, NOTEBOOK_01) for folder in (".", "notebooks", ".."))
    path = next(filter(pairs.sides, nearby), bundled("notebooks", NOTEBOOK_01))
    cells = pairs.read(path).cells
    ends = [n for n, cell in enumerate(cells) if "ensemble" in cell.metadata.get("tags", [])]
    if not ends:
        raise InputError(
            f'No cell of {path} is tagged "ensemble". Give that tag to the one that sets of_age.'
        )
    return cells[: ends[-1] + 1]
