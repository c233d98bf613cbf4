"""`group_rates` and `fairness_gaps`: one model's decisions, by group."""

from collections.abc import Hashable
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.counts import count
from fairens.errors import listed, note
from fairens.intake import checks, truth, values
from fairens.measure.task import rate_table, widest_gaps


def group_rates(
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any,
    pos_label: Hashable | None = None,
    sample_weight: Any = None,
    as_is: bool = False,
) -> pd.DataFrame:
    """Tabulate each group's selection rate, true and false positive rates, and accuracy.

    This is the counterpart of fairlearn's ``MetricFrame.by_group``.

    Args:
        y_true: Each row's true class.
        y_pred: Each row's predicted class.
        sensitive_features: Each row's group. Several columns are intersected.
        pos_label: The positive one of two classes. It may be left out for 0/1, −1/1, booleans and
            yes/no.
        sample_weight: Each row's sampling weight.
        as_is: Whether to accept input that looks misread: labels that look like measurements or
            hold a code for a missing value, or several models' rows stacked in one table.

    Returns:
        A DataFrame with a row for each group, and the columns ``n`` (rows, never weighted), ``pr``
        (selection rate), ``tpr``, ``fpr`` and ``accuracy``. With more than two classes, there is a
        row for each group and class, whose rates take that class against the rest; ``n`` and
        ``accuracy`` are still the whole group's. A rate with no rows is NaN, with a warning.

    Examples:
        >>> import fairens
        >>> fairens.group_rates([1, 0, 1, 0], [1, 0, 1, 1], sensitive_features=list("aabb"))
               n   pr  tpr  fpr  accuracy
        group
        a      2  0.5  1.0  0.0       1.0
        b      2  1.0  1.0  1.0       0.5
    """
    rows, weighted, *names = _confusions(
        y_true, y_pred, sensitive_features, pos_label, sample_weight, as_is
    )
    return rate_table(weighted, *names).assign(n=rate_table(rows, *names)["n"])


def fairness_gaps(
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any,
    pos_label: Hashable | None = None,
    sample_weight: Any = None,
    as_is: bool = False,
) -> pd.Series:
    """Measure the widest gaps between any two groups.

    Args:
        y_true: Each row's true class.
        y_pred: Each row's predicted class.
        sensitive_features: Each row's group. Several columns are intersected.
        pos_label: The positive one of two classes. It may be left out for 0/1, −1/1, booleans and
            yes/no.
        sample_weight: Each row's sampling weight.
        as_is: Whether to accept input that looks misread: labels that look like measurements or
            hold a code for a missing value, or several models' rows stacked in one table.

    Returns:
        A Series of three absolute differences: ``spd`` (statistical parity, in selection rate),
        ``eod`` (equal opportunity, in true positive rate) and ``aod`` (average odds, in the true
        and false positive rates). With more than two classes, each is the widest over the classes
        too. A gap is NaN, with a warning, if some group has no rows for a rate that it needs.

    Examples:
        >>> import fairens
        >>> y_true, y_pred = [1, 0, 1, 0], [1, 0, 1, 1]
        >>> fairens.fairness_gaps(y_true, y_pred, sensitive_features=list("aabb")).to_dict()
        {'spd': 0.5, 'eod': 0.0, 'aod': 0.5}
    """
    _, confusion, _, _ = _confusions(
        y_true, y_pred, sensitive_features, pos_label, sample_weight, as_is
    )
    return pd.Series({name: float(gap) for name, gap in widest_gaps(confusion).items()})


def _confusions(
    y_true: Any,
    y_pred: Any,
    features: Any,
    pos_label: Hashable | None,
    sample_weight: Any,
    as_is: bool,
) -> tuple[np.ndarray, np.ndarray, list[Hashable], list[Hashable]]:
    """The confusion array of the rows and that of their weights, then the groups and classes."""
    index = values.check_aligned(
        y_true=y_true, y_pred=y_pred, sensitive_features=features, sample_weight=sample_weight
    )
    labels, decided = truth.labels(y_true, "y_true"), truth.labels(y_pred, "y_pred")
    if not as_is:
        checks.check_labels(labels, decided.cat.categories.tolist(), decided)
    classes = truth.ordered(truth.classes_of(labels, decided), pos_label)
    known = truth.read(index, labels, classes, features, sample_weight)
    codes, groups = truth.compared(known)
    if not as_is:
        checks.check_stacking(known)
    cells = (codes, known.labels, truth.positions(decided, classes))
    shape = (len(groups), len(classes), len(classes))
    rows = count(*cells, shape)
    weighted = rows if known.weights is None else count(*cells, shape, known.weights)
    if (is_empty := weighted.sum(axis=-1) == 0).any():
        lacked = list(compress(classes, is_empty.any(axis=0)))
        rate = "FPR" if len(classes) == 2 and lacked == classes[:1] else "TPR"
        which = f"class {lacked[0]!r}, so its {rate}"
        note(
            f"Group {listed(compress(groups, is_empty.any(axis=1)))} has no row of "
            f"{which if len(lacked) == 1 else f'some of the classes {listed(lacked)}, so a rate'} "
            f"is undefined (NaN), and so are the gaps that need it."
        )
    return rows, weighted, groups, classes
