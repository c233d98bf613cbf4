"""Labels pulled towards the calibrated scores, so that a rule does not pay for their noise.

Notebook 07 builds this by hand. The constants were chosen on a census split that no benchmark uses.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logit
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import SplineTransformer

from fairens.postprocess.grid import Rows, positions
from fairens.postprocess.tilt import evenly

HALF_TRUSTED = 10_000  # a group of this many rows keeps half of its own labels
# In the calibration, how far a group's level and its slopes are expected to lie from the others'.
OWN_LEVEL, OWN_SLOPE = 3, 0.03


def shrunk(rows: Rows) -> Rows:
    """Each row once for each class, weighted by that class's share of its shrunk label."""
    sizes = np.bincount(rows.codes, rows.mass) ** 2 / np.bincount(rows.codes, rows.mass**2)
    trust = (sizes / (sizes + HALF_TRUSTED))[rows.codes, None]
    soft = trust * np.eye(len(rows.classes))[rows.labels] + (1 - trust) * _calibrated(rows)
    row, label = np.nonzero(soft)
    return replace(rows.take(row), labels=label, weights=rows.mass[row] * soft[row, label])


def _calibrated(rows: Rows) -> np.ndarray:
    """Each row's chance of each class, from one logistic model of its prediction and its group."""
    shared, groups = _features(rows), positions(rows, blind=False, bands=None)

    def features(at: np.ndarray) -> np.ndarray:
        own = np.column_stack([np.full(len(at), OWN_LEVEL), OWN_SLOPE * shared[at]])
        by_group = np.eye(len(groups))[rows.codes[at], :, None] * own[:, None]
        return np.hstack([shared[at], by_group.reshape(len(at), -1)])

    some = np.hstack([at[evenly(rows.take(at))] for at in groups])
    model = LogisticRegression(max_iter=300).fit(features(some), rows.labels[some])
    chances = np.zeros((len(shared), len(rows.classes)))
    for at in np.array_split(np.arange(len(shared)), len(shared) // 20_000 + 1):  # to bound memory
        chances[np.ix_(at, model.classes_)] = model.predict_proba(features(at))
    return chances


def _features(rows: Rows) -> np.ndarray:
    predictions = rows.predictions
    if predictions.dtype.kind == "i":
        return OWN_LEVEL * np.eye(len(rows.classes))[predictions]
    if predictions.ndim == 1:  # a curve in the rank suits any scale
        rank = logit(rankdata(predictions) / (len(predictions) + 1))[:, None]
        return np.hstack([rank, OWN_LEVEL * SplineTransformer(n_knots=5).fit_transform(rank)])
    logs = np.log(np.maximum(predictions, 1e-6))
    return logs - logs.mean(axis=1, keepdims=True)
