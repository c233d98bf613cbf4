"""The frontier: accuracy against the gap, over a grid of tolerances."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from fairens.api.estimators import PostProcessor, sample_for, with_implied_costs
from fairens.errors import InputError, listed, note
from fairens.intake import rules as arguments
from fairens.postprocess import criteria
from fairens.postprocess.grid import Grid, Rows, Tally
from fairens.postprocess.rule import Rule
from fairens.postprocess.sample import Sample, hold_out_rows


def frontier(
    rule: PostProcessor,
    predictions: Any,
    y_true: Any,
    *,
    sensitive_features: Any,
    tolerances: Iterable[float] | None = None,
    held_out: float | tuple[Any, ...] | None = 0.3,
    sample_weight: Any = None,
    proxy: Any = None,
    clusters: Any = None,
) -> pd.DataFrame:
    """Trace the trade-off between accuracy and fairness, by fitting a rule at each tolerance.

    Args:
        rule: A post-processor whose options are used, except its tolerance. It is not altered.
            If it has a ``min_ratio``, each tolerance stands for the ratio 1 − tolerance.
        predictions: The model's scores, or for a `LabelPostProcessor` its predicted labels.
        y_true: Each row's true class.
        sensitive_features: Each row's group. Several columns are intersected.
        tolerances: The tolerances to try. By default there are 21, from 0 to the model's own gap,
            and ``confidence`` drops the 0. Those that conflict with the rule's other constraints
            are left out, with a warning.
        held_out: The share of each group and class to hold out, drawn with the rule's seed; or
            None for no rows; or other rows, as ``(predictions, y_true, sensitive_features)``,
            to which a dict of their ``sample_weight`` and ``proxy`` may be added.
        sample_weight: Each row's sampling weight.
        proxy: For a group-unaware rule, columns of numbers that hint at the group.
        clusters: Each row's person or household. A cluster is held out whole or not at all.

    Returns:
        A DataFrame with a row for each ``tolerance`` and ``split`` ("in sample" or "held out").
        It gives the expected ``accuracy``, the criterion's ``gap``, the loss's ``objective``, the
        shares ``changed`` and ``randomised``, and the model's own ``accuracy_before`` and
        ``gap_before``. A rule with a ``min_ratio`` adds that and the ``ratio``, and one with costs
        adds the mean ``cost``. `plot_frontier` draws the table.

    Examples:
        >>> import fairens, numpy as np
        >>> scores = np.repeat([0.9, 0.7, 0.3, 0.1, 0.6, 0.4, 0.2, 0.1], 200)
        >>> y = np.repeat([1, 1, 0, 0, 1, 1, 0, 0], 200)
        >>> group = np.repeat(["a", "b"], 800)
        >>> rule = fairens.LabelPostProcessor("equal_opportunity")
        >>> labels = (scores > 0.5).astype(int)
        >>> table = fairens.frontier(
        ...     rule, labels, y, sensitive_features=group, tolerances=[0.1, 0.5], held_out=None
        ... )
        >>> table[["tolerance", "accuracy", "gap"]].round(3)
           tolerance  accuracy  gap
        0        0.1     0.775  0.1
        1        0.5     0.875  0.5
    """
    by_ratio = getattr(rule, "min_ratio", None) is not None

    def limit(tolerance: float) -> dict[str, Any]:
        return {"tolerance": tolerance} | ({"min_ratio": 1 - tolerance} if by_ratio else {})

    columns = (predictions, y_true, sensitive_features, sample_weight, proxy, clusters)
    sample = sample_for(rule, *columns, **limit(1.0))
    sample = Sample(sample.rows, with_implied_costs(sample))
    test: Rows | None = None
    if held_out is not None and not isinstance(held_out, tuple | list):
        out = hold_out_rows(sample.rows, held_out, rule.random_state)
        sample, test = Sample(sample.rows.take(~out), sample.goal), sample.rows.take(out)
    unconstrained = sample.fit(confidence=None)
    if isinstance(held_out, tuple | list):
        test = _other_rows(unconstrained, held_out)

    @cache
    def held_out_tally(grid: Grid) -> Tally:
        assert test
        return grid.count(test)

    def measure(fitted: Rule) -> list[dict[str, Any]]:
        splits = {"in sample": fitted}
        if test:
            splits["held out"] = replace(fitted, tally=held_out_tally(fitted.grid))
        return [
            {"split": split, **counted.summary()}
            | {"objective": float(criteria.objective(counted.confusion(), rule.loss))}
            for split, counted in splits.items()
        ]

    free = measure(unconstrained)
    before, reached = (
        1 - free[0][f"ratio_{when}"] if by_ratio else free[0][f"gap_{when}"]
        for when in ("before", "after")
    )
    if tolerances is None:
        # Costs and floors can lead to a far wider gap than the model's own.
        has_aims = sample.goal.costs is not None or sample.goal.constraints[1:]
        widest = max(before, reached if has_aims else 0, 0.02)
        tolerances = np.linspace(0, widest, 21)[1 if rule.confidence else 0 :].tolist()
    # With fixed cells and no margin, a tolerance that the unconstrained rule meets needs no fit.
    reusable = not rule.confidence and sample.rows.predictions.ndim == 1
    records, unmet = [], []
    for tolerance in tolerances:
        replace(sample.goal, **limit(tolerance))  # checks it
        slack = reusable and tolerance >= reached
        fitted = unconstrained if slack else sample.attempt(**limit(tolerance))
        if fitted is None:
            unmet.append(tolerance)
            continue
        for figures in free if slack else measure(fitted):
            records.append({"criterion": rule.criterion} | limit(tolerance) | figures)
    if not records:
        if unmet:
            sample.fit(**limit(max(unmet)))  # explains the conflict
        raise InputError("tolerances is empty.")
    if unmet:
        left_out = listed(round(float(tolerance), 4) for tolerance in unmet)
        note(f"The frontier leaves out the tolerances that conflict with constraints: {left_out}.")
    return pd.DataFrame(records).rename(columns=lambda name: name.removesuffix("_after"))


def _other_rows(rule: Rule, held_out: Any) -> Rows:
    columns, others = held_out[:3], held_out[3] if len(held_out) == 4 else {}
    is_whole = len(held_out) in (3, 4) and all(column is not None for column in columns)
    if not (is_whole and isinstance(others, dict) and set(others) <= {"sample_weight", "proxy"}):
        raise InputError(
            "held_out rows are (predictions, y_true, sensitive_features), with perhaps a fourth "
            "item: a dict of their sample_weight and proxy."
        )
    return arguments.to_apply(rule, *columns, **others)
