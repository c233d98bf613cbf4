"""A post-processor's options, checked against the rows that it is to be fitted to."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.names import sort_key
from fairens.errors import InputError, listed, note, option
from fairens.intake.truth import named
from fairens.intake.values import numbers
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
    if goal.favourable is not None:
        goal = replace(goal, favourable=named("favourable", goal.favourable, rows.classes))
    return replace(goal, costs=_costs(goal.costs, rows.classes, sorted(rows.classes, key=sort_key)))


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
    matrix = numbers(costs, "costs")[np.ix_(order, order)]
    if not np.ptp(matrix, axis=1).any():
        raise InputError("Under these costs no decision is better than another.")
    if (matrix.diagonal() > matrix.min(axis=1)).any():
        note("Some right decision costs more than a wrong one. Were gains given as the costs?")
    return tuple(map(tuple, matrix.tolist()))
