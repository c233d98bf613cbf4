"""Watching a deployed rule: does its promise hold on a new batch, and have the rows drifted?

Every test compares the mean of some value of a cell, such as its chance of a decision, between
the batch and the fitted rows, whose counts the rule keeps. Both carry noise. A rule that was
fitted up to its limit is a little past it in the population half of the time, so a promise is
called broken only if the batch is beyond the limit, *and* beyond the fitted rows, by more than
noise. Bonferroni's inequality shares the risk of a false alarm among all the tests.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fairens.core.counts import ratio
from fairens.errors import listed
from fairens.measure.gaps import judged_classes
from fairens.postprocess import criteria, wishes, words
from fairens.postprocess.cells import Ranges
from fairens.postprocess.grid import Rows, Tally
from fairens.postprocess.rule import Rule

RISK = 0.05  # of any false alarm: a third each for the promises, the scores and the group shares
FLATTERY = 2  # a rule is chosen to suit its fitted rows, so their variance counts this many times

Record = dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """The result of `fairens.check`. Print it, or take its parts.

    Attributes:
        passed: False if a promise is broken; or if one cannot be judged, and scores have drifted.
        tests: A row for each wish, each group's "scores" and each "group share". It gives the
            worst comparison: what it is ``about``, its value on the ``fitted`` rows and in the
            ``batch``, any ``limit``, and the ``verdict``. A wish "holds", is past its limit but
            "within noise", is "broken" or is "not judged". The others are "steady" or "drifted".
        words: The same in sentences.
    """

    passed: bool
    tests: pd.DataFrame
    words: list[str]

    def __repr__(self) -> str:
        return "\n".join(fill(sentence, 100, subsequent_indent="  ") for sentence in self.words)


class Means(NamedTuple):
    """Means and their variances, by (fitted rows or batch, group, column)."""

    value: np.ndarray
    variance: np.ndarray


def examine(fitted: Rule, rows: Rows, has_labels: bool, has_groups: bool) -> Check:
    """Test a rule's promises on a batch, and look for drift."""
    both = Tally(*np.stack([fitted.tally, fitted.grid.count(replace(rows, clusters=None))], axis=1))
    if rows.clusters is not None:  # the cautious view: that a cluster's rows move as one
        weights = np.ones(len(rows.codes)) if rows.weights is None else rows.weights
        totals = np.bincount(rows.clusters, weights)
        both = Tally(both.counts, both.squares * (totals @ totals) / (weights @ weights))
    if not has_groups:
        both = Tally(*(table.sum(axis=1, keepdims=True) for table in both))
        fitted = replace(fitted, groups=["everybody"], grid=replace(fitted.grid, n_groups=1))

    promises = list(_promises(fitted, both, has_labels, has_groups))
    drifts = [*_scores(fitted, both), *(_shares(fitted, both) if has_groups else ())]
    verdicts = {test["verdict"] for test in promises}
    moved = any(test["test"] == "scores" and test["verdict"] == "drifted" for test in drifts)
    passed = "broken" not in verdicts and not (moved and "not judged" in verdicts)
    columns = ["test", "group", "about", "fitted", "batch", "limit", "verdict"]
    tests = pd.DataFrame(promises + drifts, columns=columns)
    return Check(passed, tests, _sentences(fitted, tests, passed, len(rows.codes)))


def _means(values: np.ndarray, rows: np.ndarray, squares: np.ndarray, z: float) -> Means:
    """Average ``values[group, cell, column]`` over ``rows[fitted or batch, group, cell, column]``.

    Few rows understate their own scatter, so both samples get the larger one, and Wilson's term.
    """
    total, total_square = rows.sum(axis=2), squares.sum(axis=2)
    mean = ratio((rows * values).sum(axis=2), total)
    scatter = ratio((squares * (values - mean[:, :, None]) ** 2).sum(axis=2), total_square)
    size = ratio(total**2, total_square)
    return Means(mean, scatter.max(axis=0) / size + (z * np.ptp(values, axis=1) / 2 / size) ** 2)


def _has_risen(means: Means, z: float) -> np.ndarray:
    """By how many margins of error the batch is above the fitted rows."""
    margin = z * np.sqrt(FLATTERY * means.variance[0] + means.variance[1])
    return (means.value[1] - means.value[0]) / (margin + 1e-9)


def _promises(rule: Rule, both: Tally, has_labels: bool, has_groups: bool) -> Iterator[Record]:
    goal, n_groups = rule.goal, len(rule.groups)
    terms = criteria.terms(goal.criterion, rule.n_classes)
    fairness = wishes.Floor(goal.wishes[0], terms.among, terms.decision, 0)
    for floor in [fairness, *wishes.floors(goal, rule.n_classes)]:
        if not ((has_labels or floor.among.all()) and (has_groups or floor.pooled)):
            lacking = "true classes" if has_groups or floor.pooled else "groups"
            yield dict(test=floor.wish, about=f"the {lacking} are not given", verdict="not judged")
            continue
        rows, squares = (np.array([floor.rows(table) for table in tables]) for tables in both)
        values = floor.values(rule.table.reshape(-1, rule.n_classes), rule.grid.unadjusted)
        n_tests = rows[0, :, 0].size * (n_groups - 1 if floor is fairness else 1)
        z = -ndtri(RISK / 3 / len(goal.wishes) / n_tests)
        means = _means(values.reshape(rows.shape[1:]), rows, squares, z)
        judge = _between_groups if floor is fairness else _above_floor
        yield {"test": floor.wish} | judge(rule, floor, means, z)


def _between_groups(rule: Rule, floor: wishes.Floor, rates: Means, z: float) -> Record:
    goal, (share, tolerance) = rule.goal, rule.goal.band
    mix = criteria.terms(goal.criterion, rule.n_classes).mix
    high, low = np.nonzero(1 - np.eye(len(rule.groups)))
    excess = Means(
        (share * rates.value[:, high] - rates.value[:, low]) @ mix - tolerance,
        (share**2 * rates.variance[:, high] + rates.variance[:, low]) @ mix**2,
    )
    verdict, (pair, term) = _verdict(excess, z)
    shown = excess.value[:, pair, term] + tolerance
    if goal.min_ratio is not None:
        shown = ratio(rates.value[:, low[pair], term], rates.value[:, high[pair], term])
    rate = "the average odds" if goal.criterion == "average_odds" else _rate(rule, floor, term)
    groups = rule.groups[low[pair]], rule.groups[high[pair]]
    link = "the gap of {1!r} over {0!r}" if goal.min_ratio is None else "the ratio of {!r} to {!r}"
    about = f"{link.format(*groups)} in {rate}"
    return _record(groups[0], about, shown, getattr(goal, floor.wish), verdict)


def _above_floor(rule: Rule, floor: wishes.Floor, rates: Means, z: float) -> Record:
    verdict, (group, rate) = _verdict(Means(floor.level - rates.value, rates.variance), z)
    shown = rates.value[:, group, rate]
    if floor.wish == "budget":
        about = f"the share who get {rule.classes[1]!r}"
        return _record(None, about, 1 - shown, rule.goal.budget, verdict)
    name, of_class = rule.groups[group], rule.classes[floor.decision[rate]]
    about = f"{'the change in ' * floor.relative}the recall of {of_class!r} in group {name!r}"
    return _record(name, about, shown, floor.level, verdict)


def _verdict(excess: Means, z: float) -> tuple[str, tuple[Any, ...]]:
    """Judge some excesses over a limit, and say which of them is the worst."""
    beyond = excess.value[1] / (z * np.sqrt(excess.variance[1]) + 1e-6)
    alarm = np.nan_to_num(np.minimum(beyond, _has_risen(excess, z)), nan=-np.inf)
    batch = np.nan_to_num(excess.value[1], nan=-np.inf)
    if alarm.max() > 1:
        return "broken", np.unravel_index(alarm.argmax(), alarm.shape)
    verdict = "within noise" if batch.max() > 1e-6 else "holds"
    is_whole = np.isfinite(batch).all()  # or the batch lacks a group, or one of its classes
    return verdict if is_whole else "not judged", np.unravel_index(batch.argmax(), batch.shape)


def _rate(rule: Rule, floor: wishes.Floor, index: int) -> str:
    among = [name for name, counts in zip(rule.classes, floor.among[index], strict=True) if counts]
    whose = "" if len(among) == rule.n_classes else f" of truly {listed(among)} people"
    return f"the share{whose} who get {rule.classes[floor.decision[index]]!r}"


def _scores(rule: Rule, both: Tally) -> Iterator[Record]:
    """For each group, the feature of its predictions that has moved the most."""
    for group, name in enumerate(rule.groups):
        rows, squares = (table[:, group].sum(axis=1)[:, None, :, None] for table in both)
        if rows[1].any():
            features = _features(rule, group, rows[0].ravel())
            z = -ndtri(RISK / 3 / len(rule.groups) / len(features) / 2)
            means = _means(np.column_stack([*features.values()])[None] * 1.0, rows, squares, z)
            moved = np.abs(_has_risen(means, z))[0]
            about, shown = [*features][moved.argmax()], means.value[:, 0, moved.argmax()]
            verdict = "drifted" if moved.max() > 1 else "steady"
            yield {"test": "scores"} | _record(name, about, shown, np.nan, verdict)


def _features(rule: Rule, group: int, fitted: np.ndarray) -> dict[str, np.ndarray]:
    """Values of a group's cells whose means would show drift, by what each mean is."""
    grid, found = rule.grid, {}
    for c in judged_classes(rule.n_classes):
        found[f"the share that the model calls {rule.classes[c]!r}"] = grid.unadjusted[group] == c
        found[f"the share that the rule gives {rule.classes[c]!r}"] = rule.table[group, :, c]
    part, cell = np.divmod(np.arange(len(fitted)), grid.width)
    if isinstance(cells := grid.cells[0 if grid.blind else group], Ranges):
        below = np.bincount(cell, fitted).cumsum() / fitted.sum()
        for edge in below.searchsorted(np.arange(1, 10) / 10).clip(max=len(cells.edges) - 1):
            found[f"the share of scores up to {cells.edges[edge]:.4g}"] = cell <= edge
    if grid.bands:
        found |= {f"the share in {band}": part == i for i, band in enumerate(words.bands(rule))}
    return found


def _shares(rule: Rule, both: Tally) -> Iterator[Record]:
    rows, squares = (table.sum(axis=(2, 3))[:, None, :, None] for table in both)
    z = -ndtri(RISK / 3 / len(rule.groups) / 2)
    means = _means(np.eye(len(rule.groups))[None], rows, squares, z)
    for group, moved in enumerate(np.abs(_has_risen(means, z))[0]):
        shown, verdict = means.value[:, 0, group], "drifted" if moved > 1 else "steady"
        about = "its share of the rows"
        yield {"test": "group share"} | _record(rule.groups[group], about, shown, np.nan, verdict)


def _record(group: Any, about: str, shown: np.ndarray, limit: Any, verdict: str) -> Record:
    if verdict == "not judged":
        return dict(about="the batch lacks a group, or a class in one", verdict=verdict)
    fitted, batch = shown
    return dict(group=group, about=about, fitted=fitted, batch=batch, limit=limit, verdict=verdict)


def _sentences(rule: Rule, tests: pd.DataFrame, passed: bool, n_rows: int) -> list[str]:
    headline = (
        "No alarm" if passed else "ALARM: scores have drifted, and a promise cannot be judged"
    )
    if (tests["verdict"] == "broken").any():
        headline = "ALARM: the promise is broken"
    sentences = [f"{headline}, on a batch of {n_rows:,} rows."]
    for test in tests[tests["test"].isin(rule.goal.wishes)].itertuples():
        state = "missed, but within noise" if test.verdict == "within noise" else str(test.verdict)
        values = "" if test.verdict == "not judged" else _values(test)
        clause = words.wish(rule, str(test.test))
        sentences.append(f"{state.capitalize()}: “{clause}”. Here {test.about}{values}.")
    for kind, subject in {"scores": "scores", "group share": "shares"}.items():
        found = tests[tests["test"] == kind]
        drifted = found[found["verdict"] == "drifted"]
        for test in drifted.itertuples():
            sentences.append(f"Drift in {test.group!r}: {test.about}{_values(test)}.")
        if len(found) and drifted.empty:
            sentences.append(f"The groups' {subject} have not drifted beyond noise.")
    if rule.version == 1:
        sentences.append(
            "This is a version 1 rule, which records scores only as counts between its own cuts. "
            "Drift that leaves those counts alone cannot be seen. Fit it again for a full check."
        )
    return sentences


def _values(test: Any) -> str:
    return f" is {test.batch:.3f}, and was {test.fitted:.3f} on the fitted rows"
