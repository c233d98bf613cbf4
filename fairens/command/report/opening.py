"""The report's first screen, in plain words and counts of people. The command prints it too."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fairens.command.report.source import Source
from fairens.core.predictions import Predictions
from fairens.errors import listed
from fairens.measure.audit import Audit
from fairens.measure.task import FEW_ROWS, Task
from fairens.wording import gap_name, joined, moved_gaps, named_tasks, points, rows_of

_RATES = {
    "demographic_parity": ["pr"],
    "equal_opportunity": ["tpr"],
    "predictive_equality": ["fpr"],
}
# For each rate: its event, who can meet it, and their fate. TPR is told as the misses.
_EVENTS = {
    "pr": ("predictions", "", "predicted {0}"),
    "tpr": ("missed cases", " that really are {0}", "missed"),
    "fpr": ("wrong predictions", " that are not {0}", "predicted to be"),
}
_SCORES = {"mean": "An average score", "logit": "A score, averaged as logits,", "vote": "A score"}


def findings(
    source: Source,
    report: Audit,
    criterion: str,
    tolerance: float,
    doubts: Iterable[str] = (),
    repairs: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """The first screen, as each paragraph's ``part``, ``lead`` and ``text``.

    The parts are "audited", "doubt" and "verdict". ``repairs`` has a passage for each attribute.
    """
    rows = [("audited", "What was audited:", _audited(source, report))]
    doubts = dict.fromkeys([*source.doubts, *doubts, *_own_doubts(report)])
    rows += [("doubt", "Warning:", doubt) for doubt in doubts]
    for name, task in named_tasks(report).items():
        headline, *paragraphs = _gaps(report, task, criterion, tolerance)
        rows.append(("verdict", f"{name}: {headline}", ""))
        rows += [("verdict", "", text) for text in paragraphs]
        if task.predictions.n_members > 1:
            rows.append(("verdict", "What averaging changed:", _averaging(report, task)))
        if repairs:
            rows.append(("verdict", "What a repair would cost:", repairs[task.attribute]))
    rows.append(("verdict", "What to distrust:", _assumptions(source.contents.predictions)))
    return pd.DataFrame(rows, columns=["part", "lead", "text"])


def compared_rates(criterion: str) -> list[str]:
    """Which of PR, TPR and FPR a criterion is about."""
    return _RATES.get(criterion, ["tpr", "fpr"])


def people(predictions: Predictions) -> str:
    """What to call the rows. Where they come in clusters, one person may have several."""
    return "people" if predictions.clusters is None else "cases"


def _audited(source: Source, report: Audit) -> str:
    whole, taken = source.contents.predictions, source.contents.taken
    tests = whole.split.isin(whole.test_sets)
    models = f"an ensemble of {whole.n_members} models" if whole.n_members > 1 else "one model"
    runs = f", trained {whole.n_runs} times over," if whole.n_runs > 1 else ""
    sentences = [
        f"the predictions of {models}{runs} for {tests.sum():,} {people(whole)} in {source.name}, "
        f"by {joined(whole.attributes)}. They are in {listed(taken['members'], 12)}, and "
        + (f"the truth is in {whole.target!r}." if whole.has_labels else "the truth is not known."),
        _decisions(whole, report),
    ]
    if whole.favourable is not None:
        sentences.append(f"A person would wish for “{whole.favourable}”.")
    if whole.clusters is not None:
        count = len(np.unique(whole.clusters[tests]))
        sentences.append(f"The cases come from {count:,} values of {listed(taken['cluster'])}.")
    if whole.weights is not None:
        weight = listed(taken["weight"])
        sentences.append(
            f"Shares are weighted by {weight}, and counts are those shares of the rows."
        )
    return " ".join(sentences)


def _decisions(whole: Predictions, report: Audit) -> str:
    """How scores become predictions, and how many of those are positive and right."""
    tasks = [task for task in report.tasks if task.attribute == report.tasks[0].attribute]
    counts = np.sum([task.confusions[:, -1].sum(axis=(0, 1)) for task in tasks], axis=0)
    shares, rows = counts / counts.sum(), sum(len(task.groups) for task in tasks)
    sentences = ["The models' majority decides."] * (whole.votes and whole.n_members > 1)
    if len(whole.classes) > 2:
        sentences.append(f"The prediction is one of {listed(whole.classes, 12)}.")
    else:
        score = _SCORES[whole.combine] if whole.n_members > 1 else "A score"
        cut = f"{score} above the threshold of {whole.threshold:g} is a prediction of"
        positive, given, true = f"“{whole.classes[1]}”", shares[:, 1].sum(), shares[1].sum()
        sentences += [f"{cut} {positive}."] * whole.has_scores
        truly = f", and {true * rows:,.0f} really are" * whole.has_labels
        sentences.append(f"In all, {given * rows:,.0f} are predicted {positive}{truly}.")
    if whole.has_labels:
        sentences.append(f"{np.trace(shares):.1%} of the predictions are right.")
    return " ".join(sentences)


def _gaps(report: Audit, task: Task, criterion: str, tolerance: float) -> list[str]:
    """A headline and a paragraph on the criterion's main gap, and one on the other gaps."""
    if np.count_nonzero(task.confusions[:, -1].sum(axis=(0, 1, 2))) == 1:
        return ["everybody gets the same prediction, so these rows say nothing about fairness"]
    main, *others = (_told(task, row) for row in _ranked(report, task, criterion, tolerance))
    target = f"{task.predictions.target} = " * task.predictions.has_labels
    headline = (
        f"{main['event']} of “{target}{main['class']}” are more common in {main['more']} than in "
        f"{main['less']}, by {main['gap']} points"
    )
    if main["too_small"]:
        headline = f"too few {people(task.predictions)} to judge a gap of {main['gap']} points"
    elif main["ensemble_low"] <= 0:
        headline = f"a gap of {main['gap']} points, which could be chance"
    rest = [
        f"{row['event']} of “{row['class']}” run at {row['more_rate']:.1%} in {row['more']} and "
        f"{row['less_rate']:.1%} in {row['less']}"
        + f", a wider gap of {row['gap']} points" * (row["ensemble"] > main["ensemble"])
        + ", which could be chance" * (row["ensemble_low"] <= 0)
        for row in others
    ]
    sentences = [_counted(task, main), _against(task, main), _size(main, tolerance)]
    rest = _largest(report, task, main) + [f"Also, {'; '.join(rest)}."] * bool(rest)
    return [headline, " ".join(filter(None, sentences)), *[" ".join(rest)] * bool(rest)]


def _ranked(report: Audit, task: Task, criterion: str, tolerance: float) -> list[dict[Any, Any]]:
    """The widest gap in each rate, with the one that most needs telling first.

    Of the criterion's gaps, that is one above the tolerance and beyond chance, by preference in the
    error that harms people. Failing that, it is the one that might be widest.
    """
    gaps, favourable = rows_of(report.widest, task), task.predictions.favourable

    def urgency(row: dict[Any, Any]) -> tuple:
        is_plain = row["ensemble_low"] > 0 and row["ensemble"] > tolerance
        harms = favourable is not None and (row["rate"] == "tpr") == (row["class"] == favourable)
        width = row["ensemble" if is_plain else "ensemble_high"]
        counts = row["rate"] in compared_rates(criterion)
        return counts, not row["too_small"], is_plain, is_plain and harms, width

    return sorted(gaps.dropna(subset="ensemble").to_dict("records"), key=urgency, reverse=True)


def _largest(report: Audit, task: Task, main: dict[Any, Any]) -> list[str]:
    """The headline's rate in the two largest groups, unless they are the ones that it names."""
    largest = {task.group_names[g] for g in task.totals.sum(axis=1).argsort()[-2:]}
    rates = rows_of(report.rates, task).dropna(subset="ensemble")
    rates = rates[(rates["rate"] == main["rate"]) & (rates["class"] == main["class"])]
    shares = [
        f"{1 - rate if main['rate'] == 'tpr' else rate:.1%} in {_named(task, group)}"
        for group, rate in zip(rates["group"], rates["ensemble"], strict=True)
        if group in largest
    ]
    is_news = len(shares) == 2 and largest != {main["higher"], main["lower"]}
    return [f"In the two largest groups, it is {joined(shares)}."] * is_news


def _named(task: Task, group: object) -> str:
    """Quote a group. A code such as 1 gets its attribute too, or it could be taken for a class."""
    is_code = not any(map(str.isalpha, str(group))) or group in task.predictions.classes
    return f"“{task.attribute} = {group}”" if is_code else f"“{group}”"


def _told(task: Task, row: dict[Any, Any]) -> dict[Any, Any]:
    """Add to a row of `Audit.widest` its event, and the groups that meet it more and less."""
    rows, is_miss = task.predictions, row["rate"] == "tpr"
    phrases = [phrase.format(f"“{row['class']}”") for phrase in _EVENTS[row["rate"]]]
    told = dict(zip(["event", "among", "fate"], phrases, strict=True))
    sides = ["less", "more"] if is_miss else ["more", "less"]
    for side, end in zip(sides, ["higher", "lower"], strict=True):
        sizes = task.sizes[task.group_names.index(row[end])]
        true = sizes[rows.classes.index(row["class"])]
        told[side] = _named(task, row[end])
        told[f"{side}_rate"] = 1 - row[f"{end}_rate"] if is_miss else row[f"{end}_rate"]
        told[f"{side}_rows"] = {"pr": sizes.sum(), "tpr": true, "fpr": sizes.sum() - true}[
            row["rate"]
        ]
    return row | told | {"gap": points(row["ensemble"])}


def _counted(task: Task, row: dict[Any, Any]) -> str:
    more, less = (row[f"{side}_rate"] * row[f"{side}_rows"] for side in ("more", "less"))
    ratio = ""
    if row["rate"] == "pr" and row["more_rate"] > 0:
        ratio = f", or {row['less_rate'] / row['more_rate']:.2f} times as often"
    evened = f"At that rate, it would be {row['ensemble'] * row['more_rows']:,.0f} fewer"
    side = "more"
    if row["rate"] == "pr" and row["class"] == task.predictions.favourable:  # level up, not down
        evened = f"At the higher rate, it would be {row['ensemble'] * row['less_rows']:,.0f} more"
        side = "less"
    return (
        f"Of {row['more_rows']:,} {people(task.predictions)} in {row['more']}{row['among']}, "
        f"{more:,.0f} ({row['more_rate']:.1%}) are {row['fate']}. In {row['less']}, it is "
        f"{less:,.0f} of {row['less_rows']:,} ({row['less_rate']:.1%}){ratio}. "
        f"{evened} in {row[side]}."
    )


def _against(task: Task, row: dict[Any, Any]) -> str:
    """Whom a gap goes against, where the favourable class settles it."""
    favourable, classes = task.predictions.favourable, task.predictions.classes
    if favourable is None or row["ensemble_low"] <= 0:
        return ""
    if row["class"] == favourable:
        return f"This goes against {_named(task, row['lower'])}."
    if row["rate"] == "tpr":  # such as an illness, which nobody wishes for but is better found
        return (
            f"This goes against {row['more']} if the prediction brings help, and against "
            f"{row['less']} if it brings a penalty."
        )
    return f"This goes against {row['more']}." if len(classes) == 2 else ""


def _size(row: dict[Any, Any], tolerance: float) -> str:
    low, high = row["ensemble_low"], row["ensemble_high"]
    judged = "it may or may not be within"
    if low > tolerance or max(high, -low) <= tolerance:
        judged = "it is clearly above" if low > tolerance else "it is clearly within"
    return (
        f"Allowing for chance, the gap is {points(low)} to {points(high)} percentage points, so "
        f"{judged} this audit's tolerance of {100 * tolerance:g}."
    )


def _averaging(report: Audit, task: Task) -> str:
    """Which groups averaging moved most and least, in people, and any gap that it moved."""
    rates, has_labels = rows_of(report.rates, task), task.predictions.has_labels
    rates = rates[rates["rate"] == ("accuracy" if has_labels else "pr")].sort_values("change")
    changes, ends = rates[~rates["group"].isin(task.left_out("spd"))].to_dict("records"), []
    for row in changes[-1:] + changes[:1]:
        size = task.sizes[task.group_names.index(row["group"])].sum()
        count = f"{abs(row['change']) * size:,.0f} {'fewer' if row['change'] < 0 else 'more'}"
        outcome = "right" if has_labels else f"as “{row['class']}”"
        ends.append(f"{count} of the {size:,} in {_named(task, row['group'])} {outcome}")
    moved = [
        f"It {row['verb']} the {gap_name(row)}, from {points(row['member'])} to "
        f"{points(row['ensemble'])} points."
        for row in moved_gaps(report, task)
    ]
    return " ".join(
        [f"against a typical one of its models, the ensemble predicts {joined(ends)}."] * bool(ends)
        + (moved or ["This sample cannot tell whether that moved any gap."])
    )


def _own_doubts(report: Audit) -> list[str]:
    doubts = [
        f"{name}: too small to judge. No two groups have {FEW_ROWS} rows behind each rate."
        for name, task in named_tasks(report).items()
        if any(map(task.too_small, task.rate_names))
    ]
    is_ensemble = report.tasks[0].predictions.n_members > 1
    if is_ensemble and report.has_scores and report.diversity["clipped"].any():
        doubts.append(
            "Some models gave the true class a probability of exactly 0. This sways only the "
            "figure of diversity, for which it was raised to a tiny value. More digits would help."
        )
    return doubts


def _assumptions(whole: Predictions) -> str:
    sentences = ["the audit takes the rows to be new to the models, and typical of future use."]
    if whole.has_labels:
        sentences.append(
            "It takes the recorded outcomes to be true, though they too can be biased."
        )
    if whole.clusters is None:
        sentences.append("If a person has several rows, it is too sure: give --cluster.")
    if whole.has_scores and len(whole.classes) == 2:
        sentences.append("At another threshold the gaps differ, as a figure below shows.")
    if whole.favourable is None:
        sentences.append("To be told whom a gap harms, name the welcome class with --favourable.")
    return " ".join(sentences)
