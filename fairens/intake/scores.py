"""Making one array of the members' columns, be they probabilities, logits, points or votes."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from fairens.errors import InputError, listed, note
from fairens.inputs import name_key, value_key
from fairens.intake import columns, doubts
from fairens.intake.members import Slot, by_member
from fairens.intake.options import Reading

MOST_CELLS = 1_000_000_000  # members × rows × classes, of a file
_SLACK = 1e-6  # float32 arithmetic can overshoot 0 and 1


def probabilities(
    slots: list[Slot],
    table: pd.DataFrame,
    classes: Sequence[Hashable],
    reading: Reading,
    *,
    votes: bool,
) -> np.ndarray:
    """Shape (run, member, row, class), with NaN where a value is missing.

    A lone score belongs to the second of two classes. A vote gives its class probability 1.
    """
    members = by_member(slots)
    shape = (len(members), len(table), len(classes))
    if np.prod(shape) > MOST_CELLS and not reading.in_python:
        raise InputError(
            f"{shape[0]:,} members × {shape[1]:,} rows × {shape[2]} classes are over the limit of "
            f"{MOST_CELLS:,}. Use a random sample of the rows."
        )
    result = np.empty(shape)
    for output, own in zip(result, members, strict=True):
        first = table[own[0].column]
        if votes:
            output[:] = _votes(first, classes, reading)
        elif len(own) > 1 or len(classes) > 2:
            output[:] = _distribution(own, table, classes, reading)
        else:
            side = 0 if own[0].of_class == name_key(classes[0]) else 1
            output[:, side] = score = _lone_score(first, reading)
            output[:, 1 - side] = 1 - score
    if reading.logits:
        doubts.of_logits(columns.sample(table, [slot.column for slot in slots]), reading)
    elif reading.threshold is not None:
        _check_scale(result[..., 1], reading.threshold, reading)
    return result.reshape(len({slot.run for slot in slots}), -1, *shape[1:])


def _lone_score(column: pd.Series, reading: Reading) -> np.ndarray:
    if reading.logits:
        return expit(_logits(column, reading))
    if reading.threshold is None:
        return _probabilities(column, reading)
    absent = columns.codes(reading.missing, column.name, genuine=(0, 1))
    values = columns.numbers(column, absent, may_be_large=True)
    if (endless := np.isinf(values)).any():
        raise InputError(f"{column.name!r} is infinite in {columns.rows(column.index, endless)}.")
    if column.dtype.kind == "f" and column.dtype.itemsize == 4:  # whose 0.3 is above 0.3
        values = np.where(values == np.float32(reading.threshold), reading.threshold, values)
    if not _outside(values).any():
        return values.clip(0, 1)
    doubts.of_numbers(column, values, reading)
    return values


def _check_scale(scores: np.ndarray, threshold: float, reading: Reading) -> None:
    """With a threshold, any scale will do. But the threshold must be on that scale."""
    if not _outside(scores).any():
        return
    found = f"The scores run from {np.nanmin(scores):g} to {np.nanmax(scores):g}"
    if reading.combine == "logit":
        raise InputError(f"{found}, and only probabilities have logits. Combine by mean or vote.")
    if 0 < threshold < 1:
        note(
            f"{found}, so they are not probabilities. The threshold of {threshold:g} is taken on "
            f"their own scale. If they are logits, give {reading.say('logits')}."
        )


def _outside(values: np.ndarray) -> np.ndarray:
    return (values < -_SLACK) | (values > 1 + _SLACK)


def _logits(column: pd.Series, reading: Reading) -> np.ndarray:
    return columns.numbers(column, columns.codes(reading.missing, column.name, genuine=(-50, 50)))


def _probabilities(column: pd.Series, reading: Reading) -> np.ndarray:
    values = columns.numbers(column, columns.codes(reading.missing, column.name, genuine=(0, 1)))
    if not (outside := _outside(values)).any():
        return values.clip(0, 1)
    say, strays = reading.say, np.unique(values[outside])
    hints = [f"If these are logits, give {say('logits')}."] * bool(strays[0] < -0.01)
    if len(np.unique(values)) == 2 and not (values % 1).any():
        hints = ["If these are decisions, code the classes as the labels do."]
    elif outside.sum() == 1 and outside[-1] and values[-1] > 1:
        hints.append("If that row is a total, delete it.")
    elif len(strays) == 1:
        hints.append(f"If {strays[0]:g} means no value, give it with {say('missing')}.")
    hints.append(
        f"For scores on another scale, such as percentages, deciles or points, give the "
        f"{say('threshold')} above which a decision is positive."
    )
    if not reading.label and not (strays % 1).any():
        hints.append(f"For predicted classes, list them with {say('classes')}.")
    first, others = outside.argmax(), outside.sum() - 1
    raise InputError(
        f"Column {column.name!r} needs probabilities from 0 to 1, but has {values[first]:g} in row "
        f"{column.index[first]}{f', and {others:,} more outside' if others else ''}. "
        f"{' '.join(hints)} Or should {say('members')} not pick this column?"
    )


def _distribution(
    own: list[Slot], table: pd.DataFrame, classes: Sequence[Hashable], reading: Reading
) -> np.ndarray:
    by_class = {slot.of_class: table[slot.column] for slot in own}
    names = listed([slot.column for slot in own])
    if len(own) != len(classes) or set(by_class) != set(map(name_key, classes)):
        raise InputError(
            f"Each member needs one column for each of the classes {listed(classes)}, but one has "
            f"{names}. End each name with its class, or mark the place with {{class}} in "
            f"{reading.say('members')}. If the columns are numbered, give the classes in order "
            f"with {reading.say('classes')}."
        )
    read = _logits if reading.logits else _probabilities
    values = np.column_stack([read(by_class[name_key(name)], reading) for name in classes])
    if reading.logits:
        return softmax(values.clip(-1e300, 1e300), axis=1)
    total = values.sum(axis=1, keepdims=True)
    if (off := np.abs(total[:, 0] - 1) > max(0.02, 0.005 * len(classes))).any():
        raise InputError(
            f"The columns {names} do not add up to 1 in {columns.rows(table.index, off)}."
        )
    return values / np.where(np.abs(total - 1) < _SLACK, 1, total)


def _votes(column: pd.Series, classes: Sequence[Hashable], reading: Reading) -> np.ndarray:
    keys = list(map(value_key, classes))
    absent = columns.NOT_AVAILABLE | columns.codes(reading.missing, column.name)
    votes = columns.categories(column, absent.difference(keys))
    positions = columns.class_codes(votes, classes, column)
    return np.vstack([np.eye(len(keys)), np.full(len(keys), np.nan)])[positions]
