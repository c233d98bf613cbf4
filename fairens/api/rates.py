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
    """Tabulate ``n``, ``pr``, ``tpr``, ``fpr`` and ``accuracy``, with a row for each group.

    With two classes the rates are those of ``pos_label``, which may be left out for 0/1, −1/1,
    booleans and yes/no. With more, there is a row for each group and class, whose rates take
    that class against the rest; ``n`` and ``accuracy`` are still the whole group's. A rate with
    nothing to count is NaN, with a warning. With ``sample_weight`` the rates are weighted, and
    ``n`` still counts rows. ``as_is`` accepts labels that look like measurements or hold a code for
    no value, and rows that look stacked.

    >>> group_rates([1, 0, 1, 0], [1, 0, 1, 1], sensitive_features=list("aabb"))["fpr"].tolist()
    [0.0, 1.0]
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
    """Measure ``spd``, ``eod`` and ``aod``: each the widest absolute gap over pairs of groups.

    With more than two classes, each is the widest over classes too. A gap is NaN, with a
    warning, when a rate that it needs is undefined for some group. The arguments are those of
    `group_rates`.

    >>> fairness_gaps([1, 0, 1, 0], [1, 0, 1, 1], sensitive_features=list("aabb")).to_dict()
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
