"""The mathematics of a goal: its objective, its constraints, and whether a rule meets them.

A criterion is a set of rates that are compared between groups, and every other constraint is a
floor under some rates. Counts have the axes (group, true class, cell). Of two classes, the second
is the positive one.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from fairens.core import counts as measure
from fairens.errors import InputError, option, unknown
from fairens.measure.task import judged_classes
from fairens.postprocess.goal import CONSTRAINT, CRITERION, LOSSES, Goal
from fairens.postprocess.grid import Tally

STEPS = 10_000  # the nearest value that can be met is found to four decimals
ROUNDING = 1e-6  # how far a rate may miss its constraint


class Terms(NamedTuple):
    """A criterion, as the terms that it compares between groups.

    Rate ``r`` is the share of rows given ``decision[r]``, among those whose true class is marked
    in ``among[r]``. The terms are ``rates @ mix``: the rates themselves, except for average odds.
    """

    among: np.ndarray
    decision: np.ndarray
    mix: np.ndarray


@cache
def terms(criterion: str, n_classes: int, mirrored: bool = False) -> Terms:
    """Spell out a criterion. Of two classes, one's rates fix the other's, so one is compared.

    That is the positive one, or if ``mirrored`` the negative one.
    """
    record = CRITERION[criterion]
    judged = [0] if mirrored and n_classes == 2 else judged_classes(n_classes)
    by_decision = [record.among(decision, set(range(n_classes))) for decision in judged]
    sets = [rows for kind in zip(*by_decision, strict=True) for rows in kind]
    among = np.array([[true in rows for true in range(n_classes)] for rows in sets], dtype=float)
    mix: np.ndarray = np.eye(len(sets))
    if record.averaged:  # the mean of |a| and |b| is the larger of |a + b| / 2 and |a − b| / 2
        mix = np.kron([[0.5, 0.5], [0.5, -0.5]], np.eye(len(judged)))
    return Terms(among, np.resize(judged, len(sets)), mix)


def terms_of(goal: Goal, n_classes: int, constraint: str | None = None) -> Terms:
    """The terms that one of a goal's constraints is about: by default, the first."""
    name = constraint or goal.constraints[0]
    return terms(CONSTRAINT[name].limits or goal.criterion, n_classes, goal.is_mirrored(name))


def compared_rates(confusion: np.ndarray, criterion: str, mirrored: bool = False) -> np.ndarray:
    """The rates of a criterion, (..., group, rate). NaN where a group has no rows for one."""
    among, decision, _ = terms(criterion, confusion.shape[-2], mirrored)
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
    compared = compared_rates(confusion, criterion) @ terms(criterion, confusion.shape[-2]).mix
    return np.ptp(compared, axis=-2).max(axis=-1)


def lowest_ratio(confusion: np.ndarray, goal: Goal) -> np.ndarray:
    """The largest ``min_ratio`` that confusion arrays meet. Rates that are all 0 are equal."""
    rates = compared_rates(confusion, goal.criterion, goal.is_mirrored("min_ratio"))
    lowest, highest = rates.min(axis=-2), rates.max(axis=-2)
    return np.where(highest == 0, 1, measure.ratio(lowest, highest)).min(axis=-1)


def check_defined(
    sizes: np.ndarray, goal: Goal, groups: Sequence[Hashable], classes: Sequence[Hashable]
) -> None:
    """Refuse (group, class) sizes that leave a rate undefined which the fit needs."""
    needs = {goal.criterion: terms_of(goal, len(classes)).among}
    if goal.loss == "weighted":
        needs["the weighted loss"] = np.eye(len(classes))
    for name in goal.constraints[1:]:
        if CONSTRAINT[name].at_most and len(classes) > 2:
            raise InputError(f"A {name} limits the positive decision, so it needs two classes.")
        if not CONSTRAINT[name].pooled:
            needs[name] = terms_of(goal, len(classes), name).among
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


class Floor(NamedTuple):
    """A least ``level`` for the share of rows given ``decision[r]``, of the classes ``among[r]``.

    It holds in each group, unless ``pooled``. A ``relative`` share has the model's own taken off.
    The constraint that compares groups has this form too, with `Terms`'s ``mix`` and no level.
    """

    name: str
    among: np.ndarray
    decision: np.ndarray
    mix: np.ndarray
    level: float
    pooled: bool
    relative: bool

    def rows(self, counts: np.ndarray) -> np.ndarray:
        """The counts behind each share, by (group, cell, rate). Pooled groups are as one."""
        rows = (self.among @ counts).transpose(0, 2, 1)
        return rows.reshape(1, -1, len(self.decision)) if self.pooled else rows

    def shares(self, counts: np.ndarray) -> np.ndarray:
        """Each cell's part of those rows."""
        rows = self.rows(counts)
        return rows / rows.sum(axis=1, keepdims=True)

    def sizes(self, tally: Tally) -> np.ndarray:
        """The effective number of rows behind each (group, rate): Kish's, if they are weighted."""
        return self.rows(tally.counts).sum(axis=1) ** 2 / self.rows(tally.squares).sum(axis=1)

    def values(self, rule: Any, unadjusted: np.ndarray) -> Any:
        """What is averaged. ``rule``, of numbers or unknowns, has a row for each (group, cell)."""
        own = unadjusted.reshape(-1, 1) == self.decision
        return rule[:, self.decision] - own * float(self.relative)


class Reached(NamedTuple):
    """The worst group's level in a constraint's own terms, which is NaN if a rate has no rows."""

    level: float
    is_met: bool


def limits(goal: Goal, n_classes: int) -> list[Floor]:
    """Spell out every constraint of a goal. The first is the one that compares groups."""
    spelt = []
    for name in goal.constraints:
        kind, (among, decision, mix) = CONSTRAINT[name], terms_of(goal, n_classes, name)
        level = getattr(goal, name) if kind.limits and not kind.relative else 0
        if kind.at_most:  # a floor under the other decision
            decision, level = 1 - decision, 0 if kind.relative else 1 - level
        spelt.append(Floor(name, among, decision, mix, level, kind.pooled, kind.relative))
    return spelt


def reached(goal: Goal, before: np.ndarray, after: np.ndarray) -> dict[str, Reached]:
    """Each constraint, recomputed from the model's and the rule's confusion, with no solver."""
    if goal.min_ratio is None:
        level = float(gap(after, goal.criterion))
        excess = level - goal.tolerance
    else:
        level = float(lowest_ratio(after, goal))
        rates = compared_rates(after, goal.criterion, goal.is_mirrored("min_ratio"))
        excess = (goal.min_ratio * rates.max(axis=0) - rates).max()
    levels = {goal.constraints[0]: Reached(level, bool(excess <= ROUNDING))}
    for name in goal.constraints[1:]:
        constraint, both = CONSTRAINT[name], np.array([before, after])
        both = both.sum(axis=1, keepdims=True) if constraint.pooled else both
        own, rates = compared_rates(both, str(constraint.limits), goal.is_mirrored(name))
        rates, limit = (rates - own, 0) if constraint.relative else (rates, getattr(goal, name))
        level = float(rates.max() if constraint.at_most else rates.min())
        excess = level - limit if constraint.at_most else limit - level
        levels[name] = Reached(level, bool(excess <= ROUNDING))
    return levels


def are_met(goal: Goal, counts: np.ndarray, rule: np.ndarray, unadjusted: np.ndarray) -> bool:
    """Whether ``rule[group, cell, decision]`` is a rule, and meets the goal on these counts."""
    before = counts @ np.eye(counts.shape[1])[unadjusted]
    is_rule = (rule >= 0).all() and np.allclose(rule.sum(axis=-1), 1)
    return bool(is_rule) and all(r.is_met for r in reached(goal, before, counts @ rule).values())


def conflict(goal: Goal, can_meet: Callable[[Goal], bool]) -> InputError:
    """The error for a goal that no rule meets: the fewest constraints at fault, and ways out."""
    core, clashing = goal, []
    for name in goal.constraints:
        if can_meet(loosened(core, name)):
            clashing.append(name)
        else:
            core = loosened(core, name)
    if not clashing:
        return InputError("The solver gave no rule that meets the constraints, however loose.")
    start, rest = goal, ""
    if not (alone := [name for name in clashing if can_meet(loosened(goal, name))]):
        start, alone, rest = core, clashing, " The remaining constraints will need loosening too."
    ways = ", or ".join(stated(nearest(start, name, can_meet), name) for name in alone)
    named = " and ".join(stated(goal, name) for name in clashing)
    fault = f"These constraints conflict: {named}" if clashing[1:] else f"No rule can meet {named}"
    for name in ("confidence", "blind", "chance", "shrink"):
        plain = replace(goal, **{name: getattr(Goal, name)})
        if plain != goal and can_meet(plain):
            rest += f" Without {stated(goal, name)}, all the constraints can be met."
    return InputError(f"{fault}. The nearest that can be met is {ways}.{rest}")


def loosened(goal: Goal, name: str, value: Any = None) -> Goal:
    """The goal with a constraint at another value: by default, the one that asks for the least."""
    changes: dict[str, Any] = {name: CONSTRAINT[name].loosest if value is None else value}
    return replace(goal, **changes)


def nearest(goal: Goal, name: str, will_do: Callable[[Goal], bool]) -> Goal:
    """Loosen a constraint until the goal will do, by bisection. Its loosest value must."""
    if isinstance(loosest := CONSTRAINT[name].loosest, bool):
        return loosened(goal, name)
    met, unmet = round(loosest * STEPS), round(getattr(goal, name) * STEPS)
    while abs(met - unmet) > 1:
        middle = (met + unmet) // 2
        if will_do(loosened(goal, name, middle / STEPS)):
            met = middle
        else:
            unmet = middle
    return loosened(goal, name, met / STEPS)


def stated(goal: Goal, name: str) -> str:
    """An option with its value, as the user would write it."""
    return option(name, np.asarray(getattr(goal, name)).item())
