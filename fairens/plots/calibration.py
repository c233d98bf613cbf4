"""Figures of calibration and of sensitivity to the threshold, for notebook 04 and the report."""

import math

import pandas as pd
from matplotlib.figure import Figure

from fairens.plots import style
from fairens.wording import task_names, title


def reliability(diagram: pd.DataFrame) -> Figure:
    """How often each bin of scores comes true, with a panel for each test set and target."""
    parts = diagram.groupby(["test_set", "target"])
    columns = min(len(parts), 3)
    figure, axes = style.panels(math.ceil(len(parts) / columns), columns, (2.9, 2.8))
    for ax, ((test_set, target), part) in zip(axes.flat, parts, strict=False):
        ax.axline((0, 0), slope=1, color="black", lw=0.7, ls=":")
        for model, curve in part.groupby("model", sort=False):
            ax.plot(curve["score"], curve["observed"], label=model, **style.MODELS[model])
        style.name_panel(ax, f"{title(test_set)}: {target}")
        ax.set(xlabel="Score", ylabel="Share that came true", xlim=(0, 1), ylim=(0, 1))
    for ax in axes.flat[len(parts) :]:
        ax.set_visible(False)
    note = "Ten bins of equal width. A calibrated model lies on the diagonal."
    return style.finish(figure, note, legend=axes[0, 0])


def thresholds(sweep: pd.DataFrame) -> Figure:
    """Each group's performance against the threshold: a row per task, a column per model."""
    tasks, models = sweep.groupby(task_names(sweep), sort=False), sweep["model"].nunique()
    figure, axes = style.panels(len(tasks), models, (2.95, 1.9), sharex=True, sharey="row")
    for row, (task, part) in zip(axes, tasks, strict=True):
        styles = style.group_styles(part["group"])
        for ax, (model, curves) in zip(row, part.groupby("model", sort=False), strict=True):
            for group, curve in curves.groupby("group", sort=False):
                best, spread = curve[["best", "best_std"]].iloc[0]
                colour, label = styles[group]["color"], style.legend_label(group)
                ax.plot(
                    curve["threshold"], curve["mean"], markevery=8, label=label, **styles[group]
                )
                ax.axvline(best, color=colour, ls="--", lw=1)
                ax.axvspan(best - spread, best + spread, color=colour, alpha=0.15, lw=0)
            ax.set(title=model, xlim=(0, 1))
        style.name_row(row[0], f"{task}: {style.NAMES[part['metric'].iloc[0]]}")
        style.legend_beside(row[-1])
    for ax in axes[-1]:
        ax.set_xlabel("Threshold")
    note = "Validation rows. Dashed: the best threshold, ± one standard deviation over models."
    return style.finish(figure, note)
