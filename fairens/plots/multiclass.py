"""The figures of notebooks 05 and 06. Each function draws a tidy table, and computes nothing."""

from textwrap import fill

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fairens.plots import style

MEASURES = {"accuracy": "Accuracy", "mean_tdr": "Mean TDR", "brier": "Brier score"}
STRIPS = {"dodge": True, "jitter": False, "marker": "_", "size": 12, "linewidth": 0.8}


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
    figure, axes = style.panels(len(groups), 3, size=(3.1, 2.2))
    for group, row in zip(groups, axes, strict=True):
        for (matrix, (title, down, across, colour)), ax in zip(layouts.items(), row, strict=True):
            cells = table[(table["group"] == group) & (table["matrix"] == matrix)]
            classes = [fill(name, 13) for name in cells["row"].unique()]
            values = cells["probability"].to_numpy().reshape(len(classes), -1)
            shades = {"cmap": sns.blend_palette(["white", colour], as_cmap=True), "vmax": 1.4}
            numbers = {"annot": True, "fmt": ".2f", "annot_kws": {"size": 8.5, "color": "black"}}
            sns.heatmap(values, vmin=0, cbar=False, ax=ax, **shades, **numbers)
            centres = np.arange(len(classes)) + 0.5
            slant = {"rotation": 30, "ha": "right"} if len(classes) > 3 else {}
            ax.set_xticks(centres, classes, fontsize=7.5, **slant)
            ax.set_yticks(centres, classes, fontsize=7.5, rotation=0)
            ax.set(title=f"{group}: {title}", xlabel=across, ylabel=down)
            ax.grid(False)
    return style.finish(figure, "Each row of each matrix adds up to 1.")


def adjustments(results: pd.DataFrame) -> Figure:
    """Every adjustment's relative change in accuracy and in mean TDR."""
    marks = results.assign(
        bias=results["pred_bias"].str.split("_").str[0] + " bias",
        criterion=results["criterion"].str.replace("_", "\n"),
    )
    figure, axes = style.panels(2, 2, size=(4.2, 2.2), sharex=True, sharey=True)
    for outcome, row in zip(("accuracy", "mean_tdr"), axes, strict=True):
        for ax, (loss, part) in zip(row, marks.groupby("loss"), strict=False):
            look = {"hue": "bias", "palette": "crest", **STRIPS}
            sns.stripplot(part, x="criterion", y=outcome, ax=ax, **look).legend().remove()
            ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            ax.set(title=f"{loss} loss", xlabel="", ylabel=f"{MEASURES[outcome]}, relative change")
    note = "Each mark is one adjustment of one simulated data set."
    return style.finish(figure, note, legend=axes[0, 0])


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
        ax.set(title=MEASURES[outcome], xlabel="Effect on the relative change")
        ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes[0, 0].set_yticks(range(len(terms)), map(_term_label, terms))
    axes[0, 0].set_ylim(len(terms) - 0.4, -0.6)
    note = "Lines are 95% confidence intervals. Further left means a dearer repair."
    return style.finish(figure, note, legend=axes[0, 0])


def cross_validation(table: pd.DataFrame) -> Figure:
    """Five-fold accuracy under each procedure, against the in-sample and published figures."""
    parts = table.groupby("data set", sort=False)
    figure, axes = style.panels(1, len(parts), size=(2.3, 1.9), sharex=True, sharey=True)
    for ax, (name, part) in zip(axes[0], parts, strict=True):
        ax.plot(part["accuracy"], part["procedure"], "o", color=style.REPAIRED, label="five folds")
        ax.axvline(part["in sample"].iloc[0], color=style.REPAIRED, lw=1, label="in sample")
        ax.axvline(part["published"].iloc[0], color=style.PUBLISHED, ls="--", label="published")
        ax.set(title=name, xlabel="Accuracy after the repair", ylim=(len(part) - 0.5, -0.5))
    return style.finish(figure, legend=axes[0, 0])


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
            ax.xaxis.set_major_locator(MaxNLocator(3))
            ax.yaxis.set_major_locator(MaxNLocator(4))
        row[0].set_ylabel(f"{name}\n{MEASURES[measure]}")
    for criterion, top, bottom in zip(criteria, axes[0], axes[-1], strict=True):
        top.set_title(words(criterion))
        bottom.set_xlabel("Mean gap")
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
