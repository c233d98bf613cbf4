"""Showing and saving results, checking claims, and marking exercises."""

import base64
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from IPython.display import display

from fairens.files import safe_name, write_csv
from fairens.latex import has_index, write_tex
from fairens.lesson import committed
from fairens.lesson.exercises import RIGHT, mark
from fairens.plots import saving


@dataclass(frozen=True)
class Lesson:
    """Where one notebook's results go, and what it claims of them.

    Attributes:
        study: The folder under ``figures/``.
        profile: The notebook's ``profile`` parameter.
        defaults: Whether its other parameters had their committed values when it started.
        figure_width: The width of every figure, in inches. By default each has its own.
        edits: Lists the parameters that were changed by hand, as they stand when it is called.
    """

    study: str
    profile: str = "quick"
    defaults: bool = True
    figure_width: float | None = None
    edits: Callable[[], str] = field(default=str, repr=False, compare=False)
    _named: set[Path] = field(default_factory=set, repr=False, compare=False)

    @classmethod
    def of(cls, study: str, notebook: Mapping[str, Any], /, **fields: Any) -> Self:
        """The lesson of the notebook whose ``globals()`` are given, after its parameters are set.

        It is a default run unless a parameter was injected or edited, or ``figure_width`` is set.
        """
        injected = any(cell.startswith("# Parameters\n") for cell in notebook.get("In", []))
        edits: Callable[[], str] = str if injected else partial(committed.edits, study, notebook)
        width = saving.checked_width(notebook.get("figure_width"))
        fields["defaults"] = fields.get("defaults", True) and not (injected or edits() or width)
        fields |= {"profile": notebook.get("profile", "quick"), "figure_width": width}
        lesson = cls(fields.pop("study", study), **fields, edits=edits)
        lesson._name_the_folder()
        return lesson

    @property
    def is_default_run(self) -> bool:
        return self.defaults and self.profile == "quick" and not self.edits()

    @property
    def folder(self) -> Path:
        """Under ``FAIRENS_FIGURES`` if set. Only a default run refreshes ``figures/`` itself."""
        here = Path.cwd().parent if Path.cwd().match("notebooks/labs") else Path.cwd()
        root = here.parent if here.name == "notebooks" else here
        if not self.is_default_run:
            root = root / "runs" / self.profile
        home = root / "edited" / safe_name(edits) if (edits := self.edits()) else root / "figures"
        return Path(os.environ.get("FAIRENS_FIGURES") or home) / safe_name(self.study)

    def wants(self, suffix: str) -> bool:
        """Whether results are to be saved in this further format too: "pdf" or "tex"."""
        return suffix in os.environ.get("FAIRENS_FORMATS", "").split(",")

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
        """
        path, width = self._path(name, "png"), saving.checked_width(self.figure_width)
        saving.save(figure, path, width, self.wants("pdf"))
        write_csv(table, self._path(name, "csv"))
        if shown:
            picture = saving.render(figure.figure) if width else path.read_bytes()
            show(picture, description or _in_words(figure.figure) or name.replace("_", " "))

    def table(
        self,
        name: str,
        table: pd.DataFrame,
        shown: pd.DataFrame | bool | None = None,
        *,
        headline: str | Sequence[str] = (),
        by: Sequence[str] = (),
    ) -> None:
        """Save a table, and show it, or the more readable form of it given as ``shown``.

        With ``shown=False`` it is only saved.
        ``headline`` names the columns that a sweep should draw, and ``by`` those that name a line.
        """
        readable = shown if isinstance(shown, pd.DataFrame) else table
        write_csv(table, self._path(name, "csv"))
        if self.wants("tex"):
            write_tex(readable, self._path(name, "tex"))
        columns, lines = (np.ravel(names).tolist() for names in (headline, by))
        remark = {"table": safe_name(name), "headline": columns, "by": lines}
        if shown is not False or columns:
            bundle = {"text/plain": ""} if shown is False else _table_bundle(readable)
            display(bundle, metadata={"fairens": remark} if columns else {}, raw=True)

    def claim(self, sentence: str, holds: Any) -> None:
        """Show whether a conclusion holds. `fairens run --strict` fails on one that does not."""
        parts = np.ravel(holds)
        holds = bool(parts.size and pd.notna(parts).all() and parts.all())
        prose = _prose(sentence, "✓ Checked:" if holds else "✗ Not so in this run:")
        display(prose, metadata={"fairens": {"claim": sentence, "holds": holds}}, raw=True)

    def _path(self, name: str, suffix: str) -> Path:
        self._name_the_folder()
        return self.folder / f"{safe_name(name)}.{suffix}"

    def _name_the_folder(self) -> None:
        """Say where results go, once for each folder that is neither the usual nor a chosen one."""
        is_known = self.is_default_run or os.environ.get("FAIRENS_FIGURES")
        if not is_known and self.folder not in self._named:
            self._named.add(self.folder)
            say(str(self.folder), lead="This is not the committed run, so its results go to")


def say(*paragraphs: str, lead: str = "") -> None:
    """Show computed sentences as prose, after a bold ``lead``. Nothing in them acts as markup."""
    text = "\n\n".join(filter(None, paragraphs))
    if text or lead:
        display(_prose(text, lead), raw=True)


def show(result: Any, description: str = "figure") -> None:
    """Show a table, a figure or a PNG without saving it."""
    if isinstance(result, pd.DataFrame):
        display(_table_bundle(result), raw=True)
    else:
        bundle = picture_bundle(result if isinstance(result, bytes) else png(result), description)
        display(bundle, metadata={"image/png": {"alt": description}}, raw=True)


def png(figure: Any) -> bytes:
    """Render a figure, with nothing in the file that changes from run to run."""
    with saving.fitted(figure) as still:
        return saving.render(still)


def picture_bundle(picture: bytes, description: str) -> dict[str, str]:
    """A PNG in the form that a notebook displays."""
    return {"image/png": base64.b64encode(picture).decode(), "text/plain": description}


def feedback(
    answer: Any,
    is_right: Callable[[Any], Any],
    hint: str,
    *,
    shape: tuple[int | None, ...] | None = None,
    within: tuple[float, float] | None = None,
    then: Callable[[], object] | None = None,
) -> None:
    """Mark an exercise. An answer still left as ``...`` is neither right nor wrong.

    Args:
        answer: What the reader wrote.
        is_right: The check of the idea.
        hint: What to say if that check fails.
        shape: The shape of a numeric answer: ``()`` for one number, and None for any length.
        within: The lowest and highest that each number may be, such as (0, 1) for probabilities.
        then: What to go on and do, only after a right answer.
    """
    lead, advice = mark(answer, is_right, hint, shape, within)
    say(advice, lead=lead)
    if then and lead == RIGHT:
        then()


def _in_words(figure: Any) -> str:
    """What a figure says of itself: its panels' titles, or else their axes, and its caption."""
    names = (ax.get_title() or ax.get_ylabel() for ax in figure.axes)
    panels = "; ".join(dict.fromkeys(filter(None, names)))
    parts = [figure.get_suptitle(), panels and f"Chart of {panels}.", figure.get_supxlabel()]
    return " ".join(" ".join(parts).split())


def _table_bundle(table: pd.DataFrame) -> dict[str, str]:
    options = {"float_format": "{:.3f}".format, "na_rep": "–", "index": has_index(table)}
    html = table.to_html(classes="mathjax_ignore tex2jax_ignore", border=0, **options)
    return {"text/html": html, "text/plain": table.to_string(**options)}


def _prose(text: str, lead: str) -> dict[str, str]:
    markdown = f"**{_literal(lead)}** {_literal(text)}" if lead else _literal(text)
    return {"text/markdown": markdown, "text/plain": f"{lead} {text}".strip()}


def _literal(text: str) -> str:
    text = re.sub(r"[&<>\\`*_\[\]#|~]", lambda mark: f"&#{ord(mark[0])};", text)
    return text.replace("$", "<span>&#36;</span>")  # the span keeps MathJax from pairing them
