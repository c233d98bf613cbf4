"""Who exactly is left behind: every combination of up to three attributes, against the other rows.

A search through thousands of slices finds a bad one by luck, unless its intervals hold far out in
the tails, for as few as 30 rows. The bootstrap's normal approximation does not, so each mean gets
an interval that is Clopper and Pearson's for rows that are right or wrong (see `_reach`). The
slice's and the rest's are joined by Newcombe's method, at Bonferroni's level.

A *person* is a cluster, or else a row. All that an interval needs is a few sums over people, so
rows are first added up in *cells*, which are alike in every attribute, and slices add up cells.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import combinations, product
from math import comb
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from fairens.core.counts import ratio
from fairens.core.names import GROUP_SEPARATOR
from fairens.core.predictions import Predictions
from fairens.measure.bootstrap import LEVEL
from fairens.measure.task import FEW_ROWS, KEYS, Decisions, judged_classes

DEPTH = 3  # attributes in one slice
MOST_CLASSES = 10  # that each get a TPR and an FPR
MOST_WORK = 200_000_000  # sets of attributes × rows, counting at least 10,000 rows

_COLUMNS = [*KEYS[:2], "slice", "rate", "class", "rows", "value", "rest", "low", "high"]


class _Mean(NamedTuple):
    """A weighted mean of values from 0 to 1, its variance, and Kish's number of people in it."""

    value: np.ndarray
    variance: np.ndarray
    people: np.ndarray


def is_searchable(rows: Predictions) -> bool:
    """Whether the search would stay within `MOST_WORK`."""
    n_attributes = len(searched_attributes(rows))
    sets = sum(comb(n_attributes, size) for size in range(1, DEPTH + 1))
    return sets * max(len(rows.labels), 10_000) <= MOST_WORK


def searched_attributes(rows: Predictions) -> list[str]:
    """All but those that only intersect the others, since the search does that itself."""
    parts = {name: str(name).split(GROUP_SEPARATOR) for name in rows.attributes}
    return [n for n, own in parts.items() if len(own) == 1 or not set(own) <= set(parts)]


def slices_table(test_sets: Sequence[Decisions]) -> pd.DataFrame:
    """Each slice's rates against the rest's, with intervals that hold all at once.

    The worst slice is the one whose interval shows it to be furthest behind.
    """
    searches = [_search(decisions) for decisions in test_sets]
    table = pd.concat([table for table, _ in searches], ignore_index=True)
    *means, covariance = np.concatenate([estimates for _, estimates in searches], axis=1)
    inside, rest = _Mean(*means[:3]), _Mean(*means[3:])
    tail = (1 - LEVEL) / 2 / max(len(table), 1)
    (down, up), (rest_down, rest_up) = _reach(inside, tail), _reach(rest, tail)
    # A cluster may lie on both sides. That may widen an interval, and never narrows one.
    opposition = np.nan_to_num(ratio(-covariance, np.sqrt(inside.variance * rest.variance)))
    opposition = opposition.clip(0, 1)

    def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.sqrt(first**2 + second**2 + 2 * opposition * first * second)

    is_gain = (table["rate"] == "gain").to_numpy()
    scale, difference = 1 + is_gain, inside.value - rest.value
    table = table.assign(
        value=scale * inside.value - is_gain,
        rest=scale * rest.value - is_gain,
        low=scale * (difference - joined(down, rest_up)),
        high=scale * (difference + joined(up, rest_down)),
    )[_COLUMNS]
    table["significant"] = (table["low"] > 0) | (table["high"] < 0)
    return table.iloc[np.argsort(-shortfall(table), kind="stable")].reset_index(drop=True)


def shortfall(table: pd.DataFrame) -> np.ndarray:
    """How far each slice is behind at least. It is above 0 if that is more than noise."""
    return np.where(table["rate"] == "fpr", table["low"], -table["high"])


def _search(decisions: Decisions) -> tuple[pd.DataFrame, np.ndarray]:
    """The slices and rates that have enough rows, with their `_estimates`."""
    rows, rates = decisions.predictions, dict(_weighted_rates(decisions))
    groups = {name: rows.groups(name) for name in searched_attributes(rows)}
    cell, a_row = _numbered(codes for codes, _ in groups.values())
    cells = _Cells(list(rates.values()), cell, rows.clusters)
    codes = {name: of_row[a_row] for name, (of_row, _) in groups.items()}
    words = {n: np.array([_title(n, g) for g in names], object) for n, (_, names) in groups.items()}
    # Two slices with the same sum of these random marks have the same cells.
    marks = np.random.default_rng(0).integers(2**63, size=len(a_row), dtype=np.uint64)

    tables, estimates = [], []
    for names in (c for size in range(1, DEPTH + 1) for c in combinations(groups, size)):
        slice_of_cell, a_cell = _numbered(codes[name] for name in names)
        sums, squares = cells.added(slice_of_cell)
        rate, large = np.nonzero(np.minimum(sums[0], cells.totals[0] - sums[0]) >= FEW_ROWS)
        totals = cells.totals[1:, rate, 0]
        estimates.append(_estimates(sums[1:, rate, large], squares[:, rate, large], totals))
        parts = (words[name][codes[name][a_cell[large]]] for name in names)
        titles = pd.Series(map(GROUP_SEPARATOR.join, zip(*parts, strict=True)), dtype=str)
        mark = np.zeros(len(a_cell), np.uint64)
        np.add.at(mark, slice_of_cell, marks)
        about = {"rate": rate, "rows": sums[0, rate, large].astype(int), "mark": mark[large]}
        tables.append(pd.DataFrame({"slice": titles, **about}))
    table = pd.concat(tables, ignore_index=True)
    is_new = ~table.duplicated(["rate", "mark"]).to_numpy()  # so the shortest name stays
    named = pd.DataFrame(list(rates), columns=["rate", "class"], dtype=object)
    table = table.join(named, on="rate", lsuffix=" number")
    table = table.assign(test_set=rows.split[0], target=rows.target)
    return table[is_new], np.concatenate(estimates, axis=1)[:, is_new]


def _title(attribute: str, group: Hashable) -> str:
    """Such as "sex=male". An attribute that is an intersection names each of its parts."""
    names, values = (str(text).split(GROUP_SEPARATOR) for text in (attribute, group))
    parts = zip(names, values, strict=True) if len(names) == len(values) else [(attribute, group)]
    return GROUP_SEPARATOR.join(f"{name}={value}" for name, value in parts)


class _Cells:
    """Each cell's rows, Σu and Σutᵀ (see `_estimates`), by (term, rate, cell).

    Σuuᵀ is the same as Σutᵀ for a person who lies in one cell, and so wholly inside a slice or
    wholly outside it. Only the people who are divided among cells must be added up for each slice.
    """

    def __init__(
        self, rates: list[np.ndarray], cell: np.ndarray, clusters: np.ndarray | None
    ) -> None:
        person, a_row = (np.arange(len(cell)),) * 2 if clusters is None else _numbered([clusters])
        is_divided = np.bincount(person, cell != cell[a_row][person]) > 0
        divided = np.flatnonzero(is_divided[person])
        divided = divided[person[divided].argsort()]  # which is kinder to the processor's cache
        sums, self.whole, self.divided = [], [], []
        for own in rates:
            products = _products(own, own if clusters is None else _sums(person, own)[:, person])
            sums.append(_sums(cell, [own[1] > 0, *own, *products]))
            apart = [np.bincount(cell[divided], p[divided], cell.max() + 1) for p in products]
            self.whole.append(sums[-1][3:] - apart)
            self.divided.append(own.take(divided, axis=1))
        self.person, self.cell = person[divided], cell[divided]
        self.sums = np.stack(sums, axis=1)
        self.totals = self.sums.sum(axis=-1, keepdims=True)

    def added(self, slice_of_cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those sums by (term, rate, slice), and likewise Σuuᵀ."""
        sums = np.array([_sums(slice_of_cell, term) for term in self.sums])
        squares = np.stack([_sums(slice_of_cell, whole) for whole in self.whole], axis=1)
        if len(self.person):  # a part is one person's rows in one slice
            slice_of_row = slice_of_cell[self.cell]
            part, a_row = _numbered([self.person, slice_of_row])
            slice_of_part = slice_of_row[a_row]
            for rate, own in enumerate(self.divided):
                value, weight = _sums(part, own)
                three = _sums(slice_of_part, [value * value, value * weight, weight * weight])
                squares[:, rate, : three.shape[1]] += three[[0, 1, 1, 2]]
        return sums, squares


def _weighted_rates(decisions: Decisions) -> Iterator[tuple[tuple, np.ndarray]]:
    """For each rate and class: every row's weighted value, and its weight in that rate.

    Values are means over the runs. A gain lies from −1 to 1, and is rescaled to lie from 0 to 1.
    """
    rows = decisions.predictions
    weights = np.ones(len(rows.labels)) if rows.weights is None else rows.weights
    weights = weights / weights.mean()
    member, ensemble = decisions.correct.mean(axis=0)
    yield ("accuracy", None), np.array([ensemble * weights, weights])
    for c in judged_classes(len(rows.classes)) if len(rows.classes) <= MOST_CLASSES else ():
        given, is_true = decisions.sides[c, :, 1].mean(axis=0), rows.labels == c
        for rate, among in {"tpr": weights * is_true, "fpr": weights * ~is_true}.items():
            yield (rate, rows.classes[c]), np.array([given * among, among])
    if rows.n_members > 1:
        yield ("gain", None), np.array([(1 + ensemble - member) / 2 * weights, weights])


def _estimates(sums: np.ndarray, squares: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The slice's `_Mean`, the rest's, and their covariance, by slice.

    Let u be a person's weighted value and weight within the slice, and t the same over all their
    rows, so that t − u is in the rest. ``sums`` has Σu and Σutᵀ, and ``squares`` has Σuuᵀ.
    ``totals`` has Σt and Σttᵀ. The variances are those of a ratio, from people's residuals.
    """
    uu, ut, tt = (flat.reshape(2, 2, flat.shape[1]) for flat in (squares, sums[2:], totals[2:]))
    sides = [(sums[:2], uu), (totals[:2] - sums[:2], tt - ut - ut.swapaxes(0, 1) + uu)]
    estimates, residuals = [], []
    for (weighted, weight), second in sides:
        mean = (weighted / weight).clip(0, 1)
        residual = np.array([1 / weight, -mean / weight])
        variance = np.einsum("is,ijs,js->s", residual, second, residual).clip(0)
        people = np.nan_to_num(ratio(weight**2, second[1, 1]), nan=1)  # if rounding left nobody
        estimates += [mean, variance, people]
        residuals.append(residual)
    return np.array([*estimates, np.einsum("is,ijs,js->s", residuals[0], ut - uu, residuals[1])])


def _reach(mean: _Mean, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """How far a true mean may lie below this one, and above it.

    For each end, add one person with the most extreme value, and give everybody random weights as
    the Bayesian bootstrap does (Gaffke's bound). We take the quantile of the beta distribution that
    has the same mean and variance. For equal rows of 0 and 1, that is exactly Clopper-Pearson.
    """
    most = mean.value * (1 - mean.value)  # the variance of one person who is 0 or 1
    n = np.fmin(mean.people, ratio(most, mean.variance.round(15))).clip(1)
    reaches = []
    for value in (mean.value, 1 - mean.value):
        centre = (n * value / (n + 1)).clip(1e-12)
        scatter = n * np.minimum(n * mean.variance, most) + n * value**2 / (n + 1)
        size = centre * (1 - centre) * (n + 1) * (n + 2) / scatter.clip(1e-12) - 1
        size = np.maximum(size, n + 1)
        reaches.append(value - betaincinv(centre * size, (1 - centre) * size, tail))
    return reaches[0], reaches[1]


def _numbered(columns: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Number the combinations of these codes that occur. Give one position for each number too."""
    numbers, *others = columns
    for codes in others:
        numbers = numbers if numbers.max() < 2**31 else pd.factorize(numbers)[0]
        numbers = numbers * (codes.max() + 1) + codes
    numbers, distinct = pd.factorize(numbers)
    positions = np.empty(len(distinct), np.intp)
    positions[numbers] = np.arange(len(numbers))
    return numbers, positions


def _products(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    return [one * other for one, other in product(first, second)]


def _sums(numbers: np.ndarray, columns: Iterable[np.ndarray]) -> np.ndarray:
    return np.array([np.bincount(numbers, column) for column in columns])
