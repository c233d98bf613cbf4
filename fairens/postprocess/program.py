"""The one linear program behind every rule. Notebook 05 derives it, and notebook 09 extends it.

Each group's predictions are cut into *cells*: the predicted labels (Putzel and Lee), or ranges of
a score (Hardt et al.). The unknown is ``rule[group, cell, decision]``, the probability of each
decision for a row in that cell. The accuracy and every rate are linear in it, so the best fair
rule solves

    maximise    Σ gain[group, cell, decision] × rule[group, cell, decision]
    subject to  each cell's probabilities add up to 1, and
                floor[term] ≤ term[group] ≤ floor[term] + tolerance, for every group.

One band for each term bounds every pair of groups, without listing the pairs. Costs change the
gains, a budget or a floor adds a constraint, and a group-unaware rule is one table for all groups.
"""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from threading import Lock
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from fairens.errors import InputError
from fairens.postprocess import criteria
from fairens.postprocess.goal import Goal

# Leaving every prediction alone is worth this much accuracy: enough to break ties, and no more.
TIE_BREAK = 1e-8

_in_use = Lock()  # compiled programs are shared, so threads take turns
# cp.sum learns its shape by adding up uninitialised memory, which can make NumPy warn at random.
_quietly = np.errstate(invalid="ignore", over="ignore")


class Shape(NamedTuple):
    """All that a compiled program depends on. ``run`` is as in `Grid`."""

    n_groups: int
    n_classes: int
    n_cells: int
    run: int
    criterion: str
    ratio: float
    blind: bool
    mirrored: bool

    @classmethod
    def of(cls, counts: np.ndarray, goal: Goal, run: int) -> "Shape":
        n_groups, n_classes, n_cells = counts.shape
        about = (goal.criterion, goal.band[0], goal.blind, goal.is_mirrored(goal.constraints[0]))
        return cls(n_groups, n_classes, n_cells, run, *about)

    @property
    def terms(self) -> criteria.Terms:
        return criteria.terms(self.criterion, self.n_classes, self.mirrored)


class Program(NamedTuple):
    """A problem, and its rule with a row for each (group, cell)."""

    problem: cp.Problem
    rule: cp.Expression


@_quietly
def unknowns(shape: Shape, boolean: bool = False) -> tuple[cp.Expression, list[cp.Constraint]]:
    """The rule, with a row for each (group, cell), and what makes it a rule."""
    size = (shape.n_cells * (1 if shape.blind else shape.n_groups), shape.n_classes)
    free = cp.Variable(size, nonneg=not boolean, boolean=boolean)
    constraints: list[cp.Constraint] = [cp.sum(free, axis=1) == 1]
    if shape.run:  # within a part, a higher score never makes a positive decision less likely
        positive = cp.reshape(free[:, 1], (size[0] // shape.run, shape.run), order="C")
        constraints.append(positive[:, 1:] >= positive[:, :-1])
    return cp.vstack([free] * shape.n_groups) if shape.blind else free, constraints


def compared_rates(rule: cp.Expression, shape: Shape) -> cp.Expression:
    """The criterion's rates by group, with each cell's share of their rows as a parameter."""
    decision = shape.terms.decision
    share = cp.Parameter((rule.shape[0], len(decision)), name="share")
    return _by_group(shape.n_groups, rule.shape[0]) @ cp.multiply(share, rule[:, decision])


def averages_of(
    floor: criteria.Floor, rule: Any, counts: np.ndarray, unadjusted: np.ndarray
) -> Any:
    """A floor's shares by (group, rate), under a rule of numbers or unknowns."""
    values, shares = floor.values(rule, unadjusted), floor.shares(counts)
    multiply: Any = np.multiply if isinstance(rule, np.ndarray) else cp.multiply
    return _by_group(len(shares), values.shape[0]) @ multiply(shares.reshape(values.shape), values)


def _by_group(n_groups: int, n_rows: int) -> Any:
    """The matrix that adds up each group's rows."""
    return sparse.kron(sparse.eye(n_groups), np.ones((1, n_rows // n_groups)))


@_quietly
def maximise_gain(rule: cp.Expression, constraints: list[cp.Constraint]) -> Program:
    """The objective: each decision's probability, times what that decision gains."""
    gain = cp.Parameter(rule.shape, name="gain")
    return Program(cp.Problem(cp.Maximize(cp.sum(cp.multiply(gain, rule))), constraints), rule)


@lru_cache(maxsize=64)
def _program(shape: Shape) -> Program:
    """State the program for one size. The data are parameters, so it is compiled only once."""
    rule, constraints = unknowns(shape)
    band = _band(compared_rates(rule, shape), shape, cp.Parameter(name="tolerance"))
    return maximise_gain(rule, constraints + band)


def _band(rates: cp.Expression, shape: Shape, tolerance: Any) -> list[cp.Constraint]:
    terms = rates @ shape.terms.mix
    floor = np.ones((shape.n_groups, 1)) @ cp.Variable((1, terms.shape[1]))
    return [floor <= terms, shape.ratio * terms <= floor + tolerance]


def solve(
    counts: np.ndarray, *, criterion: str = "term_by_term", tolerance: float = 0.0, **options: Any
) -> np.ndarray:
    """Find the best ``rule[group, label, decision]`` for ``counts[group, true class, label]``.

    ``counts @ rule`` is then the expected confusion array. Of two classes, the second is the
    positive one. Among equally good rules, this is the one that changes the fewest predictions,
    so a label with no rows is left as it is.

    By default this is Putzel and Lee's exact program, for study and not for deploying. ``options``
    are a post-processor's ``loss``, ``budget``, ``min_ratio``, ``min_recall``, ``no_harm`` and
    ``blind``; and ``costs``, as a matrix.
    """
    counts, goal = np.asarray(counts, dtype=float), Goal(criterion, tolerance, **options)
    is_square = counts.ndim == 3 and counts.shape[1] == counts.shape[2]
    if not (is_square and np.isfinite(counts).all() and (counts >= 0).all()):
        raise InputError("counts must be numbers from 0 up, by (group, true class, label).")
    n_groups, n_classes, _ = counts.shape
    if np.shape(goal.costs) not in ((), (n_classes, n_classes)):
        raise InputError("solve takes costs as a square matrix.")
    if goal.confidence or goal.shrink or not goal.chance:
        raise InputError("confidence, shrink and chance=False need a post-processor, not solve.")
    criteria.check_defined(counts.sum(axis=2), goal, range(n_groups), range(n_classes))
    own, gain = np.tile(np.arange(n_classes), (n_groups, 1)), criteria.gains(counts, goal)

    def attempt(changed: Goal) -> np.ndarray | None:
        return optimum(gain, counts, changed, own, run=0)

    if (rule := attempt(goal)) is None:
        raise criteria.conflict(goal, lambda changed: attempt(changed) is not None)
    return rule


def optimum(
    gain: np.ndarray,
    counts: np.ndarray,
    goal: Goal,
    unadjusted: np.ndarray,
    run: int,
    also_fair_on: np.ndarray | None = None,
) -> np.ndarray | None:
    """The best rule for checked counts, verified on them, or None if no rule meets the constraints.

    The groups must agree in the counts ``also_fair_on`` as well, if there are any.
    """
    shape, (compared, *floors) = Shape.of(counts, goal, run), criteria.limits(goal, counts.shape[1])
    program, further = _program(shape), []
    if also_fair_on is not None:
        rates = averages_of(compared, program.rule, also_fair_on, unadjusted)
        further += _band(rates, shape, goal.band[1])
    for floor in floors:
        further.append(averages_of(floor, program.rule, counts, unadjusted) >= floor.level)

    # The gains are scaled up until the tie-break stands clear of the solver's tolerance.
    gain = 1e5 * with_tie_break(gain, counts, unadjusted)
    if run and goal.favourable_index is not None:  # so that reversed scores give the same rule
        gain += 1e3 * TIE_BREAK * _far_from_threshold(counts, unadjusted, run)
    data = {"gain": gain, "share": compared.shares(counts), "tolerance": goal.band[1]}
    exact = dict(presolve="off", primal_feasibility_tolerance=1e-9, dual_feasibility_tolerance=1e-9)
    if (rule := execute(program, further, data, solver=cp.HIGHS, **exact)) is None:
        return None
    rule = tidy(rule.reshape(gain.shape), crumb=1e-11)
    return rule if criteria.are_met(goal, counts, rule, unadjusted) else None


def with_tie_break(gain: np.ndarray, counts: np.ndarray, unadjusted: np.ndarray) -> np.ndarray:
    """Add a little to the gain of the model's own decision, even in an empty cell."""
    cell_size = counts.sum(axis=1)[..., None] / counts.sum()
    own = np.eye(counts.shape[1])[unadjusted]
    return gain + TIE_BREAK * np.where(cell_size, cell_size, 1e-4) * own


def _far_from_threshold(counts: np.ndarray, unadjusted: np.ndarray, run: int) -> np.ndarray:
    """A second tie-break: keep the model's decision, the more so the further from its threshold."""
    sizes = (counts.sum(axis=1) / counts.sum()).reshape(-1, run)
    refused = (sizes * (1 - unadjusted.reshape(-1, run))).sum(axis=1, keepdims=True)
    distance = abs(sizes.cumsum(axis=1) - sizes / 2 - refused)
    return (sizes * distance).reshape(*unadjusted.shape, 1) * np.eye(2)[unadjusted]


@_quietly
def execute(
    program: Program, further: list[cp.Constraint], data: dict[str, Any], **options: Any
) -> np.ndarray | None:
    """Give a program its data and any further constraints. Return the rule, if there is one."""
    problem = program.problem
    if further:
        problem = cp.Problem(problem.objective, problem.constraints + further)
    with _in_use, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")  # that is checked below
        parameters = problem.param_dict
        for name, parameter in parameters.items():
            parameter.value = np.asarray(data[name], float).reshape(parameter.shape)
        # Compiling for reuse takes memory quadratic in the data, so large programs do without.
        once = bool(further) or "share" not in parameters or parameters["share"].size > 4000
        # A warm start would make the answer depend on the problem solved before.
        run = partial(problem.solve, warm_start=False, ignore_dpp=once, **options)
        try:
            if problem.is_mixed_integer():
                _interruptibly(run)
            else:
                run()
        except (cp.SolverError, ValueError):  # it gave up, as on the very edge of what can be met
            return None
        if program.rule.value is None:
            return None
        # A solver that stopped early hands back its last guess, which may break any constraint.
        faults = (np.max(constraint.violation()) for constraint in problem.constraints)
        is_sound = problem.status == cp.OPTIMAL or all(f <= criteria.ROUNDING for f in faults)
        return np.array(program.rule.value) if is_sound else None


def _interruptibly(run: Callable[[], Any]) -> Any:
    """Wait for a solver in another thread, since Python hears no Ctrl-C during a call into one.

    The solver runs on to its time limit, and Python waits for that before it exits.
    """
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(_quietly(run)).result()
    finally:
        pool.shutdown(wait=False)


def tidy(rule: np.ndarray, crumb: float) -> np.ndarray:
    """Sweep away a solver's rounding errors, so that a certain decision has probability 1."""
    rule = np.where(rule > crumb, rule, 0.0)
    return rule / rule.sum(axis=-1, keepdims=True)
