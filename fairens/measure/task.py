"""Rates by group and the gaps between groups, for a confusion array or a `Task`.

A task is the decisions about one target, on one test set, judged by one protected attribute.
Notebook 01 explains the gaps.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairens.core.counts import Rates, accuracy, count, rates, ratio, with_no_answer
from fairens.core.predictions import Predictions

GAPS = ("spd", "eod", "aod")
SIGNED = ("spd", "eod")  # AOD adds absolute differences, so it favours neither group

KEYS = ["test_set", "target", "attribute"]
FEW_ROWS = 30  # a rate on 30 rows is uncertain by up to ±0.18
RATES_OF = {"spd": ("pr",), "eod": ("tpr",), "aod": ("tpr", "fpr")}


def judged_classes(n_classes: int) -> list[int]:
    """The classes whose rates are compared: the positive one of two, or else all."""
    return [1] if n_classes == 2 else list(range(n_classes))


def widest_gaps(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """The three gaps of a confusion array. Of two classes, the second is the positive one."""
    pr, tpr, fpr = (rate[..., judged_classes(confusion.shape[-2])] for rate in rates(confusion))

    def widest(rate: np.ndarray) -> np.ndarray:
        return np.ptp(rate, axis=-2).max(axis=-1)

    # |a| + |b| is the larger of |a + b| and |a − b|, so no loop over pairs is needed.
    aod = np.maximum(widest(tpr + fpr), widest(tpr - fpr)) / 2
    return {"spd": widest(pr), "eod": widest(tpr), "aod": aod}


def rate_table(
    confusion: np.ndarray, groups: Sequence[Hashable], classes: Sequence[Hashable]
) -> pd.DataFrame:
    """The table of `group_rates`, from one confusion array."""
    judged = judged_classes(len(classes))
    columns = {
        "n": np.rint(confusion.sum(axis=(1, 2))).astype(int).repeat(len(judged)),
        **{name: rate[:, judged].ravel() for name, rate in rates(confusion)._asdict().items()},
        "accuracy": accuracy(confusion[:, None]).repeat(len(judged)),
    }
    if len(classes) == 2:
        return pd.DataFrame(columns, index=pd.Index(groups, name="group"))
    index = pd.MultiIndex.from_product([groups, classes], names=["group", "class"])
    return pd.DataFrame(columns, index=index)


@dataclass(frozen=True, eq=False)
class Decisions:
    """The members' decisions and then their ensemble's, or a ``baseline`` ensemble's and then its.

    A decision is the row's share in each class. It is a fraction where votes tie, or where a rule
    is randomized, so those cases need no code of their own in any measure. If any model
    abstains, the classes are followed by a share for "no answer".
    """

    predictions: Predictions
    baseline: Predictions | None = None

    @cached_property
    def abstains(self) -> bool:
        return any(rows.abstains for rows in (self.predictions, self.baseline) if rows)

    @cached_property
    def before(self) -> np.ndarray:
        """Shape (run, model, row, class)."""
        if self.baseline is None:
            return self.completed(self.predictions.member_decisions())
        return self.completed(self.baseline.ensemble_decisions()[:, None])

    @cached_property
    def after(self) -> np.ndarray:
        """Shape (run, row, class)."""
        return self.completed(self.predictions.ensemble_decisions())

    @cached_property
    def sides(self) -> np.ndarray:
        """The average model before, and the one after: shape (class, run, side, row)."""
        classes = range(self.after.shape[-1])
        sides = [[self.before[..., c].mean(1, dtype=float), self.after[..., c]] for c in classes]
        return np.array(sides).swapaxes(1, 2)

    @property
    def correct(self) -> np.ndarray:
        """The share of each decision that is right, by (run, side, row)."""
        return np.take_along_axis(self.sides, self.predictions.labels[None, None, None], 0)[0]

    @property
    def answered(self) -> np.ndarray | None:
        """Whether the ensemble has an answer, by (run, row). None if it always has."""
        return 1 - self.after[..., -1] if self.abstains and self.after[..., -1].any() else None

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """A number for each row, the same for rows that every model decides alike."""
        rng, total = np.random.default_rng(0), np.zeros(len(self.predictions.labels))
        for models in self.models():
            for model in models:
                for shares in model.T[1:]:
                    total += rng.random() * shares
        return total

    def completed(self, shares: np.ndarray) -> np.ndarray:
        """Shares by (..., class), with the one for "no answer" if these decisions have it."""
        return with_no_answer(shares) if self.abstains else shares

    def models(self) -> list[list[np.ndarray]]:
        """Every model's decisions by run, those before and then the one after."""
        return [[*before, after] for before, after in zip(self.before, self.after, strict=True)]

    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        """The scores behind each side's decisions, both by (run, model, row, class)."""
        after = self.predictions.ensemble()[:, None]
        if self.baseline is None:
            return self.predictions.probabilities, after
        return self.baseline.ensemble()[:, None], after


class Contrast(NamedTuple):
    """The two groups and the class that a gap compares, as positions."""

    advantaged: int
    other: int
    judged_class: int


@dataclass(frozen=True, eq=False)
class Task:
    """One row of the ensembles paper's Table 1. ``predictions`` holds one split's rows.

    Tasks on the same rows can be given their ``shared`` decisions, to make them only once.
    """

    predictions: Predictions
    attribute: str
    shared: Decisions | None = field(default=None, repr=False)

    @property
    def key(self) -> dict[str, str]:
        """The columns that identify this task in a table."""
        names = (self.predictions.split[0], self.predictions.target, self.attribute)
        return dict(zip(KEYS, names, strict=True))

    @property
    def metrics(self) -> tuple[str, ...]:
        """The gaps that can be measured: without true labels, only SPD."""
        return GAPS if self.predictions.has_labels else GAPS[:1]

    @property
    def rate_names(self) -> tuple[str, ...]:
        """The rates that can be measured."""
        return Rates._fields if self.predictions.has_labels else Rates._fields[:1]

    @property
    def judged_classes(self) -> list[int]:
        return judged_classes(len(self.predictions.classes))

    @cached_property
    def groups(self) -> np.ndarray:
        """Each row's group, as a position in `group_names`."""
        return self.predictions.groups(self.attribute)[0]

    @cached_property
    def group_names(self) -> list[Hashable]:
        return self.predictions.groups(self.attribute)[1]

    @cached_property
    def strata(self) -> np.ndarray:
        """Each row's position in a flattened table of (group, class)."""
        return self.groups * len(self.predictions.classes) + self.predictions.labels

    @cached_property
    def weights(self) -> np.ndarray:
        """Each row's weight, which is 1 unless the predictions have weights."""
        given = self.predictions.weights
        return np.ones(len(self.groups)) if given is None else given

    @cached_property
    def decisions(self) -> Decisions:
        if self.shared is not None and self.shared.predictions is self.predictions:
            return self.shared
        return Decisions(self.predictions)

    @cached_property
    def confusions(self) -> np.ndarray:
        """Weighted counts by (run, model, group, class, decision). The ensemble comes last."""
        runs, strata, weights = self.decisions.models(), self.strata, self.weights
        counts = np.empty((len(runs), len(runs[0]), self.sizes.size, runs[0][0].shape[1]))
        for run, model, c in np.ndindex(*counts.shape[:2], counts.shape[3]):
            shares = runs[run][model][:, c] * weights
            counts[run, model, :, c] = np.bincount(strata, shares, self.sizes.size)
        return counts.reshape(*counts.shape[:2], *self.sizes.shape, -1)

    @cached_property
    def sizes(self) -> np.ndarray:
        """Rows by (group, class)."""
        return self.total(None)

    @cached_property
    def totals(self) -> np.ndarray:
        """The rows' weight by (group, class)."""
        return self.total(self.weights)

    @property
    def ties(self) -> int:
        """On how many rows the members' votes tie, in at least one run."""
        if not self.predictions.votes:
            return 0
        return int((self.decisions.after % 1 > 0).any(axis=(0, 2)).sum())

    @cached_property
    def effective_rows(self) -> dict[str, np.ndarray]:
        """How many independent, equal rows each rate is as good as, by (group, class).

        That is Kish's effective sample size, divided by the design effect of the clusters.
        """
        sums = np.array([self.totals, self.total(self.weights**2) * self._design_effects()])
        group = sums.sum(axis=-1, keepdims=True).repeat(sums.shape[-1], axis=-1)
        behind = {"pr": group, "tpr": sums, "fpr": group - sums}
        return {
            name: np.nan_to_num(ratio(total**2, squares)).round(6)
            for name, (total, squares) in behind.items()
        }

    def judged(self, metric: str) -> np.ndarray:
        """The (group, class) pairs that may decide a gap, or a rate's gap, as a mask.

        They are those that are large enough to judge or, where no two are, all that have rows.
        """
        rows = self._rows_behind(metric)
        large = (rows >= FEW_ROWS) & ((rows >= FEW_ROWS).sum(axis=0) > 1)
        return large if large.any() else rows > 0

    def too_small(self, metric: str) -> bool:
        """Whether this gap rests on small groups, for want of two large ones."""
        return bool(((self._rows_behind(metric) >= FEW_ROWS).sum(axis=0) < 2).all())

    def left_out(self, metric: str) -> list[Hashable]:
        """The groups that this gap passes over as too small, for at least one class."""
        small = ~self.judged(metric) & (self._rows_behind(metric) < FEW_ROWS)
        return list(compress(self.group_names, small[:, self.judged_classes].any(axis=1)))

    @cached_property
    def contrasts(self) -> dict[str, Contrast]:
        """For each gap, where the average member's is widest, turned to make that positive.

        This is settled once, and kept for every member and every ensemble size. Taking absolute
        values instead would count each member's noise as unfairness, and flatter the ensemble.
        """
        members = rates(self.confusions[:, :-1])
        return {metric: self.contrast(metric, members) for metric in self.metrics}

    def contrast(self, metric: str, models: Rates) -> Contrast:
        """Where a gap, or a rate's gap, is widest on average over these models, higher group first.

        AOD has no direction, and its first group merely has the larger sum of TPR and FPR.
        """
        names, judged = RATES_OF.get(metric, (metric,)), self.judged(metric)
        terms = np.array([getattr(models, name).reshape(-1, *judged.shape) for name in names])
        average = terms.mean(axis=1, keepdims=True)
        terms = terms if metric == "aod" else average
        widths = np.array(
            [np.abs(terms - terms[:, :, [a]]).mean((0, 1)) for a in range(len(judged))]
        )
        widths = np.where(judged[:, None] & judged, widths, -1)
        first, second = np.triu_indices(len(judged), 1)
        widths = np.nan_to_num(widths[first, second][:, self.judged_classes], nan=-1)
        pair, place = np.unravel_index(widths.argmax(), widths.shape)
        a, b, c = int(first[pair]), int(second[pair]), self.judged_classes[place]
        is_behind = average[:, 0, a, c].sum() < average[:, 0, b, c].sum()
        return Contrast(b, a, c) if is_behind else Contrast(a, b, c)

    def named(self, contrast: Contrast) -> dict[str, Hashable]:
        """The columns that say which groups and class a gap compares."""
        a, b, c = contrast
        names, classes = self.group_names, self.predictions.classes
        return {"advantaged": names[a], "other": names[b], "class": classes[c]}

    def total(self, values: np.ndarray | None) -> np.ndarray:
        """Add up a value of each row by (group, class). Given None, count the rows."""
        shape = (len(self.group_names), len(self.predictions.classes))
        return np.bincount(self.strata, values, shape[0] * shape[1]).reshape(shape)

    def confusion(self, decisions: np.ndarray) -> np.ndarray:
        """Count any decisions on these rows, by their weights. Leading axes are kept."""
        n_classes = len(self.predictions.classes)
        shape = (len(self.group_names), n_classes, n_classes)
        rows = self.predictions
        return count(self.groups, rows.labels, decisions, shape, rows.weights)

    def gaps(self, confusion: np.ndarray) -> dict[str, np.ndarray]:
        """SPD, EOD and AOD of any confusion array, advantaged group minus the other."""
        group_rates = rates(confusion)
        return {name: gap(name, group_rates, contrast) for name, contrast in self.contrasts.items()}

    def widest(self, confusion: np.ndarray) -> dict[str, np.ndarray]:
        """The gaps of any confusion array, each between the judged groups furthest apart in it."""
        group_rates = rates(confusion)
        widths = {metric: np.empty(confusion.shape[:-3]) for metric in self.metrics}
        for model in np.ndindex(confusion.shape[:-3]):
            own = Rates(*(rate[model] for rate in group_rates))
            for metric in self.metrics:
                widths[metric][model] = gap(metric, own, self.contrast(metric, own))
        return widths

    def _rows_behind(self, metric: str) -> np.ndarray:
        rows = np.min([self.effective_rows[name] for name in RATES_OF.get(metric, (metric,))], 0)
        return rows * np.isin(np.arange(rows.shape[1]), self.judged_classes)

    def _design_effects(self) -> np.ndarray | float:
        """In each class, how many times the likeness of a cluster's rows multiplies a variance."""
        predictions, strata = self.predictions, self.strata
        if predictions.clusters is None:
            return 1.0
        correct = self.decisions.correct.mean(axis=(0, 1))
        usual = np.nan_to_num(ratio(self.total(correct * self.weights), self.totals)).ravel()
        surprise = (correct - usual[strata]).round(9)
        # Where nothing varies, assume the worst: that the rows of a cluster are all alike.
        varies = self.total(np.abs(surprise)).any(axis=0)[predictions.labels]
        surprise = self.weights * np.where(varies, surprise, 1)
        parts, _ = pd.factorize(pd.factorize(predictions.clusters)[0] * self.sizes.size + strata)
        together, apart = surprise * np.bincount(parts, surprise)[parts], surprise**2
        return np.fmax(1, ratio(self.total(together).sum(axis=0), self.total(apart).sum(axis=0)))


def tasks_of(study: Sequence[Predictions]) -> Iterator[Task]:
    """Every combination of test set, target and attribute, in the order of the paper's tables."""
    for test_set in dict.fromkeys(name for target in study for name in target.test_sets):
        for target in study:
            if test_set in target.test_sets:
                shared = Decisions(target.only(test_set))
                yield from (Task(shared.predictions, name, shared) for name in target.attributes)


def gap(metric: str, group_rates: Rates, contrast: Contrast) -> Any:
    """Eqs. 5-7 for one pair of groups and one class. A rate's name gives that rate's difference."""
    a, b, c = contrast
    terms = [getattr(group_rates, name) for name in RATES_OF.get(metric, (metric,))]
    differences = [rate[..., a, c] - rate[..., b, c] for rate in terms]
    return np.abs(differences).mean(axis=0) if metric == "aod" else differences[0]
