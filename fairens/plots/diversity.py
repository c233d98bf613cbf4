"""Figures of predictive diversity, for notebooks 02 and 03 and the audit report."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fairens.plots import style
from fairens.plots.style import ENSEMBLE, MEMBER
from fairens.wording import task_names


def by_group(diversity: pd.DataFrame, panels: str | None = None) -> Figure:
    """Diversity for each group and class, with a panel for each task or value of ``panels``."""
    parts = diversity.groupby(diversity[panels] if panels else task_names(diversity), sort=False)
    is_brief = diversity["group"].astype(str).str.len().max() <= 12
    is_inside = is_brief and parts["group"].nunique().max() <= 2  # whether a legend fits in a panel
    columns = min(len(parts), 2 if len(parts) % 3 else 3) if is_inside else 1
    size = ({1: 7.0, 2: 4.2, 3: 3.0}[columns], 2.0)
    figure, axes = style.panels(math.ceil(len(parts) / columns), columns, size, sharey=True)
    for ax, (name, part) in zip(axes.flat, parts, strict=False):
        styles, classes = style.group_styles(part["group"]), part["class"].unique()
        width = 0.8 / len(styles)
        for i, (group, bars) in enumerate(part.groupby("group", sort=False)):
            places = np.arange(len(classes)) - 0.4 + (i + 0.5) * width
            look = {"color": styles[group]["color"], "label": style.legend_label(group)}
            ax.bar(places, bars["mean"], width, yerr=bars["std"].fillna(0), **look)
        style.name_panel(ax, name)
        style.name_columns(ax, classes)
        ax.set_xlabel("True class")
        if is_inside:
            ax.legend(loc="upper center", ncols=2, columnspacing=1, handlelength=1)
        else:
            style.legend_beside(ax)
    for ax in axes.flat[len(parts) :]:
        ax.set_visible(False)
    for ax in axes[:, 0]:
        ax.set(ylabel="Diversity (nats)", ylim=(0, 1.35 * max(diversity["mean"].max(), 1e-4)))
    spread = diversity["std"].notna().any()
    return style.finish(figure, "Whiskers: ± one standard deviation over runs." * int(spread))


def diversity_and_gain(differences: pd.DataFrame) -> Figure:
    """Differences in diversity against how far the gaps moved, and against who gained."""
    figure, [[size, way]] = style.panels(1, 2, (4.3, 2.8), sharex=True)
    tasks = differences.groupby(task_names(differences))[["extra_diversity", "moved"]].mean()
    size.scatter(tasks["extra_diversity"], tasks["moved"], 28, ENSEMBLE, zorder=3)
    largest = tasks.nlargest(3, "extra_diversity")
    for (name, point), rise in zip(largest.iterrows(), (0, 5, -5), strict=False):  # points may meet
        size.annotate(name, (*point,), (5, rise), textcoords="offset points", va="center", size=7)
    size.set(title="How much: a point for each task", ylabel="Mean movement of the gaps")
    size.set(xlabel="Difference in diversity (nats)", ylim=(0, None))
    way.axhline(0, color=MEMBER, ls="--")
    way.scatter(differences["extra_diversity"], differences["extra_gain"], 28, ENSEMBLE, zorder=3)
    way.set(title="Which way: a point for each task and class", ylabel="Its extra gain")
    way.set(xlabel="Extra diversity of the more diverse group (nats)")
    way.set_xlim(0, 1.15 * max(differences["extra_diversity"].max(), 1e-4))
    gain = "Gain: the share that the ensemble gets right, less its average member's."
    return style.finish(figure, gain, "Above the dashed line, the more diverse group gains more.")
