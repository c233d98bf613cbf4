"""Ways to cut one group's predictions into cells. A rule treats all rows of a cell alike.

Each kind says which cell a row is in (``locate``), what the model itself decides in each cell
(``unadjusted``), and what the cells are called (``describe``).
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np
from scipy.optimize import isotonic_regression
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
            (np.abs(np.diff(chances[:, 1])) > 1e-9) | (self.edges == self.threshold)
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
