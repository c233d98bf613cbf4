"""The statistical tests of a deployed rule on new rows: for violated constraints, and for drift.

A constraint is tested against the new rows' own noise alone. Every pair of groups is tested, so
that a tiny group with an extreme rate hides nothing. Each rate gets Wilson's margin, a comparison
combines them as Newcombe does, and Bonferroni's inequality shares the risk of a false alarm among
the comparisons.

A test for drift compares the mean of some value of a cell between the new rows and the fitted
ones, whose counts the rule keeps. There the fitted rows' noise counts too.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri

from fairens.core.counts import ratio
from fairens.errors import listed
from fairens.measure.task import FEW_ROWS, judged_classes
from fairens.postprocess import criteria, explanation
from fairens.postprocess.goal import CONSTRAINT, CRITERION
from fairens.postprocess.grid import Ranges, Rows, Tally
from fairens.postprocess.rule import Rule

Record = dict[str, Any]
FLATTERY = 2  # a rule is chosen to suit its fitted rows, so their variance counts this many times
_PLAINLY = 3.3  # standard errors, by which rows with a label must differ from those without


class Cases(NamedTuple):
    """Rows as a test sees them. A group or a label that is not known is −1.

    Attributes:
        decided: The probability of each decision, which is 0 or 1 for a decision really made.
        own: The model's own decision.
        squares: Each row's weight times its cluster's, as in `Tally`.
    """

    groups: np.ndarray
    labels: np.ndarray
    decided: np.ndarray
    own: np.ndarray
    weights: np.ndarray
    squares: np.ndarray

    @classmethod
    def fitted(cls, rule: Rule) -> Self:
        """A rule's fitted rows, with one case for all that are alike."""
        at = group, label, cell = np.nonzero(rule.tally.counts)
        decided, own = rule.table[group, cell], rule.grid.unadjusted[group, cell]
        return cls(group, label, decided, own, rule.tally.counts[at], rule.tally.squares[at])


class Rates(NamedTuple):
    """Means by (group, rate), their rows' scatter, and how many equal rows each is as good as."""

    value: np.ndarray
    scatter: np.ndarray
    size: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, parts: np.ndarray, n_parts: int, cases: Cases) -> Self:
        """Average ``values[row, rate]`` within ``parts[row, rate]``, where those are not −1."""
        by_rate = []
        for value, part in zip(values.T, parts.T + 1, strict=True):
            weights, squares = cases.weights, cases.squares
            terms = (weights, weights * value, squares, squares * value, squares * value**2)
            total, mean, square, first, second = (
                np.bincount(part, t, n_parts + 1)[1:] for t in terms
            )
            mean = ratio(mean, total)
            scatter = ratio(second - 2 * mean * first, square) + mean**2
            by_rate.append((mean, scatter.clip(0), np.nan_to_num(ratio(total**2, square))))
        return cls(*np.transpose(by_rate, (1, 2, 0)))

    def margin(self, z: Any, end: Any) -> np.ndarray:
        """How far towards an ``end`` of the scale the true mean may lie.

        The variance is that which the rows would have, had enough of them been at that end to move
        the mean so far. For values of 0 and 1, this is Wilson's interval.
        """
        room, a = np.abs(end - self.value), 1 + self.size / z**2
        b = room - self.scatter / room.clip(1e-12)
        return (b + np.sqrt(b**2 + 4 * a * self.scatter)) / (2 * a)

    def take(self, groups: Any) -> Self:
        return type(self)(*(part[groups] for part in self))


def obstacles(rule: Rule, cases: Cases) -> dict[str, str]:
    """The constraints that cannot be tested at all, and why."""
    reasons, without_labels = {}, _without_labels(rule, cases)
    for floor in criteria.limits(rule.goal, rule.n_classes):
        if not floor.pooled and (cases.groups < 0).all():
            reasons[floor.name] = "the groups are not given"
        elif without_labels and not floor.among.all():
            reasons[floor.name] = without_labels
        else:
            present = (_rates(rule, floor, cases).size > 0).sum(axis=0).max()
            if present < (1 if CONSTRAINT[floor.name].limits else 2):
                reasons[floor.name] = "the rows lack a group, or a class in one"
    return reasons


def judge(rule: Rule, cases: Cases, risk: float, untested: dict[str, str]) -> Iterator[Record]:
    """A record for each constraint. If all hold, any is called broken with at most this risk."""
    floors = criteria.limits(rule.goal, rule.n_classes)
    now = {f.name: _rates(rule, f, cases) for f in floors if f.name not in untested}
    present = {constraint: (rates.size > 0).sum(axis=0) for constraint, rates in now.items()}
    n_tests = sum(
        (n if CONSTRAINT[constraint].limits else n * (n - 1) / 2).sum()
        for constraint, n in present.items()
    )
    for floor in floors:
        if reason := untested.get(floor.name):
            yield dict(test=floor.name, about=reason, verdict="not judged", unjudged=reason)
            continue
        rates, before = now[floor.name], _rates(rule, floor, Cases.fitted(rule))
        test = _above_floor if CONSTRAINT[floor.name].limits else _between_groups
        record = {"test": floor.name} | test(rule, floor, before, rates, risk / n_tests)
        if (is_few := (rates.size < FEW_ROWS).any(axis=1)).any():
            names = [name for name, few in zip(rule.groups, is_few, strict=False) if few]
            whose = "" if floor.pooled else f" of {listed(names)}"
            record["unjudged"] = f"a rate{whose} has under {FEW_ROWS} rows"
        yield record


def _rates(rule: Rule, floor: criteria.Floor, cases: Cases) -> Rates:
    """Each of a constraint's rates, on all the rows that have what it needs."""
    is_among = np.vstack([floor.among.T, floor.among.all(axis=1)])[cases.labels] > 0
    parts = np.where(is_among, 0 if floor.pooled else cases.groups[:, None], -1)
    values = floor.values(cases.decided, cases.own)
    return Rates.of(values, parts, 1 if floor.pooled else len(rule.groups), cases)


def _without_labels(rule: Rule, cases: Cases) -> str:
    """Why the labels are of no use, if so. Among those who were chosen, recall is always 1."""
    if (is_unknown := cases.labels < 0).all():
        return "the true classes are not given"
    if not is_unknown.any():
        return ""
    parts = np.broadcast_to((2 * cases.groups + 2 + is_unknown)[:, None], cases.decided.shape)
    rates = Rates.of(cases.decided, parts, 2 * len(rule.groups) + 2, cases)
    known, unknown = rates.take(slice(0, None, 2)), rates.take(slice(1, None, 2))
    end = known.value < unknown.value
    margin = np.hypot(known.margin(_PLAINLY, end), unknown.margin(_PLAINLY, ~end))
    is_selective = (np.abs(known.value - unknown.value) > margin).any()
    return "the rows with a true class get other decisions than the rest" if is_selective else ""


def _between_groups(
    rule: Rule, floor: criteria.Floor, before: Rates, now: Rates, risk: float
) -> Record:
    goal, (share, tolerance) = rule.goal, rule.goal.band
    mix = criteria.terms(goal.criterion, rule.n_classes).mix
    high, low = np.nonzero(1 - np.eye(len(rule.groups)))

    def mixed(by_rate: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A rate with no rows spoils only the terms that it is in."""
        return np.where(np.isnan(by_rate) @ (mix != 0), np.nan, np.nan_to_num(by_rate) @ weights)

    def excess(rates: Rates, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return mixed(share * rates.value[a] - rates.value[b], mix) - tolerance

    def margin(rates: Rates, z: Any) -> np.ndarray:
        squares = [
            (share * rates.take(high).margin(z, end)) ** 2 + rates.take(low).margin(z, 1 - end) ** 2
            for end in (0, 1)
        ]
        return np.sqrt(
            mixed(squares[0], mix.clip(0) ** 2) + mixed(squares[1], mix.clip(None, 0) ** 2)
        )

    # A pair's risk is for both its orders. Where one is at the limit, the other is short of it by
    # some slack, and needs only what risk remains at that distance.
    z, over = -ndtri(risk), excess(now, high, low)
    slack = -(over + excess(now, low, high)) / (margin(now, z) / z + 1e-12)
    reverse = ndtr(-z - np.nan_to_num(slack, nan=np.inf).min(axis=1, keepdims=True).clip(0))
    z = -ndtri(risk - reverse.clip(max=risk / 2))
    verdict, worst = _verdict(over, margin(now, z))
    a, b, term = high[worst[0]], low[worst[0]], worst[1]

    shown = [excess(rates, high, low)[worst] + tolerance for rates in (before, now)]
    link = "the gap of {0!r} over {1!r}"
    if goal.min_ratio is not None:
        shown = [ratio(rates.value[b, term], rates.value[a, term]) for rates in (before, now)]
        link = "the ratio of {1!r} to {0!r}"
    rate = "the average odds" if CRITERION[goal.criterion].averaged else _rate(rule, floor, term)
    about = f"{link.format(rule.groups[a], rule.groups[b])} in {rate}"
    record = _record(rule.groups[b], about, shown, getattr(goal, floor.name), verdict)
    rise = (over - excess(before, high, low))[worst]
    return record | _change(rise, margin(before, 2)[worst])


def _above_floor(
    rule: Rule, floor: criteria.Floor, before: Rates, now: Rates, risk: float
) -> Record:
    verdict, worst = _verdict(floor.level - now.value, now.margin(-ndtri(risk), 1))
    constraint, (group, rate) = CONSTRAINT[floor.name], worst
    shown, limit, decision = np.array([before.value[worst], now.value[worst]]), floor.level, None
    if constraint.at_most:  # which is held as a floor under the other decision
        shown, limit = (0 if constraint.relative else 1) - shown, getattr(rule.goal, floor.name)
        decision = 1 - floor.decision[rate]
    name = None if floor.pooled else rule.groups[group]
    about = f"{'the change in ' if floor.relative else ''}{_rate(rule, floor, rate, decision)}"
    about += "" if floor.pooled else f" in group {name!r}"
    record = _record(name, about, shown, 0 if floor.relative else limit, verdict)
    fall = (before.value - now.value)[worst]
    return record | _change(fall, before.margin(2, -floor.relative)[worst])


def _verdict(excess: np.ndarray, margin: np.ndarray) -> tuple[str, tuple[Any, ...]]:
    """Judge some excesses over a limit. The worst is the surest, or else the nearest to it."""
    excess = np.nan_to_num(excess - criteria.ROUNDING, nan=-np.inf)
    surety = excess / np.nan_to_num(margin + 1e-12, nan=1)
    worst = np.unravel_index((surety if excess.max() > 0 else excess).argmax(), excess.shape)
    if excess[worst] <= 0:
        return "holds", worst
    return "broken" if surety[worst] > 1 else "within noise", worst


def _change(worsening: float, margin: float) -> Record:
    """Whether the new rows are worse than the fitted ones by more than the latter's own noise."""
    return {"changed": bool(worsening > np.sqrt(FLATTERY) * margin)}


def _rate(rule: Rule, floor: criteria.Floor, index: int, decision: int | None = None) -> str:
    among = [name for name, counts in zip(rule.classes, floor.among[index], strict=True) if counts]
    whose = "" if len(among) == rule.n_classes else f" of truly {listed(among)} cases"
    given = rule.classes[floor.decision[index] if decision is None else decision]
    return f"the share{whose} that get {given!r}"


def _record(group: Any, about: str, shown: Any, limit: Any, verdict: str) -> Record:
    fitted, batch = map(float, shown)
    return dict(group=group, about=about, fitted=fitted, batch=batch, limit=limit, verdict=verdict)


class Means(NamedTuple):
    """Means and their variances, by (fitted rows or batch, group, column)."""

    value: np.ndarray
    variance: np.ndarray


def row_drift(rule: Rule, rows: Rows, risk: float) -> Iterator[Record]:
    """Each group's scores and its share of the rows. Unless all have a group, they are as one."""
    known = replace(rows, labels=rows.labels.clip(0), codes=rows.codes.clip(0))
    fitted, new = rule.tally, rule.grid.count(known)
    if rows.clusters is not None and not rule.clustered:  # then cautiously take them to be as much
        fitted = Tally(fitted.counts, fitted.squares * new.squares.sum() / (rows.mass @ rows.mass))
    both, has_groups = Tally(*np.stack([fitted, new], axis=1)), (rows.codes >= 0).all()
    if not has_groups:
        both = Tally(*(table.sum(axis=1, keepdims=True) for table in both))
        rule = replace(rule, groups=["everybody"], grid=replace(rule.grid, n_groups=1))
    yield from _score_drift(rule, both, risk)
    if has_groups:
        yield from _share_drift(rule, both, risk / 2)


def _means(values: np.ndarray, rows: np.ndarray, squares: np.ndarray, z: float) -> Means:
    """Average ``values[group, cell, column]`` over ``rows[fitted or batch, group, cell, column]``.

    Few rows understate their own scatter, so both samples get the larger one, and Wilson's term.
    """
    total, total_square = rows.sum(axis=2), squares.sum(axis=2)
    mean = ratio((rows * values).sum(axis=2), total)
    scatter = ratio((squares * (values - mean[:, :, None]) ** 2).sum(axis=2), total_square)
    size = ratio(total**2, total_square)
    return Means(mean, scatter.max(axis=0) / size + (z * np.ptp(values, axis=1) / 2 / size) ** 2)


def _has_risen(means: Means, z: float) -> np.ndarray:
    """By how many margins of error the batch is above the fitted rows."""
    margin = z * np.sqrt(FLATTERY * means.variance[0] + means.variance[1])
    return (means.value[1] - means.value[0]) / (margin + 1e-9)


def _score_drift(rule: Rule, both: Tally, risk: float) -> Iterator[Record]:
    """For each group, the feature of its predictions that has moved the most."""
    for group, name in enumerate(rule.groups):
        rows, squares = (table[:, group].sum(axis=1)[:, None, :, None] for table in both)
        if rows[1].any():
            features = _features(rule, group, rows[0].ravel())
            z = -ndtri(risk / len(rule.groups) / len(features) / 2)
            values = np.column_stack([*features.values()]).astype(float)
            means = _means(values[None], rows, squares, z)
            moved = np.abs(_has_risen(means, z))[0]
            about, shown = [*features][moved.argmax()], means.value[:, 0, moved.argmax()]
            yield _drift_record("scores", name, about, shown, moved.max())


def _features(rule: Rule, group: int, fitted: np.ndarray) -> dict[str, np.ndarray]:
    """Values of a group's cells whose means would show drift, by what each mean is."""
    grid, features = rule.grid, {}
    for c in judged_classes(rule.n_classes):
        features[f"the share that the model calls {rule.classes[c]!r}"] = (
            grid.unadjusted[group] == c
        )
        features[f"the share that the rule gives {rule.classes[c]!r}"] = rule.table[group, :, c]
    part, cell = np.divmod(np.arange(len(fitted)), grid.width)
    if isinstance(cells := grid.cells[0 if grid.blind else group], Ranges):
        below = np.bincount(cell, fitted).cumsum() / fitted.sum()
        for edge in below.searchsorted(np.arange(1, 10) / 10).clip(max=len(cells.edges) - 1):
            features[f"the share of scores up to {cells.edges[edge]:.4g}"] = cell <= edge
    if grid.bands:
        features |= {
            f"the share in {band}": part == i for i, band in enumerate(explanation.band_names(rule))
        }
    return features


def _share_drift(rule: Rule, both: Tally, risk: float) -> Iterator[Record]:
    rows, squares = (table.sum(axis=(2, 3))[:, None, :, None] for table in both)
    z = -ndtri(risk / len(rule.groups) / 2)
    means = _means(np.eye(len(rule.groups))[None], rows, squares, z)
    for group, moved in enumerate(np.abs(_has_risen(means, z))[0]):
        shown = means.value[:, 0, group]
        yield _drift_record(
            "group share", rule.groups[group], "its share of the rows", shown, moved
        )


def decision_drift(rule: Rule, cases: Cases, chances: np.ndarray, risk: float) -> Iterator[Record]:
    """In each group, whether some decision was made more or less often than the rule would."""
    judged, names = judged_classes(rule.n_classes), [None, *rule.groups]
    parts = np.repeat(cases.groups[:, None] + 1, len(judged), axis=1)
    expected = Rates.of(chances[:, judged], parts, len(names), cases)
    surplus = Rates.of((cases.decided - chances)[:, judged], parts, len(names), cases)
    z = -ndtri(risk / (expected.size > 0).sum() / 2)
    moved = np.abs(surplus.value) / surplus.margin(z, np.where(surplus.value > 0, -1, 1))
    for part in np.flatnonzero(expected.size[:, 0]):
        at = part, moved[part].argmax()
        about = f"the share that really got {rule.classes[judged[at[1]]]!r}"
        shown = expected.value[at] + np.array([0, surplus.value[at]])
        yield _drift_record(
            "decisions", names[part] if part else "no known group", about, shown, moved[at]
        )


def _drift_record(test: str, group: Any, about: str, shown: np.ndarray, moved: float) -> Record:
    verdict = "drifted" if moved > 1 else "steady"
    return dict(
        test=test, group=group, about=about, fitted=shown[0], batch=shown[1], verdict=verdict
    )
