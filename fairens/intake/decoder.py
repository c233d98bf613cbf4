"""From labels and members, be they in a table or in arrays, to an audit's ``Predictions``.

An audit has options that other functions lack: codes for no value, classes that are declared, and
no labels at all. `truth` and `scores` say what each value is, and this settles the rest.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fairens.core.names import BLANKS, NOT_AVAILABLE, matched, name_key, tidy, value_key
from fairens.core.predictions import Predictions
from fairens.core.truth import Truth
from fairens.errors import InputError, listed, note, option, rows
from fairens.intake import columns, doubts, members, scores, splits, truth
from fairens.intake.members import Slot, natural
from fairens.intake.options import Reading

MOST_CLASSES = 100  # of a file, or with no labels to go by


@dataclass(frozen=True, eq=False)
class Contents:
    """Predictions, and what else was read with them.

    Attributes:
        reading: The options in force, with any that a saved file brought along.
        slots: What each of the members' columns was taken for.
        group_columns: The columns that make each attribute.
        taken: The columns that were read, by their role.
        proxy: The proxy columns for a blind rule, with the axes (row, column).
        keys: Each row's id.
    """

    predictions: Predictions
    reading: Reading
    slots: list[Slot] = field(default_factory=list)
    group_columns: dict[str, list[str]] = field(default_factory=dict)
    taken: dict[str, list[str]] = field(default_factory=dict)
    proxy: np.ndarray | None = None
    keys: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Scored:
    """The members' scores by (run, member, row, class), with NaN where one is missing."""

    probabilities: np.ndarray
    classes: list[Hashable]
    names: list[str]
    soft: bool = False  # as in `Predictions`

    def lacking(self) -> dict[str, np.ndarray]:
        """The rows that each member has no score for."""
        unscored = np.isnan(self.probabilities[..., 0]).reshape(len(self.names), -1)
        found: dict[str, np.ndarray] = {}
        for name, gaps in zip(self.names, unscored, strict=True):
            found[name] = found.get(name, False) | gaps
        return found


def labels(
    column: pd.Series | None, slots: list[Slot], reading: Reading, read: truth.Reader, most: int
) -> pd.Series | None:
    """The true classes. "NA" is a missing one, unless it is declared or has columns of scores."""
    if column is None:
        return None
    names = [*(slot.column for slot in slots), *reading.declared()]
    real = {name_key(name).rpartition("_")[2] for name in names}
    if (distinct := column.nunique()) <= 3 * most:
        found = truth.labels(column, str(column.name), _absent(column, real, reading), read)
        if (distinct := len(found.cat.categories)) <= most:
            return found
    raise InputError(
        f"{column.name!r} has {distinct:,} values, which look like ids, scores "
        f"or measurements. It needs from 2 to {most:,} classes."
    )


def classes_of(
    true: pd.Series | None,
    scored: Collection[str],
    lone: Sequence[pd.Series],
    reading: Reading,
    order: Sequence[Hashable] = (),
) -> list[Hashable]:
    """Those of the labels; or else those declared, ``scored``, or predicted in ``lone`` columns.

    Three or more follow the ``order``, as far as it goes.
    """
    declared, pos_label = reading.declared(), None if reading.positive == "" else reading.positive
    if true is not None:
        classes = truth.classes_of(true)
        named = matched(declared, classes)
        if set(classes) < set(named) and (pos_label is None or len(classes) < 2):
            classes += [name for name in named if name not in classes]
    else:
        classes = declared or [*sorted(scored, key=natural)] or _predicted(lone, reading)
        if not 2 <= len(classes) <= MOST_CLASSES:
            raise InputError(
                f"The members predict {listed(classes) or 'nothing'}. From 2 to {MOST_CLASSES} "
                f"classes are needed: list them with {option('classes')}."
            )
    first = [name for name in matched(order, classes) if name in classes and len(classes) > 2]
    return truth.ordered(list(dict.fromkeys([*first, *classes])), pos_label)


def layout(
    table: pd.DataFrame,
    slots: list[Slot],
    true: pd.Series | None,
    reading: Reading,
    order: Sequence[Hashable] = (),
) -> tuple[list[Slot], list[Hashable]]:
    """What each of a table's members' columns holds, and the classes."""
    marked = {slot.of_class for slot in slots if slot.of_class}
    classes = classes_of(true, marked, [table[slot.column] for slot in slots], reading, order)
    slots = members.arrange(
        slots, table, classes, replace(reading, classes=order or reading.classes)
    )
    scored, seen = {slot.of_class or "" for slot in slots}, set(map(name_key, classes))
    if scored > seen:  # some class has scores, but is nobody's true class
        classes += [int(c) if c.isdecimal() else c for c in sorted(scored - seen)]
    return slots, classes


def of_table(
    table: pd.DataFrame,
    slots: list[Slot],
    true: pd.Series | None,
    classes: list[Hashable],
    reading: Reading,
    votes: bool | None = None,
) -> Scored:
    """Read the members' columns. Unless it is settled, their values say if they are ``votes``."""
    given, by_member = [table[slot.column] for slot in slots], members.by_member(slots)
    if votes is None:
        votes = not slots[0].of_class and scores.are_votes(given, classes, reading)

    def by_class(own: list[Slot]) -> np.ndarray:
        if votes:
            return scores.votes(table[own[0].column], classes, reading)
        subject = f"Column{'s' * (len(own) > 1)} {listed(slot.column for slot in own)}"
        numbers = [scores.numbers(table[n], reading) for n in members.in_order(own, classes)]
        if len(own) > 1:
            return scores.by_class(np.column_stack(numbers), subject, table.index, reading)
        is_positive = own[0].of_class != name_key(classes[0])
        return scores.by_class(numbers[0], subject, table.index, reading, is_positive)

    n_runs = len({slot.run for slot in slots})
    shape = (n_runs, len(by_member) // n_runs, len(table), len(classes))
    with minding_strays(true, given if votes else [], reading):
        found = scores.stacked(map(by_class, by_member), shape)
    return Scored(found, classes, list(map(members.name_of, by_member)))


@contextmanager
def minding_strays(
    true: pd.Series | None, voters: Sequence[pd.Series], reading: Reading
) -> Iterator[None]:
    """A slip in the labels is one more class: scores do not fit it, and no vote is for it."""
    doubt = "" if true is None else _stray(true, true.cat.categories.tolist())
    if doubt and voters and true is not None and not reading.classes:
        classes, cast = true.cat.categories.tolist(), set(map(value_key, scores.cast(voters)))
        unvoted = [name for name in classes if value_key(name) not in cast]
        if set(doubts.missing_codes(classes)).intersection(unvoted):
            way = f"If it is a class, list all with {option('classes')}."
            raise InputError(f"{_stray(true, unvoted)}{way}")
        if unseen := _stray(true, unvoted):
            note(f"{unseen}It was read as a class that no member predicts.")
    try:
        yield
    except InputError as error:
        if not doubt:
            raise
        raise InputError(f"{doubt}{error}") from None


def predictions(
    known: Truth,
    scored: Scored,
    kept: np.ndarray,
    reading: Reading,
    split: pd.Categorical | None = None,
) -> Predictions:
    """The rows that are kept, with a note of whatever is odd about their scores."""
    split = splits.all_test(len(kept)) if split is None else split
    probabilities, names = scored.probabilities, scored.names
    if not kept.any():
        raise InputError("Every row lacks a value, so there is nothing to audit.")
    if not kept.all():
        known, probabilities, split = known.take(kept), probabilities[:, :, kept], split[kept]
    scoring, wished = scores.scoring_of(reading), reading.favourable
    scores.check_scale(probabilities, scoring)
    unlabelled = names[0] if len(names) == 1 else "decision"
    found = Predictions.of(
        replace(known, target=tidy(known.target if known.has_labels else unlabelled)),
        probabilities,
        split,
        threshold=float(scoring.threshold),
        combine=scoring.combine,
        favourable=None if wished == "" else truth.named("favourable", wished, known.classes),
        member_names=tuple(names),
        soft=scored.soft,
    )
    if not scored.soft:  # or they are known to be one model's members
        doubts.of_members(found)
    return found


def _absent(column: pd.Series, real: Collection[str], reading: Reading) -> set[str]:
    """The cells that are no class, such as "NA". ``real`` names are known to be classes."""
    present = set(map(value_key, column.dropna().unique()[: 3 * MOST_CLASSES]))
    words = NOT_AVAILABLE - {"none", *real} - ({"-"} if "+" in present else set())
    # Of the two classes −1 and 1, the first cannot be a code for no value.
    is_pair = len(present - BLANKS - words) == 2
    return words if is_pair else words | columns.codes(reading.missing, column.name)


def _predicted(lone: Sequence[pd.Series], reading: Reading) -> list[Hashable]:
    """The classes that members vote for. Scores are for 0 and 1, unless the positive is named."""
    cells = pd.Series(scores.cast(lone), dtype=object, name=lone[0].name)
    cast = columns.categories(cells, _absent(cells, (), reading)).categories.tolist()
    is_text = all(columns.number(name) is None for name in cast if name != "-")
    keys = {"", "0", "1", *map(value_key, cast)}
    if not is_text and value_key(reading.positive) not in keys:
        return [f"not {reading.positive}", reading.positive]
    is_pair = len(cast) == 2 and all(isinstance(name, int) for name in cast)
    return cast if is_text or (is_pair and reading.threshold is None) else [0, 1]


def _stray(true: pd.Series, among: list[Hashable]) -> str:
    """Of three or more classes, two sentences on one that is very rare or looks like a code."""
    if len(classes := true.cat.categories.tolist()) < 3:
        return ""
    codes, sizes, few = doubts.missing_codes(classes), dict(true.value_counts()), len(true) / 1000
    strays = [name for name in among if name in codes or sizes[name] <= max(1, few)]
    if not strays:
        return ""
    return (
        f"{true.name!r} has {strays[-1]!r} in {rows(true.index, true == strays[-1])}. If that is a "
        f"slip or a total, mend it, and if it means no value, name it with {option('missing')}. "
    )
