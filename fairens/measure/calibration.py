"""Calibration: do scores of 0.8 come true four times in five? Notebook 04 explains it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from fairens.core.counts import ratio
from fairens.core.predictions import Predictions
from fairens.errors import InputError
from fairens.measure.diversity import floored

BINS = 10

Models = dict[str, dict[str, np.ndarray]]  # by target and name: probabilities on all of its rows


def binned(probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Rows, summed scores and hits in each of ten equal bins, for one model: shape (3, bin).

    With two classes the score is the positive class's. With more, it is the likeliest class's.
    """
    if probabilities.shape[-1] == 2:
        scores, hits = probabilities[:, 1], labels == 1
    else:
        scores, hits = probabilities.max(axis=-1), labels == probabilities.argmax(axis=-1)
    bins = np.clip(np.ceil(scores * BINS).astype(np.intp) - 1, 0, BINS - 1)
    misses, hits = np.bincount(bins + BINS * hits, weights, 2 * BINS).reshape(2, BINS)
    summed = np.bincount(bins, scores if weights is None else scores * weights, BINS)
    return np.array([misses + hits, summed, hits])


def calibration_tables(
    study: Sequence[Predictions], models: Models
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Fig. 6a: each kind of model's calibration error and reliability diagram, on each test set.

    Each kind's probabilities have the axes (..., row, class). The error's ``std`` is over those
    leading axes, and the diagram pools them.
    """
    errors, diagrams = [], []
    for target, test_set in [(each, name) for each in study for name in each.test_sets]:
        _refuse_other_scales(target)
        chosen = np.asarray(target.split == test_set)
        rows = slice(None) if chosen.all() else chosen
        known = target.labels[rows], None if target.weights is None else target.weights[rows]
        key = {"test_set": test_set, "target": target.target}
        for name, probabilities in models[target.target].items():
            each = np.ndindex(probabilities.shape[:-2])
            tables = np.array([binned(probabilities[model][rows], *known) for model in each])
            n, scores, hits = tables.mean(axis=0)
            ece = pd.Series(np.abs(tables[:, 1] - tables[:, 2]).sum(axis=1) / n.sum())
            errors.append({"model": name, "ece": ece.mean(), "std": ece.std(), **key})
            curve = {"n": n, "score": ratio(scores, n), "observed": ratio(hits, n)}
            diagrams.append(pd.DataFrame({"model": name, **curve, **key}).dropna())
    return pd.DataFrame(errors), pd.concat(diagrams, ignore_index=True)


def temperature_scaled(predictions: Predictions) -> Predictions:
    """Divide each member's logits by the temperature that best fits its validation rows.

    This calibrates a member without changing its likeliest class or, for two, its ROC curve.
    """
    from scipy.optimize import minimize_scalar

    _refuse_other_scales(predictions)
    validation, rows = np.asarray(predictions.split == "validation"), predictions.only("validation")
    truth = np.arange(validation.sum()), rows.labels

    def loss(log_temperature: float, logits: np.ndarray) -> float:
        scaled = softmax(logits / np.exp(log_temperature), axis=-1)
        return -np.average(np.log(np.maximum(scaled[truth], 1e-300)), weights=rows.weights)

    scaled = np.empty(predictions.probabilities.shape)
    for member in np.ndindex(scaled.shape[:2]):
        logits = np.log(floored(predictions.probabilities[member]))
        best = minimize_scalar(loss, bounds=(-3, 3), args=(logits[validation],), method="bounded")
        scaled[member] = softmax(logits / np.exp(best.x), axis=-1)
    return replace(predictions, probabilities=scaled)


def _refuse_other_scales(predictions: Predictions) -> None:
    if predictions.has_scores and not predictions.has_probabilities:
        raise InputError(
            "Calibration needs probabilities, and these scores do not lie from 0 to 1."
        )
