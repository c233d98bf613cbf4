"""What a score is: a probability, a logit, a number of points or a vote."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from fairens.core.names import NOT_AVAILABLE, value_key
from fairens.core.scoring import Scoring
from fairens.errors import InputError, note, option, rows
from fairens.intake import columns, doubts, truth
from fairens.intake.options import Reading

_SLACK = 1e-6  # float32 arithmetic can overshoot 0 and 1


def scoring_of(reading: Reading) -> Scoring:
    """What an audit's options say of its scores."""
    return Scoring.given(reading.threshold, reading.combine, reading.logits)


def checked(
    given: np.ndarray,
    scoring: Scoring,
    subject: str,
    index: pd.Index,
    advice: Callable[[np.ndarray], str] | None = None,
) -> np.ndarray:
    """One model's scores, by (row) or by (row, class), as probabilities or points. NaN stays.

    ``advice`` has further guesses at the cause of scores that are no probabilities.
    """
    if scoring.kind == "logits":
        return expit(given) if given.ndim == 1 else softmax(given.clip(-1e300, 1e300), axis=1)
    cut = float(scoring.threshold)
    if (rounded := float(np.float32(cut))) != cut:  # 0.3 in float32 is not above 0.3
        given = np.where(given == rounded, cut, given)
    if not (given.min() >= 0 and given.max() <= 1):
        if not (outside := _outside(given)).any():
            given = given.clip(0, 1) if 0 < cut < 1 else given
        elif scoring.kind != "points" or given.ndim > 1:
            way = "" if advice else "If these are logits, their softmax is needed."
            if given.ndim == 1:
                way = (
                    f"For scores on another scale, such as logits, percentages, deciles or points, "
                    f"give the {option('threshold')} above which a decision is positive."
                )
            first, more = index[np.nonzero(outside)[0][0]], outside.sum() - 1
            raise InputError(
                f"{subject} needs probabilities from 0 to 1, but has {given[outside][0]:.9g} in "
                f"row {first}{f', and {more:,} more outside' if more else ''}. "
                f"{advice(given) if advice else ''}{way}".strip()
            )
        elif (endless := np.isinf(given)).any():
            raise InputError(f"{subject} is infinite in {rows(index, endless)}.")
    if given.ndim > 1:
        off = np.abs(given.sum(axis=1) - 1) > max(0.02, 0.005 * given.shape[1])
        if off.any():
            raise InputError(
                f"{subject}: the probabilities do not add up to 1 in {rows(index, off)}."
            )
    return given


def numbers(column: pd.Series, reading: Reading) -> np.ndarray:
    """A member's column as floats. A code for no value spares what may be a genuine score."""
    absent = columns.codes(reading.missing, column.name, (-50, 50) if reading.logits else (0, 1))
    is_points = scoring_of(reading).kind == "points"
    found = columns.numbers(column, absent, may_be_large=is_points)
    if is_points and _outside(found).any():
        doubts.of_numbers(column, found)
    return found


def by_class(
    given: np.ndarray, subject: str, index: pd.Index, reading: Reading, is_positive: bool = True
) -> np.ndarray:
    """A member's `numbers`, by (row, class). A lone score is for one of two classes."""
    found = checked(given, scoring_of(reading), subject, index, partial(_guesses, reading))
    if reading.logits and given.size >= 8 and given.min() >= 0 and given.max() <= 1:
        note(
            f"The scores lie from 0 to 1, so they look like probabilities, but were read as "
            f"logits. If they are probabilities, leave out {option('logits', True)}."
        )
    if found.ndim == 1:
        return np.array([1 - found, found] if is_positive else [found, 1 - found]).T
    total = found.sum(axis=1, keepdims=True)
    return found / np.where(np.abs(total - 1) < _SLACK, 1, total)


def votes(column: pd.Series, classes: Sequence[Hashable], reading: Reading) -> np.ndarray:
    """A member's predicted classes as probabilities of 0 and 1, by (row, class)."""
    absent = NOT_AVAILABLE | columns.codes(reading.missing, column.name)
    cast = columns.categories(column, absent.difference(map(value_key, classes)))
    chosen = truth.positions(pd.Series(cast, column.index, name=column.name), classes)
    return np.vstack([np.eye(len(classes)), np.full(len(classes), np.nan)])[chosen]


def stacked(members: Iterable[np.ndarray], shape: tuple[int, int, int, int]) -> np.ndarray:
    """Each member's scores in one array of this shape: (run, member, row, class)."""
    # The measures read one class at a time, so each class's scores lie together in memory.
    result = np.empty((*shape[:2], shape[3], shape[2])).swapaxes(2, 3)
    for place, member in zip(np.ndindex(shape[:2]), members, strict=True):
        result[place] = member
    return result


def cast(members: Sequence[pd.Series]) -> list[object]:
    """Every distinct cell of the members' columns, or a part of them if they are plainly scores."""
    first = members[0].head(1_000).dropna().unique().tolist()
    if len(first) > 200:
        return first
    return list({cell: 0 for member in members for cell in member.dropna().unique()[:500].tolist()})


def are_votes(members: Sequence[pd.Series], classes: Sequence[Hashable], reading: Reading) -> bool:
    """Whether one column for each member holds predicted classes, and not scores."""
    scoring = scoring_of(reading)
    if scoring.kind == "logits" or not 0 < scoring.threshold < 1:
        return False
    keys = set(map(value_key, classes))
    absent = NOT_AVAILABLE | columns.codes(reading.missing, members[0].name)
    seen = set(map(value_key, cast(members))) - {"", *(absent - keys)}
    if any(columns.number(key) is None for key in seen & keys):
        return True
    if keys == {"0", "1"}:
        return seen <= keys and value_key(classes[1]) == "0"
    if len(keys) == 2 and seen <= {"0", "1"}:
        return False
    return len(seen & keys) > len(seen - keys) or not seen


def check_scale(probabilities: np.ndarray, scoring: Scoring) -> None:
    """With a threshold, any scale will do. But the threshold must be on that scale."""
    if scoring.kind == "points" and _outside(scores := probabilities[..., 1]).any():
        scoring.addends(probabilities)  # or refuse
        if 0 < scoring.threshold < 1:
            note(
                f"The scores run from {scores.min():g} to {scores.max():g}, so they are not "
                f"probabilities. The threshold of {scoring.threshold:g} is taken on their own "
                f"scale. If they are logits, give {option('logits', True)}."
            )


def _outside(scores: np.ndarray) -> np.ndarray:
    return (scores < -_SLACK) | (scores > 1 + _SLACK)


def _guesses(reading: Reading, given: np.ndarray) -> str:
    """Why a member's scores might not be probabilities."""
    outside = _outside(given)
    strays = np.unique(given[outside])
    hints = [f"If these are logits, give {option('logits', True)}."] if strays[0] < -0.01 else []
    if len(np.unique(given)) == 2 and not (given % 1).any():
        hints = ["If these are decisions, code the classes as the labels do."]
    elif outside[-1].sum() == outside.sum() and strays[0] > 1:
        hints.append("If that row is a total, delete it.")
    elif len(strays) == 1:
        hints.append(f"If {strays[0]:g} means no value, give it with {option('missing')}.")
    if not reading.label and not (strays % 1).any():
        hints.append(f"For predicted classes, list them with {option('classes')}.")
    return " ".join([*hints, f"Or should {option('members')} not pick this column? "])
