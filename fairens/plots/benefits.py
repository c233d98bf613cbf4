"""Figures of what averaging changes, for notebooks 01 to 03 and the audit report."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fairens.plots import style
from fairens.plots.style import ENSEMBLE, GAPS_NOTE, MEMBER, NAMES, checked_width
from fairens.wording import task_names, tested_on

_INTERVAL_NOTE = (
    "Ensemble minus average member; a gap to the right of zero has widened.\nLines: 95% intervals, "
    "simultaneous over the pairs of groups. Filled: significant, for gaps after Holm's correction."
)


def growth(curves: pd.DataFrame, rows: str | None = None) -> Figure:
    """Performance and gaps against ensemble size, with a row of panels for each task.

    Name another column in ``rows`` to have a row for each of its values, on shared axes.
    """
    parts = curves.groupby(curves[rows] if rows else task_names(curves), sort=False)
    columns = parts["metric"].nunique().max()
    figure, axes = style.panels(len(parts), columns, (2.2, 1.8), sharey="col" if rows else False)
    for row, (name, part) in zip(axes, parts, strict=True):
        for ax, (metric, curve) in zip(row, part.groupby("metric", sort=False), strict=True):
            ax.axhline(curve["mean"].iloc[0], color=MEMBER, ls="--", label="average member")
            _band(ax, curve, color=ENSEMBLE, marker="o", label="ensemble")
            ax.set_title(NAMES[metric])
        style.name_row(row[0], name)
    for ax in axes[-1]:
        ax.set_xlabel("Members")
    note = f"{tested_on(curves)}A smaller gap is fairer. {_band_note(curves)}"
    return style.finish(figure, note, GAPS_NOTE, legend=axes[0, 0])


def rates(rate_curves: pd.DataFrame, rows: str | None = None) -> Figure:
    """How each group's PR, TPR and FPR move from the average member's as members are added."""
    names = rate_curves[rows] if rows else task_names(rate_curves)
    if rate_curves.groupby(names)["class"].nunique().max() > 1:
        names = names + ": " + rate_curves["class"].astype(str)
    parts = rate_curves.groupby(names, sort=False)
    columns = rate_curves["rate"].nunique()
    figure, axes = style.panels(len(parts), columns, (2.95, 1.9), sharey=True if rows else "row")
    for row, (name, part) in zip(axes, parts, strict=True):
        styles = style.group_styles(part["group"])
        for ax, (rate, curves) in zip(row, part.groupby("rate", sort=False), strict=True):
            ax.axhline(0, color=MEMBER, ls="--")
            for group, curve in curves.groupby("group", sort=False):
                moved = curve.assign(mean=curve["mean"] - curve["mean"].iloc[0])
                _band(ax, moved, label=style.legend_label(group), **styles[group])
            style.name_panel(ax, f"Change in {NAMES[rate].lower()}")
        style.name_row(row[0], name)
        style.legend_beside(row[-1])
    for ax in axes[-1]:
        ax.set_xlabel("Members")
    bands = _band_note(rate_curves, ", of the rate itself and not of its change")
    note = f"Zero is the group's average member. {bands}"
    return style.finish(figure, tested_on(rate_curves) + note)


def rates_at_size(rate_curves: pd.DataFrame, size: int) -> Figure:
    """One task's change in each group's rates at one ensemble size, on axes that stay put."""
    curves = rate_curves[rate_curves["class"] == rate_curves["class"].iloc[0]]
    means = curves.pivot_table("mean", ["group", "rate"], "size", sort=False, dropna=False)
    changes = means.sub(means[1], axis=0)
    size = changes.columns[changes.columns <= size].max()
    figure, [[ax]] = style.panels(size=(6.5, 2))
    styles, rates = style.group_styles(curves["group"]), curves["rate"].unique()
    width = 0.8 / len(styles)
    for i, (group, look) in enumerate(styles.items()):
        places = np.arange(len(rates)) - 0.4 + (i + 0.5) * width
        heights = changes.loc[group, size][rates]
        ax.bar(places, heights, width, color=look["color"], label=style.legend_label(group))
    reach = 1.1 * max(np.nanmax(changes.abs()), 0.001)
    ax.set(ylim=(-reach, reach), ylabel="Change from average member", title=f"{size} members")
    style.name_columns(ax, [NAMES[rate] for rate in rates])
    style.legend_beside(ax)
    return figure


def changes(summary: pd.DataFrame, rows: str | None = None) -> Figure:
    """Each change with its bootstrap interval, with a row for each task or value of ``rows``."""
    names, height = _down_the_side(summary[rows] if rows else task_names(summary))
    size = (2.3, 0.7 + height)
    figure, [axes] = style.panels(1, summary["metric"].nunique(), size, sharey=True)
    _intervals(axes, summary, names)
    return style.finish(figure, tested_on(summary) + _INTERVAL_NOTE, GAPS_NOTE)


def networks(summaries: pd.DataFrame) -> Figure:
    """Each network's changes, with a row of panels for each task."""
    names, height = _down_the_side(summaries["network"])
    tasks = summaries.assign(network=names).groupby(task_names(summaries), sort=False)
    size = (2.4, 0.5 + 0.85 * height)
    figure, axes = style.panels(len(tasks), 4, size, sharex="col", sharey=True)
    for row, (name, task) in zip(axes, tasks, strict=True):
        _intervals(row, task, task["network"])
        style.name_row(row[0], name)
    for ax in axes[:-1].flat:
        ax.set_xlabel("")
    return style.finish(figure, tested_on(summaries) + _INTERVAL_NOTE, GAPS_NOTE)


def against_paper(comparison: pd.DataFrame) -> Figure:
    """Our changes against the paper's, one point for each cell of its Table 1."""
    figure, [[ax]] = style.panels(size=(6, 4))
    ax.axline((0, 0), slope=1, color=MEMBER, ls="--", lw=1)
    ax.axhline(0, color=MEMBER, lw=0.6)
    ax.axvline(0, color=MEMBER, lw=0.6)
    parts = comparison.groupby("metric", sort=False)
    for marker, (metric, part) in zip(style.MARKERS, parts, strict=False):
        colour = MEMBER if metric in ("accuracy", "auroc") else ENSEMBLE
        faces = np.where(part["published_significant"], colour, "white")
        ax.vlines(part["published"], part["low"], part["high"], color=colour, alpha=0.25)
        ax.scatter(part["published"], part["change"], 30, faces, marker=marker, ec=colour, zorder=3)
        ax.plot([], [], marker, color=colour, label=NAMES[metric])
    ax.set(xlabel="Change in the paper (published)", ylabel="Change in fairens")
    note = "Filled: significant in the paper. Dashed: equal changes. Lines: our 95% intervals."
    return style.finish(figure, note, GAPS_NOTE, legend=ax)


def _down_the_side(names: pd.Series) -> tuple[pd.Series, float]:
    """Names wrapped to a third of the figure, and the inches of height that they need."""
    names = names.astype(str).map(lambda name: style.wrapped(name, (checked_width() or 8) / 3))
    lines = 1 + names.str.count("\n").max()
    return names, (0.12 + 0.13 * lines) * names.nunique()


def _intervals(axes: np.ndarray, summary: pd.DataFrame, names: pd.Series) -> None:
    place = {name: i for i, name in enumerate(names.unique())}
    parts = summary.assign(row=names.to_numpy()).groupby("metric", sort=False)
    for ax, (metric, part) in zip(axes, parts, strict=True):
        y = part["row"].map(place)
        ax.axvline(0, color=MEMBER, ls="--")
        ax.hlines(y, part["low"], part["high"], color=ENSEMBLE)
        faces = np.where(part["significant"], ENSEMBLE, "white")
        ax.scatter(part["change"], y, s=28, c=faces, edgecolors=ENSEMBLE, zorder=3)
        ax.set(title=NAMES[metric], xlabel="Change")
        ax.xaxis.set_major_locator(MaxNLocator(2 if checked_width() else 3, steps=[1, 2, 5]))
    axes[0].set_yticks(list(place.values()), list(place))
    axes[0].set_ylim(len(place) - 0.5, -0.5)


def _band(ax: Axes, curve: pd.DataFrame, **look: Any) -> None:
    size, mean, std = curve["size"], curve["mean"], curve["std"].fillna(0)
    ax.plot(size, mean, **look)
    ax.fill_between(size, mean - std, mean + std, color=look["color"], alpha=0.18, lw=0)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5], min_n_ticks=1))
    ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5]))


def _band_note(curves: pd.DataFrame, of: str = "") -> str:
    return f"Bands: ± one standard deviation over runs{of}." if curves["std"].notna().any() else ""
