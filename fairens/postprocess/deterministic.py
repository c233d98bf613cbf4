"""Deterministic rules, whose every probability is 0 or 1.

When each group has a threshold of its own, a group's rates depend on that threshold alone, and
`_ThresholdSearch` finds the best ones by branch and bound. Any other rule is the linear program in
whole numbers, which has a time limit. Under confidence, each threshold has its own exact margin.
A budget, and every rate in whole numbers, has a fixed margin, which is raised until it covers the
rule that is found. Thresholds for the bands of a proxy, among many groups, get a local search.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from fairens.errors import InputError, note, option
from fairens.postprocess import confidence, criteria, program
from fairens.postprocess.goal import Goal
from fairens.postprocess.grid import Grid, Tally
from fairens.postprocess.rule import Rule

# Where a search gives up on proving that the best rule found is the best of all.
MOST_BRANCHES, MOST_NODES = 20_000, 200
MOST_ROUNDS = 20  # of raising the margins
MOST_UNKNOWNS = 1_500  # groups × cells × classes, beyond which many classes take minutes
# With more groups, an integer program over a proxy's bands can take minutes to find any rule.
MOST_GROUPS_IN_BANDS = 4
MOVES, PULL = 1_500, 40  # of the local search, set by trial: its length, and its weight on gaps
USEFUL = 0.5  # of what a rule gains over a constant answer when the groups may differ freely
SLACK = 1e-12
# The time for the integer programs of one fit, and for each that starts once that has run out.
SECONDS, LEAST_SECONDS = 15.0, 0.3


@dataclass
class _Clock:
    deadline: float
    has_run_out: bool = False


_clock: ContextVar[_Clock | None] = ContextVar("clock", default=None)


@contextmanager
def time_limit() -> Iterator[_Clock]:
    """Give all the searches of a block one time limit, and say so if it cut any of them short."""
    if clock := _clock.get():
        yield clock
        return
    token = _clock.set(clock := _Clock(time.monotonic() + SECONDS))
    try:
        yield clock
    finally:
        _clock.reset(token)
        if clock.has_run_out:
            note(
                f"The search for a deterministic rule stopped at its limit of {SECONDS:g} seconds. "
                f"Any rule that it gives meets the constraints, but a better one may exist, and "
                f"another run may differ. Fewer groups, or a randomized rule, take less time."
            )


@time_limit()
def best(gain: np.ndarray, tally: Tally, goal: Goal, grid: Grid) -> np.ndarray | None:
    """The best deterministic ``rule[group, cell, decision]`` found, if any meets the goal."""
    n_classes, gain = gain.shape[2], program.with_tie_break(gain, tally.counts, grid.unadjusted)
    if n_classes > 2 and gain.size > MOST_UNKNOWNS:
        raise InputError(
            f"{grid.n_groups} groups of {n_classes} classes are too many for "
            f"{option('chance', False)}. Allow randomization, or merge some groups or classes."
        )
    limits = criteria.limits(goal, n_classes)
    is_separable = grid.run and not grid.bands and sum(limit.pooled for limit in limits) <= 1
    search = _by_group if is_separable else _in_whole_numbers
    if grid.run and grid.bands and grid.n_groups > MOST_GROUPS_IN_BANDS:
        search = _by_local_search

    def margins_of(rule: np.ndarray) -> list[np.ndarray]:
        return [confidence.margin(limit, rule, tally, goal, grid) for limit in limits]

    def holds(rule: np.ndarray) -> bool:
        rows = rule.reshape(-1, n_classes)
        rates = [
            program.averages_of(limit, rows, tally.counts, grid.unadjusted) for limit in limits
        ]
        surpluses = _surpluses(goal, limits, rates, margins_of(rule))
        return all(surplus.min() >= -SLACK for surplus in surpluses)

    candidates = list(filter(holds, [np.eye(n_classes)[grid.unadjusted], *_constants(gain.shape)]))
    margins = [0 * margin for margin in margins_of(np.zeros(gain.shape))]
    for _ in range(MOST_ROUNDS if goal.confidence else 1):
        if (rule := search(gain, tally, goal, grid, limits, margins)) is None:
            break
        if holds(rule):
            candidates.insert(0, rule)
            break
        margins = list(map(np.maximum, margins, margins_of(rule)))
    return max(candidates, key=lambda rule: (gain * rule).sum(), default=None)


def nearest_useful(rule: Rule, attempt: Callable[[Goal], Rule | None]) -> Rule | None:
    """If a rule is little better than a constant answer, the useful one at the nearest limit."""
    goal, counts, name = rule.goal, rule.basis, rule.goal.constraints[0]
    gain = criteria.gains(counts, goal)
    constants = [
        (gain * constant).sum()
        for constant in _constants(gain.shape)
        if criteria.are_met(goal, counts, constant, rule.grid.unadjusted)
    ]

    def advantage(other: Rule | None) -> float:
        if other is None:
            return 0
        return (criteria.gains(other.basis, goal) * other.table).sum() - max(constants)

    if not constants:
        return None
    free = attempt(criteria.loosened(goal, name))
    enough = USEFUL * advantage(free) - SLACK
    if advantage(rule) >= enough:
        return None
    useful = [free]

    def will_do(other: Goal) -> bool:
        if advantage(candidate := attempt(other)) >= enough:
            useful.append(candidate)
            return True
        return False

    criteria.nearest(goal, name, will_do)
    return useful[-1]  # and not a new search, which a time limit could end differently


def _constants(shape: tuple[int, ...]) -> list[np.ndarray]:
    return [np.broadcast_to(decision, shape) for decision in np.eye(shape[-1])]


def _surpluses(goal: Goal, limits: list[criteria.Floor], rates: list, margins: list) -> Iterator:
    """What each constraint has to spare, for rates by (group, rate) as numbers or unknowns."""
    (ratio, tolerance), mix = goal.band, limits[0].mix
    terms, term_margin = rates[0] @ mix, margins[0] @ abs(mix)
    first, second = np.nonzero(1 - np.eye(len(term_margin)))
    yield (terms - term_margin)[second] + tolerance - ratio * (terms + term_margin)[first]
    for floor, rate, margin in zip(limits[1:], rates[1:], margins[1:], strict=True):
        yield rate - margin - floor.level


def _in_whole_numbers(
    gain: np.ndarray, tally: Tally, goal: Goal, grid: Grid, limits: list, margins: list
) -> np.ndarray | None:
    counts = tally.counts
    rule, constraints = program.unknowns(program.Shape.of(counts, goal, grid.run), boolean=True)
    rates = [cp.Variable(margin.shape) for margin in margins]  # which keep each pair's row short
    for limit, rate in zip(limits, rates, strict=True):
        constraints.append(rate == program.averages_of(limit, rule, counts, grid.unadjusted))
    constraints += [surplus >= 0 for surplus in _surpluses(goal, limits, rates, margins)]
    options = dict(mip_max_nodes=MOST_NODES, mip_rel_gap=0, mip_feasibility_tolerance=1e-9)
    stated = program.maximise_gain(rule, constraints)
    with time_limit() as clock:
        options["time_limit"] = max(clock.deadline - time.monotonic(), LEAST_SECONDS)
        solution = program.execute(stated, [], {"gain": 1e5 * gain}, solver=cp.HIGHS, **options)
        clock.has_run_out |= time.monotonic() > clock.deadline
    return None if solution is None else solution.reshape(gain.shape).round() + 0.0


def _by_local_search(
    gain: np.ndarray, tally: Tally, goal: Goal, grid: Grid, limits: list, margins: list
) -> np.ndarray | None:
    """A tabu search: move one band's threshold at a time, with a price on unmet constraints."""
    n_bands, (ratio, tolerance), mix = len(grid.cells), goal.band, limits[0].mix

    def by_band(table: np.ndarray) -> np.ndarray:
        """From (group, threshold, rate) to (group, rate, band, threshold)."""
        return table.swapaxes(1, 2).reshape(len(table), -1, n_bands, grid.width + 1).copy()

    gains = _by_threshold(np.moveaxis(gain, 2, 0), grid).sum(axis=0).reshape(n_bands, -1)
    tables = [by_band(_rates(limits[0], tally, grid) @ mix)]
    for floor in limits[1:]:
        table = by_band(_rates(floor, tally, grid))
        tables.append(table.sum(axis=0, keepdims=True) if floor.pooled else table)
    room = [margin[..., None, None] for margin in (margins[0] @ abs(mix), *margins[1:])]
    bands, random = np.arange(n_bands), np.random.default_rng(0)

    def after_each_move(picks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By (band, its new threshold): the gain, whether all is met, and how far off that is."""
        nows = [(table, table[..., bands, picks][..., None]) for table in (gains, *tables)]
        total, terms, *rates = (t + (now.sum(axis=-2, keepdims=True) - now) for t, now in nows)
        required = ratio * (terms + room[0]).max(axis=0) - tolerance
        agree = (required <= (terms - room[0]).min(axis=0)).all(axis=0)
        short = np.zeros(total.shape)
        for floor, rate, margin in zip(limits[1:], rates, room[1:], strict=True):
            short += (floor.level + margin - rate).clip(0).sum(axis=(0, 1))
        # Only the two extreme groups decide whether they agree. This draws the others in too.
        middle = terms.mean(axis=0)
        strays = abs(terms - middle) + room[0] - (tolerance + (1 - ratio) * middle) / 4
        return total, agree & (short == 0), short + PULL * (strays.clip(0) ** 2).sum(axis=(0, 1))

    def walk(picks: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
        """After each move, the best neighbour that meets the goal, and its gain."""
        rests_until, price = np.zeros(n_bands), 10.0
        for move in range(MOVES):
            total, is_met, distance = after_each_move(picks)
            if is_met.any():
                band, to = divmod(np.where(is_met, total, -np.inf).argmax(), grid.width + 1)
                yield total[band, to], np.where(bands == band, to, picks)
            worth = total - price * distance
            worth[bands, picks] = worth[rests_until > move] = -np.inf
            band, to = divmod(worth.argmax(), grid.width + 1)
            picks[band], rests_until[band] = to, move + random.integers(1, 5)
            price *= 1 / 1.03 if is_met[band, to] else 1.01
            if time.monotonic() > deadline:
                clock.has_run_out = True
                return

    with time_limit() as clock:  # It starts from each constant rule, in which the groups agree.
        deadline = max(clock.deadline, time.monotonic() + LEAST_SECONDS)
        met = [step for start in (0, grid.width) for step in walk(np.full(n_bands, start))]
    if not met:
        return None
    _, picks = max(met, key=lambda step: step[0])
    return np.broadcast_to(_thresholded(picks, grid).reshape(-1, 2), gain.shape)


def _thresholded(thresholds: np.ndarray, grid: Grid) -> np.ndarray:
    """The rule by (part, cell, decision). Threshold k refuses a part's k lowest cells."""
    return np.eye(2)[(np.arange(grid.width) >= thresholds[:, None]) * 1]


def _by_threshold(values: np.ndarray, grid: Grid) -> np.ndarray:
    """Add up ``values[refused or chosen, group, cell, ...]`` for each threshold of each band."""
    _, n_groups, _, *rest = values.shape
    if_refused, if_chosen = values.reshape(2, n_groups, -1, grid.width, *rest)
    switched = np.insert((if_refused - if_chosen).cumsum(axis=2), 0, 0, axis=2)
    return (if_chosen.sum(axis=2, keepdims=True) + switched).reshape(n_groups, -1, *rest)


def _values(limit: criteria.Floor, grid: Grid) -> np.ndarray:
    """What a constraint on two classes averages, by (refused or chosen, group, cell, rate)."""
    both = [limit.values(rule, grid.unadjusted) for rule in _constants((grid.unadjusted.size, 2))]
    return np.reshape(both, (2, *grid.unadjusted.shape, -1))


def _rates(limit: criteria.Floor, tally: Tally, grid: Grid) -> np.ndarray:
    """What each (group, threshold) adds to a constraint's rates."""
    share = limit.shares(tally.counts).reshape(*grid.unadjusted.shape, -1)
    return _by_threshold(share * _values(limit, grid), grid)


def _by_group(
    gain: np.ndarray, tally: Tally, goal: Goal, grid: Grid, limits: list, margins: list
) -> np.ndarray | None:
    """Tabulate what each (group, threshold) does, and search."""

    def own_margins(limit: criteria.Floor) -> np.ndarray:
        """`confidence.margin` for every threshold at once, by (group, threshold, rate)."""
        mean, squares = _rates(limit, tally, grid), limit.rows(tally.squares)
        if not goal.confidence:
            return np.zeros(mean.shape)
        value = _values(limit, grid)
        ones, first, second = (_by_threshold(squares * value**power, grid) for power in range(3))
        scatter = (second - 2 * mean * first + mean**2 * ones).clip(0)
        # A value is −1, 0 or 1, so counting the cells that have each gives the spread.
        low, zero, high = (_by_threshold((value == v) * 1, grid) > 0 for v in (-1, 0, 1))
        spread = np.where(low & high, 2, zero & (low | high))
        error = (spread > 0) * np.sqrt(scatter) / limit.rows(tally.counts).sum(axis=1)[:, None]
        by_group = (error.swapaxes(0, 1), spread.swapaxes(0, 1))
        return confidence.margin_for(limit, *by_group, tally, goal, grid).swapaxes(0, 1)

    gains = _by_threshold(np.moveaxis(gain, 2, 0), grid)
    allowed = np.insert(grid.used, 0, True, axis=1)
    is_own = np.arange(grid.width + 1) == (grid.unadjusted == 0).sum(axis=1, keepdims=True)
    refused, least_refused = np.zeros(gains.shape), 0
    for floor, margin in zip(limits[1:], margins[1:], strict=True):
        rates = _rates(floor, tally, grid)
        if floor.pooled:
            refused, least_refused = rates[..., 0], floor.level + margin.item() - SLACK / 2
        else:
            is_above = (rates - own_margins(floor) >= floor.level - SLACK / 2).all(axis=2)
            allowed &= is_above | (is_own & floor.relative)  # no change needs no margin
    (ratio, tolerance), mix = goal.band, limits[0].mix
    terms, term_margin = _rates(limits[0], tally, grid) @ mix, own_margins(limits[0]) @ abs(mix)
    lower_bound = terms - term_margin
    required = ratio * (terms + term_margin) - tolerance - SLACK / 2  # of every other group
    if grid.blind:  # there is one threshold for everybody, so try them all
        allowed = allowed.all(axis=0) & (refused.sum(axis=0) >= least_refused)
        for group, least in enumerate(required):
            allowed &= (least <= np.delete(lower_bound, group, axis=0)).all(axis=(0, 2))
        best = np.where(allowed, gains.sum(axis=0), -np.inf).argmax()
        thresholds = best.repeat(len(gain)) if allowed.any() else None
    else:
        group, threshold = np.nonzero(allowed)
        columns = (table[allowed] for table in (gains, refused, lower_bound, required))
        picks = _ThresholdSearch(len(gain), least_refused, group, *columns).search()
        thresholds = None if picks is None else threshold[picks]
    return None if thresholds is None else _thresholded(thresholds, grid)


class _Branch(NamedTuple):
    """Some thresholds, a bound on their gain, and picks that refuse enough rows and too few."""

    bound: float
    subset: np.ndarray
    regret: np.ndarray
    enough: np.ndarray
    short: np.ndarray


@dataclass(frozen=True, eq=False)
class _ThresholdSearch:
    """Pick a threshold for each group, to gain the most. The arrays have a row for each threshold.

    A ``subset`` lists the rows that are still in the running.

    Attributes:
        gain: What the threshold adds to the objective.
        refused: The share of all rows that it refuses. To meet a budget, the picks' shares must
            add up to ``least_refused``.
        lower_bound: Each compared term under the threshold, less its margin.
        required: What each term's lower bound must reach in every other group, if this one is
            picked. That is the term's upper bound less the tolerance, or times the ratio.
    """

    n_groups: int
    least_refused: float
    group: np.ndarray
    gain: np.ndarray
    refused: np.ndarray
    lower_bound: np.ndarray
    required: np.ndarray

    def search(self) -> np.ndarray | None:
        """Go depth first, and drop whatever cannot beat the best picks so far."""
        picks, most, stack = None, -np.inf, self._branches([np.arange(len(self.group))])
        others = 1 - np.eye(self.n_groups)[..., None]
        for _ in range(MOST_BRANCHES):
            if not stack:
                break
            bound, subset, regret, enough, short = stack.pop()
            if bound <= most:
                continue
            clash = (self.required[enough, None] - self.lower_bound[enough]) * others
            if clash.max() <= 0 and self.gain[enough].sum() > most:
                picks, most = enough, self.gain[enough].sum() + 1e-15
            subset = subset[bound - regret > most]
            if clash.max() > 0:
                group, other, term = np.unravel_index(clash.argmax(), clash.shape)
                stack += self._branches(self._apart(subset, enough[group], enough[other], term))
            elif (extra := self.refused[enough] - self.refused[short]).any():
                rest = self.group[subset] != extra.argmax()
                less = self.refused[subset] <= self.refused[short[extra.argmax()]]
                stack += self._branches([subset[rest | less], subset[rest | ~less]])
        return picks

    def _apart(self, subset: np.ndarray, one: Any, other: Any, term: np.intp) -> list[np.ndarray]:
        """Two sets that hold every rule between them, and separate two thresholds that clash."""
        needed, reached = self.required[one, term], self.lower_bound[other, term]
        middle = min((needed + reached) / 2, np.nextafter(needed, -np.inf))
        modest = self.required[subset, term] <= middle
        if self.required[other, term] <= middle:  # no group requires more, or all reach more
            return [subset[modest], subset[~modest | (self.lower_bound[subset, term] > middle)]]
        # With a wide margin, a threshold clashes with itself.
        rest = self.group[subset] != self.group[one]
        return [subset[rest | modest], subset[rest | ~modest]]

    def _branches(self, sets: list[np.ndarray]) -> list[_Branch]:
        """Those that may hold a rule, with the most promising last."""
        priced = (
            self._priced(subset) for subset in map(self._agreeable, sets) if subset is not None
        )
        return sorted(filter(None, priced), key=lambda branch: branch.bound)

    def _agreeable(self, subset: np.ndarray) -> np.ndarray | None:
        """Drop the thresholds that clash with all of some other group's, until few more go."""
        itself, before = np.eye(self.n_groups, dtype=bool)[..., None], np.inf
        while True:
            group = self.group[subset]
            starts = group.searchsorted(np.arange(self.n_groups + 1))
            if not np.diff(starts).all():
                return None
            if len(subset) > 0.98 * before:
                return subset
            lower_bound, required = self.lower_bound[subset], self.required[subset]
            highest = np.maximum.reduceat(lower_bound, starts[:-1])
            mildest = np.minimum.reduceat(required, starts[:-1])
            others_reach = np.where(itself, np.inf, highest).min(axis=1)
            others_require = np.where(itself, -np.inf, mildest).max(axis=1)
            fits = (required <= others_reach[group]) & (lower_bound >= others_require[group])
            subset, before = subset[fits.all(axis=1)], len(subset)

    def _priced(self, subset: np.ndarray) -> _Branch | None:
        """Bound their gain by the price (a Lagrange multiplier) that just meets the budget."""
        group, gain, refused = (self.group[subset], self.gain[subset], self.refused[subset])
        starts = group.searchsorted(np.arange(self.n_groups))

        def pick(value: np.ndarray) -> np.ndarray:
            tops = np.flatnonzero(value == np.maximum.reduceat(value, starts)[group])
            return tops[tops.searchsorted(starts)]

        value, price = gain, 0.0
        picks = enough = short = pick(value)
        if refused[short].sum() < self.least_refused:
            if refused[enough := pick(refused)].sum() < self.least_refused:
                return None
            while True:  # at the price where the two gain the same, look for better picks
                lost = (gain[short] - gain[enough]).sum()
                price = lost / (refused[enough] - refused[short]).sum()
                picks = pick(value := gain + price * refused)
                if value[picks].sum() <= value[enough].sum() + 1e-14 * (1 + abs(price)):
                    break
                is_enough = refused[picks].sum() >= self.least_refused
                enough, short = (picks, short) if is_enough else (enough, picks)
        bound, regret = value[picks].sum() - price * self.least_refused, value[picks][group] - value
        return _Branch(bound, subset, regret, subset[enough], subset[short])
