"""Measures of the scores themselves, before any threshold: AUROC, calibration and diversity.

The ensembles paper judges its X-ray models by AUROC. Calibration asks whether scores of 0.8 come
true four times in five (notebook 04). Predictive diversity is how much likelier the ensemble finds
the truth than its members do (notebook 02). Equation numbers are the ensembles paper's.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from fairens.core.counts import rates, ratio
from fairens.core.predictions import Predictions
from fairens.errors import InputError
from fairens.measure.bootstrap import Bootstrap, spread
from fairens.measure.task import Task

BINS = 10
ROUNDING = 2.0**-23  # of float32, in which a score may have been made, whatever its type now

Models = dict[str, dict[str, np.ndarray]]  # by target and name: probabilities on all of its rows

FLOOR = 1e-7  # stands in for a probability of exactly 0; about the spacing of float32 below 1


def placements(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row, the share of the other class that it is ranked correctly against.

    Ties count half. The mean over either class is the AUROC, so resampling these values
    bootstraps it to first order (DeLong's method) with no further sorting.
    """
    order, ranked = _sorted(scores)
    levels = np.zeros(len(scores), np.intp)  # rows that tie share one
    np.cumsum(ranked[1:] != ranked[:-1], out=levels[1:])
    n_levels = levels[-1] + 1
    cells = levels + n_levels * truth.take(order)
    weights = weights if weights.min() == weights.max() else weights.take(order)
    at_level = np.bincount(cells, weights, 2 * n_levels).reshape(2, -1)
    below = at_level.cumsum(axis=1)
    totals = np.where(below[:, -1:] > 0, below[:, -1:], 1)  # a class with no rows gives NaN later
    at_level /= 2
    below -= at_level
    below /= totals
    shares = np.empty(len(scores))
    shares[order] = np.concatenate([1 - below[1], below[0]]).take(cells)
    return shares


def _sorted(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order of the scores, and the scores in it.

    NumPy sorts values far faster than positions, so each score carries its position in its last
    bits. That leaves a few out of place, which is the case that a stable sort is quick at.
    """
    last_bits = (1 << len(scores).bit_length()) - 1
    keys = scores.astype(float, copy=False).view(np.int64) & ~last_bits | np.arange(len(scores))
    order = np.sort(keys) & last_bits
    ranked = scores.take(order)
    if (ranked[1:] >= ranked[:-1]).all():
        return order, ranked
    mended = ranked.argsort(kind="stable")
    return order.take(mended), ranked.take(mended)


def auroc(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """The AUROC of one model's scores for the rows where ``truth`` holds."""
    right = (placements(scores, truth, weights) * weights)[truth].sum()
    return float(ratio(right, weights[truth].sum() * weights[~truth].any()))


def auroc_versions(sample: Bootstrap, groups: np.ndarray, c: int) -> np.ndarray:
    """The AUROC of class ``c`` against the rest within each group, by (version, side, group)."""
    task, n_groups = sample.task, groups.max() + 1
    truth, n_runs = task.predictions.labels == c, task.predictions.n_runs
    shares = np.zeros((n_runs, 2, len(groups)))
    scores = task.decisions.scores()
    for group in range(n_groups):
        rows = np.flatnonzero(groups == group)
        known = truth[rows], task.weights[rows]
        for run, side in np.ndindex(n_runs, 2):
            models = scores[side][run, :, :, c]
            total = sum(placements(model.take(rows), *known) for model in models)
            shares[run, side, rows] = total / len(models)
    means = sample.means(shares, 2 * groups + truth, 2 * n_groups)
    negatives, positives = means[..., 0::2], means[..., 1::2]
    negatives[n_runs:] -= negatives[:n_runs].mean(axis=0)
    negatives[:n_runs] *= 0  # which leaves an undefined one NaN
    return positives + negatives


def binned(
    probabilities: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray | None,
    groups: np.ndarray | int = 0,
) -> np.ndarray:
    """Rows, summed scores and hits in each of ten equal bins, for one model: (3, group, bin).

    With two classes the score is the positive class's. With more, it is the likeliest class's.
    A score on an edge is in the bin below, and so is one that is only `ROUNDING` above it.
    """
    if probabilities.shape[-1] == 2:
        scores, hits = probabilities[:, 1], labels == 1
    else:
        scores, hits = probabilities.max(axis=-1), labels == probabilities.argmax(axis=-1)
    scaled = np.subtract(scores, ROUNDING, dtype=float) * BINS
    bins = np.clip(np.ceil(scaled).astype(np.intp) - 1, 0, BINS - 1) + BINS * groups
    size = BINS * (np.max(groups) + 1)
    misses, hits = np.bincount(bins + size * hits, weights, 2 * size).reshape(2, size)
    summed = np.bincount(bins, scores if weights is None else scores * weights, size)
    return np.reshape([misses + hits, summed, hits], (3, -1, BINS))


def calibration_error(bins: np.ndarray) -> np.ndarray:
    """The expected calibration error by (..., group), from `binned` sums with any leading axes."""
    n, scores, hits = np.moveaxis(bins, -3, 0)
    return ratio(np.abs(scores - hits).sum(axis=-1), n.sum(axis=-1))


def group_calibration(task: Task) -> pd.DataFrame:
    """Each group's calibration error: the average member's, and the ensemble's.

    Luck alone gives a small group a large error. So ``noise`` is the error to expect on as many
    effective rows if the ensemble's scores were exactly right, by the normal approximation.
    """
    known = task.predictions.labels, task.predictions.weights, task.groups
    members, ensembles = (
        np.array([binned(model, *known) for run in side for model in run])
        for side in task.decisions.scores()
    )
    member, ensemble = (calibration_error(bins).mean(axis=0) for bins in (members, ensembles))
    n, scores, _ = ensembles.mean(axis=0)
    share, score = ratio(n, n.sum(axis=-1, keepdims=True)), ratio(scores, n)
    variances = ratio(share * score * (1 - score), task.effective_rows["pr"][:, :1]).clip(0)
    return pd.DataFrame({"group": task.group_names, "member": member, "ensemble": ensemble}).assign(
        change=ensemble - member,
        rows=task.sizes.sum(axis=1),
        noise=np.nansum(np.sqrt(2 / np.pi * variances), axis=-1),
    )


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
            tables = np.array([binned(probabilities[i][rows], *known) for i in each])
            n, scores, hits = tables.mean(axis=0)[:, 0]
            ece = pd.Series(calibration_error(tables)[:, 0])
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


def log_likelihoods(predictions: Predictions) -> np.ndarray:
    """Each member's log-probability of the true class, by (run, member, row)."""
    rows = np.arange(len(predictions.labels))
    return np.log(floored(predictions.probabilities[:, :, rows, predictions.labels]))


def floored(probabilities: np.ndarray) -> np.ndarray:
    """These probabilities, with `FLOOR` in place of 0."""
    return np.where(probabilities == 0, FLOOR, probabilities.astype(float, copy=False))


def row_diversity(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """The term of Eq. 8 for each (run, row), and how many of each row's probabilities were 0.

    The term is the log of the mean minus the mean of the logs.
    """
    n_runs, n_members, n_rows, _ = predictions.probabilities.shape
    of_true_class = predictions.labels.astype(np.intp) * n_rows + np.arange(n_rows)
    (sums, logs), clipped = np.zeros((2, n_runs, n_rows)), np.zeros(n_rows)
    for run, member in np.ndindex(n_runs, n_members):
        truth = predictions.probabilities[run, member].T.take(of_true_class)
        clipped += truth == 0
        truth = floored(truth)
        sums[run] += truth
        logs[run] += np.log(truth)
    return np.log(sums / n_members) - logs / n_members, clipped


def diversity_table(task: Task, by_row: np.ndarray, clipped: np.ndarray) -> pd.DataFrame:
    """Average `row_diversity` by group and class, beside the ``gain`` in accuracy there."""
    runs = np.array([ratio(task.total(run * task.weights), task.totals).ravel() for run in by_row])
    correct = rates(task.confusions).tpr.mean(axis=0)
    cells = [(group, c) for group in task.group_names for c in task.predictions.classes]
    return pd.DataFrame(cells, columns=["group", "class"]).assign(
        n=task.sizes.ravel(),
        mean=runs.mean(axis=0),
        std=spread(runs),
        gain=(correct[-1] - correct[:-1].mean(axis=0)).ravel(),
        clipped=task.total(clipped).ravel().astype(int),
    )
