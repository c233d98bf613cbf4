"""One look for every figure, and one colour for each thing.

The colours are Okabe and Ito's and Tol's, which colour-blind readers can tell apart. Models get
grey, blue and green; groups get the other colours, with a marker each.
"""

import textwrap
from collections.abc import Hashable, Iterable
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib import rcsetup
from matplotlib.axes import Axes
from matplotlib.colors import get_named_colors_mapping, to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from fairens.errors import unknown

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
    "figure.figsize": (5.5, 3.1),
    "axes.prop_cycle": rcsetup.cycler(color=GROUP_COLOURS),
    "font.size": 9,
    "axes.titlesize": 9.5,
    "figure.titlesize": 10.5,
    "figure.labelsize": 8,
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


def use() -> None:
    """Give this look to every figure made from now on, by Matplotlib or by seaborn."""
    matplotlib.rcParams.update(_SETTINGS)
    matplotlib.rcParams["font.family"] = _fonts()
    get_named_colors_mapping().update({f"fairens:{name}": c for name, c in _COLOURS.items()})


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
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (2.7, 2.3), **options: Any
) -> tuple[Figure, np.ndarray]:
    """Start a figure with a (rows, columns) array of axes, each about ``size`` inches."""
    _use_once()
    matplotlib.rcParams["text.parse_math"] = False  # a group called "$a_$" is text
    inches = (max(size[0] * columns, 5.5), size[1] * rows + 0.8)
    figure = Figure(figsize=inches, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def group_styles(groups: Iterable[Hashable]) -> dict[Hashable, dict[str, Any]]:
    """A colour and a marker for each distinct group, in order of appearance."""
    _use_once()
    colours = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", GROUP_COLOURS)
    styles = zip(dict.fromkeys(groups), cycle(colours), cycle(MARKERS))
    return {group: {"color": colour, "marker": marker} for group, colour, marker in styles}


def finish(figure: Figure, *notes: str, legend: Axes | None = None) -> Figure:
    """Put the legend of one panel above the figure, and lines on how to read it below."""
    if legend is not None:
        handles, labels = legend.get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside upper center", ncols=min(len(labels), 5))
    if note := "\n".join(filter(None, notes)):
        figure.supxlabel(note, color="#555555", wrap=True)
    return figure


def name_row(ax: Axes, name: object) -> None:
    """Name a row of panels, beside its first."""
    lines = (textwrap.fill(part, 22) for part in legend_label(name).split(": "))
    ax.set_ylabel("\n".join(lines), weight="bold")


def legend_beside(ax: Axes) -> None:
    """Put a panel's legend to its right, in as many columns as keep it short."""
    columns = 1 + len(ax.get_legend_handles_labels()[1]) // 10
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), ncols=columns, fontsize=8)


def legend_label(name: object) -> str:
    """A user's text as a label that fits. Matplotlib hides any that starts with an underscore."""
    text = str(name)
    text = text if len(text) <= 40 else f"{text[:24]}…{text[-15:]}"
    return f" {text}" if text.startswith("_") else text


def _fonts() -> list[str]:
    installed = set(fontManager.get_font_names())
    return ["DejaVu Sans", *(font for font in _FALLBACK_FONTS if font in installed)]
