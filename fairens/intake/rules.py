"""What a user passes to a post-processor, checked and turned into `Rows`."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.names import GROUP_SEPARATOR, column_order, matched, sort_key
from fairens.core.scoring import Scoring
from fairens.core.truth import Truth, intersection
from fairens.errors import InputError, listed, option
from fairens.intake import checks, scores, truth, values
from fairens.intake.classes import match_classes
from fairens.postprocess.goal import Goal
from fairens.postprocess.grid import Rows
from fairens.postprocess.rule import Rule

_COLUMNS = ("predictions", "y_true", "sensitive_features", "sample_weight", "proxy", "clusters")
_OUTCOMES = {"tn": (0, 0), "fp": (0, 1), "fn": (1, 0), "tp": (1, 1)}


def rows_to_fit(
    takes: str,
    predictions: Any,
    y_true: Any,
    sensitive_features: Any,
    sample_weight: Any = None,
    proxy: Any = None,
    clusters: Any = None,
    *,
    pos_label: Hashable | None = None,
    threshold: float | None = None,
    as_is: bool = False,
) -> Rows:
    """Learn the classes and groups from the rows."""
    index = _check_aligned(predictions, y_true, sensitive_features, sample_weight, proxy, clusters)
    if y_true is None:
        raise InputError("y_true is needed: a rule is fitted to the true classes.")
    true, scoring = truth.labels(y_true, "y_true"), Scoring.given(threshold)
    if takes == "labels":
        decided = truth.labels(predictions, "predictions")
        if not as_is:
            checks.check_labels(true, decided.cat.categories.tolist(), decided)
        classes = truth.ordered(truth.classes_of(true, decided), pos_label)
        said = _decisions(decided, classes)
    else:
        numbers = values.numbers(predictions, "scores")
        classes = _with_scored(truth.classes_of(true), _headings(predictions, numbers))
        if not as_is:
            checks.check_labels(true, classes if numbers.shape[1:] == (len(classes),) else ())
        classes = truth.ordered(classes, pos_label)
        said = _scores(predictions, classes, scoring, index)
    scoring.check_classes(len(classes))
    known = truth.read(index, true, classes, sensitive_features, sample_weight, clusters)
    codes, groups = truth.compared(known)
    if not as_is:
        _check(known, said, takes)
    names = dict(groups=values.column_names(sensitive_features), proxy=values.column_names(proxy))
    others = (known.weights, _proxy(proxy), names)
    rows = Rows(said, known.labels, codes, classes, groups, *others, clusters=known.clusters)
    return rows if known.weights is None else rows.take(known.weights > 0)


def to_apply(
    rule: Rule,
    predictions: Any,
    y_true: Any = None,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    proxy: Any = None,
    clusters: Any = None,
) -> Rows:
    """Encode rows against a fitted rule. Labels may be left out, and groups if it needs none."""
    index = _check_aligned(predictions, y_true, sensitive_features, sample_weight, proxy, clusters)
    if rule.takes == "labels":
        said = _decisions(values.column(predictions, "predictions"), rule.classes)
    else:
        scoring = Scoring("points" if rule.any_scale else "probabilities", rule.goal.threshold)
        said = _scores(predictions, rule.classes, scoring, index)
    true = None if y_true is None else values.column(y_true, "y_true")
    known = truth.of(index, true, rule.classes, {}, sample_weight, clusters)
    truth.refuse_gaps(known.lacking(), index)
    codes = np.zeros(len(index), np.intp)
    if sensitive_features is not None or not rule.goal.blind:
        codes = _groups(sensitive_features, rule, index)
    hints = _proxy(proxy)
    order = column_order(values.column_names(proxy), rule.columns["proxy"])
    if hints is not None and order:
        hints = hints[:, order]
    needed = 0 if rule.grid.bands is None else len(rule.grid.bands.scale)
    if needed != (given := 0 if hints is None else hints.shape[1]):
        raise InputError(
            f"The rule was fitted with {needed or 'no'} column(s) of proxy, and is given "
            f"{given or 'none'}. It needs the same proxy to decide."
        )
    others = (rule.classes, rule.groups, known.weights, hints)
    return Rows(said, known.labels, codes, *others, clusters=known.clusters)


def to_judge(rule: Rule, *columns: Any) -> Rule:
    """The rule with the counts of other rows: as for `to_apply`, but with labels and groups."""
    for name, given in zip(_COLUMNS[:3], columns, strict=False):
        if given is None:
            raise InputError(
                f"Judging a rule on other rows needs their predictions, true classes and groups, "
                f"but {name} is missing. For rows without labels, use fairens.check."
            )
    return rule.recounted(to_apply(rule, *columns))


def goal_for(rows: Rows, goal: Goal, as_is: bool = False) -> Goal:
    """The goal, with its costs and its favourable class in terms of the rows' classes."""
    if rows.proxy is not None and not goal.blind:
        raise InputError(
            f"Only a group-unaware rule uses a proxy. Give {option('blind', True)}, or leave the "
            f"proxy out."
        )
    are_plain = rows.weights is None and rows.clusters is None
    if goal.confidence and goal.bound == "distribution_free" and not are_plain:
        raise InputError(
            "The distribution_free bound is not proved for weights or clusters: use 'normal'."
        )
    if goal.favourable is not None:
        favourable = truth.named("favourable", goal.favourable, rows.classes)
        goal = replace(goal, favourable=favourable, favourable_index=rows.classes.index(favourable))
    return replace(goal, costs=_costs(goal.costs, rows.classes, as_is))


def _costs(costs: Any, classes: list[Hashable], as_is: bool) -> Any:
    """Costs as a matrix in the order of ``classes``. A matrix that is given is sorted."""
    if costs is None:
        return None
    in_order = sorted(classes, key=sort_key)
    if isinstance(costs, pd.DataFrame) and set(costs.index) == set(costs) == set(classes):
        costs = costs.loc[in_order, in_order]
    if isinstance(costs, Mapping):
        named, costs = costs, (1 - np.eye(len(classes))).tolist()
        for key, cost in named.items():
            pair = [classes[i] for i in _OUTCOMES[key]] if key in _OUTCOMES else key
            is_pair = isinstance(pair, list | tuple) and len(pair) == 2 and {*pair} <= {*classes}
            if not is_pair or (key in _OUTCOMES and len(classes) > 2):
                raise InputError(
                    f"The cost {key!r} is not of a (true class, decision) pair among "
                    f"{listed(in_order)}. Of two classes, 'fn', 'fp', 'tp' and 'tn' name the pairs."
                )
            costs[in_order.index(pair[0])][in_order.index(pair[1])] = cost
    if np.array(costs, dtype=object).shape != (len(classes), len(classes)):
        raise InputError(
            f"costs[true class][decision] needs a row and a column for each of {listed(in_order)}."
        )
    order = [in_order.index(name) for name in classes]
    matrix = values.numbers(costs, "costs")[np.ix_(order, order)]
    if not np.ptp(matrix, axis=1).any():
        raise InputError("Under these costs no decision is better than another.")
    if (matrix.diagonal() > matrix.min(axis=1)).any() and not as_is:
        raise checks.refusal(
            "Some right decision costs more than a wrong one. If these are gains, negate them."
        )
    return tuple(map(tuple, matrix.tolist()))


def _check_aligned(*columns: Any) -> pd.Index:
    return values.check_aligned(**dict(zip(_COLUMNS, columns, strict=True)))


def _groups(sensitive_features: Any, rule: Rule, index: pd.Index) -> np.ndarray:
    """Each row's place among the rule's groups. Columns are matched to the fitted ones by name."""
    parts = list(truth.attributes(sensitive_features).values())
    if order := column_order(values.column_names(sensitive_features), rule.columns["groups"]):
        parts = [parts[i] for i in order]
    joint = parts[0]
    if len(parts) > 1:
        named = {str(part.name): truth.categories(part, merge=False) for part in parts}
        joint = pd.Series(intersection(named), index, name=GROUP_SEPARATOR.join(named))
    codes = truth.positions(joint, rule.groups, "group")
    truth.refuse_gaps({str(joint.name): codes < 0}, index)
    return codes


def _decisions(decided: pd.Series, classes: list[Hashable]) -> np.ndarray:
    said = truth.positions(decided, classes)
    truth.refuse_gaps({"predictions": said < 0}, decided.index)
    return said


def _check(known: Truth, said: np.ndarray, takes: str) -> None:
    if known.clusters is None:
        checks.check_stacking(known)
    chosen = checks.independent_rows(len(said), known.clusters)
    if takes == "labels":
        by_class = np.eye(len(known.classes))[said[chosen]]
    else:
        by_class = said[chosen] if said.ndim > 1 else np.c_[1 - said[chosen], said[chosen]]
    checks.check_chance(by_class, known.labels[chosen], known.classes)


def _with_scored(classes: list[Hashable], headings: list[Hashable]) -> list[Hashable]:
    """If some class has scores but no row, the columns or the integer labels must say which."""
    if len(headings) > 2 and set(classes) < set(every := matched(headings, classes)):
        return sorted(every, key=sort_key)
    return classes


def _headings(table: Any, numbers: np.ndarray) -> list[Hashable]:
    """The names of the columns of scores, or else their numbers."""
    names = list(table.columns) if isinstance(table, pd.DataFrame) else values.column_names(table)
    return [*names] or list(range(numbers[0].size))


def _scores(given: Any, classes: list[Hashable], scoring: Scoring, index: pd.Index) -> np.ndarray:
    """The positive class's scores, or with three classes or more, all of them in their order."""
    numbers = values.numbers(given, "scores")
    if numbers.ndim > 2:
        raise InputError(f"The scores need a row for each person, not the shape {numbers.shape}.")
    if len(classes) == 2 and numbers.shape[1:] in ((), (1,)):
        return scores.checked(numbers.ravel(), scoring, "The rule", index)
    order = match_classes(_headings(given, numbers), classes)
    if len(classes) == 2 and scoring.kind == "points":
        return scores.checked(numbers[:, order[1]], scoring, "The rule", index)
    numbers = scores.checked(numbers, scoring, "The rule", index)
    return numbers[:, order[1] if len(classes) == 2 else order]


def _proxy(proxy: Any) -> np.ndarray | None:
    hints = None if proxy is None else values.numbers(proxy, "proxy")
    return None if hints is None else hints.reshape(len(hints), -1)
