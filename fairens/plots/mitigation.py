"""Figures of the two repairs of notebook 04: post-processing, and weighting the members."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.spatial import ConvexHull, QhullError

from fairens.measure.task import GAPS
from fairens.plots import style
from fairens.plots.style import ENSEMBLE, MEMBER, NAMES, REPAIRED
from fairens.wording import task_names, tested_on


def weightings(cloud: pd.DataFrame, performance: str) -> Figure:
    """What random weightings of one run's members reach, inside their convex hull."""
    tasks = cloud.groupby(task_names(cloud), sort=False)
    figure, axes = style.panels(len(tasks), len(GAPS), (2.95, 2.4), sharey="row")
    for row, (name, task) in zip(axes, tasks, strict=True):
        for ax, metric in zip(row, GAPS, strict=True):
            points = {m: p[[metric, "performance"]].to_numpy() for m, p in task.groupby("model")}
            hull = _hull(points["weighted"])
            ax.plot(*points["weighted"].T, ".", ms=2, color=REPAIRED, alpha=0.3)
            ax.fill(*hull.T, color=REPAIRED, alpha=0.15, label="random weights")
            ax.plot(*points["member"].T, ls="", label="members", **style.MODELS["member"])
            ax.plot(*points["ensemble"].T, "o", ms=8, c=ENSEMBLE, mec="w", label="equal weights")
            ax.set_xlabel(f"Gap: {NAMES[metric]}")
            ax.locator_params(axis="x", nbins=4)
        style.name_row(row[0], f"{name}: {NAMES[performance]}")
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
    ax.set(xlim=(0, 1), ylim=(3.5, -0.5), xlabel="Rate")
    figure.suptitle(title, wrap=True)
    style.legend_beside(ax)
    return figure


def _hull(points: np.ndarray) -> np.ndarray:
    try:
        return points[ConvexHull(points).vertices]
    except (QhullError, ValueError):  # all in a line, or a gap that is undefined
        return points[:1]
