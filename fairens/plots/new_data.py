"""The figures of notebook 07. Each function draws a tidy table, and computes nothing."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from fairens.plots import style
from fairens.plots.multiclass import STRIPS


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


def trials(table: pd.DataFrame, tolerance: float) -> Figure:
    """Every trial's gap and accuracy in the population, against the number of rows fitted."""
    look = {"hue": "rule", "palette": [style.REPAIRED, style.CONFIDENT], **STRIPS}
    figure, axes = style.panels(1, 2, size=(4.0, 2.8))
    for ax, measure in zip(axes[0], ("gap", "accuracy"), strict=True):
        sns.stripplot(table, x="rows", y=measure, ax=ax, **look).legend().remove()
        ax.set(xlabel="Rows that the rule was fitted on", ylabel=f"True {measure}")
    axes[0, 0].axhline(tolerance, color="black", ls="--", lw=1, label="tolerance")
    note = "Each mark is one rule, fitted on its own sample. Above the line, it broke its promise."
    return style.finish(figure, note, legend=axes[0, 0])
