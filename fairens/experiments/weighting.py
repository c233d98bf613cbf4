"""Mitigation by weighting the members (the ensembles paper's Appendix F.4). See notebook 04."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import logit, softmax

from fairens.core.predictions import Predictions
from fairens.experiments.mitigation import judge, over_models, widest, with_validation
from fairens.measure.curves import decision_score
from fairens.measure.task import GAPS, Task

TEMPERATURES = np.geomspace(1e-4, 1, 17)


def leans(rows: Predictions, run: int) -> np.ndarray:
    """By (member, row), how far above the threshold a score, its log-odds or its vote lies."""
    addends = rows.addends(rows.probabilities[run])
    if rows.combine == "logit" and not rows.votes:
        return addends[..., 1] - addends[..., 0] - logit(rows.threshold)
    return addends[..., 1] - rows.ensemble_threshold


def fair_weights(gaps: np.ndarray, tau: float) -> np.ndarray:
    """Eq. 17: the smaller a member's gap, the more weight."""
    return softmax(-gaps / tau)


def weighted_confusions(task: Task, run: int, weights: np.ndarray) -> np.ndarray:
    """The confusion array of Eq. 16's weighted average, for each row of (weighting, member)."""
    votes, lean = task.predictions.votes, leans(task.predictions, run)
    strata = np.eye(task.sizes.size)[task.strata] * task.weights[:, None]
    # Where the members agree, so does every weighting of them.
    always, ever = lean.min(axis=0) > 0, lean.max(axis=0) > 0
    disputed = np.flatnonzero(ever & ~always)
    positives = np.tile(always @ strata, (len(weights), 1))
    for part in np.array_split(disputed, 1 + len(disputed) // 1000):
        average = weights @ lean[:, part]
        decided = np.heaviside(average.round(12), 0.5) if votes else average > 1e-12
        positives += decided @ strata[part]
    positives = positives.reshape(-1, *task.sizes.shape)
    return np.stack([task.totals - positives, positives], axis=-1)


def cloud(task: Task, weights: np.ndarray) -> pd.DataFrame:
    """Fig. 24: the first run's members, its ensemble, and each of these weightings of it."""
    confusions = np.concatenate([task.confusions[0], weighted_confusions(task, 0, weights)])
    models = ["member"] * weights.shape[1] + ["ensemble"] + ["weighted"] * len(weights)
    gaps = {metric: judge(task, confusions, metric)[1] for metric in GAPS}
    performance = decision_score(task.predictions, confusions)
    return pd.DataFrame(task.key | {"model": models, "performance": performance} | gaps)


def table(
    study: Sequence[Predictions], weights: np.ndarray, eq17: Callable = fair_weights
) -> pd.DataFrame:
    """Appendix F.4: choose among ``weights``, or among Eq. 17's, and judge the choice on test rows.

    The choice has the smallest validation gap of those that perform at least as well there as
    equal weights do. Eq. 17 reads the members' gaps from the "fairness" rows.
    """
    rows = []
    equal = np.full((1, weights.shape[1]), 1 / weights.shape[1])
    targets = {target.target: target for target in study}
    for validation, tests in with_validation(study):
        fairness = Task(targets[validation.key["target"]].only("fairness"), validation.attribute)
        for run in range(validation.predictions.n_runs):
            draws = np.vstack([equal, weights])
            drawn = weighted_confusions(validation, run, draws)
            for metric in GAPS:
                unfairness = np.nan_to_num(widest(fairness, fairness.confusions[run, :-1], metric))
                fair = np.vstack([equal, *(eq17(unfairness, tau) for tau in TEMPERATURES)])
                tried = weighted_confusions(validation, run, fair)
                chosen = {
                    "equal": equal[0],
                    "best draw": draws[_choose(validation, drawn, metric)],
                    "Eq. 17": fair[_choose(validation, tried, metric)],
                }
                for (method, choice), test in product(chosen.items(), tests):
                    [seen], [new] = (
                        weighted_confusions(task, run, choice[None]) for task in (validation, test)
                    )
                    performance, gap = judge(test, new, metric)
                    case = {"metric": metric, "weights": method, "performance": performance}
                    gaps = {"gap": gap, "validation_gap": widest(validation, seen, metric).item()}
                    rows.append(test.key | case | gaps)
    return over_models(rows, study, ["metric", "weights"])


def _choose(validation: Task, confusions: np.ndarray, metric: str) -> int:
    performance = decision_score(validation.predictions, confusions)
    gaps = np.where(performance >= performance[0], widest(validation, confusions, metric), np.inf)
    return int(gaps.argmin())
