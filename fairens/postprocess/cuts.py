"""Rules without chance, whose every probability is 0 or 1.

When each group has a cut of its own, a group's rates depend on that cut alone, and `_Cuts` finds
the best ones by branch and bound. Any other rule is the linear program in whole numbers. Under
confidence, each rate has a fixed margin, which is raised until it covers the rule that is found.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from fairens.errors import InputError, option
from fairens.postprocess import confidence, criteria, program, wishes
from fairens.postprocess.goal import Goal
from fairens.postprocess.grid import Grid, Tally
from fairens.postprocess.rule import Rule

# Where a search gives up on proving that the best rule found is the best of all.
MOST_BRANCHES, MOST_NODES = 20_000, 200
MOST_ROUNDS = 20  # of raising the margins
MOST_UNKNOWNS = 1_500  # groups × cells × classes, beyond which many classes take minutes
USEFUL = 0.5  # of what a rule gains over a constant answer when the groups may differ freely
SLACK = 1e-12


def best(gain: np.ndarray, tally: Tally, goal: Goal, grid: Grid) -> np.ndarray | None:
    """The best ``rule[group, cell, decision]`` found without chance, if any meets the wishes."""
    n_classes, gain = gain.shape[2], program.with_tie_break(gain, tally.counts, grid.unadjusted)
    if n_classes > 2 and gain.size > MOST_UNKNOWNS:
        raise InputError(
            f"{grid.n_groups} groups of {n_classes} classes are too many for "
            f"{option('chance', False)}. Allow chance, or merge some groups or classes."
        )
    limits = [wishes.compared(goal, n_classes), *wishes.floors(goal, n_classes)]
    is_separable = grid.run and not grid.bands and sum(limit.pooled for limit in limits) <= 1
    search = _by_group if is_separable else _in_whole_numbers

    def margins_of(rule: np.ndarray) -> list[np.ndarray]:
        return [confidence.margin(limit, rule, tally, goal, grid) for limit in limits]

    def holds(rule: np.ndarray) -> bool:
        rows = rule.reshape(-1, n_classes)
        rates = [
            program.averages_of(limit, rows, tally.counts, grid.unadjusted) for limit in limits
        ]
        surpluses = _surpluses(goal, limits, rates, margins_of(rule))
        return all(surplus.min() >= -SLACK for surplus in surpluses)

    found = list(filter(holds, [np.eye(n_classes)[grid.unadjusted], *_constants(gain.shape)]))
    margins = [0 * margin for margin in margins_of(np.zeros(gain.shape))]
    for _ in range(MOST_ROUNDS if goal.confidence else 1):
        if (rule := search(gain, tally.counts, goal, grid, limits, margins)) is None:
            break
        if holds(rule):
            found.insert(0, rule)
            break
        margins = list(map(np.maximum, margins, margins_of(rule)))
    return max(found, key=lambda rule: (gain * rule).sum(), default=None)


def nearest_useful(rule: Rule, attempt: Callable[[Goal], Rule | None]) -> Rule | None:
    """If a rule is little better than a constant answer, the useful one at the nearest limit."""
    goal, counts, wish = rule.goal, rule.basis, rule.goal.wishes[0]
    gain = criteria.gains(counts, goal)
    constants = [
        (gain * constant).sum()
        for constant in _constants(gain.shape)
        if wishes.are_met(goal, counts, constant, rule.grid.unadjusted)
    ]

    def advantage(other: Rule | None) -> float:
        if other is None:
            return 0
        return (criteria.gains(other.basis, goal) * other.table).sum() - max(constants)

    if not constants:
        return None
    enough = USEFUL * advantage(attempt(wishes.loosened(goal, wish))) - SLACK
    if advantage(rule) >= enough:
        return None
    return attempt(wishes.nearest(goal, wish, lambda other: advantage(attempt(other)) >= enough))


def _constants(shape: tuple[int, ...]) -> list[np.ndarray]:
    return [np.broadcast_to(decision, shape) for decision in np.eye(shape[2])]


def _surpluses(goal: Goal, limits: list[wishes.Floor], rates: list, margins: list) -> Iterator:
    """What each wish has to spare, for rates by (group, rate) that are numbers or unknowns."""
    (ratio, tolerance), mix = (
        goal.band,
        criteria.terms(goal.criterion, limits[0].among.shape[1]).mix,
    )
    terms, reach = rates[0] @ mix, margins[0] @ abs(mix)
    first, second = np.nonzero(1 - np.eye(len(reach)))
    yield (terms - reach)[second] + tolerance - ratio * (terms + reach)[first]
    for floor, rate, margin in zip(limits[1:], rates[1:], margins[1:], strict=True):
        yield rate - margin - floor.level


def _in_whole_numbers(
    gain: np.ndarray, counts: np.ndarray, goal: Goal, grid: Grid, limits: list, margins: list
) -> np.ndarray | None:
    rule, constraints = program.unknowns(program.Shape.of(counts, goal, grid.run), boolean=True)
    rates = [cp.Variable(margin.shape) for margin in margins]  # which keep each pair's row short
    for limit, rate in zip(limits, rates, strict=True):
        constraints.append(rate == program.averages_of(limit, rule, counts, grid.unadjusted))
    constraints += [surplus >= 0 for surplus in _surpluses(goal, limits, rates, margins)]
    options = dict(mip_max_nodes=MOST_NODES, mip_rel_gap=0, mip_feasibility_tolerance=1e-9)
    stated = program.maximise_gain(rule, constraints)
    found = program.execute(stated, [], {"gain": 1e5 * gain}, solver=cp.HIGHS, **options)
    return None if found is None else found.reshape(gain.shape).round() + 0.0


def _by_group(
    gain: np.ndarray, counts: np.ndarray, goal: Goal, grid: Grid, limits: list, margins: list
) -> np.ndarray | None:
    """Tabulate what each (group, cut) does, and search. Cut k refuses the lowest k cells."""

    def by_cut(refused: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        switched = np.insert((refused - chosen).cumsum(axis=1), 0, 0, axis=1)
        return chosen.sum(axis=1, keepdims=True) + switched

    def rates(limit: wishes.Floor) -> np.ndarray:
        rows = limit.rows(counts)
        share = (rows / rows.sum(axis=1, keepdims=True)).reshape(*gain.shape[:2], -1)
        rules = (rule.reshape(-1, 2) for rule in _constants(gain.shape))
        return by_cut(
            *(share * limit.values(r, grid.unadjusted).reshape(share.shape) for r in rules)
        )

    worth = by_cut(gain[..., 0], gain[..., 1])
    allowed = grid.by_group([np.ones(length, bool) for length in grid.lengths])
    allowed = np.insert(allowed, 0, True, axis=1)
    is_own = np.arange(grid.width + 1) == (grid.unadjusted == 0).sum(axis=1, keepdims=True)
    supply, demand = np.zeros(worth.shape), 0
    for floor, margin in zip(limits[1:], margins[1:], strict=True):
        if floor.pooled:
            supply, demand = rates(floor)[..., 0], floor.level + margin.item() - SLACK / 2
        else:
            is_above = (rates(floor) - margin[:, None] >= floor.level - SLACK / 2).all(axis=2)
            allowed &= is_above | (is_own & floor.relative)  # no change needs no margin
    (ratio, tolerance), mix = goal.band, criteria.terms(goal.criterion, 2).mix
    terms, reach = rates(limits[0]) @ mix, (margins[0] @ abs(mix))[:, None]
    offers, asks = terms - reach, ratio * (terms + reach) - tolerance - SLACK / 2
    if grid.blind:  # there is one cut for everybody, so try them all
        allowed = allowed.all(axis=0) & (supply.sum(axis=0) >= demand)
        for group, asked in enumerate(asks):
            allowed &= (asked <= np.delete(offers, group, axis=0)).all(axis=(0, 2))
        best = np.where(allowed, worth.sum(axis=0), -np.inf).argmax()
        cuts = best.repeat(len(counts)) if allowed.any() else None
    else:
        group, cut = np.nonzero(allowed)
        columns = (table[allowed] for table in (worth, supply, offers, asks))
        picks = _Cuts(len(counts), demand, group, *columns).search()
        cuts = None if picks is None else cut[picks]
    return None if cuts is None else np.eye(2)[(np.arange(grid.width) >= cuts[:, None]) * 1]


class _Branch(NamedTuple):
    """Some cuts, the most that they can be worth, and the picks on either side of the demand."""

    bound: float
    cuts: np.ndarray
    regret: np.ndarray
    enough: np.ndarray
    short: np.ndarray


@dataclass(frozen=True, eq=False)
class _Cuts:
    """Pick a cut for each group, to be worth the most. The arrays have a row for each cut.

    In each term, what one group offers must be at least what any other asks. And the groups'
    supplies must add up to the demand: a budget is a demand for refusals.
    """

    n_groups: int
    demand: float
    group: np.ndarray
    worth: np.ndarray
    supply: np.ndarray
    offers: np.ndarray
    asks: np.ndarray

    def search(self) -> np.ndarray | None:
        """Go depth first, and drop whatever cannot beat the best picks so far."""
        found, most, stack = None, -np.inf, self._branches([np.arange(len(self.group))])
        others = 1 - np.eye(self.n_groups)[..., None]
        for _ in range(MOST_BRANCHES):
            if not stack:
                break
            bound, cuts, regret, enough, short = stack.pop()
            if bound <= most:
                continue
            clash = (self.asks[enough, None] - self.offers[enough]) * others
            if clash.max() <= 0 and self.worth[enough].sum() > most:
                found, most = enough, self.worth[enough].sum() + 1e-15
            cuts = cuts[bound - regret > most]
            if clash.max() > 0:
                group, other, term = np.unravel_index(clash.argmax(), clash.shape)
                stack += self._branches(self._apart(cuts, enough[group], enough[other], term))
            elif (extra := self.supply[enough] - self.supply[short]).any():
                rest = self.group[cuts] != extra.argmax()
                less = self.supply[cuts] <= self.supply[short[extra.argmax()]]
                stack += self._branches([cuts[rest | less], cuts[rest | ~less]])
        return found

    def _apart(self, cuts: np.ndarray, one: Any, other: Any, term: np.intp) -> list[np.ndarray]:
        """Two sets that hold every rule between them, but never both of two cuts that clash."""
        asked, offered = self.asks[one, term], self.offers[other, term]
        middle = min((asked + offered) / 2, np.nextafter(asked, -np.inf))
        modest = self.asks[cuts, term] <= middle
        if self.asks[other, term] <= middle:  # either no group asks for more, or all offer more
            return [cuts[modest], cuts[~modest | (self.offers[cuts, term] > middle)]]
        rest = self.group[cuts] != self.group[one]  # a wide margin may ask more than it offers
        return [cuts[rest | modest], cuts[rest | ~modest]]

    def _branches(self, sets: list[np.ndarray]) -> list[_Branch]:
        """Those that may hold a rule, with the most promising last."""
        priced = (self._priced(cuts) for cuts in map(self._agreeable, sets) if cuts is not None)
        return sorted(filter(None, priced), key=lambda branch: branch.bound)

    def _agreeable(self, cuts: np.ndarray) -> np.ndarray | None:
        """Drop the cuts that no cut of some other group can go with, until few more go."""
        itself, before = np.eye(self.n_groups, dtype=bool)[..., None], np.inf
        while True:
            group, offers, asks = self.group[cuts], self.offers[cuts], self.asks[cuts]
            starts = group.searchsorted(np.arange(self.n_groups + 1))
            if not np.diff(starts).all():
                return None
            if len(cuts) > 0.98 * before:
                return cuts
            offered = np.where(itself, np.inf, np.maximum.reduceat(offers, starts[:-1])).min(axis=1)
            asked = np.where(itself, -np.inf, np.minimum.reduceat(asks, starts[:-1])).max(axis=1)
            fits = (asks <= offered[group]) & (offers >= asked[group])
            cuts, before = cuts[fits.all(axis=1)], len(cuts)

    def _priced(self, cuts: np.ndarray) -> _Branch | None:
        """Bound their worth by putting a price on supply, at which the demand is just met."""
        group, worth, supply = self.group[cuts], self.worth[cuts], self.supply[cuts]
        starts = group.searchsorted(np.arange(self.n_groups))

        def pick(value: np.ndarray) -> np.ndarray:
            tops = np.flatnonzero(value == np.maximum.reduceat(value, starts)[group])
            return tops[tops.searchsorted(starts)]

        value, price = worth, 0.0
        picks = enough = short = pick(value)
        if supply[short].sum() < self.demand:
            if supply[enough := pick(supply)].sum() < self.demand:
                return None
            while True:  # at the price where the two are worth the same, look for better picks
                price = (worth[short] - worth[enough]).sum() / (
                    supply[enough] - supply[short]
                ).sum()
                picks = pick(value := worth + price * supply)
                if value[picks].sum() <= value[enough].sum() + 1e-14 * (1 + abs(price)):
                    break
                is_enough = supply[picks].sum() >= self.demand
                enough, short = (picks, short) if is_enough else (enough, picks)
        bound, regret = value[picks].sum() - price * self.demand, value[picks][group] - value
        return _Branch(bound, cuts, regret, cuts[enough], cuts[short])
