"""The figures that the report judges. Each knows its rate, its groups and its unit."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import combinations, compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairens.measure.bootstrap import Bootstrap, Evidence, interval
from fairens.measure.tables import ratio_interval
from fairens.measure.task import FEW_ROWS
from fairens.postprocess.criteria import terms_of
from fairens.postprocess.goal import Goal

VERDICTS = ("within", "too small", "open", "beyond")  # from the best to the worst
MOST_MIXED = 40  # classes whose every mix-up can be judged
_DECIMALS = {"points": 1, "ratio": 3}


@dataclass(frozen=True, eq=False)
class Gap:
    """How far apart the groups are in one rate, at the widest. The numbers are those printed.

    Attributes:
        rate: "pr", "tpr", "fpr", "mix-up" (of one class with another), "average" (of rates) or
            "answered".
        unit: "points" between the highest group and the lowest, or the "ratio" of the two.
        low: With ``high``, an interval for the widest gap, wherever that truly lies.
        decision: The rate is the share that gets this decision, ``among`` these true classes.
        groups: The ``share`` and the ``rows`` of each group that is compared, the highest first.
    """

    rate: str
    unit: str
    value: float
    low: float
    high: float
    limit: float
    too_small: bool
    decision: Hashable
    among: list[Hashable]
    groups: pd.DataFrame

    def text(self, number: float) -> str:
        return f"{number:.{_DECIMALS[self.unit]}f}"

    def excess(self, number: float) -> float:
        """How far a number is on the wrong side of the limit."""
        return self.limit - number if self.unit == "ratio" else number - self.limit

    @property
    def is_real(self) -> bool:
        """Whether the interval rules out equal groups."""
        return not self.too_small and (self.high < 1 if self.unit == "ratio" else self.low > 0)

    @property
    def verdict(self) -> str:
        best, worst = sorted(map(self.excess, (self.low, self.high)))
        if self.too_small:
            return "too small"
        return "beyond" if best > 0 else "open" if worst > 0 else "within"

    def record(self) -> dict[str, Any]:
        """A row of verdicts.csv."""
        about = {"rate": self.rate, "class": self.decision}
        about |= {"higher": self.groups.index[0], "lower": self.groups.index[-1]}
        numbers = ("unit", "value", "low", "high", "limit", "verdict")
        return about | {name: getattr(self, name) for name in numbers}


class _Term(NamedTuple):
    decision: Hashable
    among: list[Hashable]
    versions: np.ndarray  # by (version, group)
    rows: np.ndarray  # effective, by group
    sizes: np.ndarray


def gaps(sample: Bootstrap, goal: Goal) -> list[Gap]:
    """The model's gap in each rate of a criterion, by their verdicts, the worst first.

    Of two clear gaps, the error that harms people leads. If some rows get no answer, the share
    that does is compared too, since no rate of the positive class can tell "no" from silence.
    """
    task, classes = sample.task, sample.task.predictions.classes
    decisions, favourable = task.decisions.after, task.predictions.favourable
    if favourable is not None:
        goal = replace(goal, favourable_index=classes.index(favourable))
    among, decision, mix = terms_of(goal, len(classes))
    by_rate = defaultdict(list)
    for weights in mix.T:
        versions, effective, parts = np.zeros(1), np.full(1, np.inf), np.flatnonzero(weights)
        for r in parts:
            own, c = np.arange(len(classes)) == decision[r], decision[r]
            kinds = {"pr": np.ones_like(own), "tpr": own, "fpr": ~own}
            rate = next((name for name in kinds if (kinds[name] == among[r]).all()), "mix-up")
            strata = 2 * task.groups + (among[r] > 0)[task.predictions.labels]
            shares = sample.means(decisions[:, None, :, c], strata, 2 * len(task.group_names))
            versions = versions + weights[r] * shares[:, 0, 1::2]
            known = task.effective_rows
            behind = known[rate][:, c] if rate in known else known["tpr"] @ among[r]
            effective = np.minimum(effective, behind)
        true, sizes = list(compress(classes, among[r])), task.sizes @ among[r]
        term = _Term(classes[c], true, versions, effective, sizes)
        by_rate["average" if len(parts) > 1 else rate].append(term)
    if (answered := task.decisions.answered) is not None:
        versions = sample.means(answered[:, None], task.groups, len(task.group_names))[:, 0]
        rows = task.effective_rows["pr"][:, 0], task.sizes.sum(axis=1)
        by_rate["answered"].append(_Term(None, list(classes), versions, *rows))

    def urgency(gap: Gap) -> tuple:
        harms = favourable is not None and (gap.rate == "tpr") == (gap.decision == favourable)
        harms = harms or gap.rate == "answered"
        return VERDICTS.index(gap.verdict), harms and gap.verdict == "beyond", gap.excess(gap.value)

    widest = (_widest(sample, goal, rate, alike) for rate, alike in by_rate.items())
    return sorted(filter(None, widest), key=urgency, reverse=True)


def printed(number: float, limit: float, decimals: int) -> float:
    """Round a number, but never onto the limit or across it."""
    rounded, side = round(number, decimals), np.sign(round(number - limit, decimals + 3))
    if side and np.sign(rounded - limit) != side:
        rounded = round(rounded + side * 10**-decimals, decimals)
    return float(rounded if side else round(limit, 9))


def _widest(sample: Bootstrap, goal: Goal, rate: str, alike: list[_Term]) -> Gap | None:
    """Compare every pair of large groups or, where no two are, of all groups that have rows."""
    runs, by_ratio = sample.task.predictions.n_runs, goal.min_ratio is not None
    behind = np.array([term.rows for term in alike])
    large = (behind >= FEW_ROWS) & ((behind >= FEW_ROWS).sum(axis=1, keepdims=True) > 1)
    judged = large if large.any() else behind > 0
    contrasts, by_term = int(sum(n * (n - 1) // 2 for n in judged.sum(axis=1))), []
    for term, mask in zip(alike, judged, strict=True):
        level = term.versions[:runs].mean(axis=0)
        if len(order := [g for g in np.argsort(-level) if mask[g]]) < 2:
            continue
        a, b = np.array(list(combinations(order, 2))).T
        if by_ratio:  # negated, so that more is worse. Rates that are both 0 are equal.
            ends = ratio_interval(sample, term.versions, term.rows, b, a, contrasts)
            numbers = -np.where(level[a] > 0, ends, [[1], [0], [1]]).clip(0, 1)
        else:
            people = np.minimum(term.rows, sample.people)
            grain = np.hypot(1 / term.rows[a], 1 / term.rows[b])
            evidence = Evidence(grain, np.minimum(people[a], people[b]), contrasts)
            low, high, _ = interval(term.versions[:, a] - term.versions[:, b], runs, evidence)
            numbers = 100 * np.clip([level[a] - level[b], low, high], 0, 1)
        groups = pd.DataFrame({"share": level, "rows": term.sizes}, sample.task.group_names)
        by_term.append((numbers.max(axis=1), term, groups.iloc[order]))
    if not by_term:
        return None
    _, term, groups = max(by_term, key=lambda each: each[0][0])
    limit = float(round(100 * goal.tolerance if goal.min_ratio is None else goal.min_ratio, 9))
    unit = "ratio" if by_ratio else "points"
    widest = np.abs(np.max([numbers for numbers, *_ in by_term], axis=0))
    value, least, most = (printed(number, limit, _DECIMALS[unit]) for number in widest)
    about = (limit, not large.any(), term.decision, term.among, groups)
    return Gap(rate, unit, value, least, most, *about)
