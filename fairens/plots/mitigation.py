"""Figures of the two repairs of notebook 04: post-processing, and weighting the members."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.spatial import ConvexHull, QhullError

from fairens.measure.gaps import GAPS
from fairens.plots import style
from fairens.plots.style import ENSEMBLE, MEMBER, NAMES, REPAIRED
from fairens.wording import REPAIR_CASES, task_names, tested_on

_COLOURS = [MEMBER, REPAIRED, ENSEMBLE, REPAIRED, style.CONTRAST]  # for each of REPAIR_CASES


def repairs(table: pd.DataFrame, performance: str) -> Figure:
    """Performance against the gap, before and after post-processing, with a row for each task."""
    figure, axes = style.panels(task_names(table).nunique(), 3, (2.95, 2.1), sharey="row")
    for ax, metric, task in _panels(axes, table, performance):
        cases = task[task["metric"] == metric].set_index(["model", "rule"])
        ax.axvline(cases["limit"]["ensemble", "tolerance"], color="black", ls="--", lw=0.8)
        ax.axvline(cases["limit"]["ensemble", "members' gap"], color=MEMBER, ls=":")
        for model in ("member", "ensemble"):
            path = cases.loc[[(model, "none"), (model, "tolerance")]]
            ax.plot(path["gap"], path["performance"], color=MEMBER, lw=0.6)
        for (case, label), colour in zip(REPAIR_CASES.items(), _COLOURS, strict=True):
            x, y, dx, dy = cases.loc[case, ["gap", "performance", "gap_std", "performance_std"]]
            look: dict[str, Any] = style.MODELS[case[0]] | {"label": label, "color": colour}
            ax.errorbar(x, y, np.nan_to_num(dy), np.nan_to_num(dx), ls="", ms=6, lw=0.9, **look)
    return style.finish(
        figure,
        f"{tested_on(table) or 'Test rows. '}Upper left is better. Dashed: the tolerance.",
        "Dotted: the members' validation gap. Bars: ± one standard deviation over models.",
        style.GAPS_NOTE,
        legend=axes[0, 0],
    )


def weightings(cloud: pd.DataFrame, performance: str) -> Figure:
    """What random weightings of one run's members reach, inside their convex hull."""
    figure, axes = style.panels(task_names(cloud).nunique(), 3, (2.95, 2.4), sharey="row")
    for ax, metric, task in _panels(axes, cloud, performance):
        points = {m: p[[metric, "performance"]].to_numpy() for m, p in task.groupby("model")}
        ax.plot(*points["weighted"].T, ".", ms=2, color=REPAIRED, alpha=0.3)
        ax.fill(*_hull(points["weighted"]).T, color=REPAIRED, alpha=0.15, label="random weights")
        ax.plot(*points["member"].T, ls="", label="members", **style.MODELS["member"])
        ax.plot(
            *points["ensemble"].T, "o", ms=8, color=ENSEMBLE, mec="white", label="equal weights"
        )
    note = f"{tested_on(cloud) or 'Test rows. '}First run. Upper left is better."
    return style.finish(figure, note, style.GAPS_NOTE, legend=axes[0, 0])


def rate_gaps(rates: pd.DataFrame, title: str) -> Figure:
    """Each group's rates, with a line across each gap."""
    figure, [[ax]] = style.panels(size=(6.5, 1.6))
    names = ["pr", "tpr", "fpr", "accuracy"]
    ax.hlines(names, rates[names].min(), rates[names].max(), color=MEMBER)
    for group, look in style.group_styles(rates.index).items():
        values = rates.loc[group, names].to_numpy(float)
        ax.plot(values, names, ls="", ms=7, label=style.legend_label(group), **look)
    ax.set_yticks(names, [style.NAMES[name] for name in names])
    ax.set(xlim=(0, 1), ylim=(3.5, -0.5), title=title, xlabel="Rate")
    style.legend_beside(ax)
    return figure


def _panels(
    axes: np.ndarray, table: pd.DataFrame, performance: str
) -> Iterator[tuple[Axes, str, pd.DataFrame]]:
    """Label a row of panels for each task, and yield each panel with its metric and rows."""
    for row, (name, task) in zip(axes, table.groupby(task_names(table), sort=False), strict=True):
        for ax, metric in zip(row, GAPS, strict=True):
            ax.set_xlabel(f"Gap: {NAMES[metric]}")
            ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5]))
            yield ax, metric, task
        style.name_row(row[0], f"{name}: {NAMES[performance]}")


def _hull(points: np.ndarray) -> np.ndarray:
    try:
        return points[ConvexHull(points).vertices]
    except (QhullError, ValueError):  # all in a line, or a gap that is undefined
        return points[:1]
