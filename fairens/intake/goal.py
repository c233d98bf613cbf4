"""A post-processor's options, checked against the rows that it is to be fitted to."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.names import matched, sort_key
from fairens.errors import InputError, listed, note, option
from fairens.postprocess.goal import Goal
from fairens.postprocess.grid import Rows

_OUTCOMES = {"tn": (0, 0), "fp": (0, 1), "fn": (1, 0), "tp": (1, 1)}


def goal_for(rows: Rows, goal: Goal) -> Goal:
    """The goal, with its costs and its favourable class in terms of the rows' classes."""
    if rows.proxy is not None and not goal.blind:
        raise InputError(
            f"Only a blind rule uses a proxy. Give {option('blind', True)}, or leave the proxy out."
        )
    are_plain = rows.weights is None and rows.clusters is None
    if goal.confidence and goal.bound == "distribution_free" and not are_plain:
        raise InputError(
            "The distribution_free bound is not proved for weights or clusters: use 'normal'."
        )
    in_order, favourable = sorted(rows.classes, key=sort_key), goal.favourable
    if favourable is not None:
        [favourable] = matched([favourable], rows.classes)
        if favourable not in rows.classes:
            raise InputError(
                f"favourable is {favourable!r}, but the classes are {listed(in_order)}."
            )
    return replace(goal, costs=_costs(goal.costs, rows.classes, in_order), favourable=favourable)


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
    matrix = pd.DataFrame(costs).apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if not np.isfinite(matrix := matrix[np.ix_(order, order)]).all():
        raise InputError("costs must be numbers, and not text, NaN or infinity.")
    if not np.ptp(matrix, axis=1).any():
        raise InputError("Under these costs no decision is better than another.")
    if (matrix.diagonal() > matrix.min(axis=1)).any():
        note("Some right decision costs more than a wrong one. Were gains given as the costs?")
    return tuple(map(tuple, matrix.tolist()))
