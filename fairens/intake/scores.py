"""What the members' columns hold: which class each is for, and probabilities, points or votes."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from fairens.core.names import NOT_AVAILABLE, matched, name_key, sort_key, value_key
from fairens.core.scoring import Scoring
from fairens.errors import InputError, listed, option, rows
from fairens.intake import checks, truth
from fairens.intake.classes import by_name, by_number, obvious
from fairens.intake.columns import as_number, as_numbers, written
from fairens.intake.layouts import Columns, Slot
from fairens.intake.options import Reading

SLACK = 1e-6  # float32 arithmetic can overshoot 0 and 1


@dataclass(frozen=True, eq=False)
class Scored:
    """The members' scores by (run, member, row, class), with NaN where one is missing."""

    probabilities: np.ndarray
    names: list[str]

    def lacking(self) -> dict[str, np.ndarray]:
        """The rows that each member has no score for."""
        unscored = np.isnan(self.probabilities[..., 0]).reshape(len(self.names), -1)
        lacking: dict[str, np.ndarray] = {}
        for name, gaps in zip(self.names, unscored, strict=True):
            lacking[name] = lacking.get(name, False) | gaps
        return lacking


def arrange(
    columns: Columns, slots: list[Slot], classes: list[Hashable], reading: Reading, is_file: bool
) -> list[Slot]:
    """The slots with the class that each is for, if any, and with the runs of an array's name.

    Numbered columns follow the declared classes, or else the sorted ones as in scikit-learn. A
    file may come from any tool, so there the order must be declared unless it is obvious.
    """
    declared, in_order = reading.declared(), sorted(classes, key=sort_key)
    if obvious(classes) is not None and is_file:
        in_order = truth.ordered(classes, None)
    elif is_file:
        in_order = []

    def divided(names: list[str]) -> dict[str, list[int]]:
        return (
            by_number(names, classes, declared)
            or by_name(names, classes)
            or by_number(names, classes, in_order)
        )

    if all(re.search(r"\[.*,.*,0\]$", slot.member) for slot in slots):  # as a sigmoid unit gives
        slots = [replace(slot, member=f"{slot.member.removesuffix(',0]')}]") for slot in slots]
    keys = list(map(name_key, classes))
    if marks := [mark for mark in dict.fromkeys(slot.of_class for slot in slots) if mark]:
        for own in divided(marks).values():
            meaning = {marks[position]: key for position, key in zip(own, keys, strict=True)}
            slots = [replace(slot, of_class=meaning.get(slot.of_class or "")) for slot in slots]
    elif slots[0].of_class is None and not any("{member}" in each for each in reading.members):
        members = divided([slot.member for slot in slots])
        first = [slots[i].column for i in next(iter(members.values()), [])]
        if members and _are_classes(columns, first, reading):
            slots = [
                replace(slots[position], member=member, of_class=key)
                for member, own in members.items()
                for position, key in zip(own, keys, strict=True)
            ]
        else:
            slots = _by_position(columns, slots, classes, reading)
    # In an array's name, an axis before the members' counts the runs.
    runs = [re.search(r"\[(?::,)?(\d+),(?::,)?\d+[,:]*\]$", slot.member) for slot in slots]
    slots = [replace(s, run=run[1]) if run else s for s, run in zip(slots, runs, strict=True)]
    sizes = Counter(own[0].run for own in by_member(slots))
    if len(set(sizes.values())) > 1:
        raise InputError(f"Every run needs as many members, but they have {dict(sizes)}.")
    return slots


def by_member(slots: list[Slot]) -> list[list[Slot]]:
    """Each member's own columns, run by run."""
    members: dict[tuple[str, str], list[Slot]] = {}
    for slot in slots:
        members.setdefault((slot.run, slot.member), []).append(slot)
    return list(members.values())


def cast(columns: Columns) -> list[Hashable]:
    """Every distinct cell of the members' columns, or a part of them if they are plainly scores."""
    first = next(iter(columns.values())).head(1_000).dropna().unique().tolist()
    if len(first) > 200:
        return first[:20] if isinstance(first[0], float) else first
    return list({cell: 0 for c in columns.values() for cell in c.dropna().unique()[:500].tolist()})


def are_votes(
    columns: Columns, slots: list[Slot], classes: Sequence[Hashable], reading: Reading
) -> bool:
    """Whether the members' lone columns hold the names of classes, and not scores."""
    if slots[0].of_class or reading.logits or not 0 < reading.scoring.threshold < 1:
        return False
    keys = set(map(value_key, classes))
    absent = NOT_AVAILABLE | reading.codes(slots[0].column)
    seen = set(map(value_key, matched(cast(columns), classes))) - {"", *(absent - keys)}
    if any(as_number(key) is None for key in seen & keys):
        return True
    if len(keys) == 2 and obvious(classes) is not None and keys & {"0", "false"}:
        return seen <= keys and classes[0] == obvious(classes)  # or they are scores of 0 and 1 too
    if len(keys) == 2 and seen <= {"0", "1"}:
        return False
    return len(seen & keys) > len(seen - keys) or not seen


def read(
    columns: Columns, slots: list[Slot], classes: list[Hashable], reading: Reading, votes: bool
) -> Scored:
    """Every member's scores for these classes, from columns that are arranged."""
    members, n_runs = by_member(slots), len({slot.run for slot in slots})
    n_rows = len(columns[slots[0].column])
    # The measures read one class at a time, so each class's scores lie together in memory.
    scores, names = np.empty((len(members), len(classes), n_rows)), []
    for own, into in zip(members, scores, strict=True):
        if votes:
            into[:] = _votes(columns[own[0].column], classes, reading)
        else:
            into[:] = _scores(columns, own, classes, reading)
        shared = re.sub("_+", "_", own[0].member).replace(",]", "]").strip("_,. ") or "model"
        names.append(own[0].column if len(own) == 1 else shared)
    return Scored(scores.reshape(n_runs, -1, len(classes), n_rows).swapaxes(2, 3), names)


def checked(given: np.ndarray, scoring: Scoring, subject: str, index: pd.Index) -> np.ndarray:
    """One model's scores, by (row) or by (row, class), as probabilities or points. NaN stays."""
    if scoring.kind == "logits":
        return expit(given) if given.ndim == 1 else softmax(given.clip(-1e300, 1e300), axis=1)
    threshold = float(scoring.threshold)
    if (rounded := float(np.float32(threshold))) != threshold:  # 0.3 in float32 is not above 0.3
        given = np.where(given == rounded, threshold, given)
    if not (given.min() >= 0 and given.max() <= 1):
        if not (outside := (given < -SLACK) | (given > 1 + SLACK)).any():
            given = given.clip(0, 1) if 0 < threshold < 1 else given
        elif scoring.kind != "points" or given.ndim > 1:
            first, more = index[np.nonzero(outside)[0][0]], outside.sum() - 1
            raise InputError(
                f"{subject} needs probabilities from 0 to 1, but has {given[outside][0]:.9g} in "
                f"row {first}{f', and {more:,} more outside' if more else ''}. "
                f"{_likely_cause(given, np.unique(given[outside]))}"
            )
        elif (endless := np.isinf(given)).any():
            raise InputError(f"{subject} is infinite in {rows(index, endless)}.")
    if given.ndim > 1:
        off = np.abs(given.sum(axis=1) - 1) > max(0.02, 0.005 * given.shape[1])
        if off.any():
            raise InputError(
                f"{subject}: the probabilities do not add up to 1 in {rows(index, off)}. If they "
                f"leave out other answers, divide each by their sum."
            )
    return given


def check_scale(columns: Columns, probabilities: np.ndarray, reading: Reading) -> None:
    """Refuse scores that are not on the scale which an audit's options say, or that hold codes."""
    if not reading.logits and reading.threshold is None:
        return
    low, high = probabilities[..., 1].min(), probabilities[..., 1].max()
    if reading.logits:
        sample = _sample(columns, list(columns))
        if sample.size >= 20 and sample.min() >= 0 and sample.max() <= 1:
            raise checks.refusal(
                f"The scores lie from 0 to 1, so they look like probabilities and not logits. If "
                f"so, leave out {option('logits', True)}."
            )
    elif low < 0 or high > 1:
        for name, column in columns.items():
            checks.check_codes(column, as_numbers(column, reading.codes(name, (0, 1))))
        if 0 < reading.scoring.threshold < 1 and (low < -1 or high > 2):
            raise checks.refusal(
                f"The scores run from {low:g} to {high:g}, so they are not probabilities, but the "
                f"threshold of {reading.threshold:g} looks like one. Give {option('logits', True)} "
                f"if they are logits, or else a threshold on their own scale."
            )


def _are_classes(columns: Columns, own: list[str], reading: Reading) -> bool:
    """Whether columns that are named like a member's classes are so: model_0 may be a member."""
    sample = _sample(columns, own)
    if not all(re.search(r"\d[\])]?$", name) for name in own):
        return bool(sample.size)  # or they hold text
    if re.search(r"\[.*,.*,\d+\]$", own[0]) and reading.logits:
        return True  # the last axis of an array of three or four
    if len(own) > 2:
        return _add_up(sample) or (reading.logits and bool((sample % 1).any()))
    if reading.logits or (_add_up(sample) and len(sample) < 20 and len(np.unique(sample)) < 6):
        raise InputError(
            f"Are {listed(own)} two members, or one member's two classes? In {option('members')}, "
            f"write {{member}} or {{class}} in the place of their last digit. For an array, give "
            f"scores.T for members, or scores[None] for classes."
        )
    return _add_up(sample)


def _by_position(
    columns: Columns, slots: list[Slot], classes: list[Hashable], reading: Reading
) -> list[Slot]:
    """Columns that name no class are members, unless they add up to 1 and so need an order."""
    names, declared = list(columns), matched(reading.declared(), classes)
    sample = _sample(columns, names)
    add_up = len(names) > 1 and _add_up(sample) and not reading.logits
    if len(names) == len(declared) and (add_up or (len(names) > 2 and (sample % 1).any())):
        return [Slot(name, "", "", name_key(c)) for name, c in zip(names, declared, strict=True)]
    if add_up and len(sample) >= 20 and sample.std(axis=0).max() > 0.03:
        raise InputError(
            f"The columns {listed(names)} add up to 1 in each row, so they are one model's "
            f"classes, but they do not match {listed(classes)}. List all their classes, in this "
            f"order, with {option('classes')}."
        )
    return slots


def _sample(columns: Columns, names: Sequence[str]) -> np.ndarray:
    """A few hundred evenly spaced rows that hold only numbers, by (row, column)."""
    step = max(1, len(columns[names[0]]) // 200)
    with suppress(InputError):
        sample = np.column_stack([as_numbers(columns[name].iloc[::step]) for name in names])
        return sample[np.isfinite(sample).all(axis=1)]
    return np.empty((0, len(names)))


def _add_up(sample: np.ndarray) -> bool:
    return bool((np.abs(sample.sum(axis=1) - 1) < 0.011).sum() > 0.9 * len(sample))


def _votes(column: pd.Series, classes: Sequence[Hashable], reading: Reading) -> np.ndarray:
    """A member's predicted classes as probabilities of 0 and 1, by (class, row)."""
    absent = (NOT_AVAILABLE | reading.codes(column.name)).difference(map(value_key, classes))
    named = pd.Series(written(column, absent), column.index, name=column.name)
    try:
        chosen = truth.positions(named, classes)
    except InputError as error:
        raise InputError(f"{error} If it means no answer, give {option('abstain')}.") from None
    return np.c_[np.eye(len(classes)), np.full(len(classes), np.nan)][:, chosen]


def _scores(
    columns: Columns, own: list[Slot], classes: Sequence[Hashable], reading: Reading
) -> list[np.ndarray] | np.ndarray:
    """One member's scores by (class, row). A lone column is for one of two classes."""
    keys, names = list(map(name_key, classes)), {slot.of_class or None: slot.column for slot in own}
    is_lone = len(own) == 1 and len(classes) == 2
    if not is_lone and (len(own) != len(classes) or set(names) != set(keys)):
        raise InputError(
            f"Each member needs one column for each of the classes {listed(classes)}, and these "
            f"must add up to 1, but one has {listed(slot.column for slot in own)}. End each name "
            f"with its class, or mark the place with {{class}} in {option('members')}. If the "
            f"columns are numbered, list all their classes in order with {option('classes')}."
        )
    genuine = (-50, 50) if reading.logits else (0, 1)
    numbers = [
        as_numbers(columns[name], reading.codes(name, genuine))
        for name in ([own[0].column] if is_lone else map(names.__getitem__, keys))
    ]
    subject = f"Column{'s' * (len(own) > 1)} {listed(slot.column for slot in own)}"
    given = numbers[0] if is_lone else np.array(numbers).T
    scores = checked(given, reading.scoring, subject, columns[own[0].column].index)
    if is_lone:
        return [scores, 1 - scores] if own[0].of_class == keys[0] else [1 - scores, scores]
    total = scores.sum(axis=1)
    return scores.T / np.where(np.abs(total - 1) < SLACK, 1, total)


def _likely_cause(given: np.ndarray, strays: np.ndarray) -> str:
    """Why scores that should be probabilities might lie outside 0 to 1."""
    if np.nanmax(given) <= 0 and len(strays) > 2:
        return "None is above 0, so they look like log-probabilities. If so, give their exp."
    if len(np.unique(given)) == 2 and not (given % 1).any():
        return "If these are decisions, code the classes as the labels do."
    causes = [f"If these are logits, an audit takes {option('logits', True)}."] * int(strays[0] < 0)
    if len(strays) == 1:
        causes.append(f"If that row is a total, or {strays[0]:g} means no value, leave it out.")
        if np.isin(given, [0, 1, strays[0]]).all():
            causes.append(f"If these are votes, and it means no answer, give {option('abstain')}.")
    if given.ndim > 1:
        return " ".join([*causes, "The softmax of logits gives probabilities."])
    return " ".join(causes) + (
        f" For scores on another scale, such as logits, percentages, deciles or points, give the "
        f"{option('threshold')} above which a decision is positive. An audit of predicted classes "
        f"without labels needs {option('classes')}."
    )
