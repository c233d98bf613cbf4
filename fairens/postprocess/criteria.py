"""The mathematics of a goal: the rates that it limits, the gap, and what each decision gains.

Counts have the axes (group, true class, cell). Of two classes, the second is the positive one.
"""

from collections.abc import Hashable, Sequence
from functools import cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from fairens.core import counts as measure
from fairens.errors import InputError, unknown
from fairens.measure.gaps import judged_classes
from fairens.postprocess.goal import CRITERION, LOSSES, WISH, Goal


class Terms(NamedTuple):
    """A criterion, as the terms that it compares between groups.

    Rate ``r`` is the share of rows given ``decision[r]``, among those whose true class is marked
    in ``among[r]``. The terms are ``rates @ mix``: the rates themselves, except for average odds.
    """

    among: np.ndarray
    decision: np.ndarray
    mix: np.ndarray


@cache
def terms(criterion: str, n_classes: int) -> Terms:
    """Spell out a criterion. Of two classes, one's rates fix the other's, so one is compared."""
    record, judged = CRITERION[criterion], judged_classes(n_classes)
    by_decision = [record.among(decision, set(range(n_classes))) for decision in judged]
    sets = [rows for kind in zip(*by_decision, strict=True) for rows in kind]
    among = np.array([[true in rows for true in range(n_classes)] for rows in sets], dtype=float)
    mix: np.ndarray = np.eye(len(sets))
    if record.averaged:  # the mean of |a| and |b| is the larger of |a + b| / 2 and |a − b| / 2
        mix = np.kron([[0.5, 0.5], [0.5, -0.5]], np.eye(len(judged)))
    return Terms(among, np.resize(judged, len(sets)), mix)


def compared_rates(confusion: np.ndarray, criterion: str) -> np.ndarray:
    """The rates of a criterion, (..., group, rate). NaN where a group has no rows for one."""
    among, decision, _ = terms(criterion, confusion.shape[-1])
    decided = among @ confusion
    return measure.ratio(decided[..., np.arange(len(decision)), decision], decided.sum(axis=-1))


def rewards(sizes: np.ndarray, goal: Goal) -> np.ndarray:
    """What one row of each (group, true class) adds to the objective, under each decision."""
    whole = {
        "unweighted": sizes.sum(),
        "weighted": sizes * sizes.size,
        "balanced": sizes.sum(axis=0) * sizes.shape[1],
    }[goal.loss]
    saved = np.eye(sizes.shape[1])
    if goal.costs is not None:
        # Against the worst decision, and scaled so that the unit of cost makes no difference.
        saved = np.max(goal.costs, axis=1, keepdims=True) - goal.costs
        saved = saved / (sizes.sum(axis=0) @ saved.max(axis=1) / sizes.sum() or 1)
    return (np.ones(sizes.shape) / whole)[..., None] * saved


def gains(counts: np.ndarray, goal: Goal) -> np.ndarray:
    """What each (group, cell, decision) adds to the objective."""
    return counts.transpose(0, 2, 1) @ rewards(counts.sum(axis=2), goal)


def objective(confusion: np.ndarray, loss: str) -> np.ndarray:
    """What a loss maximises: accuracy, the mean detection rate, or balanced accuracy."""
    if loss not in LOSSES:
        raise unknown("loss", loss, LOSSES)
    return {
        "unweighted": measure.accuracy,
        "weighted": measure.mean_tdr,
        "balanced": measure.balanced_accuracy,
    }[loss](confusion)


def gap(confusion: np.ndarray, criterion: str) -> np.ndarray:
    """The smallest tolerance that confusion arrays (..., group, true, decision) meet.

    It is NaN when a group has no rows for a rate that the criterion compares.
    """
    if criterion not in CRITERION:
        raise unknown("criterion", criterion, CRITERION)
    compared = compared_rates(confusion, criterion) @ terms(criterion, confusion.shape[-1]).mix
    return np.ptp(compared, axis=-2).max(axis=-1)


def lowest_ratio(confusion: np.ndarray, criterion: str) -> np.ndarray:
    """The largest ``min_ratio`` that confusion arrays meet. Rates that are all 0 are equal."""
    rates = compared_rates(confusion, criterion)
    lowest, highest = rates.min(axis=-2), rates.max(axis=-2)
    return np.where(highest == 0, 1, measure.ratio(lowest, highest)).min(axis=-1)


def check_defined(
    sizes: np.ndarray, goal: Goal, groups: Sequence[Hashable], classes: Sequence[Hashable]
) -> None:
    """Refuse (group, class) sizes that leave a rate undefined which the fit needs."""
    needs = {goal.criterion: terms(goal.criterion, len(classes)).among}
    if goal.loss == "weighted":
        needs["the weighted loss"] = np.eye(len(classes))
    for name in goal.wishes[1:]:
        if WISH[name].at_most and len(classes) > 2:
            raise InputError(f"A {name} limits the positive decision, so it needs two classes.")
        if not WISH[name].pooled:
            needs[name] = terms(WISH[name].limits, len(classes)).among
    for needer, sets in needs.items():
        for group, rate in np.argwhere(sizes @ sets.T == 0):
            lacking = " or ".join(repr(c) for c in compress(classes, sets[rate]))
            raise InputError(
                f"Group {groups[group]!r} has no row of class {lacking}, so a rate that {needer} "
                f"needs is undefined. Add rows, or merge the group or the class with another."
            )
    if goal.loss == "balanced" and not sizes.sum(axis=0).all():
        lacking = repr(classes[int(sizes.sum(axis=0).argmin())])
        raise InputError(f"No row is of class {lacking}, which the balanced loss needs.")
