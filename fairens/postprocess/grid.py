"""Checked rows, and the grid of cells that they are counted in.

Rows are first sorted into *parts*, and each part has cells of its own. The parts are the groups,
or for a blind rule the *bands* of a proxy, in which the groups are mixed. Either way rows are
counted by their true group, so a blind rule is exact on its fitted rows however poor the proxy.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist

from fairens.postprocess.cells import Cells, Ranges, to_digits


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
    """The positions of each part's rows. A blind rule with no proxy has a single part."""
    if not blind:
        return [np.flatnonzero(rows.codes == group) for group in range(len(rows.groups))]
    if bands is None or rows.proxy is None:
        return [np.arange(len(rows.codes))]
    band = bands.locate(rows.proxy)
    return [np.flatnonzero(band == index) for index in range(len(bands.centres))]


@dataclass(frozen=True, eq=False)
class Grid:
    """Each part's cells. A group's cells are its own part's or, if blind, those of every part."""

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
