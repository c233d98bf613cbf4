"""Rates per group, and the gaps between groups. Notebook 01 explains them."""

from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from fairens import inputs
from fairens.core.counts import accuracy, count, rates
from fairens.core.predictions import checked_weights
from fairens.errors import InputError, listed, note

GAPS = ("spd", "eod", "aod")
SIGNED = ("spd", "eod")  # AOD adds absolute differences, so it favours neither group


def group_rates(
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any,
    pos_label: Hashable | None = None,
    sample_weight: Any = None,
) -> pd.DataFrame:
    """Tabulate ``n``, ``pr``, ``tpr``, ``fpr`` and ``accuracy``, with a row for each group.

    With two classes the rates are those of ``pos_label``, which may be left out for 0/1, −1/1,
    booleans and yes/no. With more, there is a row for each group and class, whose rates take
    that class against the rest; ``n`` and ``accuracy`` are still the whole group's. A rate with
    nothing to count is NaN, with a warning. With ``sample_weight`` the rates are weighted, and
    ``n`` still counts rows.

    >>> group_rates([1, 0, 1, 0], [1, 0, 1, 1], sensitive_features=list("aabb"))["fpr"].tolist()
    [0.0, 1.0]
    """
    rows, weighted, *names = _confusions(
        y_true, y_pred, sensitive_features, pos_label, sample_weight
    )
    return rate_table(weighted, *names).assign(n=rate_table(rows, *names)["n"])


def fairness_gaps(
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any,
    pos_label: Hashable | None = None,
    sample_weight: Any = None,
) -> pd.Series:
    """Measure ``spd``, ``eod`` and ``aod``: each the widest absolute gap over pairs of groups.

    With more than two classes, each is the widest over classes too. A gap is NaN, with a
    warning, when a rate that it needs is undefined for some group.

    >>> fairness_gaps([1, 0, 1, 0], [1, 0, 1, 1], sensitive_features=list("aabb")).to_dict()
    {'spd': 0.5, 'eod': 0.0, 'aod': 0.5}
    """
    _, confusion, _, _ = _confusions(y_true, y_pred, sensitive_features, pos_label, sample_weight)
    return pd.Series({name: float(gap) for name, gap in widest_gaps(confusion).items()})


def judged_classes(n_classes: int) -> list[int]:
    """The classes whose rates are compared: the positive one of two, or else all."""
    return [1] if n_classes == 2 else list(range(n_classes))


def widest_gaps(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """The three gaps of a confusion array. Of two classes, the second is the positive one."""
    pr, tpr, fpr = (rate[..., judged_classes(confusion.shape[-1])] for rate in rates(confusion))

    def widest(rate: np.ndarray) -> np.ndarray:
        return np.ptp(rate, axis=-2).max(axis=-1)

    # |a| + |b| is the larger of |a + b| and |a − b|, so no loop over pairs is needed.
    aod = np.maximum(widest(tpr + fpr), widest(tpr - fpr)) / 2
    return {"spd": widest(pr), "eod": widest(tpr), "aod": aod}


def rate_table(
    confusion: np.ndarray, groups: Sequence[Hashable], classes: Sequence[Hashable]
) -> pd.DataFrame:
    """The table of `group_rates`, from one confusion array."""
    judged = judged_classes(len(classes))
    columns = {
        "n": np.rint(confusion.sum(axis=(1, 2))).astype(int).repeat(len(judged)),
        **{name: rate[:, judged].ravel() for name, rate in rates(confusion)._asdict().items()},
        "accuracy": accuracy(confusion[:, None]).repeat(len(judged)),
    }
    if len(classes) == 2:
        return pd.DataFrame(columns, index=pd.Index(groups, name="group"))
    index = pd.MultiIndex.from_product([groups, classes], names=["group", "class"])
    return pd.DataFrame(columns, index=index)


def _confusions(
    y_true: Any, y_pred: Any, features: Any, pos_label: Hashable | None, sample_weight: Any
) -> tuple[np.ndarray, np.ndarray, list[Hashable], list[Hashable]]:
    """The confusion array of the rows and that of their weights, then the groups and classes."""
    inputs.check_aligned(
        y_true=y_true, y_pred=y_pred, sensitive_features=features, sample_weight=sample_weight
    )
    (labels, decisions), classes = inputs.encode_labels(y_true=y_true, y_pred=y_pred)
    if len(classes) < 2:
        raise InputError(f"Two classes are needed, but every label is {classes[0]!r}.")
    codes, groups = inputs.encode_groups(features)
    if len(classes) == 2 and inputs.positive_class(classes, pos_label) == 0:
        labels, decisions, classes = 1 - labels, 1 - decisions, classes[::-1]
    shape = (len(groups), len(classes), len(classes))
    rows = weighted = count(codes, labels, decisions, shape)
    if sample_weight is not None:
        weighted = count(
            codes, labels, decisions, shape, checked_weights(sample_weight, len(codes))
        )
    is_empty = weighted.sum(axis=-1) == 0
    for c in np.flatnonzero(is_empty.any(axis=0)).tolist():
        rate = "FPR" if len(classes) == 2 and c == 0 else "TPR"
        note(
            f"Group {listed(compress(groups, is_empty[:, c]))} has no row of class {classes[c]!r}, "
            f"so its {rate} is undefined (NaN), and so are the gaps that need it."
        )
    return rows, weighted, groups, classes
