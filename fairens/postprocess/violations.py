"""The statistical tests of a deployed rule on new rows: for violated constraints, and for drift.

Every constraint says that some weighted sums of rates stay within a bound, and is tested against
the new rows' own noise alone. Every pair of groups has its sums, so that a tiny group with an
extreme rate hides nothing, and Bonferroni's inequality shares the risk of a false alarm among them.

A test for drift compares a mean between the new rows and the fitted ones, whose counts the rule
keeps. There the fitted rows' noise counts too.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri

from fairens.core.counts import ratio
from fairens.errors import listed
from fairens.measure.task import FEW_ROWS, judged_classes
from fairens.postprocess import criteria, explanation
from fairens.postprocess.goal import CONSTRAINT, CRITERION
from fairens.postprocess.grid import Ranges
from fairens.postprocess.margins import Means, Sums
from fairens.postprocess.rule import Rule

Record = dict[str, Any]
FLATTERY = 2  # a rule is chosen to suit its fitted rows, so their variance counts this many times
NEGLIGIBLE = 0.01  # rows clear a constraint when they rule out any larger violation
_PLAINLY = 0.0005  # the risk of taking the rows with a label for a biased selection, wrongly


class Cases(NamedTuple):
    """Rows as a test sees them. A group or a label that is not known is −1.

    Attributes:
        cells: Each row's cell in the rule's counts.
        chances: The rule's probability of each decision.
        own: The model's own decision.
        squares: The squares of the weights, or for the fitted rows what their `Tally` holds.
        made: The decisions that were really made, if they are known.
    """

    groups: np.ndarray
    labels: np.ndarray
    cells: np.ndarray
    chances: np.ndarray
    own: np.ndarray
    weights: np.ndarray
    squares: np.ndarray
    clusters: np.ndarray | None = None
    made: np.ndarray | None = None

    @classmethod
    def fitted(cls, rule: Rule) -> Self:
        """A rule's fitted rows, with one case for all that are alike."""
        at = group, label, cell = np.nonzero(rule.tally.counts)
        chances, own = rule.table[group, cell], rule.grid.unadjusted[group, cell]
        weights, squares = (table[at] for table in rule.tally)
        return cls(group, label, cell, chances, own, weights, squares)

    @property
    def decided(self) -> np.ndarray:
        """The probabilities that are judged, which are 0 and 1 for decisions really made."""
        return self.chances if self.made is None else np.eye(self.chances.shape[1])[self.made]

    def take(self, chosen: np.ndarray) -> Self:
        columns: list[Any] = [None if column is None else column[chosen] for column in self]
        return type(self)(*columns)


def judge(rule: Rule, floor: criteria.Floor, cases: Cases, risk: float) -> Record:
    """Test a constraint. If it holds, it is called violated with at most this risk.

    The record also says whether the rows are ``lacking`` some labels or groups that it needs,
    whether they have ``cleared`` it, and whether they are worse than the fitted rows (``changed``).
    """
    needs_labels, needs_groups = not floor.among.all(), not floor.pooled
    if reason := _obstacle(rule, floor, cases):
        return dict(test=floor.name, verdict="not judged", unjudged=reason, lacking=True)
    now, before = _rates(rule, floor, cases), _rates(rule, floor, Cases.fitted(rule))
    sums, bound = _sums(rule, floor)
    excess = np.nan_to_num(now.total(sums) - bound - criteria.ROUNDING, nan=-np.inf)
    if CONSTRAINT[floor.name].limits:
        margin = now.margin(sums, risk / len(excess))
    else:
        margin = now.margin(sums, _risk_of_an_order(now, sums, excess, 2 * risk / len(excess)))
    surety = excess / np.nan_to_num(margin + 1e-12, nan=1)
    worst = int((surety if excess.max() > 0 else excess).argmax())
    verdict = "violated" if surety[worst] > 1 else "within noise" if surety[worst] > 0 else "holds"
    rise, noise = now.total(sums) - before.total(sums), before.margin(sums.opposite(), 0.025)
    record: Record = dict(test=floor.name, changed=rise[worst] > np.sqrt(FLATTERY) * noise[worst])

    if (is_few := now.size < FEW_ROWS).any():
        by_group = is_few.reshape(-1, len(floor.decision)).any(axis=1)
        whose = f" of {listed(rule.groups[i] for i in np.flatnonzero(by_group))}" * needs_groups
        worth = "" if cases.clusters is None else " independent"
        record["unjudged"] = f"a rate{whose} rests on under {FEW_ROWS}{worth} rows"
        if verdict != "violated" and is_few[sums.at].any(axis=1).all():
            verdict = "not judged"
    elif needs_labels or (needs_groups and rule.grid.blind):
        # Drift is seen in every row, and a few labels or groups are too weak to excuse it.
        record["cleared"] = (excess + now.margin(sums.opposite(), risk)).max() <= NEGLIGIBLE
    else:
        record["cleared"] = True
    record["lacking"] = (needs_labels and (cases.labels < 0).any()) or (
        needs_groups and (cases.groups < 0).any()
    )
    if verdict != "not judged":
        describe = _against_floor if CONSTRAINT[floor.name].limits else _between_groups
        record |= describe(rule, floor, Sums(sums.at[[worst]], sums.weight[[worst]]), before, now)
    return record | {"verdict": verdict}


def _sums(rule: Rule, floor: criteria.Floor) -> tuple[Sums, float]:
    """A constraint as sums of `_rates`, and the bound that none may exceed.

    Between groups, each term has a sum for each pair, and then for each pair in the other order.
    """
    n_groups, n_rates = 1 if floor.pooled else len(rule.groups), len(floor.decision)
    if CONSTRAINT[floor.name].limits:
        return Sums.singly(-np.ones(n_groups * n_rates)), -floor.level
    (share, tolerance), mix = rule.goal.band, floor.mix.T
    rates = np.array([np.flatnonzero(term) for term in mix])
    weights = np.take_along_axis(mix, rates, axis=1)
    first, second = np.triu_indices(n_groups, 1)
    pairs = np.append(first, second), np.append(second, first)
    at = np.hstack([np.vstack(group[:, None, None] * n_rates + rates) for group in pairs])
    return Sums(at, np.tile(np.hstack([share * weights, -weights]), (len(pairs[0]), 1))), tolerance


def _risk_of_an_order(rates: Means, sums: Sums, excess: np.ndarray, risk: float) -> np.ndarray:
    """What each order of a pair of groups may spend of the pair's ``risk``: half or more.

    Where one order is at the bound, the other is short of it, and needs only the risk that remains
    at that distance.
    """
    z, distance = -ndtri(risk), -(excess + np.roll(excess, len(excess) // 2))
    errors = np.nan_to_num(z * distance / (rates.margin(sums, risk) + 1e-12))
    return risk - ndtr(-z - errors.clip(0)).clip(max=risk / 2)


def _rates(rule: Rule, floor: criteria.Floor, cases: Cases) -> Means:
    """Each of a constraint's rates in each group, on all the rows that have what it needs."""
    is_among = np.vstack([floor.among.T, floor.among.all(axis=1)])[cases.labels] > 0
    parts = np.where(is_among, 0 if floor.pooled else cases.groups[:, None], -1)
    values, n_parts = floor.values(cases.decided, cases.own), len(rule.groups)
    return Means.of(values, parts, 1 if floor.pooled else n_parts, cases, -floor.relative)


def _obstacle(rule: Rule, floor: criteria.Floor, cases: Cases) -> str:
    """Why a constraint cannot be tested at all, if so."""
    n_groups = len(np.unique(cases.groups[cases.groups >= 0]))
    if not floor.pooled and n_groups == 0:
        return "the groups are not given"
    if not CONSTRAINT[floor.name].limits and n_groups == 1:
        return "the rows are all of one group"
    if floor.among.all() or not (is_unknown := cases.labels < 0).any():
        return ""
    if is_unknown.all():
        return "the labels are not given"
    # Among those who were chosen, the true positive rate is always 1.
    labelled, rest = (
        Means.of(part.decided, part.groups[:, None] + 1, len(rule.groups) + 1, part)
        for part in (cases.take(~is_unknown), cases.take(is_unknown))
    )
    is_biased = (_distance(labelled, rest, _PLAINLY) > 1).any()
    return "the rows with a label get other decisions than the rest" if is_biased else ""


def _between_groups(rule: Rule, floor: criteria.Floor, worst: Sums, *both: Means) -> Record:
    """One comparison of two groups, with its value on the fitted rows and on the new ones."""
    goal, at = rule.goal, worst.at[0, [0, -1]]
    groups, rates = np.divmod(at, len(floor.decision))
    high, low = (rule.groups[group] for group in groups)
    if goal.min_ratio is None:
        link = f"the gap of {high!r} over {low!r}"
        fitted, batch = (float(means.total(worst)[0]) for means in both)
    else:
        link = f"the ratio of {low!r} to {high!r}"
        fitted, batch = (float(ratio(means.value[at[1]], means.value[at[0]])) for means in both)
    is_averaged = CRITERION[goal.criterion].averaged
    about = f"{link} in {'the average odds' if is_averaged else _rate(rule, floor, rates[0])}"
    return dict(group=low, about=about, fitted=fitted, batch=batch, limit=getattr(goal, floor.name))


def _against_floor(rule: Rule, floor: criteria.Floor, worst: Sums, *both: Means) -> Record:
    """One rate against its limit, with its value on the fitted rows and on the new ones."""
    constraint, at = CONSTRAINT[floor.name], worst.at[0, 0]
    group, rate = divmod(at, len(floor.decision))
    shown, decision = np.array([means.value[at] for means in both]), None
    if constraint.at_most:  # which is held as a floor under the other decision
        shown, decision = (0 if floor.relative else 1) - shown, 1 - floor.decision[rate]
    name = None if floor.pooled else rule.groups[group]
    about = f"{'the change in ' if floor.relative else ''}{_rate(rule, floor, rate, decision)}"
    about += "" if floor.pooled else f" in group {name!r}"
    limit = 0 if floor.relative else getattr(rule.goal, floor.name)
    return dict(group=name, about=about, fitted=shown[0], batch=shown[1], limit=limit)


def _rate(rule: Rule, floor: criteria.Floor, index: int, decision: int | None = None) -> str:
    among = [name for name, counts in zip(rule.classes, floor.among[index], strict=True) if counts]
    whose = "" if len(among) == rule.n_classes else f" of truly {listed(among)} cases"
    given = rule.classes[floor.decision[index] if decision is None else decision]
    return f"the share{whose} that get {given!r}"


def _distance(old: Means, new: Means, risk: float, flattery: float = 1) -> np.ndarray:
    """By how many margins of error each mean differs between two samples, either way."""
    towards = Sums.singly(np.where(new.value > old.value, 1, -1))
    margins = np.sqrt(flattery) * old.margin(towards.opposite(), risk), new.margin(towards, risk)
    return np.nan_to_num(np.abs(new.value - old.value) / (np.hypot(*margins) + 1e-9))


def score_drift(rule: Rule, cases: Cases, risk: float) -> Iterator[Record]:
    """The feature of each group's scores that has moved the most. Unknown groups make all one."""
    fitted = Cases.fitted(rule)
    samples = {"everybody": (fitted, cases)}
    if (cases.groups >= 0).all():
        samples = {
            rule.groups[g]: (fitted.take(fitted.groups == g), cases.take(cases.groups == g))
            for g in np.unique(cases.groups)
        }
    for name, (old, new) in samples.items():
        features = _features(rule, old)
        values = np.column_stack([*features.values()])
        before, now = (Means.of(values[rows.cells], 0, 1, rows) for rows in (old, new))
        each = risk / len(rule.groups) / len(features)
        yield _drift(rule, "scores", name, [*features], before, now, each)


def _features(rule: Rule, fitted: Cases) -> dict[str, np.ndarray]:
    """Values of a group's cells whose means would show drift, by what each mean is."""
    grid, group, features = rule.grid, fitted.groups[0], {}
    for c in judged_classes(rule.n_classes):
        name = rule.classes[c]
        features[f"the share that the model calls {name!r}"] = grid.unadjusted[group] == c
        features[f"the share that the rule gives {name!r}"] = rule.table[group, :, c]
    part, cell = np.divmod(np.arange(rule.table.shape[1]), grid.width)
    is_shared = not (grid.bands and rule.records)  # once saved, each band has its own thresholds
    if is_shared and isinstance(cells := grid.cells[0 if grid.blind else group], Ranges):
        below = np.bincount(cell[fitted.cells], fitted.weights).cumsum() / fitted.weights.sum()
        for edge in below.searchsorted(np.arange(1, 10) / 10).clip(max=len(cells.edges) - 1):
            features[f"the share of scores up to {cells.edges[edge]:.4g}"] = cell <= edge
    if grid.bands:
        for i, band in enumerate(explanation.band_names(rule)):
            features[f"the share in {band}"] = part == i
    return features


def share_drift(rule: Rule, cases: Cases, risk: float) -> Iterator[Record]:
    """Each group's share of the rows, if every row's group is known."""
    both = Cases.fitted(rule), cases
    for group, name in enumerate(rule.groups if (cases.groups >= 0).all() else []):
        before, now = (Means.of(rows.groups[:, None] == group, 0, 1, rows) for rows in both)
        about = ["its share of the rows"]
        yield _drift(rule, "group share", name, about, before, now, risk / len(rule.groups))


def _drift(
    rule: Rule, test: str, group: Any, about: list[str], before: Means, now: Means, risk: float
) -> Record:
    if not rule.clustered:  # then the fitted rows are taken to depend on each other as these do
        size = before.size * ratio(now.size, now.rows)
        before = before._replace(rows=size, size=size)
    moved = _distance(before, now, risk / 2, FLATTERY)
    at = moved.argmax()
    return _drift_record(test, group, about[at], before.value[at], now.value[at], moved[at])


def decision_drift(rule: Rule, cases: Cases, risk: float) -> Iterator[Record]:
    """In each group, whether some decision was made more or less often than the rule would."""
    judged, names = judged_classes(rule.n_classes), ["no known group", *rule.groups]
    for group in np.unique(cases.groups):
        rows = cases.take(cases.groups == group)
        expected = Means.of(rows.chances[:, judged], 0, 1, rows).value
        surplus = Means.of((rows.decided - rows.chances)[:, judged], 0, 1, rows, lowest=-1)
        sums = Sums.singly(np.where(surplus.value > 0, 1, -1))
        margin = surplus.margin(sums, risk / len(names) / len(judged) / 2)
        moved = np.nan_to_num(surplus.total(sums) / margin)
        at = moved.argmax()
        about = f"the share that really got {rule.classes[judged[at]]!r}"
        shown = expected[at], expected[at] + surplus.value[at]
        yield _drift_record("decisions", names[group + 1], about, *shown, moved[at])


def _drift_record(
    test: str, group: Any, about: str, fitted: float, batch: float, moved: float
) -> Record:
    verdict = "drifted" if moved > 1 else "steady"
    return dict(test=test, group=group, about=about, fitted=fitted, batch=batch, verdict=verdict)
