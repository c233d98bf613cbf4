"""A model of what averaging does to each rate. It is ours, and notebook 02 derives it.

Take the rows of one group and one true class. Suppose that a member's log-odds are a part that all
members share plus noise of its own, both normal, and that ρ is the shared part's share of the
variance. Noise drags every rate towards one half, and averaging lets go of it. With many classes,
each is taken against the rest.
"""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, owens_t

from fairens.errors import InputError
from fairens.measure.counts import Rates, rates, ratio
from fairens.measure.task import Task, gap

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
    rho = 0.5 + 0 * np.add(rate, disagreement)
    for step in 0.5 ** np.arange(2, 42):  # bisection: the disagreement falls as ρ rises
        too_noisy = 4 * owens_t(h, np.sqrt((1 - rho) / (1 + rho))) >= disagreement
        rho = rho + np.where(too_noisy, step, -step)
    return rho


def forecast_rate(rate: Any, rho: Any, size: Any) -> np.ndarray:
    """The rate of an average of ``size`` members: Φ(h / √(ρ + (1 − ρ) / size))."""
    return ndtr(ndtri(rate) / np.sqrt(rho + (1 - rho) / size))


def rate_forecast(task: Task, seen: int, size: int) -> pd.DataFrame:
    """Each group's TPR and FPR for ``size`` members, forecast from each run's first ``seen``."""
    rate, differ, rho = _fit(task, seen)
    found = {"member": rate, "disagreement": differ, "rho": rho}
    found["forecast"] = forecast_rate(rate, rho, _worth(task, size))
    judged, classes = task.judged_classes, task.predictions.classes
    keys = product(task.group_names, [classes[c] for c in judged], ["tpr", "fpr"])
    columns = {name: values.mean(axis=0)[:, judged].ravel() for name, values in found.items()}
    table = pd.DataFrame(keys, columns=["group", "class", "rate"])
    return table.assign(n=_by_truth(task.sizes)[:, judged].ravel(), **columns)


def forecast_table(task: Task) -> pd.DataFrame:
    """Each rate and gap of larger ensembles: the present one's, moved as the model moves it."""
    n, tables = task.predictions.n_members, []
    rate, _, rho = _fit(task, n)
    now = np.stack(rates(task.confusions[:, -1])[1:], axis=-1)
    for size in (n * times for times in _GROWTH):
        start, end = (forecast_rate(rate, rho, _worth(task, members)) for members in (n, size))
        ensemble, forecast = _measures(task, now), _measures(task, np.clip(now + end - start, 0, 1))
        found = {"ensemble": ensemble, "forecast": forecast, "change": forecast - ensemble}
        tables.append(_keys(task).assign(size=size, **found, basis="model"))
    return pd.concat(tables, ignore_index=True)


def forecast_check(task: Task) -> pd.DataFrame:
    """What averaging the later half of the members changes, beside the earlier half's forecast."""
    predictions = task.predictions
    seen, unseen = predictions.n_members // 2, (predictions.n_members + 1) // 2
    rate, _, rho = _fit(task, seen)
    forecast = _measures(task, forecast_rate(rate, rho, _worth(task, unseen)))
    later = replace(predictions, probabilities=predictions.probabilities[:, seen:])
    averaged = _means(task, later.ensemble_decisions())
    alone = np.stack(rates(task.confusions[:, seen:-1].sum(axis=1))[1:], axis=-1)
    return _keys(task).assign(
        seen=seen,
        unseen=unseen,
        forecast=forecast - _measures(task, rate),
        observed=_measures(task, averaged) - _measures(task, alone),
    )


def _fit(task: Task, seen: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first members' rate, disagreement and ρ, each by (run, group, class, TPR or FPR)."""
    if not 2 <= seen <= task.predictions.n_members:
        raise InputError(
            f"A forecast needs at least two members and at most the "
            f"{task.predictions.n_members} that there are, not {seen}."
        )
    rate = np.stack(rates(task.confusions[:, :seen].sum(axis=1))[1:], axis=-1)
    differ = _means(task, np.array([disagreement(run[:seen]) for run in task.decisions.before]))
    return rate, differ, shared_part(rate, differ)


def _worth(task: Task, size: int) -> float:
    """The size of the average that is as steady as this ensemble.

    A vote follows the median member, whose variance is about π / (2n + π − 2) of one member's.
    With ties counted half, an even number of voters does as well as one fewer.
    """
    voters = size - (size + 1) % 2
    return (2 * voters + np.pi - 2) / np.pi if task.predictions.votes else size


def _by_truth(totals: np.ndarray) -> np.ndarray:
    """From totals by (group, class), those in each class and outside it, on a new last axis."""
    return np.stack([totals, totals.sum(axis=1, keepdims=True) - totals], axis=-1)


def _means(task: Task, values: np.ndarray) -> np.ndarray:
    """Average values by (run, row, class) over the rows in that class, and those outside it."""
    totals = np.full((len(values), *task.sizes.shape, 2), np.nan)
    for run, c in product(range(len(values)), task.judged_classes):
        totals[run, :, c] = _by_truth(task.total(values[run, :, c] * task.weights))[:, c]
    return ratio(totals, _by_truth(task.totals))


def _measures(task: Task, by_truth: np.ndarray) -> np.ndarray:
    """From TPRs and FPRs, the mean over runs of the rates and gaps that `_keys` names."""
    totals = _by_truth(task.totals)
    pr = ratio(np.nansum(by_truth * totals, axis=-1), totals.sum(axis=-1))
    found = Rates(pr, by_truth[..., 0], by_truth[..., 1])
    each = [getattr(found, name).mean(axis=0)[:, task.judged_classes] for name in task.rate_names]
    gaps = [gap(metric, found, contrast).mean() for metric, contrast in task.contrasts.items()]
    return np.append(each, gaps)


def _keys(task: Task) -> pd.DataFrame:
    classes = [task.predictions.classes[c] for c in task.judged_classes]
    rows = list(product(task.rate_names, task.group_names, [None], classes))
    rows += [(metric, *task.named(pair).values()) for metric, pair in task.contrasts.items()]
    return pd.DataFrame(rows, columns=["metric", "group", "other", "class"], dtype=object)
