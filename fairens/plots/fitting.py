"""Fitting a finished figure to a width, by moving its panels and legends and not by shrinking."""

import math
import warnings
from collections import defaultdict
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.ticker import LogFormatter

from fairens.plots.labels import grow, mend, size, tick_labels, wrap, wrap_ticks

PRINT_TYPE = (7, 8)  # the least and the greatest size of type at a given width, in points
_LEAST_WIDTH = 1.35  # of a panel with its labels, in inches
_TICKS_SHARE = 0.3  # of the figure's width, for the names down a panel's side
_THIN = 0.001  # the share of a row that holds no panel


def fit(figure: Figure, width: float | None = None) -> None:
    """Lay a figure out, at ``width`` inches if given. It grows taller where labels need room."""
    is_foreign = not isinstance(figure.get_layout_engine(), ConstrainedLayoutEngine)
    if is_foreign:
        _constrain(figure)
    panels = [ax for ax in figure.axes if ax.get_visible() and ax.name == "rectilinear"]
    for axis in (axis for ax in panels for axis in (ax.xaxis, ax.yaxis)):
        if isinstance(axis.get_major_formatter(), LogFormatter):  # which would write mathtext
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(LogFormatter())
    if width:
        _set_type(figure)
    if width or any(_is_in_the_way(ax) for ax in panels):
        _reflow(figure, panels, width or figure.get_figwidth())
    for legend in list(figure.legends):
        title, place = figure.get_suptitle(), "upper"
        if title and figure.get_supxlabel():  # with text above and below, it goes under the title
            legend.set_title("\n".join(filter(None, [title, legend.get_title().get_text()])))
            figure.suptitle("")
        elif title:
            place = "lower"
        if title or width or is_foreign or size(legend)[0] > figure.bbox.width:
            _move(legend, figure, f"outside {place} center")
    for text in figure.texts:
        before = size(text)[1]
        if wrap(text, 0.98 * (figure.bbox.height if text.get_rotation() else figure.bbox.width)):
            grow(figure, max(size(text)[1] - before, 0))
    for ax in panels:
        wrap_ticks(ax.yaxis, _TICKS_SHARE * figure.bbox.width)

    engine: Any = figure.get_layout_engine()
    with warnings.catch_warnings():
        # The layout complains of labels that are yet to be mended, and of axes placed by hand.
        warnings.filterwarnings("ignore", "constrained_layout not applied|There are no gridspecs")
        engine.execute(figure)
        for _ in range(6):
            if not mend(figure, [ax for ax in panels if ax.get_subplotspec()]):
                break
            engine.execute(figure)


def _constrain(figure: Any) -> None:
    """Hand a figure of pyplot's or seaborn's to the layout that makes room for labels."""
    figure.set_layout_engine(None)  # which lets a figure with a colour bar change its engine
    figure.set_layout_engine("constrained")
    for ax in figure.axes:
        grid = ax.get_gridspec()
        bars = filter(None, (colours.colorbar for colours in [*ax.images, *ax.collections]))
        for bar in (bar for bar in bars if grid and bar.ax.get_gridspec() is grid):
            if grid is not ax.get_subplotspec().get_topmost_subplotspec().get_gridspec():
                # It was cut out of its panel's place, and is made again beside it.
                look = {"orientation": bar.orientation, "ticks": bar.locator, "extend": bar.extend}
                look |= {"label": bar.ax.get_ylabel() or bar.ax.get_xlabel()}
                bar.remove()
                figure.colorbar(bar.mappable, ax=ax, format=bar.formatter, **look)
    for grid in filter(None, (ax.get_gridspec() for ax in figure.axes)):
        # Any other colour bar has rows or columns of size 0, by which that layout would divide.
        grid.set_height_ratios([ratio or _THIN for ratio in grid.get_height_ratios()])
        grid.set_width_ratios([ratio or _THIN for ratio in grid.get_width_ratios()])


def _set_type(figure: Figure) -> None:
    least, greatest = PRINT_TYPE
    for text in figure.findobj(Text):
        text.set_fontsize(min(max(text.get_fontproperties().get_size() - 1.5, least), greatest))
    for ax in figure.axes:
        ax.tick_params(labelsize=least)


def _is_in_the_way(ax: Any) -> bool:
    """Whether a panel's legend is too large to stay inside it, or beside it."""
    if not (legend := ax.get_legend()) or not ax.axison:
        return False
    across, down = size(legend)
    panel = ax.get_position().transformed(ax.figure.transFigure)
    if legend.get_bbox_to_anchor().x0 >= ax.bbox.x1 - 1:
        left = (ax.figure.bbox.width - across) / ax.figure.dpi  # inches for all the panels
        return left < 3 or across > 0.3 * ax.figure.bbox.width or down > 1.2 * panel.height
    return across > panel.width or down > panel.height or across * down > panel.size.prod() / 3


def _reflow(figure: Figure, panels: list[Axes], width: float) -> None:
    """Break each row of panels into lines that fit, with any large legend on a line below it."""
    old_width, old_height = figure.get_size_inches()
    specs = {ax: spec for ax in panels if (spec := ax.get_subplotspec())}
    grids = {spec.get_gridspec() for spec in specs.values()}
    is_grid = len(grids) == 1 and all(spec.num1 == spec.num2 for spec in specs.values())
    if not (is_grid and any(tick_labels(ax.xaxis) for ax in specs if ax.axison)):  # as pictures
        figure.set_size_inches(width, old_height * math.sqrt(width / old_width))
        return
    rows, columns = grids.pop().get_geometry()
    names = [size(label)[0] for ax in specs for label in tick_labels(ax.yaxis).values()]
    margin = min(max(names, default=0) / figure.dpi, _TICKS_SHARE * width)
    fitting = columns if width >= old_width else max(int((width - margin) / _LEAST_WIDTH), 1)
    lines = math.ceil(columns / fitting)
    across = math.ceil(columns / lines)
    narrowing = min(width / across / (old_width / columns), 1)
    height = old_height / rows * math.sqrt(narrowing) * (0.8 if lines > 1 else 1)

    figure.set_size_inches(width, height * rows * lines)
    crowded: dict[int, list[Any]] = defaultdict(list)
    for ax, spec in specs.items():
        ax.set_position((0, 0, 0.8 / across, 0.7 / rows / lines))  # about its size to come
        ax.set_in_layout(True)
        if _is_in_the_way(ax):
            crowded[spec.rowspan.start].append(ax)
    grid = figure.add_gridspec(rows * lines + sum(map(len, crowded.values())), across)
    ratios: list[float] = []
    for row in range(rows):
        own = [ax for ax, spec in specs.items() if spec.rowspan.start == row]
        for ax in own:
            line, column = divmod(specs[ax].colspan.start, across)
            ax.set_subplotspec(grid[len(ratios) + line, column])
            if lines > 1:
                same = [other for other in specs if specs[other].colspan == specs[ax].colspan]
                _name_in_full(ax, same, starts_line=not column)
        ratios += [1] * lines
        is_one_of_several = sum(bool(ax.get_legend()) for ax in own) > 1
        for ax in crowded[row]:
            # A line of no height: the layout makes room for the legend that hangs on it.
            holder = figure.add_subplot(grid[len(ratios), :])
            holder.set_axis_off()
            _move(ax.get_legend(), holder, "center", ax.get_title() if is_one_of_several else "")
            ratios.append(_THIN)
    grid.set_height_ratios(ratios)
    for ax in figure.axes:
        if not ax.get_visible():
            ax.remove()


def _name_in_full(ax: Axes, column: list[Axes], starts_line: bool) -> None:
    """Give a panel the labels that it shared with its old column and row."""
    if ax.xaxis.get_visible():  # a twin, which lies on its panel, has no labels of its own to show
        ax.title.set_text(ax.get_title() or column[0].get_title())
        ax.xaxis.label.set_text(ax.get_xlabel() or column[-1].get_xlabel())
    if len(ax.get_shared_x_axes().get_siblings(ax)) > 1:
        ax.tick_params(labelbottom=True)
    if starts_line and len(ax.get_shared_y_axes().get_siblings(ax)) > 1:
        ax.tick_params(labelleft=True)


def _move(legend: Legend, owner: Any, place: str, title: str = "") -> None:
    """Move a legend to a figure or a panel, in as many columns as fit across the figure."""
    figure, handles, texts = owner.figure, legend.legend_handles, legend.get_texts()
    options = {"loc": place, "columnspacing": 1.2, "borderaxespad": 0}
    options["title"] = legend.get_title().get_text() or title
    for columns in range(min(len(texts), 6), 0, -1):
        legend.remove()
        options["fontsize"] = options["title_fontsize"] = texts[0].get_fontsize()
        legend = owner.legend(handles, [t.get_text() for t in texts], ncols=columns, **options)
        if size(legend)[0] <= 0.85 * figure.bbox.width:
            break
    for text in legend.get_texts():
        wrap(text, 0.7 * figure.bbox.width)
    grow(figure, size(legend)[1])
