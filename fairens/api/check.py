"""`check`: a deployed rule against new rows."""

from typing import Any

import numpy as np
import pandas as pd

from fairens.api.estimators import PostProcessor
from fairens.errors import InputError
from fairens.intake import truth, values
from fairens.intake.rules import to_apply
from fairens.postprocess.monitor import Check, examine
from fairens.postprocess.violations import Cases


def check(
    rule: PostProcessor,
    predictions: Any,
    y_true: Any = None,
    *,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    proxy: Any = None,
    clusters: Any = None,
    decisions: Any = None,
    keys: Any = None,
    batches: Any = None,
) -> Check:
    """Test a fitted rule's constraints on new rows, and look for drift.

    While the constraints hold and nothing drifts, the risk of an alarm is at most 5%, however many
    batches are added. The result's ``status`` is the exit status of ``fairens check``.

    Args:
        rule: A fitted post-processor.
        predictions: The model's scores or labels, as for ``predict``.
        y_true: The true classes. Some or all may be missing.
        sensitive_features: The groups. For a group-unaware (``blind``) rule, some or all may be
            missing.
        sample_weight: Each row's sampling weight.
        proxy: Each row's proxy, if the rule was fitted with one.
        clusters: Each row's person or household, if rows are not independent.
        decisions: The decisions that were really made, to be judged in place of the rule's.
        keys: The ids that ``predict`` was given, so that randomized decisions can be compared too.
            Without ``clusters``, rows that share a key form a cluster.
        batches: Each row's batch, such as its month. They are taken in the order of their first
            rows, and judged one by one and together.

    Returns:
        A `~fairens.postprocess.monitor.Check`. Print it, or read its ``status`` and ``tests``.

    Examples:
        >>> import fairens, numpy as np
        >>> scores = np.repeat([0.9, 0.7, 0.3, 0.1, 0.6, 0.4, 0.2, 0.1], 200)
        >>> y = np.repeat([1, 1, 0, 0, 1, 1, 0, 0], 200)
        >>> group = np.repeat(["a", "b"], 800)
        >>> rule = fairens.ScorePostProcessor().fit(scores, y, sensitive_features=group)
        >>> fairens.check(rule, scores, y, sensitive_features=group).alarm
        False
        >>> drifted = np.where(group == "b", scores / 2, scores)
        >>> fairens.check(rule, drifted, y, sensitive_features=group).alarm
        True
    """
    if not (isinstance(rule, PostProcessor) and hasattr(rule, "rule_")):
        raise InputError("check's first argument is a fitted post-processor, as from load_rule.")
    fitted, about = rule.rule_, dict(sensitive_features=sensitive_features, proxy=proxy)
    others = dict(y_true=y_true, decisions=decisions, batches=batches)
    index = values.check_aligned(predictions=predictions, **about, **others)
    given = {k: values.column(v, k).set_axis(index) for k, v in others.items() if v is not None}
    if clusters is None and keys is not None:
        clusters = truth.clusters_of_keys(keys)
    groups = None if rule.blind else sensitive_features
    rows = to_apply(fitted, predictions, None, groups, sample_weight, proxy, clusters)

    cells, weights, unknown = fitted.grid.locate(rows), rows.mass, np.full(len(index), -1)
    chances, own = fitted.table[rows.codes, cells], fitted.grid.unadjusted[rows.codes, cells]
    labels = unknown if y_true is None else truth.positions(given["y_true"], fitted.classes)
    codes = _known_groups(rule, predictions, unknown, **about) if rule.blind else rows.codes
    made = drawn = None
    if decisions is not None:
        made = truth.positions(given["decisions"], fitted.classes)
        truth.refuse_gaps({"decisions": made < 0}, index)
        if keys is not None:
            again = rule.predict(predictions, sensitive_features=groups, proxy=proxy, keys=keys)
            drawn = truth.positions(pd.Series(again), fitted.classes)
    batch, names = pd.factorize(given.get("batches", pd.Series("the batch", index)))
    truth.refuse_gaps({"batches": batch < 0}, index)
    cases = Cases(codes, labels, cells, chances, own, weights, weights**2, rows.clusters, made)
    return examine(fitted, cases, batch, names.tolist(), drawn)


def _known_groups(
    rule: PostProcessor, predictions: Any, unknown: np.ndarray, sensitive_features: Any, proxy: Any
) -> np.ndarray:
    """Each row's group, or −1. A group-unaware rule needs none, so people may withhold theirs."""
    codes = unknown.copy()
    if sensitive_features is not None:
        parts = (truth.categories(c, merge=False) for c in values.columns(sensitive_features))
        if (known := np.all([~part.isna() for part in parts], axis=0)).any():
            scores, groups, hints = (
                values.take(v, known) for v in (predictions, sensitive_features, proxy)
            )
            codes[known] = to_apply(rule.rule_, scores, None, groups, None, hints).codes
    return codes
