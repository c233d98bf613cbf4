"""One look for every figure, and one colour for each thing.

The colours are Okabe and Ito's and Tol's, which colour-blind readers can tell apart. Models get
grey, blue and green; groups get the other colours, with a marker each.

A figure's size and labels are decided as it is made, and Matplotlib's constrained layout does the
rest. Nothing is moved afterwards, so whatever a reader changes stands.
It is saved as a file that is the same from run to run.
"""

import io
import math
import os
import textwrap
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import cycle
from pathlib import Path
from typing import Any
from unicodedata import east_asian_width

import matplotlib
import numpy as np
from matplotlib import pyplot, rcsetup
from matplotlib.axes import Axes
from matplotlib.colors import get_named_colors_mapping, to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.ticker import LogFormatter, LogFormatterSciNotation
from matplotlib.transforms import blended_transform_factory

from fairens.errors import InputError, unknown
from fairens.files import atomic

_COLOURS = {
    "member": "#808080",
    "ensemble": "#0072B2",
    "repaired": "#009E73",
    "confident": "#003D2E",  # a repair made with a margin
    "published": "#000000",
    "contrast": "#D55E00",  # whatever a figure sets against its main subject
}
# These are names that Matplotlib looks up as it draws, so `recolour` reaches every figure.
MEMBER, ENSEMBLE, REPAIRED, CONFIDENT, PUBLISHED, CONTRAST = (f"fairens:{c}" for c in _COLOURS)

MODELS: dict[str, dict[str, Any]] = {
    "member": {"color": MEMBER, "marker": "s"},
    "scaled member": {"color": CONTRAST, "marker": "^"},
    "ensemble": {"color": ENSEMBLE, "marker": "o"},
}

GROUP_COLOURS = (
    *("#E69F00", "#882255", "#56B4E9", "#999933", "#CC79A7", "#332288"),
    *("#44AA99", "#CC6677", "#117733", "#AA4499", "#DDCC77", "#663333"),
)
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")

NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auroc": "AUROC",
    "spd": "SPD",
    "eod": "EOD",
    "aod": "AOD",
    "pr": "Positive rate",
    "tpr": "True positive rate",
    "fpr": "False positive rate",
}

GAPS_NOTE = (
    "SPD: gap in the positive rate. EOD: gap in the true positive rate. AOD: mean of the gaps in "
    "the true and false positive rates."
)

# For the scripts that Matplotlib's own font lacks, whichever of these is installed.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Nirmala UI")

_SETTINGS: dict[Any, Any] = {
    "axes.prop_cycle": rcsetup.cycler(color=GROUP_COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#EBEBEB",
    "legend.frameon": False,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "text.parse_math": False,
}
# In points: for the screen, and for print at a given width.
_TYPE = {
    "font.size": (9, 7),
    "axes.titlesize": (9.5, 8),
    "figure.titlesize": (10.5, 8),
    "figure.labelsize": (8, 7),
}
_NARROWEST = 0.65  # the share of its width that a panel may shrink to, before its row wraps
_LEGEND_LINE = 0.001  # the height of the line above and below each row, until a legend hangs on it
_CAPTION = "caption"  # tells the lines that `finish` adds from a reader's own label

SCREEN_DPI, PRINT_DPI = 110, 300
WIDTHS = (2, 20)  # in inches
_NO_STAMP = {"png": {"Software": None}, "pdf": {"CreationDate": None}}


def use() -> None:
    """Give this look to every figure made from now on, by Matplotlib or by seaborn."""
    installed = set(fontManager.get_font_names())
    fonts = ["DejaVu Sans", *(font for font in _FALLBACK_FONTS if font in installed)]
    matplotlib.rcParams.update(_SETTINGS | {"font.family": fonts})
    get_named_colors_mapping().update({f"fairens:{name}": c for name, c in _COLOURS.items()})
    _set_sizes.cache_clear()
    _set_sizes(checked_width())


@lru_cache(maxsize=1)  # so it acts only when the width changes, and a reader's own sizes stand
def _set_sizes(width: float | None) -> None:
    sizes: dict[Any, Any] = {name: points[bool(width)] for name, points in _TYPE.items()}
    inches = (width, 0.65 * width) if width else (5.5, 3.1)
    matplotlib.rcParams.update(sizes | {"figure.figsize": inches})


def _use_once() -> None:
    """Set the look unless it has been set, so that a reader's later changes stand."""
    if ENSEMBLE not in get_named_colors_mapping():
        use()


def recolour(**colours: Any) -> None:
    """Change colours from now on, as in ``recolour(ensemble="crimson", member="0.7")``."""
    _use_once()
    for name, colour in colours.items():
        if name not in _COLOURS:
            raise unknown("colour", name, _COLOURS)
        get_named_colors_mapping()[f"fairens:{name}"] = to_hex(colour)


def panels(
    rows: int = 1,
    columns: int = 1,
    size: tuple[float, float] = (2.7, 2.3),
    *,
    sharex: bool | str = False,
    sharey: bool | str = False,
    height_ratios: Sequence[float] | None = None,
    **options: Any,
) -> tuple[Figure, np.ndarray]:
    """Start a figure with a (rows, columns) array of axes, each about ``size`` inches.

    Under ``FAIRENS_FIGURE_WIDTH`` the figure has that width, and a row that does not fit goes on
    to further lines. The array keeps its shape. ``sharex`` and ``sharey`` are True, False, "row"
    or "col". Other ``options`` are for Matplotlib's GridSpec.
    """
    _use_once()
    _set_sizes(width := checked_width())
    matplotlib.rcParams["text.parse_math"] = False  # a group called "$a_$" is text
    height = 0.8 * size[1] if width else size[1]  # smaller type needs less room
    width = width or max(size[0] * columns, 5.5)
    lines = math.ceil(columns / max(width // (_NARROWEST * size[0]), 1))
    across = math.ceil(columns / lines)

    figure = Figure(figsize=(width, height * rows * lines + 0.5), layout="constrained")
    ratios = [_LEGEND_LINE]
    for ratio in [1] * rows if height_ratios is None else height_ratios:
        ratios += [ratio] * lines + [_LEGEND_LINE]
    grid = figure.add_gridspec(len(ratios), across, height_ratios=ratios, **options)
    axes = np.empty((rows, columns), dtype=object)
    for row, column in np.ndindex(rows, columns):
        line, place = divmod(column, across)
        first = {False: None, True: axes[0, 0], "row": axes[row, 0], "col": axes[0, column]}
        cell = grid[1 + row * (lines + 1) + line, place]
        ax = figure.add_subplot(cell, sharex=first[sharex], sharey=first[sharey])
        axes[row, column] = ax
        if sharex in (True, "col") and lines == 1 and row < rows - 1:
            ax.tick_params(labelbottom=False)
        if sharey in (True, "row") and place > 0:
            ax.tick_params(labelleft=False)
        ax.locator_params(axis="x", nbins=min(round(1.7 * width / across), 8), steps=[1, 2, 5, 10])
    return figure, axes


def group_styles(groups: Iterable[Hashable]) -> dict[Hashable, dict[str, Any]]:
    """A colour and a marker for each distinct group, in order of appearance."""
    _use_once()
    colours = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", GROUP_COLOURS)
    styles = zip(dict.fromkeys(groups), cycle(colours), cycle(MARKERS))
    return {group: {"color": colour, "marker": marker} for group, colour, marker in styles}


def finish(figure: Figure, *notes: str, legend: Axes | None = None) -> Figure:
    """Put the legend of one panel above the figure, and lines on how to read it below."""
    if legend is not None:
        _legend_across(legend, line=0)
    if note := "\n".join(filter(None, notes)):
        caption = figure.supxlabel(note, color="#555555", wrap=True, gid=_CAPTION)
        _lengthen(figure, caption.get_window_extent().height)
    return figure


@contextmanager
def caption_removed(figure: Any) -> Iterator[str]:
    """Take the caption that `finish` added out of a figure for a while, and give its text."""
    caption = next((text for text in figure.texts if text.get_gid() == _CAPTION), None)
    if caption is None:
        yield ""
        return
    height = figure.get_figheight()
    _lengthen(figure, -caption.get_window_extent().height)
    caption.set(visible=False, in_layout=False)
    try:
        yield caption.get_text()
    finally:
        caption.set(visible=True, in_layout=True)
        figure.set_figheight(height)


def legend_beside(ax: Any) -> None:
    """Put a legend right of a row's last panel. If it is large, or for print, it goes below."""
    legend = ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8)
    across, down = legend.get_window_extent().size / ax.figure.dpi
    if checked_width() or across > 0.25 * ax.figure.get_figwidth() or down > _inches(ax)[1] - 0.4:
        legend.remove()
        ratios, line = ax.get_gridspec().get_height_ratios(), ax.get_subplotspec().rowspan.start
        _legend_across(ax, ratios.index(_LEGEND_LINE, line))


def _legend_across(ax: Any, line: int) -> None:
    """Hang a panel's legend on a line of the grid, in as many columns as fit across the figure."""
    figure, (handles, labels) = ax.figure, ax.get_legend_handles_labels()
    if not labels:
        return
    labels = [wrapped(label, figure.get_figwidth() - 0.6) for label in labels]
    holder = figure.add_subplot(ax.get_gridspec()[line, :])
    holder.set_axis_off()
    middle = blended_transform_factory(figure.transFigure, holder.transAxes)
    look = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "bbox_transform": middle}
    for columns in range(min(len(labels), 6), 0, -1):
        legend = holder.legend(handles, labels, ncols=columns, borderaxespad=0, **look)
        if legend.get_window_extent().width < 0.95 * figure.bbox.width:
            break
    _lengthen(figure, legend.get_window_extent().height)


def name_row(ax: Axes, name: object) -> None:
    """Name a row of panels, beside its first."""
    inches = 0.8 * _inches(ax)[1]  # bold type is wider
    ax.set_ylabel(wrapped(str(name).replace(": ", "\n"), inches), weight="bold")


def name_panel(ax: Axes, name: object) -> None:
    """Give a panel a title that may be a user's text, of any length."""
    ax.set_title(wrapped(name, 0.75 * _inches(ax)[0]))


def name_columns(ax: Any, names: Iterable[object], places: Sequence[int] = ()) -> None:
    """Name places along a panel's bottom, by default 0, 1, 2... Long words are set at a slant."""
    texts = [legend_label(name) for name in names]
    places = places or range(len(texts))
    room = 0.7 * _inches(ax)[0] / len(texts)
    if all(wrapped(text, room).split() == text.split() for text in texts):
        ax.set_xticks(places, [wrapped(text, room) for text in texts])
    else:
        slant = {"rotation": 45 if room > 0.15 else 90, "rotation_mode": "anchor"}
        ax.set_xticks(places, texts, ha="right", va="center", **slant)
    if ax.get_subplotspec().is_first_col():  # once for each line of panels
        heights = [label.get_window_extent().height for label in ax.get_xticklabels()]
        _lengthen(ax.figure, max(heights))


def legend_label(name: object) -> str:
    """A user's text as a label that fits. Matplotlib hides any that starts with an underscore."""
    text = str(name)
    text = text if len(text) <= 40 else f"{text[:24]}…{text[-15:]}"
    return f" {text}" if text.startswith("_") else text


def wrapped(name: object, inches: float) -> str:
    """Text broken into lines of about that length. East Asian letters are twice as wide."""
    text = str(name)
    ems = 1 if any(east_asian_width(letter) in "WF" for letter in text) else 0.55
    letters = max(int(72 * inches / (ems * matplotlib.rcParams["font.size"])), 1)
    return "\n".join(textwrap.fill(line, letters) for line in text.split("\n"))


def _inches(ax: Any) -> tuple[float, float]:
    """The width and height of a panel's share of the figure, with its labels."""
    grid, (width, height) = ax.get_gridspec(), ax.figure.get_size_inches()
    ratios = grid.get_height_ratios()
    return width / grid.ncols, height * ratios[ax.get_subplotspec().rowspan.start] / sum(ratios)


def _lengthen(figure: Any, pixels: float) -> None:
    figure.set_figheight(figure.get_figheight() + pixels / figure.dpi)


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
