"""How much a two-class model's performance and gaps depend on where its threshold is put."""

import numpy as np
import pandas as pd

from fairens.core.counts import accuracy, balanced_accuracy, count, rates
from fairens.core.predictions import Predictions
from fairens.measure.bootstrap import Bootstrap
from fairens.measure.change import gap_change
from fairens.measure.intervals import Evidence, compared
from fairens.measure.task import Task, gap

THRESHOLDS = np.arange(1, 50) / 50
_MOST_STEPS = 25


def decision_metric(predictions: Predictions) -> str:
    """What decisions are judged by. AUROC ignores thresholds, so balanced accuracy stands in."""
    return "balanced_accuracy" if predictions.performance == "auroc" else "accuracy"


def decision_score(predictions: Predictions, confusion: np.ndarray) -> np.ndarray:
    """The `decision_metric` of a confusion array."""
    return (balanced_accuracy if predictions.performance == "auroc" else accuracy)(confusion)


def threshold_sweep(task: Task, models: dict[str, np.ndarray]) -> pd.DataFrame:
    """Each group's performance at each threshold, and where each model's is ``best``.

    ``models`` maps a name to probabilities with the axes (..., row, class). Means and standard
    deviations are over those leading axes.
    """
    predictions, tables = task.predictions, []
    thresholds = THRESHOLDS if predictions.has_probabilities else round_thresholds(predictions)
    for model, probabilities in models.items():
        cells = _cells(probabilities[..., 1].reshape(-1, len(task.groups)), thresholds)
        confusions = _confusions(_counts(task, cells, thresholds))
        for g, group in enumerate(task.group_names):
            scores = decision_score(predictions, confusions[:, :, [g]].swapaxes(0, 1))
            best = pd.Series(thresholds[scores.argmax(axis=1)])
            columns = {"metric": decision_metric(predictions), "model": model, "group": group}
            curve = {"threshold": thresholds, "mean": scores.mean(axis=0)}
            peak = {"best": best.mean(), "best_std": best.std()}
            tables.append(pd.DataFrame(task.key | columns | curve | peak))
    return pd.concat(tables, ignore_index=True)


def round_thresholds(predictions: Predictions) -> np.ndarray:
    """Evenly spaced round numbers across the middle 99% of mean scores, and the chosen one."""
    low, high = np.quantile(predictions.probabilities[..., 1].mean(1), [0.005, 0.995]).tolist()
    digits = 1 - int(np.floor(np.log10(high - low or 1)))
    steps = np.array([1, 2, 5, 10]) * 10.0**-digits
    step = steps[(high - low) / steps <= _MOST_STEPS][0]
    grid = np.arange(np.ceil(low / step), np.ceil(high / step)) * step
    return np.union1d(grid.round(digits) + 0, [predictions.threshold])


def threshold_curves(sample: Bootstrap) -> pd.DataFrame:
    """The gaps as the summary would give them at each threshold, though AOD has no interval."""
    task, predictions = sample.task, sample.task.predictions
    thresholds, n = round_thresholds(predictions), predictions.n_members
    members = _cells(predictions.probabilities[..., 1], thresholds)
    if predictions.votes:  # the middle member decides, or the middle two decide half each
        ensemble = np.sort(members, axis=1)[:, [(n - 1) // 2, n // 2]]
    else:
        ensemble = _cells(predictions.ensemble()[:, None, :, 1], thresholds)
        ensemble = np.minimum(ensemble, members.max(axis=1, keepdims=True))  # rounding lifts none
    shape = (task.sizes.size, len(thresholds) + 1)
    counts = np.stack([sample.counts(side, task.strata, shape) for side in (members, ensemble)], 1)
    counts = counts.reshape(*counts.shape[:2], *task.sizes.shape, -1)
    each_member, rows = _confusions(_counts(task, members, thresholds)), []
    for threshold, own, both in zip(thresholds, each_member, _confusions(counts), strict=True):
        resampled, own_rates, after = rates(both), rates(own), both[: predictions.n_runs, 1]
        about = {"threshold": threshold, "chosen": threshold == predictions.threshold}
        for metric in task.metrics:
            contrast = task.contrast(metric, own_rates)
            if metric == "aod":  # its interval needs every member's resamples, which cost too much
                sides = (
                    gap(metric, own_rates, contrast).mean(1),
                    gap(metric, rates(after), contrast),
                )
                versions = np.vstack([np.transpose(sides), np.full((2, 2), np.nan)])
                columns = compared(versions, predictions.n_runs, Evidence(np.nan, np.nan))
                row = {name: float(value) for name, value in columns.items()}
            else:
                row = gap_change(sample, metric, contrast, resampled)
            selected = {"selected": after[..., 1].sum() / after.sum()}
            rows.append(about | {"metric": metric} | task.named(contrast) | selected | row)
    return pd.DataFrame(rows)


def _cells(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """How many of the thresholds each score is above."""
    cells = np.zeros(scores.shape, dtype=np.int8)
    for model in np.ndindex(scores.shape[:-1]):
        own = np.ascontiguousarray(scores[model])
        for threshold in thresholds.tolist():
            cells[model] += own > threshold
    return cells


def _counts(task: Task, cells: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    shape = (len(task.group_names), 2, len(thresholds) + 1)
    return count(task.groups, task.predictions.labels, cells, shape, task.predictions.weights)


def _confusions(counts: np.ndarray) -> np.ndarray:
    """From counts by (..., cell), the confusion array at each threshold: (threshold, ..., 2)."""
    below = np.moveaxis(counts, -1, 0).cumsum(axis=0)
    return np.stack([below, below[-1] - below], axis=-1)[:-1]
