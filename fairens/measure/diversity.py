"""Predictive diversity: how much likelier the ensemble finds the truth than its members do.

Notebook 02 explains it. Equation numbers are the ensembles paper's.
"""

import numpy as np
import pandas as pd

from fairens.core.counts import rates, ratio
from fairens.core.predictions import Predictions
from fairens.measure.intervals import spread
from fairens.measure.task import Task

FLOOR = 1e-7  # stands in for a probability of exactly 0; about the spacing of float32 below 1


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
