"""The longer computed passages of notebooks 01 to 04, which would crowd the page as code."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fairens.core.counts import THRESHOLD
from fairens.core.predictions import Predictions
from fairens.datasets import published
from fairens.errors import InputError, note
from fairens.measure.task import FEW_ROWS, GAPS, KEYS
from fairens.wording import joined, metric_name, signed, task_names, title

_SOURCES = {
    "adult": (
        "Small fully connected networks predict who earns over 50,000 dollars a year in Adult, "
        "Becker and Kohavi's extract of the 1994 United States census survey."
    ),
    "eigenfaces": (
        "Notebook 01's small networks guess a person's age, gender or race from 96 numbers that "
        "describe a picture in FairFace. The labels are other people's perceptions of each face, "
        "forced into two bins. The networks exist to study bias, not to classify people."
    ),
    "faces": (
        "Small convolutional networks train on FairFace, at 32 × 32 pixels in grey, and are "
        "tested on FairFace and UTKFace. The labels are other people's perceptions of each face, "
        "forced into two bins. The networks exist to study bias, not to classify people."
    ),
}


def describe_study(name: str, study: Sequence[Predictions]) -> list[str]:
    """What the data is, what is predicted, and how many models predict it."""
    return [_SOURCES.get(name, ""), *map(_describe_target, study)]


def base_rates(groups: pd.DataFrame) -> pd.DataFrame:
    """An audit's ``groups``, laid out for reading. Of two classes, only the positive one shows."""
    named = groups.assign(task=task_names(groups))
    has_many = named.groupby(["task", "group"])["class"].transform("size") > 2
    is_last = ~named.duplicated(["task", "group"], keep="last")
    shown = named[is_last | has_many].set_index(["task", "group"])
    return shown[["n", "class", "rows", "base_rate"]]


def against_paper(summary: pd.DataFrame) -> pd.DataFrame:
    """The rows of a summary that the paper's Table 1 has too, with its ``published`` change."""
    names = {"change": "published", "std": "published_std", "significant": "published_significant"}
    ours = summary[[*KEYS, "metric", "change", "low", "high", "p_seeds", "significant"]]
    return ours.merge(published.table("ensembles_table1").rename(columns=names))


def agreement(comparison: pd.DataFrame) -> list[str]:
    """How well our changes in the gaps agree with the paper's, and where they do not."""
    gaps = comparison.assign(task=task_names(comparison))[comparison["metric"].isin(GAPS)]
    bold = gaps[gaps["published_significant"]]
    opposite = bold[np.sign(bold["change"]) != np.sign(bold["published"])]
    outside = gaps[~gaps["published"].between(gaps["low"], gaps["high"])]
    return [
        f"Over the {len(gaps)} gaps, the correlation of our changes with the published ones is "
        f"{gaps['change'].corr(gaps['published']):.2f}. Of the {len(bold)} that the paper marks "
        f"significant, we find the same sign in {len(bold) - len(opposite)}, and "
        f"{bold['significant'].sum()} pass our stricter test too. The published change lies "
        f"outside our 95% interval for {len(outside)} gaps.",
        f"The sign differs for: {_cells(opposite)}." if len(opposite) else "",
    ]


def compare_networks(summaries: pd.DataFrame, by: str = "network") -> pd.DataFrame:
    """For each network, or other kind of member, over all tasks: the gain, and how gaps moved."""
    is_gap = summaries["metric"].isin(GAPS).to_numpy()
    table = summaries.assign(widened=summaries["change"] > 1e-9)  # more than rounding
    table["both"] = table["widened"] & table["significant"]
    performance, gaps = (table[rows].groupby(by, sort=False) for rows in (~is_gap, is_gap))
    columns = {
        "members' performance": performance["member"].mean(),
        "gain": performance["change"].mean(),
        "members' mean gap": gaps["member"].mean(),
        "mean change in the gaps": gaps["change"].mean(),
        "widened gaps": gaps["widened"].sum(),
        "significant gaps": gaps["significant"].sum(),
        "of which widened": gaps["both"].sum(),
    }
    return pd.DataFrame(columns)


def with_probabilities(rows: Predictions) -> Predictions:
    """The same decisions, with stand-ins for probabilities if the members gave none."""
    if not rows.has_labels:
        raise InputError("Diversity needs the true labels. Notebooks 01 and 08 can do without.")
    if rows.abstains:
        raise InputError("Diversity needs an answer from every member. Notebooks 01 and 08 do not.")
    if rows.has_scores and rows.has_probabilities:
        return rows
    note(
        "These members give votes or points, which have no likelihood. To measure diversity we "
        "squeeze them between 0 and 1, so compare its values between groups and with nothing else."
    )
    if not rows.has_scores:
        softened = 0.98 * rows.member_decisions() + 0.02 / len(rows.classes)
        return replace(rows, probabilities=softened, threshold=0.5, combine="vote")
    points = rows.probabilities[..., 1].astype(float)
    low = np.floor(min(points.min(), rows.threshold)) - 1
    span = 2 ** np.ceil(np.log2(max(points.max(), rows.threshold) - low + 1))  # divides exactly
    score, threshold = (points - low) / span, (rows.threshold - low) / span
    return replace(rows, probabilities=np.stack([1 - score, score], axis=-1), threshold=threshold)


def large_enough(cells: pd.DataFrame) -> pd.DataFrame:
    """The groups that can be compared within each task and class: two or more, of 30 rows or more.

    Where there are none at all, these are the groups that have rows, as in the audit.
    """
    large = cells[cells["n"] >= FEW_ROWS]
    large = large[large.groupby([*KEYS, "class"], sort=False)["n"].transform("size") > 1]
    return large if len(large) else cells[cells["n"] > 0]


def diversity_trend(differences: pd.DataFrame) -> float:
    """The rank correlation, over tasks, of the difference in diversity with the gaps' movement."""
    tasks = differences.groupby(KEYS)[["extra_diversity", "moved"]].mean()
    return float(tasks.corr("spearman").to_numpy()[0, 1])


def diversity_and_gain(differences: pd.DataFrame) -> list[str]:
    """Whether differences in diversity predict how far gaps move, and which group gains."""
    tasks = differences.groupby(KEYS)
    how_much = f"How much: {len(tasks)} is too few tasks to show a trend."
    if len(tasks) >= 4:
        how_much = (
            f"How much: over {len(tasks)} tasks, the rank correlation between the difference in "
            f"diversity and the movement of the gaps is {diversity_trend(differences):.2f}."
        )
    return [
        how_much,
        f"Which way: the more diverse group gained more in {(differences['extra_gain'] > 0).sum()} "
        f"of {len(differences)} cases, where guessing would get half.",
    ]


def repairs(table: pd.DataFrame) -> list[str]:
    """What post-processing cost and achieved on each test set, beside what the paper reports."""
    ours = [
        f"On {title(test_set)}: {_repair_means(part)} Of the ensembles' rules at the tolerance, "
        f"{_case(part, 'ensemble', 'tolerance')['held'].mean():.0%} keep within it on test rows."
        for test_set, part in table.groupby("test_set", sort=False)
    ]
    paper = published.table("ensembles_tables4-18")
    shared = paper["test_set"].isin(table["test_set"])
    paper = paper[shared if shared.any() else paper["test_set"] == "fairface"]
    theirs = [
        f"Published, for {title(test_set)} at a tolerance of 0.05: {_repair_means(part)}"
        for test_set, part in paper.groupby("test_set", sort=False)
    ]
    repaired = _case(table.assign(task=task_names(table)), "ensemble", "tolerance")
    worst = repaired.loc[repaired["gap"].abs().fillna(0).idxmax()]
    widest = (
        f"The widest gap left is {abs(worst['gap']):.3f}, in {metric_name(worst['metric'])} for "
        f"the task “{worst['task']}”, against a tolerance of {worst['limit']:g}."
    )
    return [*ours, widest, *theirs]


def _case(table: pd.DataFrame, model: str, rule: str) -> pd.DataFrame:
    return table[(table["model"] == model) & (table["rule"] == rule)]


def _repair_means(table: pd.DataFrame) -> str:
    plain, held, repaired = (
        _case(table, "ensemble", rule)[["performance", "gap"]].abs().mean()
        for rule in ("none", "members' gap", "tolerance")
    )
    return (
        f"averaged over tasks and measures, the repair takes the ensemble's gap from "
        f"{plain['gap']:.3f} to {repaired['gap']:.3f}, and its performance from "
        f"{plain['performance']:.3f} to {repaired['performance']:.3f}, where a repaired member has "
        f"{_case(table, 'member', 'tolerance')['performance'].mean():.3f}. Held to the members' "
        f"gap, the ensemble has a gap of {held['gap']:.3f} and a performance of "
        f"{held['performance']:.3f}."
    )


def _describe_target(target: Predictions) -> str:
    sizes = joined(
        f"{(target.split == name).sum():,} in {title(name)}" for name in target.test_sets
    )
    positive = f", of which “{target.classes[1]}” is positive" if len(target.classes) == 2 else ""
    threshold = f" The threshold is {target.threshold:g}." if target.threshold != THRESHOLD else ""
    way = f" The members are combined by “{target.combine}”." if target.combine != "mean" else ""
    return (
        f"Target: {target.target}, with the classes {joined(f'“{c}”' for c in target.classes)}"
        f"{positive}. Runs: {target.n_runs}. Members in each: {target.n_members}. Test rows: "
        f"{sizes}. Protected attributes: {joined(target.attributes)}.{threshold}{way}"
        f"{_against_constant(target)}"
    )


def _against_constant(target: Predictions) -> str:
    """The accuracy to beat, on the first test set."""
    if not (target.has_labels and target.test_sets):
        return ""
    rows = target.only(target.test_sets[0])
    weights = np.ones(len(rows.labels)) if rows.weights is None else rows.weights
    truth = np.eye(len(rows.classes))[rows.labels].T * weights
    counts = truth @ rows.ensemble_decisions().mean(axis=0)
    return (
        f" In {title(target.test_sets[0])}, the ensemble's accuracy is "
        f"{counts.trace() / counts.sum():.1%}, and always answering the commonest class gives "
        f"{counts.sum(axis=1).max() / counts.sum():.1%}."
    )


def _cells(table: pd.DataFrame) -> str:
    return "; ".join(
        f"{row['task']}, {metric_name(row['metric'])} (ours {signed(row['change'])}, published "
        f"{signed(row['published'])})"
        for row in table.to_dict("records")
    )
