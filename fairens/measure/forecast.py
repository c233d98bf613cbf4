"""A model of what averaging does to each rate. It is ours, and notebook 02 derives it.

Take the rows of one group and one true class. Suppose that a member's log-odds are a part that all
members share plus noise of its own, both normal, and that ρ is the shared part's share of the
variance. Noise drags every rate towards one half, and averaging lets go of it. With many classes,
each decision is taken against the rest, and their rates are then scaled to add up to 1.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, owens_t

from fairens.core.counts import given_class, rates, ratio
from fairens.measure.task import Task

_GROWTH = (2, 10)  # the audit forecasts ensembles so many times as large


def disagreement(decisions: np.ndarray) -> np.ndarray:
    """Each row's chance that two members differ, from yes-or-no decisions by (member, row)."""
    n, share = len(decisions), np.mean(decisions, axis=0)
    return 2 * share * (1 - share) * n / (n - 1)


def shared_part(rate: Any, disagreement: Any) -> np.ndarray:
    """ρ, for members that say yes at this ``rate`` and differ on this share of rows.

    It solves disagreement = 4 T(h, √((1 − ρ) / (1 + ρ))), where h = Φ⁻¹(rate) and T is Owen's
    function. Members that never differ have ρ = 1, and independent ones have 0.
    """
    h = ndtri(rate)
    rho = np.where(np.isnan(np.add(rate, disagreement)), np.nan, 0.5)
    for step in 0.5 ** np.arange(2, 42):  # bisection: the disagreement falls as ρ rises
        too_noisy = 4 * owens_t(h, np.sqrt((1 - rho) / (1 + rho))) >= disagreement
        rho = rho + np.where(too_noisy, step, -step)
    return rho


def forecast_rate(rate: Any, rho: Any, size: Any) -> np.ndarray:
    """The rate of an average of ``size`` members: Φ(h / √(ρ + (1 − ρ) / size))."""
    return ndtr(ndtri(rate) / np.sqrt(rho + (1 - rho) / size))


def forecast_table(task: Task) -> pd.DataFrame:
    """Each rate and gap of larger ensembles: the present one's, moved as the model moves it."""
    n, tables = task.predictions.n_members, []
    fitted, now = _fit(task, n), given_class(task.confusions[:, -1])
    ensemble = _measures(task, now)
    for size in (n * times for times in _GROWTH):
        movement = _modelled(task, *fitted, size) - _modelled(task, *fitted, n)
        forecast = _measures(task, given_class(np.maximum(now + movement, 0)))
        columns = {"ensemble": ensemble, "forecast": forecast, "change": forecast - ensemble}
        tables.append(_keys(task).assign(size=size, **columns, basis="model"))
    return pd.concat(tables, ignore_index=True)


def forecast_check(task: Task) -> pd.DataFrame:
    """What averaging the later half of the members changes, beside the earlier half's forecast."""
    predictions = task.predictions
    seen, unseen = predictions.n_members // 2, (predictions.n_members + 1) // 2
    rate, rho = _fit(task, seen)
    later = replace(predictions, probabilities=predictions.probabilities[:, seen:])
    alone = given_class(task.confusions[:, seen:-1].sum(axis=1))
    return _keys(task).assign(
        seen=seen,
        unseen=unseen,
        forecast=_measures(task, _modelled(task, rate, rho, unseen)) - _measures(task, rate),
        observed=_measures(task, _means(task, later.ensemble_decisions())) - _measures(task, alone),
    )


def _fit(task: Task, seen: int) -> tuple[np.ndarray, np.ndarray]:
    """The first members' rate of each decision, and its ρ, by (run, group, class, decision)."""
    rate = given_class(task.confusions[:, :seen].sum(axis=1))
    differ = _means(task, [disagreement(run[:seen]) for run in task.decisions.before])
    return rate, shared_part(rate, differ)


def _modelled(task: Task, rate: np.ndarray, rho: np.ndarray, size: float) -> np.ndarray:
    """The model's rate of each decision, for so many members combined as this task's are.

    A vote follows the median member, whose variance is about π / (2n + π − 2) of one member's.
    With ties counted half, an even number of voters does as well as one fewer.
    """
    if task.predictions.votes:
        voters = size - (size + 1) % 2
        size = (2 * voters + np.pi - 2) / np.pi
    return given_class(forecast_rate(rate, rho, size))


def _means(task: Task, values: Iterable[np.ndarray]) -> np.ndarray:
    """From each run's values by (row, decision), their means by (run, group, class, decision)."""
    totals = [np.stack([task.total(v * task.weights) for v in run.T], axis=-1) for run in values]
    return ratio(np.array(totals), task.totals[..., None])


def _measures(task: Task, shares: np.ndarray) -> np.ndarray:
    """From each decision's rate, the mean over runs of the rates and gaps that `_keys` names."""
    confusion = np.nan_to_num(shares) * task.totals[..., None]
    by_name = rates(confusion)._asdict()
    each = [by_name[name].mean(axis=0)[:, task.judged_classes] for name in task.rate_names]
    return np.append(each, [runs.mean() for runs in task.gaps(confusion).values()])


def _keys(task: Task) -> pd.DataFrame:
    classes = [task.predictions.classes[c] for c in task.judged_classes]
    rows: list[tuple] = list(product(task.rate_names, task.group_names, [None], classes))
    rows += [(metric, *task.named(pair).values()) for metric, pair in task.contrasts.items()]
    return pd.DataFrame(rows, columns=["metric", "group", "other", "class"], dtype=object)
