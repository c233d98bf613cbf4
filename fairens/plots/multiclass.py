"""The figures of notebooks 05 and 06. Each function draws a tidy table, and computes nothing."""

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fairens.plots import style

MEASURES = {"accuracy": "Accuracy", "mean_tdr": "Mean TDR", "brier": "Brier score"}


def words(name: str) -> str:
    """A name from the code, as a label."""
    return name.replace("_", " ").replace(".", ": ")


def matrices(table: pd.DataFrame) -> Figure:
    """Z, P and W side by side, with a row for each group."""
    groups = table["group"].unique()
    layouts = {
        "Z": ("Z, the black box", "True class", "Prediction", style.ENSEMBLE),
        "P": ("P, the rule", "Prediction", "Decision", style.CONTRAST),
        "W": ("W = Z P, the result", "True class", "Decision", style.REPAIRED),
    }
    classes = table["row"].unique()
    size = (3.1, max(2.1, 0.7 + 0.33 * len(classes)))
    figure, axes = style.panels(len(groups), 3, size)
    for group, row in zip(groups, axes, strict=True):
        for (matrix, (title, down, across, colour)), ax in zip(layouts.items(), row, strict=True):
            cells = table[(table["group"] == group) & (table["matrix"] == matrix)]
            values = cells["probability"].to_numpy().reshape(len(classes), -1)
            shades = LinearSegmentedColormap.from_list(matrix, ["white", colour])
            ax.imshow(values, shades, vmin=0, vmax=1.4, aspect="auto")
            for (y, x), value in np.ndenumerate(values):
                ax.text(x, y, f"{value:.2f}", ha="center", va="center")
            style.name_panel(ax, f"{group}\n{title}")
            style.name_columns(ax, classes)
            ax.set_yticks(range(len(classes)), [style.wrapped(name, 1) for name in classes])
            ax.set(xlabel=across, ylabel=down, frame_on=False)
            ax.grid(False)
    return style.finish(figure, "Each row of each matrix adds up to 1.")


def regression(table: pd.DataFrame) -> Figure:
    """Regression coefficients and their intervals, ours beside the published ones."""
    looks = {
        "published": ("the paper (plain interval)", style.PUBLISHED, "D"),
        "plain": ("ours (plain interval)", style.ENSEMBLE, "o"),
        "clustered": ("ours (clustered by data set)", style.CONTRAST, "s"),
    }
    terms = table["term"].unique().tolist()
    figure, axes = style.panels(1, 2, size=(4.3, 0.27 * len(terms)), sharex=True, sharey=True)
    for outcome, ax in zip(("accuracy", "mean_tdr"), axes[0], strict=True):
        for shift, (source, (label, colour, marker)) in enumerate(looks.items(), start=-1):
            part = table[(table["outcome"] == outcome) & (table["source"] == source)]
            y = part["term"].map(terms.index) + 0.25 * shift
            ax.hlines(y, part["low"], part["high"], color=colour, linewidth=1)
            ax.plot(part["estimate"], y, marker, color=colour, markersize=3, label=label)
        ax.axvline(0, color="black", linewidth=0.6)
        ax.set(title=MEASURES[outcome], xlabel="Effect on relative change")
        ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        ax.locator_params(axis="x", nbins=4)
    axes[0, 0].set_yticks(range(len(terms)), map(_term_label, terms))
    axes[0, 0].set_ylim(len(terms) - 0.4, -0.6)
    note = "Lines are 95% confidence intervals. Further left means a dearer repair."
    return style.finish(figure, note, legend=axes[0, 0])


def fold_gaps(table: pd.DataFrame) -> Figure:
    """Each held-out fold's gap before and after, over what a perfectly fair rule would show."""
    names = table["data set"].unique()
    figure, axes = style.panels(1, len(names), size=(2.2, 2.3), sharey=True)
    for name, ax in zip(names, axes[0], strict=True):
        part = table[table["data set"] == name]
        fold, noise = part["fold"], "a perfectly fair rule"
        ax.bar(fold, part["high"] - part["low"], 0.7, part["low"], color="#DDDDDD", label=noise)
        ax.plot(fold, part["before"], "s", color=style.ENSEMBLE, markersize=5, label="forest")
        ax.plot(fold, part["after"], "o", color=style.REPAIRED, markersize=5, label="repaired")
        ax.set(title=name, xlabel="Held-out fold", xticks=fold)
    axes[0, 0].set(ylabel="Mean gap", ylim=(0, None))
    note = "Grey bars hold 95% of the gaps that a perfectly fair rule shows on a fold of that size."
    return style.finish(figure, note, legend=axes[0, 0])


def trade_offs(table: pd.DataFrame, measure: str) -> Figure:
    """A measure against the gap as the tolerance grows, for each data set and criterion."""
    names, criteria = table["data set"].unique(), table["criterion"].unique()
    figure, axes = style.panels(len(names), len(criteria), size=(2.2, 1.6), sharey="row")
    for name, row in zip(names, axes, strict=True):
        for criterion, ax in zip(criteria, row, strict=True):
            part = table[(table["data set"] == name) & (table["criterion"] == criterion)]
            forest, rules = part[part["tolerance"].isna()], part.dropna(subset="tolerance")
            x, y = rules["mean_gap"], rules[measure]
            ax.plot(x, y, ".-", color=style.REPAIRED, lw=1, label="repaired, at each tolerance")
            ax.plot(x[:1], y[:1], "o", color=style.REPAIRED, mfc="white", ms=6, label="tolerance 0")
            ax.plot(forest["mean_gap"], forest[measure], "s", color=style.ENSEMBLE, label="forest")
            ax.locator_params(nbins=3)
            ax.set_title(words(criterion))
        style.name_row(row[0], f"{name}: {MEASURES[measure]}")
    for ax in axes[-1]:
        ax.set_xlabel("Mean gap")
    better = "Lower" if measure == "brier" else "Higher"
    note = f"{better} is better, and further left is fairer. In sample, with the weighted loss."
    return style.finish(figure, note, legend=axes[0, 0])


def _term_label(term: str) -> str:
    """Spell out the paper's short names for the levels of its factors."""
    label = words(term).replace("pred bias", "bias").replace("group balance", "groups")
    label = label.replace("slight", "smaller").replace("strong", "10%")
    if term.startswith("pred_bias"):
        label = label.replace(" one", ", against one group").replace(" two", ", against two")
    return label.replace("class balance", "classes")
