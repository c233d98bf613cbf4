"""A goal's wishes as floors under some rates, whether a rule keeps them, and why none can."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fairens.errors import InputError, option
from fairens.postprocess import criteria
from fairens.postprocess.goal import WISH, Goal

STEPS = 10_000  # the nearest value that can be met is found to four decimals
ROUNDING = 1e-6  # how far a rate may miss its promise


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


class Reached(NamedTuple):
    """The worst group's level in a wish's own terms, which is NaN if a rate has no rows."""

    level: float
    kept: bool


def compared(goal: Goal, n_classes: int) -> Floor:
    """The rates that the first wish compares between groups, in the form of a floor."""
    among, decision, _ = criteria.terms(goal.criterion, n_classes)
    return Floor(goal.wishes[0], among, decision, 0)


def floors(goal: Goal, n_classes: int) -> list[Floor]:
    """Spell out a goal's other wishes."""
    limits = []
    for name in goal.wishes[1:]:
        wish = WISH[name]
        among, decision, _ = criteria.terms(wish.limits, n_classes)
        level = 0 if wish.relative else getattr(goal, name)
        if wish.at_most:  # a floor under the other decision
            decision, level = 1 - decision, 0 if wish.relative else 1 - level
        limits.append(Floor(name, among, decision, level, wish.pooled, wish.relative))
    return limits


def reached(goal: Goal, before: np.ndarray, after: np.ndarray) -> dict[str, Reached]:
    """Each wish, recomputed from the model's confusion array and the rule's, with no solver."""
    if goal.min_ratio is None:
        level = float(criteria.gap(after, goal.criterion))
        excess = level - goal.tolerance
    else:
        level = float(criteria.lowest_ratio(after, goal.criterion))
        rates = criteria.compared_rates(after, goal.criterion)
        excess = (goal.min_ratio * rates.max(axis=0) - rates).max()
    levels = {goal.wishes[0]: Reached(level, bool(excess <= ROUNDING))}
    for name in goal.wishes[1:]:
        wish, both = WISH[name], np.array([before, after])
        both = both.sum(axis=1, keepdims=True) if wish.pooled else both
        own, rates = criteria.compared_rates(both, str(wish.limits))
        rates, limit = (rates - own, 0) if wish.relative else (rates, getattr(goal, name))
        level = float(rates.max() if wish.at_most else rates.min())
        excess = level - limit if wish.at_most else limit - level
        levels[name] = Reached(level, bool(excess <= ROUNDING))
    return levels


def are_met(goal: Goal, counts: np.ndarray, rule: np.ndarray, unadjusted: np.ndarray) -> bool:
    """Whether ``rule[group, cell, decision]`` is a rule, and keeps every wish on these counts."""
    before = counts @ np.eye(counts.shape[1])[unadjusted]
    is_rule = (rule >= 0).all() and np.allclose(rule.sum(axis=-1), 1)
    return bool(is_rule) and all(r.kept for r in reached(goal, before, counts @ rule).values())


def conflict(goal: Goal, can_meet: Callable[[Goal], bool]) -> InputError:
    """The error for a goal that no rule meets: a smallest set of wishes at fault, and ways out."""
    core, clashing = goal, []
    for wish in goal.wishes:
        if can_meet(loosened(core, wish)):
            clashing.append(wish)
        else:
            core = loosened(core, wish)
    if not clashing:
        return InputError(
            "The solver gave no rule that keeps its promises, however loose they are."
        )
    alone, rest = [wish for wish in clashing if can_meet(loosened(goal, wish))], ""
    start = goal
    if not alone:
        start, alone, rest = core, clashing, " The remaining wishes will need loosening too."
    ways = ", or ".join(stated(nearest(start, wish, can_meet), wish) for wish in alone)
    named = " and ".join(stated(goal, wish) for wish in clashing)
    fault = f"These wishes conflict: {named}." if clashing[1:] else f"No rule can meet {named}."
    for name in ("confidence", "blind", "chance", "shrink"):
        plain = replace(goal, **{name: getattr(Goal, name)})
        if plain != goal and can_meet(plain):
            rest += f" Without {stated(goal, name)}, all the wishes can be met."
    return InputError(f"{fault} The nearest that can be met is {ways}.{rest}")


def loosened(goal: Goal, wish: str, value: Any = None) -> Goal:
    """The goal with a wish at another value: by default, the one that asks for the least."""
    changes: dict[str, Any] = {wish: WISH[wish].loosest if value is None else value}
    return replace(goal, **changes)


def nearest(goal: Goal, wish: str, will_do: Callable[[Goal], bool]) -> Goal:
    """Loosen a wish until the goal will do, by bisection. Its loosest value must."""
    if isinstance(WISH[wish].loosest, bool):
        return loosened(goal, wish)
    met, unmet = round(WISH[wish].loosest * STEPS), round(getattr(goal, wish) * STEPS)
    while abs(met - unmet) > 1:
        middle = (met + unmet) // 2
        if will_do(loosened(goal, wish, middle / STEPS)):
            met = middle
        else:
            unmet = middle
    return loosened(goal, wish, met / STEPS)


def stated(goal: Goal, name: str) -> str:
    """An option with its value, as the user would write it."""
    return option(name, np.asarray(getattr(goal, name)).item())
