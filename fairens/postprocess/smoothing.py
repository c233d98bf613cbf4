"""Steadier estimates of counts, for grids whose cells are so small that a rule would fit noise.

They shape the gains, and may add constraints. A promise always rests on the true counts.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import logit

from fairens.postprocess.grid import Bands, Grid, Rows, Tally
from fairens.postprocess.tilt import Calibration


def labels_by_curve(grid: Grid, tally: Tally) -> np.ndarray:
    """Pull the labels in each group's run of ranges towards a logistic curve."""
    counts = tally.counts / tally.row_weight
    for group, table in enumerate(counts):
        for index, start in enumerate(range(0, table.shape[1], grid.width)):
            cells: Any = grid.cells[index if grid.blind else group]
            run = table[:, start : start + len(cells.tops)]
            run[:] = cells.smoothed(run)
    return counts


def labels_by_scores(
    grid: Grid, tally: Tally, parts: Sequence[Rows], calibrations: Sequence[Calibration]
) -> np.ndarray:
    """Share out each (group, cell)'s rows among the classes by the cell's calibrated scores."""
    shares = []
    for cells, length, rows, fit in zip(grid.cells, grid.lengths, parts, calibrations, strict=True):
        odds = fit.weights * np.maximum(rows.predictions, 1e-6) ** fit.power
        chances, cell = odds.T / odds.sum(axis=1), cells.locate(rows.predictions)
        weighted = chances if rows.weights is None else chances * rows.weights
        sums = np.column_stack([np.bincount(cell, chance, length) for chance in weighted])
        shares.append(sums / np.maximum(sums.sum(axis=1, keepdims=True), 1e-300))
    return tally.counts.sum(axis=1, keepdims=True) * grid.by_group(shares).transpose(0, 2, 1)


def groups_by_cell(grid: Grid, tally: Tally, bands: Bands) -> np.ndarray:
    """Like `groups_by_band`, for a blind rule's cells. The model's output is a further hint."""
    band = np.arange(len(grid.cells)).repeat(grid.width)
    if grid.run:
        hints = np.tile(np.arange(grid.width), len(grid.cells))[:, None]
    else:
        hints = np.eye(tally.counts.shape[1])[grid.unadjusted[0]]
    return _regress(tally.counts / tally.row_weight, np.hstack([_log_odds(bands)[band], hints]))


def groups_by_band(counts: np.ndarray, bands: Bands) -> np.ndarray:
    """Share out the rows of ``counts[group, class, band]`` among the groups by their proxy."""
    return _regress(counts, _log_odds(bands))


def _log_odds(bands: Bands) -> np.ndarray:
    are_chances = bands.centres.min() >= 0 and bands.centres.max() <= 1
    return logit(bands.centres.clip(1e-4, 1 - 1e-4)) if are_chances else bands.centres


def _regress(counts: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Within each true class, a logistic regression of the group on a cell's features."""
    from sklearn.linear_model import LogisticRegression  # late: applying a rule needs none

    features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-12)
    expected = counts.astype(float)
    for table in expected.transpose(1, 0, 2):
        group, cell = np.nonzero(table)
        if len(set(group)) > 1:
            model = LogisticRegression(max_iter=1000).fit(features[cell], group, table[group, cell])
            table[model.classes_] = model.predict_proba(features).T * table.sum(axis=0)
    return expected
