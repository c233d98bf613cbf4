"""Figures as files that are the same from run to run."""

import io
import os
from pathlib import Path
from typing import Any

from matplotlib import pyplot
from matplotlib.ticker import LogFormatter, LogFormatterSciNotation

from fairens.errors import InputError
from fairens.files import atomic

SCREEN_DPI, PRINT_DPI = 110, 300
WIDTHS = (2, 20)  # in inches
_NO_STAMP = {"png": {"Software": None}, "pdf": {"CreationDate": None}}


def save(drawing: Any, path: Path, width: float | None = None, pdf: bool = False) -> list[Path]:
    """Save a PNG, and a PDF beside it if asked. With a ``width``, it is sharp enough to print."""
    dpi = PRINT_DPI if checked_width(width) else SCREEN_DPI
    paths = {"png": path, "pdf": path.with_suffix(".pdf")} if pdf else {"png": path}
    for kind, target in paths.items():
        with atomic(target) as scratch:
            scratch.write_bytes(render(drawing, dpi, kind))
    return list(paths.values())


def render(drawing: Any, dpi: int = SCREEN_DPI, kind: str = "png") -> bytes:
    """A figure, an axes or a seaborn grid as a file's bytes, laid out as its author left it."""
    figure = drawing.figure
    pyplot.close(figure)  # or a notebook would show a figure of pyplot's a second time
    for ax in figure.axes:
        for axis in (ax.xaxis, ax.yaxis):
            # A log axis writes mathtext by default, and here dollar signs are text.
            if isinstance(axis.get_major_formatter(), LogFormatterSciNotation):
                axis.set_major_formatter("{x:g}")
            if isinstance(axis.get_minor_formatter(), LogFormatterSciNotation):
                axis.set_minor_formatter(LogFormatter())
    # Where no layout makes room for the labels, the picture is cropped around them, as in Jupyter.
    crop = None if figure.get_constrained_layout() else "tight"
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=dpi, bbox_inches=crop, metadata=_NO_STAMP[kind])
    return buffer.getvalue()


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
