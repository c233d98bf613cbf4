"""Guarantees that hold on new data: the linear program, with a margin for sampling error.

A rate is the mean of ``rule[cell, decision]`` over some rows, so its standard error is a norm of
the rule. For every term and pair of groups, the constraint

    |gap| + z × standard error ≤ tolerance

is then a second-order cone, and the solver can buy room by randomising where that costs least.
A ratio and each floor get such a margin too, and the constraints share the risk equally.

This is a normal approximation, not a proof. The distribution-free bound is a proof. Its margin
is ``radius × spread`` for each of the two groups, where the *spread* is how far the probability
of a decision varies over the group's cells.
"""

import warnings
from functools import lru_cache
from itertools import compress
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import ndtri

from fairens.errors import Note, listed
from fairens.postprocess import criteria, program
from fairens.postprocess.goal import Goal
from fairens.postprocess.grid import Grid, Tally
from fairens.postprocess.rule import Rule

# The rule is chosen on the rows that measure it, which flatters its gaps: the more so, the fewer
# rows there are for each free number of a label rule. With this many, only half the risk is spent.
# The figure was set by simulation. A group-unaware rule has such numbers in every band of its
# proxy, and divides the risk among them.
HALF_TRUSTED = 30

# A rule is near-constant if it follows the predictions less than this, relative to the plain rule.
NEAR_CONSTANT = 1 / 3


class SmallSampleWarning(Note):
    """The `Note` that there are too few rows for ``confidence``, so the rule is nearly constant.

    Its message names the group that limits the rule, and says about how many rows are needed.

    Examples:
        >>> import fairens, warnings
        >>> y, group = [0, 1, 1, 0, 1, 0, 0, 1], list("aaaabbbb")
        >>> rule = fairens.LabelPostProcessor(confidence=0.95, as_is=True)
        >>> with warnings.catch_warnings(action="error", category=fairens.SmallSampleWarning):
        ...     rule.fit(y, y, sensitive_features=group)
        Traceback (most recent call last):
        fairens.postprocess.confidence.SmallSampleWarning: Too few rows for tolerance 0.05 ...
    """


@lru_cache(maxsize=32)
def _program(shape: program.Shape, bound: str) -> program.Program:
    terms = shape.terms
    rule, constraints = program.unknowns(shape)
    rates = program.compared_rates(rule, shape)
    decided, position = np.unique(terms.decision, return_inverse=True)
    spread = _spread(rule[:, decided], shape.n_groups, constraints)[:, position]
    reach = cp.multiply(cp.Parameter(rates.shape, name="radius"), spread)

    # Variables of their own keep the pairs' constraints short.
    rate = cp.Variable(rates.shape)
    constraints.append(rate == rates)
    if bound == "normal":
        weight = cp.Parameter((rule.shape[0], len(terms.mix)), name="weight")
        error = _standard_error(rule[:, terms.decision], rate, weight, constraints)
    else:
        error = cp.Variable(rates.shape)
    constraints.append(error >= reach)

    first, second = _pairs(shape.n_groups, shape.ratio)
    gaps = (shape.ratio * rate[first] - rate[second]) @ terms.mix
    room = cp.Parameter(name="tolerance") - (cp.abs(gaps) if shape.ratio == 1 else gaps)
    sides = shape.ratio * error[first], error[second]
    if bound == "distribution_free":
        constraints.append((sides[0] + sides[1]) @ abs(terms.mix) <= room)
        return program.maximise_gain(rule, constraints)

    # The rates that make up each term come from different rows, so their variances add.
    sources = np.nonzero(terms.mix.T)[1].reshape(len(terms.mix), -1).T
    errors = [cp.vec(side[:, s], "F") for side in sides for s in sources]
    margin = cp.Variable(gaps.shape)
    scaled = cp.multiply(cp.Parameter(gaps.shape, name="1/z"), margin) / terms.mix.max()
    constraints += [cp.SOC(cp.vec(scaled, "F"), cp.vstack(errors)), margin <= room]
    return program.maximise_gain(rule, constraints)


def solve(gain: np.ndarray, tally: Tally, goal: Goal, grid: Grid) -> np.ndarray | None:
    """Maximise ``gain`` under constraints that hold in the population; or return None."""
    counts, n_classes = tally.counts, tally.counts.shape[1]
    compared, *floors = criteria.limits(goal, n_classes)
    share, sizes = compared.shares(counts), compared.sizes(tally)
    # A fraction of a row breaks ties.
    keep = 1e-3 * tally.row_weight / counts.sum() * np.eye(n_classes)[grid.unadjusted]
    data = {"gain": 100 * (gain + keep), "share": share, "tolerance": goal.band[1]}
    if goal.bound == "normal":
        z = _critical_values(sizes, goal, grid, n_classes)[0]
        # Where few rows disagree, the plain standard error is too small. So add imaginary rows, z²
        # to each gap (Agresti and Caffo), and never go below the error Wilson gives a rate of 0.
        extra = z.min() ** 2 * compared.mix.max() / 2
        imaginary, padded = extra * _extremes(counts, compared, grid), sizes[:, None] + extra
        both = np.array([share, compared.shares(tally.squares)]) * sizes[:, None]
        share, scatter = (both + imaginary) / (both + imaginary).sum(axis=2, keepdims=True)
        data |= {"1/z": 1 / z, "share": share, "weight": np.sqrt(scatter / padded)}
        data["radius"] = z.min() / (sizes + z.min() ** 2)
    else:
        data["radius"] = np.minimum(_radius(sizes, goal, n_classes), 1)
    stated, further = _program(program.Shape.of(counts, goal, grid.run), goal.bound), []
    for floor in floors:
        further += _above(floor, stated.rule, tally, goal, grid)
    # Of Clarabel's factorisations, this one is single-threaded, and much the quickest here.
    rule = program.execute(stated, further, data, solver=cp.CLARABEL, direct_solve_method="qdldl")
    if rule is None:
        return None
    return program.tidy(rule.reshape(gain.shape).round(6), crumb=min(1e-4, goal.limit / 1000))


def margin(floor: criteria.Floor, rule: np.ndarray, tally: Tally, goal: Goal, grid: Grid) -> Any:
    """What a given rule's shares must have to spare, by (group, rate), as in `_above`."""
    rows, squares = floor.rows(tally.counts), floor.rows(tally.squares)
    values = floor.values(rule.reshape(-1, rule.shape[2]), grid.unadjusted).reshape(rows.shape)
    if not goal.confidence:
        return np.zeros(rows[:, 0].shape)
    deviations = values - np.average(values, axis=1, weights=rows, keepdims=True)
    error = np.sqrt((squares * deviations**2).sum(axis=1)) / rows.sum(axis=1)
    return margin_for(floor, error, np.ptp(values, axis=1), tally, goal, grid)


def margin_for(
    floor: criteria.Floor,
    error: np.ndarray,
    spread: np.ndarray,
    tally: Tally,
    goal: Goal,
    grid: Grid,
) -> np.ndarray:
    """The margin of shares that have these standard errors and spreads, by (..., group, rate).

    A gap's margin is split between its two groups, in proportion to their standard errors.
    """
    sizes, n_classes = floor.sizes(tally), tally.counts.shape[1]
    if goal.bound == "distribution_free":
        return _radius(sizes, goal, n_classes) * spread
    z = _floor_critical_values(sizes, goal, grid, n_classes)
    if floor.name == goal.constraints[0]:
        pairs, z = _pairs(len(sizes), goal.band[0]), np.zeros(sizes.shape)
        errors = goal.band[0] * sizes[pairs[0]] ** -0.5, sizes[pairs[1]] ** -0.5
        split = _critical_values(sizes, goal, grid, n_classes)[0] * np.hypot(*errors) / sum(errors)
        for side in pairs:
            np.maximum.at(z, side, split)
    skew = z / (sizes + z**2) / 2 * spread
    return z * (np.maximum(error, skew) + skew)


def warn_if_near_constant(rule: Rule) -> None:
    """Warn if some group's rule follows its predictions far less than the plain rule does."""
    goal, grid, counts = rule.goal, rule.grid, rule.tally.counts
    compared = criteria.limits(goal, rule.n_classes)[0]
    sizes = compared.sizes(rule.tally)
    if goal.bound == "normal":
        widest = np.multiply(*_critical_values(sizes, goal, grid, rule.n_classes)).max()
    else:
        widest = np.sort(_radius(sizes, goal, rule.n_classes), axis=0)[-2:].sum(axis=0).max()
    if widest <= goal.limit:
        return
    plain = program.optimum(criteria.gains(counts, goal), counts, goal, grid.unadjusted, grid.run)
    expected = 0 if plain is None else _response(plain, counts)
    flat = _response(rule.table, counts) < NEAR_CONSTANT * expected
    if not flat.any():
        return
    group, rate = divmod(int(sizes.argmin()), sizes.shape[1])
    rows = counts / rule.tally.row_weight
    by_class = rows[group].sum(axis=1)
    among = np.flatnonzero(compared.among[rate])
    rarest = int(among[by_class[among].argmin()])
    needed = float(f"{rows.sum() * (widest / goal.limit) ** 2:.2g}")
    name = compared.name
    warnings.warn(
        f"Too few rows for {name} {getattr(goal, name):g} with confidence {goal.confidence:g}: the "
        f"rule is nearly constant for {listed(compress(rule.groups, flat))}. The limit is group "
        f"{rule.groups[group]!r}, with {by_class.sum():,.0f} effective rows, "
        f"{by_class[rarest]:,.0f} of them of class {rule.classes[rarest]!r}. About {needed:,.0f} "
        f"effective rows in all would be needed, in the same proportions. (Weights and clusters "
        f"can make rows count for less.) Or loosen the {name}, or merge small groups.",
        SmallSampleWarning,
        stacklevel=4,
    )


def _above(
    floor: criteria.Floor, rule: cp.Expression, tally: Tally, goal: Goal, grid: Grid
) -> list[cp.Constraint]:
    """Keep the lower end of each share's interval, which is close to Wilson's, above its floor."""
    values, sizes = floor.values(rule, grid.unadjusted), floor.sizes(tally)
    z = _floor_critical_values(sizes, goal, grid, rule.shape[1])

    mean = cp.Variable(sizes.shape)
    averages = program.averages_of(floor, rule, tally.counts, grid.unadjusted)
    constraints: list[cp.Constraint] = [mean == averages]
    weight = np.sqrt(floor.shares(tally.squares) / sizes[:, None]).reshape(values.shape)
    error = _standard_error(values, mean, weight, constraints)
    skew = cp.multiply(z / (sizes + z**2) / 2, _spread(values, len(sizes), constraints))
    return [*constraints, error >= skew, mean - cp.multiply(z, error + skew) >= floor.level]


def _spread(values: cp.Expression, n_groups: int, constraints: list[cp.Constraint]) -> Any:
    """A bound on how far each column varies over each group's cells. It adds its constraints."""
    per_cell = np.arange(n_groups).repeat(values.shape[0] // n_groups)
    low, high = (cp.Variable((n_groups, values.shape[1])) for _ in range(2))
    constraints += [low[per_cell] <= values, values <= high[per_cell]]
    return high - low


def _standard_error(
    values: cp.Expression, mean: cp.Variable, weight: Any, constraints: list[cp.Constraint]
) -> cp.Variable:
    """A bound on the standard error of each (group, column) mean. It adds its constraint."""
    n_cells, error = values.shape[0] // mean.shape[0], cp.Variable(mean.shape)
    deviation = cp.multiply(weight, values - mean[np.arange(mean.shape[0]).repeat(n_cells)])
    # Each column of the stack is one norm.
    constraints.append(cp.SOC(cp.vec(error, "F"), cp.reshape(deviation, (n_cells, mean.size), "F")))
    return error


def _pairs(n_groups: int, ratio: float) -> tuple[np.ndarray, ...]:
    """The pairs of groups. A gap is alike both ways round, and a ratio is not."""
    return np.triu_indices(n_groups, 1) if ratio == 1 else np.nonzero(1 - np.eye(n_groups))


def _risk(goal: Goal) -> float:
    """The chance of failure that each constraint is allowed."""
    assert goal.confidence
    return (1 - goal.confidence) / len(goal.constraints)


def _trusted(rows: np.ndarray, grid: Grid, n_classes: int) -> np.ndarray:
    """The share of its risk that a rate on so many rows may spend. See `HALF_TRUSTED`."""
    n_parts = len(grid.cells) if grid.blind else 1
    return rows / (rows + HALF_TRUSTED * n_classes * (n_classes - 1)) / n_parts


def _floor_critical_values(sizes: np.ndarray, goal: Goal, grid: Grid, n_classes: int) -> np.ndarray:
    """For each (group, rate) of a floor, z. They share its risk equally."""
    return -ndtri(_risk(goal) * _trusted(sizes, grid, n_classes) / sizes.size)


def _critical_values(
    sizes: np.ndarray, goal: Goal, grid: Grid, n_classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each (pair, term): z, and the largest standard error that any rule could have.

    Bonferroni's inequality lets the risk be shared out in any way fixed in advance. The noisiest
    gaps limit the rule, so they get the most. Only the sizes decide this, never the predictions.
    """
    first, second = _pairs(len(sizes), goal.band[0])
    mix = criteria.terms_of(goal, n_classes).mix
    variance = (0.25 / sizes[first] + 0.25 / sizes[second]) @ mix**2
    risk = _risk(goal) * variance**2 / (variance**2).sum()
    rows = 1 / (1 / np.minimum(sizes[first], sizes[second]) @ abs(mix))
    tails = 2 if goal.band[0] == 1 else 1
    return -ndtri(_trusted(rows, grid, n_classes) * risk / tails), np.sqrt(variance)


def _radius(sizes: np.ndarray, goal: Goal, n_classes: int) -> np.ndarray:
    """How far each (group, rate) can be from the truth, per unit of spread, for all rules at once.

    Hoeffding's inequality, with a union over the sets of labels that a rule could favour. For a
    rule that rises with a binary score, the Dvoretzky–Kiefer–Wolfowitz inequality gives the same.
    """
    return np.sqrt(np.log((2.0**n_classes - 2) / (_risk(goal) / sizes.size)) / (2 * sizes))


def _response(rule: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """By group, the mean distance of a row's decision probabilities from the group's average."""
    share = (counts.sum(axis=1) / counts.sum(axis=(1, 2))[:, None])[..., None]
    average = (share * rule).sum(axis=1, keepdims=True)
    return (share * np.abs(rule - average)).sum(axis=(1, 2))


def _extremes(counts: np.ndarray, compared: criteria.Floor, grid: Grid) -> np.ndarray:
    """Where imaginary rows go, by (group, cell, rate): half for each decision, half against it."""
    _, n_classes, n_cells = counts.shape
    seen, cell = np.expand_dims(counts.any(axis=1), -1), np.arange(n_cells)[:, None] % grid.width
    if grid.run:
        against = seen & (cell == np.where(seen, cell, n_cells).min(axis=1, keepdims=True))
        towards = seen & (cell == np.where(seen, cell, 0).max(axis=1, keepdims=True))
    else:
        towards = seen & (cell == compared.decision)
        against = seen & (cell < n_classes) & ~towards
    sides = np.array([towards, against])
    return (sides / np.maximum(sides.sum(axis=2, keepdims=True), 1)).mean(axis=0)
