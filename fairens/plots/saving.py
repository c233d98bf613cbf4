"""Figures as files that are the same from run to run."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from fairens.errors import InputError
from fairens.files import atomic
from fairens.plots.fitting import fit

SCREEN_DPI, PRINT_DPI = 110, 300
WIDTHS = (2, 20)  # in inches


def save(drawing: Any, path: Path, width: float | None = None, pdf: bool = False) -> list[Path]:
    """Save a PNG, and a PDF beside it if asked. One of a given width is sharp enough to print."""
    width = checked_width(width)
    paths = [path, path.with_suffix(".pdf")] if pdf else [path]
    with fitted(drawing, width) as figure:
        with atomic(path) as scratch:
            scratch.write_bytes(_png(figure, PRINT_DPI if width else SCREEN_DPI))
        if pdf:
            with atomic(paths[1]) as scratch:
                figure.savefig(scratch, metadata={"CreationDate": None})
    return paths


def checked_width(width: Any = None) -> float | None:
    """A width in inches: the one given, or else that of ``FAIRENS_FIGURE_WIDTH``, if any."""
    if width is None and not (width := os.environ.get("FAIRENS_FIGURE_WIDTH")):
        return None
    low, high = WIDTHS
    if not (str(width).replace(".", "", 1).isdecimal() and low <= float(width) <= high):
        raise InputError(
            f"A figure's width is a number of inches from {low} to {high}, such as 3.25 for one "
            f"column of a journal, but it is {width!r}."
        )
    return float(width)


@contextmanager
def fitted(drawing: Any, width: float | None = None) -> Iterator[Figure]:
    """The figure of a figure, an axes or a seaborn grid, laid out once and held still."""
    figure = drawing.figure
    pyplot.close(figure)  # or a notebook would show a figure of pyplot's a second time
    FigureCanvasAgg(figure)
    figure.set_dpi(SCREEN_DPI)
    fit(figure, width)
    engine = figure.get_layout_engine()
    figure.set_layout_engine(None)
    try:
        yield figure
    finally:
        figure.set_layout_engine(engine)


def render(drawing: Any) -> bytes:
    """A figure, an axes or a seaborn grid as a PNG for the screen. It is closed for pyplot."""
    with fitted(drawing) as figure:
        return _png(figure, SCREEN_DPI)


def _png(figure: Figure, dpi: int) -> bytes:
    """A figure as it stands, as a PNG."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
    return buffer.getvalue()
