"""Means of rows, and margins of error for weighted sums of those means.

A mean gets Clopper and Pearson's margin, which is exact however few its rows, and a sum combines
its means' margins as Newcombe does. Clusters enter through their own variances and covariances,
with Student's t for their number.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import betaincinv, ndtri, stdtrit

from fairens.core.counts import ratio


class Sums(NamedTuple):
    """Weighted sums of means: the means' positions and weights, by (sum, slot)."""

    at: np.ndarray
    weight: np.ndarray

    @classmethod
    def singly(cls, weight: np.ndarray) -> Self:
        """Each mean on its own."""
        return cls(np.arange(len(weight))[:, None], weight[:, None])

    def opposite(self) -> Self:
        return self._replace(weight=-self.weight)


class Means(NamedTuple):
    """Means of values from ``lowest`` to 1, in the order (part, column). One of no rows is NaN.

    Attributes:
        scatter: The variance of a mean's rows.
        rows: How many rows of equal weight it is as good as, were they independent.
        size: The same, allowing for clusters.
        clusters: How many clusters of equal weight it has, if rows are not independent.
        correlation: Of each two means, through the clusters that they share.
    """

    value: np.ndarray
    scatter: np.ndarray
    rows: np.ndarray
    size: np.ndarray
    lowest: float = 0
    clusters: np.ndarray | None = None
    correlation: Any = None

    @classmethod
    def of(
        cls, values: np.ndarray, parts: Any, n_parts: int, sample: Any, lowest: float = 0
    ) -> Self:
        """Average ``values[row, column]`` within ``parts[row, column]``, where those are not −1.

        The ``sample`` has each row's ``weights``, their ``squares``, and any ``clusters``.
        """
        parts, n = np.broadcast_to(parts, values.shape), n_parts * values.shape[1]
        row, column = np.nonzero(parts >= 0)
        at = parts[row, column] * values.shape[1] + column
        value, weight, square = values[row, column], sample.weights[row], sample.squares[row]
        total, total_square = np.bincount(at, weight, n), np.bincount(at, square, n)
        mean = ratio(np.bincount(at, weight * value, n), total)
        scatter = ratio(np.bincount(at, square * (value - mean[at]) ** 2, n), total_square)
        rows = np.nan_to_num(ratio(total**2, total_square))
        if sample.clusters is None:
            return cls(mean, scatter, rows, rows, lowest)

        where, shape = (sample.clusters[row], at), (sample.clusters.max(initial=0) + 1, n)
        share = np.nan_to_num(ratio(weight, total[at]))
        shares = sparse.csc_array((share, where), shape)
        influence = sparse.csc_array((share * (value - mean[at]), where), shape)
        clusters = np.nan_to_num(ratio(np.ones(n), shares.power(2).sum(axis=0)))
        variance = influence.power(2).sum(axis=0) + 1e-24
        # At worst, a cluster's rows move as one. Rows that are all alike cannot show otherwise.
        size = np.nan_to_num(ratio(scatter.round(12) * (clusters - 1), variance * clusters))
        unit = influence @ sparse.diags_array(variance**-0.5)
        size, correlation = size.clip(clusters, rows), (unit.T @ unit).tocsr()
        return cls(mean, scatter, rows, size, lowest, clusters, correlation)

    def total(self, sums: Sums) -> np.ndarray:
        return (sums.weight * self.value[sums.at]).sum(axis=1)

    def margin(self, sums: Sums, risk: Any) -> np.ndarray:
        """How far below each sum its true value may lie, with this risk of its lying further."""
        risk = np.broadcast_to(risk, len(sums.at))
        independent = np.linalg.norm(self._steps(sums, self.rows, risk), axis=1)
        if self.clusters is None:
            return independent
        steps = self._steps(sums, self.size, risk)
        variance = (steps**2).sum(axis=1)
        for i, j in zip(*np.triu_indices(steps.shape[1], 1), strict=True):
            shared = self.correlation[sums.at[:, i], sums.at[:, j]]
            variance += 2 * shared * steps[:, i] * steps[:, j]
        freedom = (self.clusters[sums.at].min(axis=1) - 1).clip(0.5)
        student = stdtrit(freedom, risk) / ndtri(risk)
        return np.maximum(independent, student * np.sqrt(variance.clip(0)))

    def _steps(self, sums: Sums, size: np.ndarray, risk: np.ndarray) -> np.ndarray:
        """Each mean's own margin, towards the end of its scale that lowers the sum, by its weight.

        The rows are taken to have two values, one of them that end, with the same mean and scatter.
        That is the worst case, and is simply true of values that are 0 or 1.
        """
        value, n = self.value[sums.at], size[sums.at]
        room = np.where(sums.weight > 0, value - self.lowest, 1 - value).clip(1e-12)
        span = (room + self.scatter[sums.at] / room).clip(max=1 - self.lowest)
        at_end = (1 - room / span).clip(0)
        most = betaincinv(n * at_end + 1, n * (1 - at_end), 1 - risk[:, None])
        return sums.weight * span * (most - at_end)
