"""Watching a deployed rule: one batch, or many in a row, and what to say of them.

Each batch is a *look*, at that batch alone and at all the rows so far together. The looks share
one risk of a false alarm, however many there will be, so their verdicts never need revising.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from textwrap import fill
from typing import Any, Self

import numpy as np
import pandas as pd

from fairens.errors import counted, listed, option
from fairens.postprocess import explanation, violations
from fairens.postprocess.grid import Rows
from fairens.postprocess.rule import Rule
from fairens.postprocess.violations import Cases, Record

RISK = 0.05  # of ever raising a false alarm
FIRST_RISK = 0.035  # of that, for the first look, which is often the only one
TOGETHER = 0.75  # of a later look's risk, the part for all the rows so far

_TESTS = ["test", "group", "about", "fitted", "batch", "limit", "verdict", "unjudged"]
_DRIFTS = {  # what is steady, and what a drift is measured from
    "scores": ("The groups' scores have not drifted", "was {:.3f} on the fitted rows"),
    "group share": ("The groups' shares have not drifted", "was {:.3f} on the fitted rows"),
    "decisions": ("No group's decisions depart from the rule's", "would be {:.3f} by the rule"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """The result of `fairens.check`. Print it, or take its parts.

    Attributes:
        passed: False on an alarm: a constraint is violated, or one cannot be tested and the scores
            or the decisions have drifted.
        tests: Of all the rows together, a row for each constraint, and for each group's "scores",
            "group share" and "decisions". It gives the worst comparison: what it is ``about``, its
            value on the ``fitted`` rows (for decisions, by the rule) and in the ``batch``, any
            ``limit``, the ``verdict``, and why it is partly or wholly ``unjudged``. A constraint
            "holds", is missed but "within noise", is "broken" or is "not judged". The rest are
            "steady" or "drifted".
        words: The same in sentences.
        unjudged: The constraints that could not be tested, or not for every group and batch.
        differing: How many of the decisions given are not the rule's.
        history: Such tests for each batch by ``name``, in the ``scope`` "alone" and "together" with
            those before it. A "suspect" constraint would have been broken, were its batch the only
            one.
    """

    passed: bool
    tests: pd.DataFrame
    words: list[str]
    unjudged: list[str]
    differing: int | None
    history: pd.DataFrame

    def __repr__(self) -> str:
        rest = (fill(sentence, 100, subsequent_indent="  ") for sentence in self.words[1:])
        return "\n".join([self.words[0], *rest])


@dataclass(frozen=True, eq=False)
class Seen:
    """New rows, whose unknown labels and groups are −1, and what became of them.

    Attributes:
        made: The decisions that were really made, if they are known.
        drawn: The rule's own decisions, if there are keys to draw them by.
    """

    rows: Rows
    chances: np.ndarray
    own: np.ndarray
    made: np.ndarray | None = None
    drawn: np.ndarray | None = None

    def take(self, chosen: np.ndarray) -> Self:
        arrays = {name: v[chosen] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, rows=self.rows.take(chosen), **arrays)

    def cases(self) -> Cases:
        rows, weights = self.rows, self.rows.mass
        decided = self.chances if self.made is None else np.eye(len(rows.classes))[self.made]
        clusters = np.arange(len(weights)) if rows.clusters is None else rows.clusters
        squares = weights * np.bincount(clusters, weights)[clusters]
        return Cases(rows.codes, rows.labels, decided, self.own, weights, squares)


def examine(rule: Rule, seen: Seen, batch: np.ndarray, names: Sequence[Hashable]) -> Check:
    """Test a rule on rows that came in batches. ``batch`` is each row's place among ``names``."""
    history: list[Record] = []
    for i, name in enumerate(names):
        for scope, risk in _risks(i).items():
            chosen = batch == i if scope == "alone" else batch <= i
            results = _look(
                rule, seen.take(chosen), risk, may_be_suspect=scope == "alone" and i > 0
            )
            tests = [
                dict(name=name, scope=scope, rows=int(chosen.sum())) | test for test in results
            ]
            history += tests

    unjudged = {str(test["test"]): str(test["unjudged"]) for test in tests if "unjudged" in test}
    for constraint in rule.goal.constraints:
        if skipped := _having(history, test=constraint, scope="alone", verdict="not judged"):
            batches = listed(test["name"] for test in skipped)
            unjudged.setdefault(constraint, f"in {batches} {skipped[0]['unjudged']}")
    differing, on_decisions = _departures(seen)
    sentences = [
        _headline(history, tests, unjudged, len(names)),
        *_findings(rule, history, tests),
        *on_decisions,
        *_caveats(rule, seen.rows),
    ]
    table = pd.DataFrame(history, columns=["name", "scope", "rows", *_TESTS, "alarm"])
    last = table[_TESTS].tail(len(tests)).reset_index(drop=True)
    return Check(not table["alarm"].any(), last, sentences, list(unjudged), differing, table)


def _risks(i: int) -> dict[str, float]:
    """The risk of a false alarm that batch ``i`` may spend, alone and with those before it."""
    if i == 0:
        return {"alone": FIRST_RISK}
    # Over i = 1, 2, ... these shares add up to 1, and half of that goes to the first year.
    risk = (RISK - FIRST_RISK) * 12 / (i + 11) / (i + 12)
    return {"alone": risk * (1 - TOGETHER), "together": risk * TOGETHER}


def _having(tests: list[Record], **values: Any) -> list[Record]:
    return [test for test in tests if values.items() <= test.items()]


def _look(rule: Rule, seen: Seen, risk: float, *, may_be_suspect: bool) -> list[Record]:
    """Drift is an alarm only where a constraint cannot be tested, and then shares the risk."""
    cases = seen.cases()
    untested = violations.obstacles(rule, cases)
    tested = 1 - len(untested) / len(rule.goal.constraints)
    tests = list(violations.judge(rule, cases, risk * tested, untested))
    if may_be_suspect and _having(tests, verdict="within noise"):
        lone = violations.judge(rule, cases, FIRST_RISK * tested, untested)
        for test, alone in zip(tests, lone, strict=True):
            if alone["verdict"] == "broken" and test["verdict"] != "broken":
                test.update(alone, verdict="suspect")
    drift_risk = risk * (1 - tested if untested else 0.5)
    if seen.made is None:
        tests += violations.row_drift(rule, seen.rows, drift_risk)
    else:
        tests += violations.row_drift(rule, seen.rows, drift_risk / 2)
        tests += violations.decision_drift(rule, cases, seen.chances, drift_risk / 2)
    for test in tests:
        has_moved = test["verdict"] == "drifted" and test["test"] != "group share"
        test["alarm"] = test["verdict"] == "broken" or (has_moved and bool(untested))
    return tests


def _headline(history: list[Record], tests: list[Record], unjudged: dict[str, str], n: int) -> str:
    """An alarm, or else whatever stands between the reader and "all is well"."""
    rows = counted(tests[0]["rows"], "row")
    where = f"on a batch of {rows}" if n == 1 else f"on {n} batches of {rows} in all"
    left = "".join(f" Not judged: {name}, as {reason}." for name, reason in unjudged.items())
    if _having(history, verdict="broken"):
        return f"ALARM: the promise is broken, {where}.{left}"
    if alarms := _having(history, alarm=True):
        moved = " and ".join(dict.fromkeys(test["test"] for test in alarms))
        return f"ALARM: {moved} have drifted, and a promise cannot be judged, {where}.{left}"
    missed = _having(tests, verdict="within noise")
    reservations = [f"{test['test']} is missed, within noise" for test in missed]
    if suspects := dict.fromkeys(test["name"] for test in _having(history, verdict="suspect")):
        reservations.append(f"{listed(suspects)} would raise one if checked alone")
    quiet = f", though {' and '.join(reservations)}" if reservations else ""
    if not unjudged:
        return f"No alarm, {where}{quiet}."
    if not missed and not _having(tests, verdict="holds"):
        return f"No promise could be judged, {where}.{left}"
    return f"Only partly judged, {where}.{left} The rest raises no alarm{quiet}."


def _findings(rule: Rule, history: list[Record], tests: list[Record]) -> Iterator[str]:
    """The tests of all the rows, after those of earlier looks that first raised an alarm."""
    earlier = history[: -len(tests)]
    firsts = {test["test"]: test for test in reversed(_having(earlier, alarm=True))}
    for test in firsts.values():
        scope = (
            "in {!r} alone" if test["scope"] == "alone" else "in the batches up to {!r} together"
        )
        yield f"The first alarm is {scope.format(test['name'])}. {_finding(rule, test)}"
    if earlier:
        yield "What follows is of all the batches together."
    for kind, alike in groupby(tests, lambda test: test["test"]):
        notable = [_finding(rule, test) for test in alike if test["verdict"] != "steady"]
        yield from notable or [f"{_DRIFTS[kind][0]} beyond noise."]
    broken = _having(history, verdict="broken")
    if broken and not (_having(broken, changed=True) or _having(history, verdict="drifted")):
        yield (
            f"Nothing need have changed: the fitted rows were too few to tell this from their own "
            f"noise. Fit the rule on more rows, or with {option('confidence', 0.95)}."
        )


def _finding(rule: Rule, test: Record) -> str:
    kind, verdict, about = test["test"], test["verdict"], test["about"]
    if verdict != "not judged":
        before = _DRIFTS.get(kind, _DRIFTS["scores"])[1].format(test["fitted"])
        about += f" is {test['batch']:.3f}, and {before}"
    if kind in _DRIFTS:
        return f"Drift in {test['group']!r}: {about}."
    holds = "holds as far as judged" if "unjudged" in test else "holds"
    state = {"within noise": "missed, but within noise", "holds": holds}.get(verdict, str(verdict))
    return f"{state.capitalize()}: “{explanation.describe_constraint(rule, kind)}”. Here {about}."


def _departures(seen: Seen) -> tuple[int | None, list[str]]:
    """How many of the decisions made differ from the rule's, and a sentence that says so."""
    if seen.made is None:
        return None, []
    chance = seen.chances[np.arange(len(seen.made)), seen.made]
    never, random = int((chance == 0).sum()), int(((chance > 0) & (chance < 1)).sum())
    differing = never if seen.drawn is None else int((seen.made != seen.drawn).sum())
    said = [
        f"The promises were judged on the decisions really made. Of {len(chance):,}, "
        f"{differing:,} differ from the rule's."
    ]
    if seen.drawn is None and random:
        keys = option("keys")
        said.append(f"The rule draws lots for {random:,} others, which need {keys} to be compared.")
    elif differing > never:
        said.append(f"Another draw of lots could have given {differing - never:,} of those.")
    return differing, said


def _caveats(rule: Rule, rows: Rows) -> Iterator[str]:
    for kind, codes in {"true class": rows.labels, "group": rows.codes}.items():
        if 0 < (known := int((codes >= 0).sum())) < len(codes):
            yield f"The {kind} is known in {counted(known, 'row')}. A test that needs none has all."
    if rule.version == 1:
        yield (
            "This is a version 1 rule, which records scores only as counts between its own cuts. "
            "Drift that leaves those counts alone cannot be seen. Fit it again for a full check."
        )
