"""The figure of a sweep."""

import math

import pandas as pd
from matplotlib.figure import Figure

from fairens.plots import style

_MOST = 12  # panels, and lines in each


def headline(table: pd.DataFrame, swept: list[str], source: str) -> Figure:
    """Values against the first swept name: a panel for each measure, a line for each series."""
    name, *others = swept
    levels = table[name].unique()
    places = pd.to_numeric(table[name], errors="coerce")
    is_numeric = places.abs().lt(math.inf).all()
    parts = [*(f"{other} = " + table[other] for other in others), table["series"]]
    lines = [", ".join(filter(None, words)) for words in zip(*parts, strict=True)]
    points = table[["value", "low", "high"]].assign(line=lines)
    points["x"] = places if is_numeric else pd.factorize(table[name])[0]

    measures = points.groupby(table["measure"], sort=False)
    styles = style.group_styles(points["line"].unique()[:_MOST])
    count = min(len(measures), _MOST)
    columns = min(count, 3 if count % 4 else 4)
    figure, axes = style.panels(math.ceil(count / columns), columns, (2.4, 2.1))
    for ax, (measure, rows) in zip(axes.flat, measures, strict=False):
        for line, look in styles.items():
            curve = rows[rows["line"] == line].sort_values("x")
            ax.plot(curve["x"], curve["value"], label=style.legend_label(line), **look)
            ax.vlines(curve["x"], curve["low"], curve["high"], color=look["color"], alpha=0.5)
        metric, colon, column = str(measure).partition(": ")
        ax.set(title=f"{style.NAMES.get(metric, metric)}{colon}{column}", xlabel=name)
        if not is_numeric:
            ax.set_xticks(range(len(levels)), map(style.legend_label, levels))
            ax.set_xlim(-0.5, len(levels) - 0.5)
    for ax in axes.flat[count:]:
        ax.set_visible(False)
    note = f"From {source}.csv."
    if table["low"].notna().any():
        note += " Upright lines are that table's intervals."
    if table["rows"].max() > 1:
        note += " A point is the mean of the rows that it stands for."
    if max(len(measures), points["line"].nunique()) > _MOST:
        note += f" Only the first {_MOST} lines and panels are drawn."
    return style.finish(figure, note, legend=axes[0, 0] if len(styles) > 1 else None)
