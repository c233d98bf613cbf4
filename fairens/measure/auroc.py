"""The area under the ROC curve, by which the ensembles paper judges its X-ray models."""

import numpy as np

from fairens.core.counts import ratio
from fairens.measure.bootstrap import Bootstrap


def placements(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row, the share of the other class that it is ranked correctly against.

    Ties count half. The mean over either class is the AUROC, so resampling these values
    bootstraps it to first order (DeLong's method) with no further sorting.
    """
    order = scores.argsort()
    ranked = scores[order]
    level = np.zeros(len(scores), dtype=np.intp)  # rows that tie are on one level
    np.cumsum(ranked[1:] != ranked[:-1], out=level[1:])
    n_levels = level[-1] + 1
    cells = level + n_levels * ~truth[order]
    at = np.bincount(cells, weights[order], 2 * n_levels).reshape(2, -1)
    # For each level: the share of the negatives below it, and of the positives above it.
    passed = np.concatenate([_share_below(at[1]), 1 - _share_below(at[0])])
    shares = np.empty(len(scores))
    shares[order] = passed[cells]
    return shares


def _share_below(weights: np.ndarray) -> np.ndarray:
    shares = weights.cumsum()
    total = shares[-1] or 1  # a class with no rows has no mean, so its AUROC will be NaN
    shares -= weights / 2
    shares /= total
    return shares


def auroc(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """The AUROC of one model's scores for the rows where ``truth`` holds."""
    right = (placements(scores, truth, weights) * weights)[truth].sum()
    return float(ratio(right, weights[truth].sum() * weights[~truth].any()))


def versions(sample: Bootstrap, groups: np.ndarray, c: int) -> np.ndarray:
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
            shares[run, side, rows] = sum(placements(m[rows], *known) for m in models) / len(models)
    means = sample.means(shares, 2 * groups + truth, 2 * n_groups)
    negatives, positives = means[..., 0::2], means[..., 1::2]
    negatives[n_runs:] -= negatives[:n_runs].mean(axis=0)
    negatives[:n_runs] *= 0
    return positives + negatives
