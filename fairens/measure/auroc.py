"""The area under the ROC curve, by which the ensembles paper judges its X-ray models."""

import numpy as np

from fairens.core.counts import ratio
from fairens.measure.bootstrap import Bootstrap


def placements(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row, the share of the other class that it is ranked correctly against.

    Ties count half. The mean over either class is the AUROC, so resampling these values
    bootstraps it to first order (DeLong's method) with no further sorting.
    """
    order, ranked = _sorted(scores)
    is_positive, weights = truth.take(order), weights.take(order)
    is_last = np.append(ranked[1:] != ranked[:-1], True)  # of the rows that tie with it
    of_positives = weights * is_positive
    above = 1 - _share_below(of_positives, is_last)
    below = _share_below(weights - of_positives, is_last)
    shares = np.empty(len(scores))
    shares[order] = above + is_positive * (below - above)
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


def _share_below(weights: np.ndarray, is_last: np.ndarray) -> np.ndarray:
    """The share of one class's weights that lies below each row of the other class."""
    passed = weights.cumsum()
    passed /= passed[-1] or 1  # a class with no rows has no mean, so its AUROC will be NaN
    if is_last.all():
        return passed
    ends = np.flatnonzero(is_last)
    halfway = passed[ends] - np.diff(passed[ends], prepend=0) / 2
    return halfway.repeat(np.diff(ends, prepend=-1))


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
            total = sum(placements(model.take(rows), *known) for model in models)
            shares[run, side, rows] = total / len(models)
    means = sample.means(shares, 2 * groups + truth, 2 * n_groups)
    negatives, positives = means[..., 0::2], means[..., 1::2]
    negatives[n_runs:] -= negatives[:n_runs].mean(axis=0)
    negatives[:n_runs] *= 0  # which leaves an undefined one NaN
    return positives + negatives
