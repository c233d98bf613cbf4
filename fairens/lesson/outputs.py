"""Showing and saving results, and checking claims."""

import base64
import io
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from IPython.display import display
from matplotlib import pyplot
from matplotlib.figure import Figure

from fairens.files import atomic, safe_name, write_csv

_SCREEN_DPI = 110


@dataclass(frozen=True)
class Lesson:
    """Where one notebook's results go, and what it claims of them.

    Attributes:
        study: The folder under ``figures/``.
        profile: The notebook's ``profile`` parameter.
        defaults: Whether its other parameters have their default values.
        figure_width: The width of every figure, in inches. By default each has its own.
    """

    study: str
    profile: str = "quick"
    defaults: bool = True
    figure_width: float | None = None

    @classmethod
    def of(cls, study: str, notebook: Mapping[str, Any]) -> Self:
        """The lesson of the notebook whose ``globals()`` are given, after its parameters are set.

        It is a default run unless papermill or `fairens run` has injected other values.
        """
        injected = any(cell.startswith("# Parameters\n") for cell in notebook.get("In", []))
        profile, width = notebook.get("profile", "quick"), notebook.get("figure_width")
        return cls(study, profile, not injected, width)

    @property
    def is_default_run(self) -> bool:
        return self.defaults and self.profile == "quick"

    @property
    def folder(self) -> Path:
        """Under ``FAIRENS_FIGURES`` if set. Only a default run refreshes ``figures/`` itself."""
        root = Path.cwd().parent if Path.cwd().name == "notebooks" else Path.cwd()
        if not self.is_default_run:
            root = root / "runs" / self.profile
        return Path(os.environ.get("FAIRENS_FIGURES") or root / "figures") / safe_name(self.study)

    def figure(self, name: str, figure: Any, table: pd.DataFrame, *, shown: bool = True) -> None:
        """Show a figure, and save it beside a table of the numbers that it draws.

        It may be any Matplotlib figure, one of its axes, or a seaborn grid.
        """
        figure = figure.figure
        picture = png(figure)
        with atomic(self._path(name, "png")) as scratch:
            scratch.write_bytes(picture)
        if _wanted("pdf"):
            with atomic(self._path(name, "pdf")) as scratch:
                figure.savefig(scratch, metadata={"CreationDate": None})
        write_csv(table, self._path(name, "csv"))
        if shown:
            show(picture, name.replace("_", " "))

    def table(self, name: str, table: pd.DataFrame, shown: pd.DataFrame | None = None) -> None:
        """Save a table, and show it, or the more readable form of it given as ``shown``."""
        shown = table if shown is None else shown
        write_csv(table, self._path(name, "csv"))
        if _wanted("tex"):
            with atomic(self._path(name, "tex")) as scratch:
                scratch.write_text(_latex(shown), encoding="utf-8")
        show(shown)

    def claim(self, sentence: str, holds: Any) -> None:
        """Show whether a conclusion holds. `fairens run --strict` fails on one that does not."""
        parts = np.ravel(holds)
        holds = bool(parts.size and pd.notna(parts).all() and parts.all())
        prose = _prose(sentence, "✓ Checked:" if holds else "✗ Not so in this run:")
        display(prose, metadata={"fairens": {"claim": sentence, "holds": holds}}, raw=True)

    def _path(self, name: str, suffix: str) -> Path:
        return self.folder / f"{safe_name(name)}.{suffix}"


def say(*paragraphs: str, lead: str = "") -> None:
    """Show computed sentences as prose, after a bold ``lead``. Nothing in them acts as markup."""
    text = "\n\n".join(filter(None, paragraphs))
    if text or lead:
        display(_prose(text, lead), raw=True)


def show(result: Any, description: str = "figure") -> None:
    """Show a table, a figure or a PNG without saving it."""
    if isinstance(result, pd.DataFrame):
        options = {"float_format": "{:.3f}".format, "na_rep": "–", "index": _has_index(result)}
        html = result.to_html(classes="mathjax_ignore tex2jax_ignore", border=0, **options)
        display({"text/html": html, "text/plain": result.to_string(**options)}, raw=True)
    else:
        picture = result if isinstance(result, bytes) else png(result.figure)
        bundle = {"image/png": base64.b64encode(picture).decode(), "text/plain": description}
        display(bundle, metadata={"image/png": {"alt": description}}, raw=True)


def png(figure: Figure) -> bytes:
    """Render a figure, with nothing in the file that changes from run to run."""
    pyplot.close(figure)  # or the notebook would show a figure of pyplot's a second time
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_SCREEN_DPI, metadata={"Software": None})
    return buffer.getvalue()


def _prose(text: str, lead: str) -> dict[str, str]:
    markdown = f"**{_literal(lead)}** {_literal(text)}" if lead else _literal(text)
    return {"text/markdown": markdown, "text/plain": f"{lead} {text}".strip()}


def _wanted(suffix: str) -> bool:
    return suffix in os.environ.get("FAIRENS_FORMATS", "").split(",")


def _has_index(table: pd.DataFrame) -> bool:
    return any(table.index.names) or not pd.api.types.is_integer_dtype(table.index)


def _literal(text: str) -> str:
    text = re.sub(r"[&<>\\`*_\[\]#|~]", lambda mark: f"&#{ord(mark[0])};", text)
    return text.replace("$", "<span>&#36;</span>")  # the span keeps MathJax from pairing them


def _latex(table: pd.DataFrame) -> str:
    styler = table.style.format(precision=3, na_rep="--", escape="latex")
    for axis in (0, 1):
        styler.format_index(escape="latex", axis=axis).format_index_names(escape="latex", axis=axis)
    latex = (styler if _has_index(table) else styler.hide()).to_latex(hrules=True)
    for symbol, macro in {"±": r"$\pm$", "−": "$-$", "×": r"$\times$", "†": r"$\dagger$"}.items():
        latex = latex.replace(symbol, macro)
    return latex
