"""Figures of how a rule does on rows that it was not fitted on: held out, or batch by batch."""

import pandas as pd
from matplotlib.figure import Figure

from fairens.plots import style

_SPLITS = {
    "in sample": {"color": style.REPAIRED, "marker": "o"},
    "held out": {"color": style.CONTRAST, "marker": "s"},
}
_MARKS = {"violated": ("X", "violated"), "suspect": ("D", "violated, had it been the only batch")}


def plot_frontier(table: pd.DataFrame) -> Figure:
    """Draw the table of `fairens.frontier`: accuracy against gap, and gap against tolerance.

    The mean cost stands in for accuracy, and the ratio for the gap, where the table has them.

    Args:
        table: The DataFrame that `frontier` returned.

    Returns:
        A matplotlib figure with two panels.

    Examples:
        >>> import fairens, numpy as np
        >>> scores = np.repeat([0.9, 0.7, 0.3, 0.1, 0.6, 0.4, 0.2, 0.1], 200)
        >>> y = np.repeat([1, 1, 0, 0, 1, 1, 0, 0], 200)
        >>> group = np.repeat(["a", "b"], 800)
        >>> rule = fairens.LabelPostProcessor("equal_opportunity")
        >>> labels = (scores > 0.5).astype(int)
        >>> table = fairens.frontier(
        ...     rule, labels, y, sensitive_features=group, tolerances=[0.1, 0.5], held_out=None
        ... )
        >>> fairens.plot_frontier(table).savefig("frontier.png")
    """
    x, limit = ("ratio", "min_ratio") if "ratio" in table else ("gap", "tolerance")
    y = "cost" if "cost" in table else "accuracy"
    figure, ((trade, held),) = style.panels(1, 2, size=(3.7, 2.7))
    for split, rows in table.sort_values("tolerance").groupby("split", sort=False):
        look = _SPLITS[str(split)] | {"linewidth": 1, "markersize": 3}
        trade.plot(rows[x], rows[y], label=f"Rule, {split}", **look)
        trade.plot(*rows[[x, y]].iloc[0], "o", ms=9, mfc="none", color=look["color"])
        held.plot(rows[limit], rows[x], **look)
        before = rows[f"{x}_before"].iloc[0], rows[f"{y}_before"].iloc[0]
        star = {"color": look["color"], "markersize": 11, "markerfacecolor": "none"}
        trade.plot(*before, "*", label=f"Unadjusted, {split}", **star)
    corner, name, side = (1, "least ratio", "Below") if x == "ratio" else (0, "tolerance", "Above")
    held.axline((corner, corner), slope=1, color=style.MEMBER, linestyle=":", linewidth=1)
    gap = f"{x.capitalize()} in {table['criterion'].iloc[0].replace('_', ' ')}"
    trade.set(xlabel=gap, ylabel=f"Expected {y}", title="What fairness costs")
    held.set(xlabel=name.capitalize(), ylabel=gap, title=f"Whether the {name} holds")
    note = f"A point for each {name}, the tightest ringed. {side} the dotted line, it was broken."
    return style.finish(figure, note, legend=trade)


def labels_and_scores(frontiers: pd.DataFrame) -> Figure:
    """Accuracy against the gap for both kinds of rule, in sample and held out."""
    looks = {"labels": (style.CONTRAST, "^"), "scores": (style.REPAIRED, "o")}
    figure, axes = style.panels(1, 2, size=(3.8, 2.6), sharex=True, sharey=True)
    for ax, (split, both) in zip(axes[0], frontiers.groupby("split", sort=False), strict=True):
        for takes, (colour, marker) in looks.items():
            part, label = both[both["takes"] == takes], f"rule that sees the {takes}"
            ax.plot(part["gap"], part["accuracy"], color=colour, marker=marker, lw=1, label=label)
        before = both[["gap_before", "accuracy_before"]].iloc[0]
        ax.plot(*before, "s", color=style.ENSEMBLE, markersize=7, label="ensemble")
        ax.set(title=str(split).capitalize(), xlabel="Gap")
    axes[0, 0].set_ylabel("Accuracy")
    note = "Each mark is one tolerance. Up is more accurate, and left is fairer."
    return style.finish(figure, note, legend=axes[0, 0])


def over_time(history: pd.DataFrame, clauses: dict[str, str]) -> Figure:
    """Each constraint's worst comparison, in each batch alone and in all the batches up to it."""
    names = list(dict.fromkeys(history["name"]))
    figure, axes = style.panels(len(clauses), size=(7, 2.1), sharex=True)
    for ax, (constraint, clause) in zip(axes[:, 0], clauses.items(), strict=True):
        tests = history[history["test"] == constraint]
        tests = tests.assign(at=tests["name"].map(names.index))
        alone, so_far = tests[tests["scope"] == "alone"], tests.drop_duplicates("at", keep="last")
        ax.plot(alone["at"], alone["batch"], "o", color=style.MEMBER, label="each batch")
        ax.plot(so_far["at"], so_far["batch"], color=style.ENSEMBLE, label="all so far")
        ax.axhline(tests["limit"].max(), color="black", ls="--", lw=1, label="limit")
        for verdict, (marker, label) in _MARKS.items():
            marked = tests[tests["verdict"] == verdict]
            face = style.CONTRAST if verdict == "violated" else "none"
            look = dict(color=style.CONTRAST, markerfacecolor=face, markersize=7, label=label)
            ax.plot(marked["at"], marked["batch"], marker, **look)
        for at in alone.loc[alone["verdict"] == "not judged", "at"]:
            where = dict(transform=ax.get_xaxis_transform(), ha="center", va="center", rotation=90)
            ax.text(at, 0.5, "not judged", color=style.MEMBER, **where)
        style.name_panel(ax, f"Constraint: {clause}")
        ax.set(ylabel=constraint.replace("_", " ").capitalize(), xlim=(-0.5, len(names) - 0.5))
    ticks = range(0, len(names), 1 + len(names) // int(3 * figure.get_figwidth()))
    style.name_columns(axes[-1, 0], [names[at] for at in ticks], ticks)
    note = "Each value is the worst groups'. One past the limit but unmarked may be noise."
    return style.finish(figure, note, legend=axes[0, 0])
