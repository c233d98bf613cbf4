"""What a user passes to a post-processor, checked and turned into `Rows`."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.names import GROUP_SEPARATOR, column_order, matched, sort_key
from fairens.core.scoring import Scoring
from fairens.core.truth import intersection
from fairens.errors import InputError, listed
from fairens.intake import scores, truth, values
from fairens.postprocess.grid import Rows
from fairens.postprocess.rule import Rule

_COLUMNS = ("predictions", "y_true", "sensitive_features", "sample_weight", "proxy", "clusters")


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
) -> Rows:
    """Learn the classes and groups from the rows."""
    index = _check_aligned(predictions, y_true, sensitive_features, sample_weight, proxy, clusters)
    if y_true is None:
        raise InputError("y_true is needed: a rule is fitted to the true classes.")
    true, scoring = truth.labels(y_true, "y_true"), Scoring.given(threshold)
    if takes == "labels":
        decided = truth.labels(predictions, "predictions")
        classes = truth.ordered(truth.classes_of(true, decided), pos_label)
        found = _decisions(decided, classes)
    else:
        classes = truth.ordered(_with_scored(truth.classes_of(true), predictions), pos_label)
        found = _scores(predictions, classes, scoring, index)
    scoring.check_classes(len(classes))
    known = truth.read(index, true, classes, sensitive_features, sample_weight, clusters)
    codes, groups = truth.compared(known)
    names = dict(groups=values.column_names(sensitive_features), proxy=values.column_names(proxy))
    others = (known.weights, _proxy(proxy), names)
    rows = Rows(found, known.labels, codes, classes, groups, *others, clusters=known.clusters)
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
    """Encode rows against a fitted rule. Labels may be left out, and groups if it is blind."""
    index = _check_aligned(predictions, y_true, sensitive_features, sample_weight, proxy, clusters)
    if rule.takes == "labels":
        found = _decisions(values.column(predictions, "predictions"), rule.classes)
    else:
        scoring = Scoring("points" if rule.any_scale else "probabilities", rule.goal.threshold)
        found = _scores(predictions, rule.classes, scoring, index)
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
    return Rows(found, known.labels, codes, *others, clusters=known.clusters)


def to_judge(rule: Rule, *columns: Any) -> Rule:
    """The rule with the counts of other rows: as for `to_apply`, but with labels and groups."""
    for name, given in zip(_COLUMNS[:3], columns, strict=False):
        if given is None:
            raise InputError(
                f"Judging a rule on other rows needs their predictions, true classes and groups, "
                f"but {name} is missing. For rows without labels, use fairens.check."
            )
    return rule.recounted(to_apply(rule, *columns))


def _check_aligned(*columns: Any) -> pd.Index:
    return values.check_aligned(**dict(zip(_COLUMNS, columns, strict=True)))


def _groups(sensitive_features: Any, rule: Rule, index: pd.Index) -> np.ndarray:
    """Each row's place among the rule's groups. Columns are matched to the fitted ones by name."""
    parts = list(truth.attributes(sensitive_features).values())
    if order := column_order(values.column_names(sensitive_features), rule.columns["groups"]):
        parts = [parts[i] for i in order]
    joint = parts[0]
    if len(parts) > 1:
        found = {str(part.name): truth.categories(part, merge=False) for part in parts}
        joint = pd.Series(intersection(found), index, name=GROUP_SEPARATOR.join(found))
    codes = truth.positions(joint, rule.groups, "group")
    truth.refuse_gaps({str(joint.name): codes < 0}, index)
    return codes


def _decisions(decided: pd.Series, classes: list[Hashable]) -> np.ndarray:
    found = truth.positions(decided, classes)
    truth.refuse_gaps({"predictions": found < 0}, decided.index)
    return found


def _with_scored(classes: list[Hashable], given: Any) -> list[Hashable]:
    """If some class has scores but no row, the columns or the integer labels must say which."""
    shape = values.numbers(given, "scores").shape
    if len(shape) == 2 and shape[1] > max(len(classes), 2):
        for named in (_headings(given), list(range(shape[1]))):
            if set(classes) <= set(every := matched(named, classes)):
                return sorted(every, key=sort_key)
    return classes


def _headings(table: Any) -> list[Hashable]:
    return list(table.columns) if isinstance(table, pd.DataFrame) else [*values.column_names(table)]


def _scores(given: Any, classes: list[Hashable], scoring: Scoring, index: pd.Index) -> np.ndarray:
    """The positive class's scores, or with three classes or more, all of them in their order."""
    found = values.numbers(given, "scores")
    if len(classes) == 2 and found.shape[1:] in ((), (1,)):
        return scores.checked(found.ravel(), scoring, "The rule", index)
    columns = matched(_headings(given), classes)
    columns = columns if set(columns) == set(classes) else sorted(classes, key=sort_key)
    if found.shape[1:] != (len(classes),):
        raise InputError(
            f"The scores need a column for each of the {len(classes)} classes "
            f"({listed(columns)}), but have the shape {found.shape}."
        )
    order = [columns.index(name) for name in classes]
    if len(classes) == 2 and scoring.kind == "points":
        return scores.checked(found[:, order[1]], scoring, "The rule", index)
    found = scores.checked(found, scoring, "The rule", index)
    return found[:, order[1] if len(classes) == 2 else order]


def _proxy(proxy: Any) -> np.ndarray | None:
    found = None if proxy is None else values.numbers(proxy, "proxy")
    return None if found is None else found.reshape(len(found), -1)
