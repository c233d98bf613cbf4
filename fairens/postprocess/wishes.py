"""The wishes beyond fairness, each as a floor under some rates; and what to say when they clash."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fairens.errors import InputError
from fairens.postprocess import criteria
from fairens.postprocess.goal import WISH, Goal

STEPS = 10_000  # the nearest value that can be met is found to four decimals


class Floor(NamedTuple):
    """A least ``level`` for the share of rows given ``decision[r]``, of the classes ``among[r]``.

    It holds in each group, unless ``pooled``. A ``relative`` share has the model's own taken off.
    """

    wish: str
    among: np.ndarray
    decision: np.ndarray
    level: float
    pooled: bool = False
    relative: bool = False

    def rows(self, counts: np.ndarray) -> np.ndarray:
        """The counts behind each share, by (group, cell, rate). Pooled groups are as one."""
        rows = (self.among @ counts).transpose(0, 2, 1)
        return rows.reshape(1, -1, len(self.decision)) if self.pooled else rows

    def values(self, rule: Any, unadjusted: np.ndarray) -> Any:
        """What is averaged. ``rule``, of numbers or unknowns, has a row for each (group, cell)."""
        own = unadjusted.reshape(-1, 1) == self.decision
        return rule[:, self.decision] - own * float(self.relative)


def floors(goal: Goal, n_classes: int) -> list[Floor]:
    """Spell out a goal's wishes, except the one that compares groups."""
    found = []
    for name in goal.wishes[1:]:
        wish = WISH[name]
        among, decision, _ = criteria.terms(wish.limits, n_classes)
        level = 0 if wish.relative else getattr(goal, name)
        if wish.at_most:  # a floor under the other decision
            decision, level = 1 - decision, 0 if wish.relative else 1 - level
        found.append(Floor(name, among, decision, level, wish.pooled, wish.relative))
    return found


def are_met(goal: Goal, counts: np.ndarray, rule: np.ndarray, unadjusted: np.ndarray) -> bool:
    """Whether ``rule[group, cell, decision]`` meets every wish on these counts."""
    (ratio, tolerance), n_classes = goal.band, counts.shape[1]
    mix = criteria.terms(goal.criterion, n_classes).mix
    terms = criteria.compared_rates(counts @ rule, goal.criterion) @ mix
    surpluses = [terms + tolerance - ratio * terms.max(axis=0)]
    for floor in floors(goal, n_classes):
        rows = floor.rows(counts)
        values = floor.values(rule.reshape(-1, n_classes), unadjusted).reshape(rows.shape)
        surpluses.append(np.average(values, axis=1, weights=rows) - floor.level)
    return all((surplus > -1e-6).all() for surplus in surpluses)


def conflict(goal: Goal, can_meet: Callable[[Goal], bool]) -> InputError:
    """The error for a goal that no rule meets: a smallest set of wishes at fault, and ways out."""
    core, clashing = goal, []
    for wish in goal.wishes:
        if can_meet(_without(core, wish)):
            clashing.append(wish)
        else:
            core = _without(core, wish)
    ways, rest = _ways_out(goal, clashing, can_meet), ""
    if not ways:
        ways = _ways_out(core, clashing, can_meet)
        rest = " The remaining wishes will need loosening too."
    named = " and ".join(f"{wish}={getattr(goal, wish)}" for wish in clashing)
    fault = f"These wishes conflict: {named}." if clashing[1:] else f"No rule can meet {named}."
    for option, plain in {"confidence": None, "blind": False}.items():
        if getattr(goal, option) and can_meet(_with(goal, option, plain)):
            rest += f" Without {option}={getattr(goal, option)}, all the wishes can be met."
    return InputError(f"{fault} The nearest that can be met is {', or '.join(ways)}.{rest}")


def _with(goal: Goal, option: str, value: Any) -> Goal:
    return replace(goal, **{option: value})


def _without(goal: Goal, wish: str) -> Goal:
    if wish == goal.wishes[0]:
        return replace(goal, tolerance=1, min_ratio=None)
    return _with(goal, wish, getattr(Goal, wish))


def _ways_out(goal: Goal, wishes: list[str], can_meet: Callable[[Goal], bool]) -> list[str]:
    """For each wish that can end the conflict alone, its nearest value, found by bisection."""
    ways = []
    for wish in wishes:
        loosest = WISH[wish].loosest
        if not isinstance(loosest, bool) and can_meet(_with(goal, wish, loosest)):
            met, unmet = round(loosest * STEPS), round(getattr(goal, wish) * STEPS)
            while abs(met - unmet) > 1:
                middle = (met + unmet) // 2
                if can_meet(_with(goal, wish, middle / STEPS)):
                    met = middle
                else:
                    unmet = middle
            ways.append(f"{wish}={met / STEPS:g}")
        elif can_meet(dropped := _without(goal, wish)):
            ways.append(f"{wish}={getattr(dropped, wish)}")
    return ways
