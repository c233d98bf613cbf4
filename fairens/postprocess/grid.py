"""Checked rows, and the grid of cells that they are counted in.

A rule treats all rows of a cell alike. Each kind of cell (`Labels`, `Ranges`, `Tilts`) says which
cell a row is in (``locate``), what the model itself decides in each cell (``unadjusted``), and
what the cells are called (``describe``).

Rows are first sorted into *parts*, and each part has cells of its own. The parts are the groups,
or for a group-unaware (``blind``) rule the *bands* of a proxy, in which the groups are mixed.
Either way rows are counted by their true group, so the rule is exact on its fitted rows however
poor the proxy.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.spatial.distance import cdist
from scipy.special import expit, logit

from fairens.core.counts import THRESHOLD


@dataclass(frozen=True, eq=False)
class Labels:
    """A cell for each predicted label."""

    kind: ClassVar[str] = "labels"
    n_classes: int

    @property
    def unadjusted(self) -> np.ndarray:
        return np.arange(self.n_classes)

    def locate(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def describe(self, classes: Sequence[Hashable]) -> list[str]:
        return [f"predicted {name}" for name in classes]


@dataclass(frozen=True, eq=False)
class Ranges:
    """Ranges of a binary score. A score on an edge is in the cell below.

    The model's own threshold is always an edge. The scores that make cells come in ascending order.
    """

    kind: ClassVar[str] = "ranges"
    edges: np.ndarray
    threshold: float = THRESHOLD

    @classmethod
    def of_roc_hull(
        cls,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None = None,
        threshold: float = THRESHOLD,
    ) -> Self:
        """A cell for each segment of the ROC curve's convex hull: no other threshold can help.

        The segments are the blocks of an isotonic regression of the labels on the scores.
        """
        firsts = np.flatnonzero(np.append(True, scores[1:] > scores[:-1]))  # of equal scores
        if weights is None:
            rows, positives = np.diff(firsts, append=len(scores)), np.add.reduceat(labels, firsts)
        else:
            rows, positives = (np.add.reduceat(w, firsts) for w in (weights, weights * labels))
        blocks = isotonic_regression(positives / rows, weights=rows).blocks
        return cls._before(scores, firsts[blocks[1:-1]], threshold)

    @classmethod
    def of_quantiles(cls, scores: np.ndarray, shares: np.ndarray, threshold: float) -> Self:
        """Edges with these shares of the rows below. They never see a label, so cannot overfit."""
        lasts = scores[np.ceil(shares * len(scores) - 1e-9).astype(int) - 1]
        starts = np.searchsorted(scores, lasts, side="right")
        return cls._before(scores, starts[starts < len(scores)], threshold)

    @classmethod
    def of_cases(cls, scores: np.ndarray, cases: np.ndarray, most: int, threshold: float) -> Self:
        """An edge just below each of some rows, or below ``most`` that are evenly spaced."""
        starts = np.searchsorted(scores, scores[cases[:: len(cases) // most + 1]])
        return cls._before(scores, starts[starts > 0], threshold)

    @classmethod
    def _before(cls, scores: np.ndarray, starts: np.ndarray, threshold: float) -> Self:
        """Each edge is midway between two scores, to six digits or as many as keep it between."""
        lower, upper = scores[starts - 1], scores[starts]
        edges, open_ = lower.copy(), np.arange(len(lower))
        for digits in range(6, 18):
            rounded = to_digits((lower[open_] + upper[open_]) / 2, digits)
            fits = (lower[open_] < rounded) & (rounded < upper[open_])
            edges[open_[fits]], open_ = rounded[fits], open_[~fits]
        return cls(np.union1d(edges, [threshold]), threshold)

    def union(self, *others: Self) -> Self:
        """The ranges that these edges and the others' make together."""
        return replace(self, edges=np.unique(np.hstack([self.edges, *(o.edges for o in others)])))

    def steps(self, chances: np.ndarray) -> tuple[Self, np.ndarray]:
        """The same rule, without the edges between ranges that it treats alike."""
        needed = np.flatnonzero(
            np.diff(chances, axis=0).any(axis=1) | (self.edges == self.threshold)
        )
        return replace(self, edges=self.edges[needed]), chances[[0, *needed + 1]]

    @property
    def tops(self) -> np.ndarray:
        """The highest score of each cell."""
        return np.append(self.edges, np.inf)

    def smoothed(self, counts: np.ndarray, weight: int = 100) -> np.ndarray:
        """Pull ``counts[true class, cell]`` towards a logistic curve, by ``weight`` rows."""
        if self.edges[0] >= 0 and self.edges[-1] <= 1:
            middle = (np.append(0, self.edges) + np.append(self.edges, 1)) / 2
        else:  # on another scale, only the order of the cells is used
            middle = (np.arange(len(self.tops)) + 0.5) / len(self.tops)
        x = np.column_stack([np.ones(len(middle)), logit(middle.clip(1e-6, 1 - 1e-6))])
        rows, slopes = counts.sum(axis=0), np.zeros(2)
        for _ in range(8):  # Newton's method, with a slight ridge for separable labels
            curve = expit(x @ slopes)
            curvature = x.T * rows * curve * (1 - curve) @ x + 0.1 * np.eye(2)
            slopes += np.linalg.solve(curvature, (counts[1] - rows * curve) @ x - 0.1 * slopes)
        positive = (counts[1] + weight * expit(x @ slopes)) / (rows + weight)
        return rows * np.array([1 - positive, positive])

    @property
    def unadjusted(self) -> np.ndarray:
        return (self.tops > self.threshold).astype(int)

    def locate(self, scores: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, scores, side="left")

    def describe(self, classes: Sequence[Hashable]) -> list[str]:
        edges = list(map(in_full, self.edges))
        inner = [f"{low} < score ≤ {high}" for low, high in pairwise(edges)]
        return [f"score ≤ {edges[0]}", *inner, f"score > {edges[-1]}"]


@dataclass(frozen=True, eq=False)
class Tilts:
    """Cells of multiclass scores, by a row's likeliest class and its *favoured* class.

    The favoured class is the argmax of ``scores ** power @ payoff``. There is a cell for each
    likeliest class, and then one for each listed pair of (likeliest, favoured), which takes its
    rows out of the former. So a rule on these cells can do all that a label rule can.
    """

    kind: ClassVar[str] = "tilts"
    power: float
    payoff: np.ndarray
    pairs: np.ndarray

    @classmethod
    def seen_in(cls, scores: np.ndarray, power: float, payoff: np.ndarray, fewest: int) -> Self:
        """Give a cell to each pair of different classes that has at least ``fewest`` rows."""
        rows = np.zeros(payoff.shape)
        np.add.at(rows, (scores.argmax(axis=1), _favoured(scores, power, payoff)), 1)
        np.fill_diagonal(rows, 0)
        return cls(power, payoff, np.argwhere(rows >= fewest))

    @property
    def unadjusted(self) -> np.ndarray:
        return np.append(np.arange(len(self.payoff)), self.pairs[:, 0])

    def locate(self, scores: np.ndarray) -> np.ndarray:
        cell = np.indices(self.payoff.shape)[0]
        cell[*self.pairs.T] = len(cell) + np.arange(len(self.pairs))
        return cell[scores.argmax(axis=1), _favoured(scores, self.power, self.payoff)]

    def describe(self, classes: Sequence[Hashable]) -> list[str]:
        pairs = [f"likeliest {classes[a]}, favoured {classes[b]}" for a, b in self.pairs]
        return [f"likeliest {name}" for name in classes] + pairs


Cells = Labels | Ranges | Tilts


def levelled(chances: np.ndarray) -> np.ndarray:
    """Make neighbouring cells' chances equal where only a solver's rounding tells them apart."""
    is_step = np.append(True, (np.abs(np.diff(chances, axis=0)) > 1e-9).any(axis=1))
    return chances[is_step][is_step.cumsum() - 1]


def to_digits(numbers: np.ndarray, digits: int = 6) -> np.ndarray:
    """Round to significant digits, so that what a rule uses can be printed."""
    return np.reshape([float(f"{x:.{digits}g}") for x in numbers.ravel().tolist()], numbers.shape)


def in_full(number: float) -> str:
    """The shortest text that is exactly this number."""
    return repr(float(number)).removesuffix(".0")


def _favoured(scores: np.ndarray, power: float, payoff: np.ndarray) -> np.ndarray:
    # Not a matrix product, whose rounding may depend on how many rows come together.
    worth = np.zeros(scores.shape[::-1])
    for score, row in zip(np.ascontiguousarray(scores.T) ** power, payoff, strict=True):
        worth += row[:, None] * score
    return worth.argmax(axis=0)


@dataclass(frozen=True, eq=False)
class Rows:
    """Checked and encoded rows. Labels and groups that are not known are all 0.

    Attributes:
        predictions: Predicted labels as integers, the positive class's scores, or all the scores.
        labels: Each row's true class, as a position in ``classes``.
        codes: Each row's group, as a position in ``groups``.
        proxy: Numbers that hint at each row's group, by (row, column).
        columns: The names of the columns of the "groups" and the "proxy", where known.
        clusters: Each row's person or household, numbered from 0, if rows are not independent.
    """

    predictions: np.ndarray
    labels: np.ndarray
    codes: np.ndarray
    classes: list[Hashable]
    groups: list[Hashable]
    weights: np.ndarray | None = None
    proxy: np.ndarray | None = None
    columns: dict[str, list[str]] = field(default_factory=dict)
    clusters: np.ndarray | None = None

    @property
    def mass(self) -> np.ndarray:
        """The weights, or 1 for each row."""
        return np.ones(len(self.codes)) if self.weights is None else self.weights

    @property
    def has_thresholds(self) -> bool:
        """Whether the predictions are scores of two classes."""
        return self.predictions.dtype.kind == "f" and self.predictions.ndim == 1

    def are_on_any_scale(self, threshold: float) -> bool:
        """Whether the scores, or the model's threshold, leave the range of probabilities."""
        ends = (self.predictions.min(), self.predictions.max(), threshold)
        return self.predictions.dtype.kind == "f" and bool(min(ends) < 0 or max(ends) > 1)

    def take(self, chosen: np.ndarray) -> Self:
        """The rows at these positions, or under this mask."""
        arrays = {name: v[chosen] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)


class Tally(NamedTuple):
    """Rows by (group, true class, cell): the sums of their weights, and of the weights' squares.

    In a cluster, a row's square is its weight times the cluster's. By Cauchy and Schwarz, a
    variance made of those is exact if a cluster's rows move as one, and otherwise too large.
    """

    counts: np.ndarray
    squares: np.ndarray

    @property
    def row_weight(self) -> float:
        """What one row's worth of evidence weighs: 1, unless the rows are weighted."""
        return self.squares.sum() / self.counts.sum()


class Bands(NamedTuple):
    """A row's band is the centre nearest to its proxy, with each column divided by its scale."""

    centres: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, proxy: np.ndarray, n_bands: int) -> "Bands":
        """Place the centres by k-means, which never sees a label or a group."""
        from sklearn.cluster import KMeans

        # Rows are taken evenly from a sorted order, so nothing depends on the order they came in.
        order = (proxy * np.sqrt(np.arange(proxy.shape[1]) + np.pi)).sum(axis=1).argsort()
        some = proxy[order[:: math.ceil(len(order) / 5000)]]
        scale = to_digits(np.where(np.ptp(some, axis=0), some.std(axis=0), 1))
        centres = np.unique(some, axis=0)
        if len(centres) > n_bands:
            means = KMeans(n_bands, n_init=1, random_state=0).fit(some / scale).cluster_centers_
            centres = np.unique(to_digits(means.round(6) * scale), axis=0)
        return cls(centres[np.unique(cls(centres, scale).locate(some))], scale)

    def locate(self, proxy: np.ndarray) -> np.ndarray:
        pieces = np.array_split(proxy / self.scale, len(proxy) // 10_000 + 1)  # to bound memory
        centres = self.centres / self.scale
        return np.concatenate([cdist(p, centres, "sqeuclidean").argmin(axis=1) for p in pieces])


def positions(rows: Rows, blind: bool, bands: Bands | None) -> list[np.ndarray]:
    """The positions of each part's rows. A group-unaware rule with no proxy has a single part."""
    if not blind:
        return [np.flatnonzero(rows.codes == group) for group in range(len(rows.groups))]
    if bands is None or rows.proxy is None:
        return [np.arange(len(rows.codes))]
    band = bands.locate(rows.proxy)
    return [np.flatnonzero(band == index) for index in range(len(bands.centres))]


@dataclass(frozen=True, eq=False)
class Grid:
    """Each part's cells. A group's cells are its own part's, or under ``blind`` every part's."""

    cells: Sequence[Cells]
    n_groups: int
    blind: bool = False
    bands: Bands | None = None

    @cached_property
    def lengths(self) -> list[int]:
        """The number of cells in each part."""
        return [len(cells.unadjusted) for cells in self.cells]

    @cached_property
    def width(self) -> int:
        """Parts get empty cells up to this many, so that most fits share a compiled program."""
        step = {"labels": 1, "ranges": 16, "tilts": 4}[self.cells[0].kind]
        return math.ceil(max(self.lengths) / step) * step

    @property
    def run(self) -> int:
        """How many cells in a row are ascending ranges of a score: all of a part's, or none."""
        return self.width if isinstance(self.cells[0], Ranges) else 0

    @cached_property
    def unadjusted(self) -> np.ndarray:
        """The model's own decision in each (group, cell)."""
        return self.by_group([cells.unadjusted for cells in self.cells], empty=1)

    @property
    def used(self) -> np.ndarray:
        """Marks each (group, cell) that is not mere padding."""
        return self.by_group([np.ones(length, bool) for length in self.lengths])

    def by_group(self, parts: Sequence[np.ndarray], empty: object = 0) -> np.ndarray:
        """Lay out an array for each part, whose first axis is the cell, as (group, cell, ...)."""
        table = np.full((len(parts), self.width, *parts[0].shape[1:]), empty, parts[0].dtype)
        for row, part in zip(table, parts, strict=True):
            row[: len(part)] = part
        if self.blind:
            return table.reshape(1, -1, *table.shape[2:]).repeat(self.n_groups, axis=0)
        return table

    def by_part(self, table: np.ndarray) -> list[np.ndarray]:
        """Undo `by_group`."""
        if self.blind:
            table = table[0].reshape(len(self.cells), self.width, *table.shape[2:])
        return [part[:length] for part, length in zip(table, self.lengths, strict=True)]

    def locate(self, rows: Rows) -> np.ndarray:
        """Each row's cell, as `by_group` lays them out."""
        located = np.empty(len(rows.codes), np.intp)
        for part, at in enumerate(positions(rows, self.blind, self.bands)):
            start = part * self.width if self.blind else 0
            located[at] = start + self.cells[part].locate(rows.predictions[at])
        return located

    def count(self, rows: Rows) -> Tally:
        """Count any rows."""
        return self.count_parts([rows.take(at) for at in positions(rows, self.blind, self.bands)])

    def count_parts(self, parts: Sequence[Rows]) -> Tally:
        """Count rows that are already sorted into parts."""
        shape = (self.n_groups if self.blind else 1, len(parts[0].classes), self.width)
        tallies, totals = [], None
        if parts[0].clusters is not None:
            clusters: list[Any] = [rows.clusters for rows in parts]
            totals = np.bincount(np.hstack(clusters), np.hstack([rows.mass for rows in parts]))
        for cells, rows in zip(self.cells, parts, strict=True):
            kind = rows.codes * shape[1] + rows.labels if self.blind else rows.labels
            where = kind * self.width + cells.locate(rows.predictions)
            counts = squares = np.bincount(where, rows.weights, math.prod(shape))
            if (company := rows.weights if totals is None else totals[rows.clusters]) is not None:
                squares = np.bincount(where, rows.mass * company, math.prod(shape))
            tallies.append(np.reshape([counts, squares], (2, *shape)))
        return Tally(*np.concatenate(tallies, axis=3 if self.blind else 1, dtype=float))
