"""Steadier estimates of counts and labels, so that a rule does not fit their noise.

Smoothed counts shape the gains where cells are small, and may add constraints; the guarantee still
rests on the true counts. `shrunk` serves the option ``shrink``, and replaces the labels themselves.
Notebook 07 builds it by hand. Its constants were chosen on a census split that no benchmark uses.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logit

from fairens.postprocess.grid import Bands, Grid, Rows, Tally, positions
from fairens.postprocess.tilt import Calibration, evenly

HALF_TRUSTED = 10_000  # a group of this many rows keeps half of its own labels
# In the calibration, how far a group's level and its slopes are expected to lie from the others'.
OWN_LEVEL, OWN_SLOPE = 3, 0.03
FEWEST_CASES = 20  # of a class among the calibration's rows, below which it is sampled apart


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
    """Like `groups_by_band`, but by cell, with the model's output as a further hint."""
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


def shrunk(rows: Rows) -> Rows:
    """Each row once for each class, weighted by that class's share of its shrunk label."""
    sizes = np.bincount(rows.codes, rows.mass) ** 2 / np.bincount(rows.codes, rows.mass**2)
    trust = (sizes / (sizes + HALF_TRUSTED))[rows.codes, None]
    soft = trust * np.eye(len(rows.classes))[rows.labels] + (1 - trust) * _calibrated(rows)
    row, label = np.nonzero(soft)
    return replace(rows.take(row), labels=label, weights=rows.mass[row] * soft[row, label])


def _calibrated(rows: Rows) -> np.ndarray:
    """Each row's class probabilities, from one logistic model of its prediction and its group."""
    from sklearn.linear_model import LogisticRegression  # late: applying a rule needs none

    shared, groups = _features(rows), positions(rows, blind=False, bands=None)

    def features(at: np.ndarray) -> np.ndarray:
        own = np.column_stack([np.full(len(at), OWN_LEVEL), OWN_SLOPE * shared[at]])
        by_group = np.eye(len(groups))[rows.codes[at], :, None] * own[:, None]
        return np.hstack([shared[at], by_group.reshape(len(at), -1)])

    some, weights = _to_calibrate_on(rows, groups)
    model = LogisticRegression(max_iter=300).fit(features(some), rows.labels[some], weights)
    chances = np.zeros((len(shared), len(rows.classes)))
    for at in np.array_split(np.arange(len(shared)), len(shared) // 20_000 + 1):  # to bound memory
        chances[np.ix_(at, model.classes_)] = model.predict_proba(features(at))
    return chances


def _to_calibrate_on(rows: Rows, groups: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
    """Some rows of each group; or, if that would miss a rare class, of each class, with weights."""
    some = np.hstack([at[evenly(rows.take(at))] for at in groups])
    sampled = np.bincount(rows.labels[some], minlength=len(rows.classes))
    present = np.bincount(rows.labels, minlength=len(rows.classes))
    if (sampled >= np.minimum(present, FEWEST_CASES)).all():
        return some, None
    strata = [at[rows.labels[at] == label] for at in groups for label in np.unique(rows.labels[at])]
    samples = [at[evenly(rows.take(at))] for at in strata]
    sizes = np.array([len(at) for at in samples])
    stands_for = np.array([rows.mass[at].sum() for at in strata]) / rows.mass.mean() / sizes
    return np.hstack(samples), stands_for.repeat(sizes)


def _features(rows: Rows) -> np.ndarray:
    from scipy.stats import rankdata
    from sklearn.preprocessing import SplineTransformer

    predictions = rows.predictions
    if predictions.dtype.kind == "i":
        return OWN_LEVEL * np.eye(len(rows.classes))[predictions]
    if predictions.ndim == 1:  # a curve in the rank suits any scale
        rank = logit(rankdata(predictions) / (len(predictions) + 1))[:, None]
        return np.hstack([rank, OWN_LEVEL * SplineTransformer(n_knots=5).fit_transform(rank)])
    logs = np.log(np.maximum(predictions, 1e-6))
    return logs - logs.mean(axis=1, keepdims=True)
