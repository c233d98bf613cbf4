"""What a user passes to a post-processor, checked and turned into `Rows` and a `Goal`."""

from collections.abc import Hashable, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from fairens import inputs
from fairens.core.counts import THRESHOLD
from fairens.errors import InputError, listed, note
from fairens.postprocess.criteria import Goal
from fairens.postprocess.grid import Rows
from fairens.postprocess.rule import Rule
from fairens.postprocess.sample import Sample

_COLUMNS = ("predictions", "y_true", "sensitive_features", "sample_weight", "proxy")
_OUTCOMES = {"tn": (0, 0), "fp": (0, 1), "fn": (1, 0), "tp": (1, 1)}


def to_fit(
    takes: str,
    options: Mapping[str, Any],
    predictions: Any,
    y_true: Any,
    sensitive_features: Any,
    sample_weight: Any = None,
    proxy: Any = None,
) -> Sample:
    """Learn the classes and groups from the rows. ``options`` are a post-processor's parameters."""
    goal = Goal(**{field.name: options[field.name] for field in fields(Goal)})
    _check_aligned(predictions, y_true, sensitive_features, sample_weight, proxy)
    if y_true is None:
        raise InputError("y_true is needed: a rule is fitted to the true classes.")
    if proxy is not None and not goal.blind:
        raise InputError("Only a blind rule uses a proxy. Give blind=True, or leave the proxy out.")
    if sample_weight is not None and goal.confidence and goal.bound == "distribution_free":
        raise InputError("The distribution_free bound is not proved for weights: use 'normal'.")
    codes, groups = inputs.encode_groups(sensitive_features)
    if takes == "labels":
        (labels, values), found = inputs.encode_labels(y_true=y_true, predictions=predictions)
    else:
        labels, found = _labels_of_scores(predictions, y_true)
    if len(found) < 2:
        raise InputError(f"Two classes are needed, but every label is {found[0]!r}.")
    if len(found) > 2 and goal.threshold != THRESHOLD:
        raise InputError(f"A threshold needs two classes, but there are {len(found)}.")
    flip = len(found) == 2 and inputs.positive_class(found, options["pos_label"]) == 0
    classes, labels = (found[::-1], 1 - labels) if flip else (found, labels)
    if takes == "scores":
        values = _scores(predictions, classes, goal.threshold, goal.threshold != THRESHOLD)
    elif flip:
        values = 1 - values
    if goal.favourable is not None and goal.favourable not in classes:
        raise InputError(f"favourable is {goal.favourable!r}, but the classes are {listed(found)}.")

    columns = dict(groups=inputs.column_names(sensitive_features), proxy=inputs.column_names(proxy))
    weights = _weights(sample_weight)
    rows = Rows(values, labels, codes, classes, groups, weights, _proxy(proxy), columns)
    if weights is not None:
        rows = rows.take(weights > 0)
    return Sample(rows, replace(goal, costs=_costs(goal.costs, classes, found)))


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
    threshold: float = THRESHOLD,
) -> Rows:
    """Learn the classes and groups from the rows."""
    options = vars(Goal(threshold=threshold, blind=True)) | {"pos_label": pos_label}
    given = (predictions, y_true, sensitive_features, sample_weight, proxy)
    rows = to_fit(takes, options, *given).rows
    if clusters is None:
        return rows
    inputs.check_aligned(predictions=predictions, clusters=clusters)
    kept = slice(None) if sample_weight is None else _weights(sample_weight) > 0
    return replace(rows, clusters=inputs.encode(clusters, "clusters")[0][kept])


def to_apply(
    rule: Rule,
    predictions: Any,
    y_true: Any = None,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    proxy: Any = None,
) -> Rows:
    """Encode rows against a fitted rule. Labels may be left out, and groups if it is blind."""
    _check_aligned(predictions, y_true, sensitive_features, sample_weight, proxy)
    if rule.takes == "labels":
        values = inputs.encode_labels(rule.classes, predictions=predictions)[0][0]
    else:
        values = _scores(predictions, rule.classes, rule.goal.threshold, rule.any_scale)
    labels = codes = np.zeros(len(values), np.intp)
    if y_true is not None:
        labels = inputs.encode_labels(rule.classes, y_true=y_true)[0][0]
    if sensitive_features is not None or not rule.goal.blind:
        codes = inputs.encode_groups(sensitive_features, rule.groups, rule.columns["groups"])[0]
    order = inputs.column_order(inputs.column_names(proxy), rule.columns["proxy"])
    proxy = _proxy(proxy.iloc[:, order] if order else proxy)
    needed = 0 if rule.grid.bands is None else len(rule.grid.bands.scale)
    if needed != (given := 0 if proxy is None else proxy.shape[1]):
        raise InputError(
            f"The rule was fitted with {needed or 'no'} column(s) of proxy, and is given "
            f"{given or 'none'}. It needs the same proxy to decide."
        )
    return Rows(values, labels, codes, rule.classes, rule.groups, _weights(sample_weight), proxy)


def to_judge(rule: Rule, *columns: Any) -> Rule:
    """The rule with the counts of other rows: as for `to_apply`, but with labels and groups."""
    for name, values in zip(_COLUMNS[:3], columns, strict=False):
        if values is None:
            raise InputError(
                f"Judging a rule on other rows needs their predictions, true classes and groups, "
                f"but {name} is missing. For rows without labels, use fairens.check."
            )
    return rule.recounted(to_apply(rule, *columns))


def _check_aligned(*columns: Any) -> None:
    inputs.check_aligned(**dict(zip(_COLUMNS, columns, strict=True)))


def _labels_of_scores(scores: Any, y_true: Any) -> tuple[np.ndarray, list[Hashable]]:
    (labels,), found = inputs.encode_labels(y_true=y_true)
    shape = _numbers(scores, "scores").shape
    if len(shape) == 2 and shape[1] > max(len(found), 2):
        # Some class has no row, so the columns or the integer labels must say which.
        for named in (list(getattr(scores, "columns", [])), range(shape[1])):
            if set(found) <= set(named):
                every = inputs.encode(list(named), "the columns of scores")[1]
                (labels,), found = inputs.encode_labels(every, y_true=y_true)
                break
    return labels, found


def _scores(
    predictions: Any, classes: list[Hashable], threshold: float, any_scale: bool
) -> np.ndarray:
    scores = _numbers(predictions, "scores") if any_scale else inputs.check_scores(predictions)
    scores = scores.astype(float, copy=False)
    if (rounded := float(np.float32(threshold))) != threshold:  # 0.1 in float32 is not above 0.1
        scores = np.where(scores == rounded, threshold, scores)
    if len(classes) == 2 and scores.shape[1:] in ((), (1,)):
        return scores.ravel()
    columns = inputs.encode(classes, "classes")[1]
    if scores.shape[1:] != (len(classes),):
        raise InputError(
            f"The scores need a column for each of the {len(classes)} classes "
            f"({listed(columns)}), but have the shape {scores.shape}."
        )
    if not any_scale:
        inputs.check_distributions(predictions)
    if isinstance(predictions, pd.DataFrame) and set(predictions.columns) == set(classes):
        columns = list(predictions.columns)
    order = [columns.index(name) for name in classes]
    return scores[:, order[1] if len(classes) == 2 else order]


def _numbers(values: Any, name: str) -> np.ndarray:
    """Finite floats, with the rows on the first axis."""
    try:
        if isinstance(values, pd.Series | pd.DataFrame):
            array = values.to_numpy(dtype=float, na_value=np.nan)
        else:
            array = inputs.as_array(values).astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}.") from error
    if not np.isfinite(array).all():
        faulty = ~np.isfinite(array).reshape(len(array), -1).all(axis=1)
        raise InputError(f"{name}: no value (NaN or infinity) in {inputs.locate(faulty, values)}.")
    return array


def _proxy(proxy: Any) -> np.ndarray | None:
    return None if proxy is None else _numbers(proxy, "proxy").reshape(len(proxy), -1)


def _weights(sample_weight: Any) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = _numbers(sample_weight, "sample_weight").ravel()
    if len(weights) != len(sample_weight) or weights.min() < 0 or not weights.any():
        raise InputError("sample_weight must be one column of numbers from 0 up, and not all 0.")
    return weights


def _costs(costs: Any, classes: list[Hashable], in_order: list[Hashable]) -> Any:
    """Costs as a matrix in the order of ``classes``. A matrix that is given follows the other."""
    if costs is None:
        return None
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
    matrix = _numbers(costs, "costs")[np.ix_(order, order)]
    if not np.ptp(matrix, axis=1).any():
        raise InputError("Under these costs no decision is better than another.")
    if (matrix.diagonal() > matrix.min(axis=1)).any():
        note("Some right decision costs more than a wrong one. Were gains given as the costs?")
    return tuple(map(tuple, matrix.tolist()))
