"""The frontier of a post-processor: what each tolerance costs, and what it delivers."""

import pandas as pd
from matplotlib.figure import Figure

from fairens.plots import style

_SPLITS = {
    "in sample": {"color": style.REPAIRED, "marker": "o"},
    "held out": {"color": style.CONTRAST, "marker": "s"},
}


def plot_frontier(table: pd.DataFrame) -> Figure:
    """Draw the table of `fairens.frontier`: accuracy against gap, and gap against tolerance.

    The mean cost stands in for accuracy, and the ratio for the gap, where the table has them.
    """
    x, limit = ("ratio", "min_ratio") if "ratio" in table else ("gap", "tolerance")
    y = "cost" if "cost" in table else "accuracy"
    figure, ((trade, promise),) = style.panels(1, 2, size=(3.7, 2.7))
    for split, rows in table.sort_values("tolerance").groupby("split", sort=False):
        look = _SPLITS[str(split)] | {"linewidth": 1, "markersize": 3}
        trade.plot(rows[x], rows[y], label=f"Rule, {split}", **look)
        trade.plot(*rows[[x, y]].iloc[0], "o", ms=9, mfc="none", color=look["color"])
        promise.plot(rows[limit], rows[x], **look)
        before = rows[f"{x}_before"].iloc[0], rows[f"{y}_before"].iloc[0]
        star = {"color": look["color"], "markersize": 11, "markerfacecolor": "none"}
        trade.plot(*before, "*", label=f"Unadjusted, {split}", **star)
    corner, name, side = (1, "least ratio", "Below") if x == "ratio" else (0, "tolerance", "Above")
    promise.axline((corner, corner), slope=1, color=style.MEMBER, linestyle=":", linewidth=1)
    gap = f"{x.capitalize()} in {table['criterion'].iloc[0].replace('_', ' ')}"
    trade.set(xlabel=gap, ylabel=f"Expected {y}", title="What fairness costs")
    promise.set(xlabel=name.capitalize(), ylabel=gap, title=f"Whether the {name} holds")
    note = f"A point for each {name}, the tightest ringed. {side} the dotted line, it was broken."
    return style.finish(figure, note, legend=trade)
