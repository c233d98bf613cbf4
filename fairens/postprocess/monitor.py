"""Watching a deployed rule: one batch, or many in a row, and what to say of them.

Each batch is a *look*, at that batch alone and at all the rows so far together. The looks share
one risk of a false alarm, however many there will be, so their verdicts never need revising.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from fairens.errors import counted, listed, option
from fairens.postprocess import criteria, explanation, violations
from fairens.postprocess.rule import Rule
from fairens.postprocess.violations import Cases, Record

RISK = 0.05  # of ever raising a false alarm
FIRST_RISK = 0.035  # of that, for the first look, which is often the only one
TOGETHER = 0.75  # of a later look's risk, the part for all the rows so far
# Of a look's risk, the part for each test of drift. The constraints share the rest. No part depends
# on which columns were given, so giving another weakens no test.
SCORES, DECISIONS = 0.1, 0.05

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
        status: The command's exit status. It is 3 on an alarm, 4 if there is none but some
            constraint is not judged, and otherwise 0.
        alarm: Whether a constraint is violated, or the scores or the decisions have drifted and
            the rows do not show that the constraints have survived that.
        passed: False on an alarm, and if a constraint is not judged for want of labels or groups.
            Unlike ``status``, it lets through a batch that is complete but too small to judge.
        tests: Of all the rows together, a row for each constraint, and for each group's "scores",
            "group share" and "decisions". It gives the worst comparison: what it is ``about``, its
            value on the ``fitted`` rows (for decisions, by the rule) and in the ``batch``, any
            ``limit``, the ``verdict``, and why it is partly or wholly ``unjudged``. A constraint
            "holds", is missed but "within noise", is "violated" or is "not judged". The rest
            are "steady" or "drifted".
        words: The same in sentences.
        unjudged: The constraints that could not be tested, or not for every group and batch.
        differing: How many of the decisions given are not the rule's.
        history: Such tests for each batch by ``name``, in the ``scope`` "alone" and "together" with
            those before it. A "suspect" constraint would count as violated, were its batch the
            only one.
    """

    status: int
    passed: bool
    tests: pd.DataFrame
    words: list[str]
    unjudged: list[str]
    differing: int | None
    history: pd.DataFrame

    @property
    def alarm(self) -> bool:
        return self.status == 3

    def __repr__(self) -> str:
        rest = (fill(sentence, 100, subsequent_indent="  ") for sentence in self.words[1:])
        return "\n".join([self.words[0], *rest])


def examine(
    rule: Rule, cases: Cases, batch: np.ndarray, names: Sequence[Hashable], drawn: np.ndarray | None
) -> Check:
    """Test a rule on rows that came in batches.

    Args:
        batch: Each row's place among the ``names``.
        drawn: The rule's own decisions, if there are keys to draw them by.
    """
    history: list[Record] = []
    for i, name in enumerate(names):
        for scope, risk in _risks(i).items():
            rows = cases.take(batch == i if scope == "alone" else batch <= i)
            results = _look(rule, rows, risk, may_be_suspect=scope == "alone" and i > 0)
            tests = [dict(name=name, scope=scope, rows=len(rows.groups)) | test for test in results]
            history += tests

    unjudged = {str(test["test"]): str(test["unjudged"]) for test in tests if "unjudged" in test}
    for constraint in rule.goal.constraints:
        if skipped := _having(history, test=constraint, scope="alone", verdict="not judged"):
            batches = listed(test["name"] for test in skipped)
            unjudged.setdefault(constraint, f"in {batches} {skipped[0]['unjudged']}")
    differing, on_decisions = _departures(cases, drawn)
    sentences = [
        _headline(history, tests, unjudged, len(names)),
        *_findings(rule, history, tests),
        *on_decisions,
        *_caveats(rule, cases),
    ]
    table = pd.DataFrame(history, columns=["name", "scope", "rows", *_TESTS, "alarm"])
    last = table[_TESTS].tail(len(tests)).reset_index(drop=True)
    status = 3 if table["alarm"].any() else 4 if _having(tests, verdict="not judged") else 0
    passed = status != 3 and not _having(tests, verdict="not judged", lacking=True)
    return Check(status, passed, last, sentences, list(unjudged), differing, table)


def _risks(i: int) -> dict[str, float]:
    """The risk of a false alarm that batch ``i`` may spend, alone and with those before it."""
    if i == 0:
        return {"alone": FIRST_RISK}
    # Over i = 1, 2, ... these shares add up to 1, and half of that goes to the first year.
    risk = (RISK - FIRST_RISK) * 12 / (i + 11) / (i + 12)
    return {"alone": risk * (1 - TOGETHER), "together": risk * TOGETHER}


def _having(tests: list[Record], **values: Any) -> list[Record]:
    return [test for test in tests if values.items() <= test.items()]


def _look(rule: Rule, cases: Cases, risk: float, *, may_be_suspect: bool) -> list[Record]:
    """Test each constraint, and then for drift, which is an alarm unless all are cleared."""
    floors, tests = criteria.limits(rule.goal, rule.n_classes), []
    part = (1 - SCORES - DECISIONS) / len(floors)
    for floor in floors:
        test = violations.judge(rule, floor, cases, risk * part)
        if may_be_suspect and test["verdict"] == "within noise":
            alone = violations.judge(rule, floor, cases, FIRST_RISK * part)
            if alone["verdict"] == "violated":
                test = alone | {"verdict": "suspect"}
        tests.append(test)
    are_cleared = all(test.get("cleared") for test in tests)
    tests += violations.score_drift(rule, cases, risk * SCORES)
    tests += violations.share_drift(rule, cases, risk * SCORES)  # which is never an alarm
    if cases.made is not None:
        tests += violations.decision_drift(rule, cases, risk * DECISIONS)
    for test in tests:
        has_moved = test["verdict"] == "drifted" and test["test"] != "group share"
        test["alarm"] = test["verdict"] == "violated" or (has_moved and not are_cleared)
    return tests


def _headline(history: list[Record], tests: list[Record], unjudged: dict[str, str], n: int) -> str:
    """An alarm, or else whatever stands between the reader and "all is well"."""
    rows = counted(tests[0]["rows"], "row")
    where = f"on a batch of {rows}" if n == 1 else f"on {n} batches of {rows} in all"
    left = "".join(f" Not judged: {name}, as {reason}." for name, reason in unjudged.items())
    if _having(history, verdict="violated"):
        return f"ALARM: a constraint is violated, {where}.{left}"
    if alarms := _having(history, alarm=True):
        moved = " and ".join(dict.fromkeys(test["test"] for test in alarms))
        return f"ALARM: {moved} have drifted, and a violation cannot be ruled out, {where}.{left}"
    missed = _having(tests, verdict="within noise")
    reservations = [f"{test['test']} is missed, within noise" for test in missed]
    if suspects := dict.fromkeys(test["name"] for test in _having(history, verdict="suspect")):
        reservations.append(f"{listed(suspects)} would raise one if checked alone")
    quiet = f", though {' and '.join(reservations)}" if reservations else ""
    if not unjudged:
        return f"No alarm, {where}{quiet}."
    if not missed and not _having(tests, verdict="holds"):
        return f"No constraint could be judged, {where}.{left}"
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
    violated = _having(history, verdict="violated")
    if violated and not (_having(violated, changed=True) or _having(history, verdict="drifted")):
        yield f"Nothing need have changed since the fit. {_advice(rule, violated[0]['test'])}"


def _advice(rule: Rule, constraint: str) -> str:
    """Why a rule violates a constraint in the very population of its fit, and what to do."""
    goal = rule.goal
    floor = criteria.limits(goal, rule.n_classes)[goal.constraints.index(constraint)]
    if goal.blind and not goal.chance and not rule.grid.bands:
        return (
            "The rule decides alike for every group, and these rows show a violation that the "
            "fitted ones did not. Audit the model again, with these rows added."
        )
    if goal.shrink and not floor.among.all():
        return (
            "The rule was fitted to labels that were shrunk towards the scores, which are wrong "
            f"for some group. Fit it without {option('shrink', True)}."
        )
    cause = "The fitted rows were too few to tell this from their own noise."
    if goal.confidence:
        return f"{cause} Its guarantee left a risk of {1 - goal.confidence:.2g}. Fit on more rows."
    way = option("confidence", 0.95)
    if goal.shrink:
        way += f" in place of {option('shrink', True)}"
    if goal.band == (1, 0):
        way += f" and a looser {goal.constraints[0]}"
    return f"{cause} Fit the rule on more rows, or with {way}."


def _finding(rule: Rule, test: Record) -> str:
    kind, verdict = test["test"], test["verdict"]
    if verdict == "not judged":
        about = test["unjudged"]
    else:
        before = _DRIFTS.get(kind, _DRIFTS["scores"])[1].format(test["fitted"])
        about = f"{test['about']} is {test['batch']:.3f}, and {before}"
    if kind in _DRIFTS:
        return f"Drift in {test['group']!r}: {about}."
    holds = "holds as far as judged" if "unjudged" in test else "holds"
    state = {"within noise": "missed, but within noise", "holds": holds}.get(verdict, str(verdict))
    return f"{state.capitalize()}: “{explanation.describe_constraint(rule, kind)}”. Here {about}."


def _departures(cases: Cases, drawn: np.ndarray | None) -> tuple[int | None, list[str]]:
    """How many of the decisions made differ from the rule's, and a sentence that says so."""
    if cases.made is None:
        return None, []
    chance = cases.chances[np.arange(len(cases.made)), cases.made]
    never, random = int((chance == 0).sum()), int(((chance > 0) & (chance < 1)).sum())
    differing = never if drawn is None else int((cases.made != drawn).sum())
    said = [
        f"The constraints were judged on the decisions really made. Of {len(chance):,}, "
        f"{differing:,} differ from the rule's."
    ]
    if drawn is None and random:
        said.append(f"{random:,} others are randomized, and need {option('keys')} to be compared.")
    elif differing > never:
        said.append(f"Another random seed could have given {differing - never:,} of those.")
    return differing, said


def _caveats(rule: Rule, cases: Cases) -> Iterator[str]:
    for kind, codes in {"label": cases.labels, "group": cases.groups}.items():
        if 0 < (known := int((codes >= 0).sum())) < len(codes):
            yield f"The {kind} is known in {counted(known, 'row')}. Tests without it use all rows."
    if rule.version == 1:
        yield (
            "This is a version 1 rule, which counts scores only between its own thresholds. "
            "Drift that leaves those counts alone cannot be seen. Fit it again for a full check."
        )
