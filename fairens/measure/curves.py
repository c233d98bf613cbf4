"""Performance, gaps and rates as curves: against the ensemble's size, and against the threshold."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, product

import numpy as np
import pandas as pd
from scipy.special import logit

from fairens.core.counts import accuracy, balanced_accuracy, count, one_hot, rates, shared_votes
from fairens.core.predictions import Predictions
from fairens.measure.bootstrap import Bootstrap, Evidence, compared, spread
from fairens.measure.scores import auroc
from fairens.measure.tables import gap_change
from fairens.measure.task import Task, gap

_ORDERS = 20  # subsets averaged at each size
_MOST_SIZES = 20

THRESHOLDS = np.arange(1, 50) / 50
_MOST_STEPS = 25


def size_curves(task: Task, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A table of performance and gaps, and one of each group's rates.

    Each has the ``mean`` and ``std`` over runs at every ``size``. Within a run, a size's value is
    the average over random subsets of the members.
    """
    predictions, rng = task.predictions, np.random.default_rng(seed)
    sizes = np.arange(1, predictions.n_members + 1)
    if len(sizes) > _MOST_SIZES:
        sizes = np.unique(np.geomspace(1, len(sizes), _MOST_SIZES).round().astype(int))
    metrics = [predictions.performance, *task.metrics] if predictions.has_labels else task.metrics
    measures = np.empty((predictions.n_runs, len(sizes), len(metrics)))
    by_group = np.empty((predictions.n_runs, len(sizes), 3, *task.sizes.shape))
    for run, members in enumerate(predictions.probabilities):
        orders = _orders(members, rng)
        confusions = _subset_confusions(task, run, orders, sizes)
        areas = _areas(task, run, orders, sizes) if "auroc" in metrics else {}
        for i, size in enumerate(sizes.tolist()):
            subsets = np.array(confusions.pop(size))
            by_metric = task.gaps(subsets) | {"accuracy": accuracy(subsets)}
            by_metric["auroc"] = np.array(areas.get(size))
            measures[run, i] = [np.mean(by_metric[metric]) for metric in metrics]
            by_group[run, i] = rates(subsets.sum(axis=0))
    classes = [predictions.classes[c] for c in task.judged_classes]
    by_group = by_group[:, :, : len(task.rate_names), :, task.judged_classes]
    keys = {"size": sizes, "rate": task.rate_names, "group": task.group_names, "class": classes}
    return (
        _over_runs(measures, {"size": sizes, "metric": metrics}, ["metric", "size"]),
        _over_runs(by_group, keys, ["group", "class", "rate", "size"]),
    )


def _orders(members: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Random orders of the members, in which each stands equally often in each place."""
    # Rank the members by what they say, so that the order they came in cannot matter.
    ranked = np.argsort([np.square(each).sum(dtype=float) for each in members], kind="stable")
    orders = []
    for turn in range(_ORDERS if len(members) > 2 else 0):
        if turn % len(members) == 0:
            order = rng.permutation(ranked)
        orders.append(np.roll(order, turn))
    return orders


def _sums(
    addends: np.ndarray, orders: list[np.ndarray], sizes: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (size, sum) for the subsets between one member and all: the start of each order."""
    for order in orders:
        total = addends[order[0]].astype(float)
        for size, member in enumerate(order[1:-1], start=2):
            total += addends[member]
            if size in sizes:
                yield size, total


def _addends(predictions: Predictions, members: np.ndarray) -> tuple[np.ndarray, float]:
    """What the members add up. Of two classes, one number each, with the threshold for its mean.

    One number will not do for members that may abstain.
    """
    addends, threshold = predictions.addends(members), predictions.ensemble_threshold
    if len(predictions.classes) > 2 or predictions.abstains:
        return addends, np.nan
    if predictions.combine == "logit" and not predictions.votes:
        return addends[..., 1] - addends[..., 0], logit(threshold)
    return np.ascontiguousarray(addends[..., 1]), threshold


def _subset_confusions(
    task: Task, run: int, orders: list[np.ndarray], sizes: np.ndarray
) -> dict[int, list[np.ndarray]]:
    """Each subset's confusion array, by size."""
    predictions, (*members, ensemble) = task.predictions, task.confusions[run]
    by_size = defaultdict(list, {predictions.n_members: [ensemble], 1: members})
    # Every subset agrees with members who all agree, so only the other rows need counting anew.
    # Those are put in order of group and class, so that a count is a sum over a stretch of rows.
    disputed = task.decisions.sides[:, run, 0].max(axis=0) < 1
    disputed[0] = True  # so that there is always something to count
    rows = np.flatnonzero(disputed)
    rows = rows[task.strata[rows].astype(np.uint32).argsort(kind="stable")]
    strata, starts = np.unique(task.strata[rows], return_index=True)
    weights = None if predictions.weights is None else predictions.weights[rows]

    def counted(shares: np.ndarray) -> np.ndarray:
        """Counts by (group, class, ...), from shares by (..., row)."""
        counts = np.zeros((task.sizes.size, *shares.shape[:-1]))
        shares = shares if weights is None else shares * weights
        counts[strata] = np.add.reduceat(shares, starts, axis=-1, dtype=float).T
        return counts.reshape(*task.sizes.shape, *shares.shape[:-1])

    whole = counted(np.ones(len(rows)))
    agreed = ensemble - counted(task.decisions.after[run, rows].T)
    # Scores lie class by class in memory, and `take` would first copy them all into another order.
    picked = [[scores.take(rows) for scores in own.T] for own in predictions.probabilities[run]]
    addends, threshold = _addends(predictions, np.array(picked).swapaxes(1, 2))
    votes = predictions.votes
    for size, total in _sums(addends, orders, sizes):
        if total.ndim == 1:
            positive = counted(total > size * threshold)
            positive += counted(total == size * threshold) / 2 if votes else 0
            counts = np.stack([whole - positive, positive], axis=-1)
        else:
            shares = shared_votes(total) if votes else one_hot(total.argmax(-1), total.shape[1])
            counts = counted(task.decisions.completed(shares).T)
        by_size[size].append(agreed + counts)
    return by_size


def _areas(
    task: Task, run: int, orders: list[np.ndarray], sizes: np.ndarray
) -> dict[int, list[float]]:
    """Each subset's AUROC, by size."""
    members, ensemble = (side[run] for side in task.decisions.scores())
    addends, _ = _addends(task.predictions, members)
    ends = [*((1, member[:, 1]) for member in members), (len(members), ensemble[0, :, 1])]
    by_size = defaultdict(list)
    for size, scores in chain(ends, _sums(addends, orders, sizes)):
        by_size[size].append(auroc(scores, task.predictions.labels == 1, task.weights))
    return by_size


def _over_runs(values: np.ndarray, keys: dict, order: list[str]) -> pd.DataFrame:
    """Tabulate values whose axes are the run and then the ``keys``."""
    table = pd.DataFrame(product(*keys.values()), columns=list(keys))[order]
    return table.assign(mean=values.mean(axis=0).ravel(), std=spread(values).ravel())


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
        confusions = _threshold_confusions(_counts(task, cells, thresholds))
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
    each_member, rows = _threshold_confusions(_counts(task, members, thresholds)), []
    for threshold, own, both in zip(
        thresholds, each_member, _threshold_confusions(counts), strict=True
    ):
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


def _threshold_confusions(counts: np.ndarray) -> np.ndarray:
    """From counts by (..., cell), the confusion array at each threshold: (threshold, ..., 2)."""
    below = np.moveaxis(counts, -1, 0).cumsum(axis=0)
    return np.stack([below, below[-1] - below], axis=-1)[:-1]
