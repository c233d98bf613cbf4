"""Mending the labels of a laid-out figure where they overlap. Lengths are in pixels."""

import math
import textwrap
from collections import defaultdict
from itertools import pairwise
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

_LEAST_HEIGHT = 0.8  # of a panel, in inches


def mend(figure: Figure, panels: list[Axes]) -> bool:
    """Wrap, thin or turn labels, and make the figure taller for them. Say if anything changed."""
    rooms = {ax: ax.get_position(original=True).transformed(figure.transFigure) for ax in panels}
    wrapped, added, lacking = [], defaultdict(list), defaultdict(list)
    for ax, room in rooms.items():
        beside = [other for other in rooms.values() if other.y0 < room.y1 and room.y0 < other.y1]
        gaps = [max(other.x0 - room.x1, room.x0 - other.x1) for other in beside]
        slack = min(2 * room.x0, 2 * (figure.bbox.x1 - room.x1), *(gap for gap in gaps if gap > 0))
        wrapped += [wrap(text, room.width + slack - 4) for text in (ax.title, ax.xaxis.label)]
        wrapped.append(wrap(ax.yaxis.label, room.height + 0.25 * figure.dpi))
        if ax.axison:
            ax.apply_aspect()
            row = round(room.y1)
            if (height := _part_ticks(ax)) is not None:
                added[row].append(height)
            lacking[row].append(_height_needed(ax) - room.height)
    if (short := max(map(max, lacking.values()), default=0)) > 0:
        grow(figure, (short + 2) * len(lacking))
    grow(figure, sum(map(max, added.values())))
    return short > 0 or bool(added) or any(wrapped)


def tick_labels(axis: Axis) -> dict[float, Text]:
    """The labels that an axis shows, by their places along it."""
    low, high = sorted(axis.get_view_interval())
    ticks = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=False)
    return {place: label for place, label in ticks if low <= place <= high and label.get_text()}


def wrap_ticks(axis: Axis, room: float) -> None:
    """Wrap each of an axis's labels that is longer than ``room``."""
    labels = tick_labels(axis)
    if [label for label in labels.values() if wrap(label, room)]:
        axis.set_ticks(list(labels), [label.get_text() for label in labels.values()])


def wrap(text: Text, room: float) -> bool:
    """Break a text into lines no longer than ``room``, and say whether that changed it."""
    old, along = text.get_text(), int(text.get_rotation() == 90)
    if not old or text.get_parse_math():
        return False
    text.set_wrap(False)
    letters = max(map(len, old.split("\n")))
    while (length := size(text)[along]) > room and letters > 10:
        letters = max(min(int(letters * room / length), letters - 1), 10)
        text.set_text("\n".join(textwrap.fill(line, letters) for line in old.split("\n")))
    return text.get_text() != old


def grow(figure: Any, pixels: float) -> None:
    """Make a figure taller."""
    if pixels:
        figure.set_figheight(max(figure.get_figheight() + pixels / figure.dpi, 1))


def size(artist: Artist) -> tuple[float, float]:
    """The width and the height of a text or a legend."""
    box = artist.get_window_extent()
    return box.width, box.height


def _height_needed(ax: Any) -> float:
    """The height that keeps a panel readable, and the names down its side apart."""
    if not (labels := tick_labels(ax.yaxis)):
        return 0
    ratios = ax.get_gridspec().get_height_ratios()
    is_strip = ratios[ax.get_subplotspec().rowspan.start] < max(ratios)  # thin on purpose
    least = 0 if is_strip else _LEAST_HEIGHT * ax.figure.dpi
    if isinstance(ax.yaxis.get_major_locator(), MaxNLocator):
        return least
    return max(least, min(_crowding(labels, 1), 4) * ax.bbox.height)


def _part_ticks(ax: Axes) -> float | None:
    """Part crowded labels along the bottom: by having fewer, by wrapping, or by turning them.

    Returns the height that this adds, or None if nothing changed.
    """
    labels, locator = tick_labels(ax.xaxis), ax.xaxis.get_major_locator()
    if _crowding(labels, 0) <= 1:
        return None
    if isinstance(locator, MaxNLocator) and len(labels) > 2:
        locator.set_params(nbins=len(labels) - 2, min_n_ticks=2)
        return 0
    first, room = next(iter(labels.values())), 0.9 * ax.bbox.width / len(labels)
    em, angle = first.get_fontproperties().get_size() * ax.figure.dpi / 72, first.get_rotation()
    if angle == 90 or room * abs(math.sin(math.radians(angle))) > em:
        return None  # slanted labels may clear each other, although their boxes do not
    before = max(size(label)[1] for label in labels.values())
    old = [label.get_text() for label in labels.values()]
    letters = max(int(room / (0.55 * em)), 1)
    new = [textwrap.fill(text, letters, break_long_words=False) for text in old]
    lines = [text.split("\n") for text in new]
    fits = all(len(own) <= 3 and max(map(len, own)) <= letters for own in lines)
    is_upright = new == old or not fits
    texts = [" ".join(text.split()) for text in old] if is_upright else new
    ax.set_xticks(list(labels), texts, rotation=90 * is_upright, rotation_mode=None, ha="center")
    return max(max(size(label)[1] for label in tick_labels(ax.xaxis).values()) - before, 0)


def _crowding(labels: dict[float, Text], direction: int) -> float:
    """How many times longer an axis must be for its labels to stand apart."""
    spans = sorted(tuple(t.get_window_extent().get_points()[:, direction]) for t in labels.values())
    gap = 1 if direction else 2
    needs = (
        (b - a + d - c + 2 * gap) / max(c + d - a - b, 1) for (a, b), (c, d) in pairwise(spans)
    )
    return max(needs, default=0)
