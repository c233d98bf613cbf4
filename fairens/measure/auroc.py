"""The area under the ROC curve, by which the ensembles paper judges its X-ray models."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fairens.measure.bootstrap import Bootstrap
from fairens.measure.counts import ratio

_THREADS = 2  # NumPy sorts outside the interpreter's lock, and sorting is most of the work


def placements(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row, the share of the other class that it is ranked correctly against.

    Ties count half. The mean over either class is the AUROC, so resampling these values
    bootstraps it to first order (DeLong's method) with no further sorting.
    """
    order = scores.argsort()
    ranked = scores[order]
    cells = 2 * np.append(0, np.cumsum(ranked[1:] != ranked[:-1])) + truth[order]
    at = np.bincount(cells, weights[order], cells[-1] // 2 * 2 + 2)
    negatives, positives = ((at[c::2].cumsum() - at[c::2] / 2, at[c::2].sum()) for c in (0, 1))
    # A class with no rows gives no AUROC: its own mean is NaN, whatever stands here.
    at[0::2], at[1::2] = 1 - positives[0] / (positives[1] or 1), negatives[0] / (negatives[1] or 1)
    shares = np.empty(len(scores))
    shares[order] = at[cells]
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

    def place(group: int, side: int) -> None:
        rows = np.flatnonzero(groups == group)
        known = truth[rows], task.weights[rows]
        for run, models in enumerate(scores[side]):
            total = sum(placements(model[:, c][rows], *known) for model in models)
            shares[run, side, rows] = total / len(models)

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(place, *np.indices((n_groups, 2)).reshape(2, -1)))
    means = sample.means(shares, 2 * groups + truth, 2 * n_groups)
    negatives, positives = means[..., 0::2], means[..., 1::2]
    negatives[n_runs:] -= negatives[:n_runs].mean(axis=0)
    negatives[:n_runs] *= 0
    return positives + negatives
