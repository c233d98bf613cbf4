"""Members' scores in an array: which axis is which, and what the numbers are."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.names import matched
from fairens.errors import InputError, listed
from fairens.intake import decoder, scores, values
from fairens.intake.options import Reading


def decode(
    given: Any,
    names: Sequence[str],
    index: pd.Index,
    true: pd.Series | None,
    order: Sequence[Hashable],
    reading: Reading,
) -> decoder.Scored:
    """Read an array, or a list of them. Its axis of classes, if it has one, is in this order."""
    array = _stacked(given)
    if not order and array.ndim > 2 and array.shape[-1] not in (1, len(index)):
        order = range(array.shape[-1])
        reading = replace(reading, classes=order)
    array = _layout(array, len(index), order, reading.logits)
    n_runs, n_members = array.shape[:2]
    names = names if len(names) == n_members else [f"member {m}" for m in range(n_members)]
    names = [f"run {run} {name}" if n_runs > 1 else name for run in range(n_runs) for name in names]
    members = dict(zip(names, (member for run in array for member in run), strict=True))
    lone = [] if array.ndim == 4 else [pd.Series(m, index, name=n) for n, m in members.items()]
    classes = decoder.classes_of(true, (), lone, reading, order)
    voters = lone if lone and scores.are_votes(lone, classes, reading) else []
    axis = [] if lone else matched(order, classes)
    classes += [name for name in axis if name not in classes]  # which no row truly has

    def by_class(name: str, member: np.ndarray) -> np.ndarray:
        column = pd.Series(member.ravel(), index.repeat(len(axis)) if axis else index, name=name)
        if voters:
            return scores.votes(column, classes, reading)
        numbers = scores.numbers(column, reading).reshape(member.shape)
        numbers = numbers[:, list(map(axis.index, classes))] if axis else numbers
        return scores.by_class(numbers, repr(name), index, reading)

    with decoder.minding_strays(true, voters, reading):
        if not voters and len(classes) != (len(axis) or 2):
            raise InputError(
                f"Each member needs a score for each class that occurs, in a last axis that "
                f"classes= describes. Here {listed(classes)} occur or are listed, but a member has "
                f"{f'the scores of {listed(axis)}' if axis else 'a single score'}."
            )
        shape = (n_runs, n_members, len(index), len(classes))
        found = scores.stacked(map(by_class, names, members.values()), shape)
    return decoder.Scored(found, classes, names)


def _stacked(given: Any) -> np.ndarray:
    try:
        is_listed = isinstance(given, list | tuple) and given and hasattr(given[0], "shape")
        array = np.stack(list(map(values.as_array, given))) if is_listed else values.as_array(given)
    except ValueError as error:
        raise InputError("The members' scores do not all have the same shape.") from error
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _layout(array: np.ndarray, n: int, classes: Sequence[Hashable], logits: bool) -> np.ndarray:
    """Find the rows. Return the axes (run, member, row), and then the class if there is one."""
    if array.ndim > 2 and array.shape[-1] == 1:  # as a sigmoid unit gives
        array = array[..., 0]
    axes = [axis for axis, length in enumerate(array.shape) if length == n]
    if len(axes) != 1 or array.ndim > 4 or array.size == 0:
        raise InputError(
            f"The scores have the shape {array.shape}. They need at most four axes, and exactly "
            f"one of them as long as the other inputs ({n:,})."
        )
    by_class = axes[0] != array.ndim - 1 and array.shape[-1] == len(classes)
    if array.ndim == 2 and axes == [0]:  # one model's classes, or so many members?
        is_float = array.dtype.kind == "f"
        adds_up = is_float and np.mean(np.abs(array.sum(axis=1) - 1) < 0.02) > 0.9 and not logits
        if adds_up and not by_class and array.shape[1] > 1:
            raise InputError("The scores add up to 1 in each row. List their classes in classes=.")
        if logits and array.shape[1] == 2 >= len(classes):
            raise InputError(
                "Are the two columns of logits two members, or one member's two classes? Give "
                "scores.T for members, or scores[None] for classes."
            )
        by_class = by_class and (adds_up or (is_float and len(classes) > 2))
    if not by_class and (array.ndim == 4 or (array.ndim == 3 and axes[0] != 2)):
        raise InputError(
            f"The scores have the shape {array.shape}, whose last axis should be the class, but "
            f"y_true has {listed(classes)}. If some never occur, list them all in classes=."
        )
    moved = np.moveaxis(array, axes[0], -1 - by_class)
    return np.expand_dims(moved, tuple(range(3 + by_class - moved.ndim)))
