"""Finding the members' columns in a user's table, and making probabilities of them."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from fairens.errors import InputError, listed, unknown
from fairens.reading import columns
from fairens.reading.columns import name_key, value_key
from fairens.reading.options import Reading

MOST_MEMBERS = 1_000  # in all runs together
_WILDCARDS = {
    "*": ".*",
    "?": ".",
    "{member}": ".*",
    "{run}": "(?P<run>.+?)",
    "{class}": "(?P<cls>.+?)",
}


@dataclass(frozen=True)
class Slot:
    """One column of the members' output. With ``of_class``, it holds that class's score."""

    column: str
    run: str
    member: str
    of_class: str | None = None


def match(patterns: Sequence[str], names: Sequence[str]) -> list[Slot]:
    """The columns that ``--members`` picks, in natural order whatever their order in the file."""
    found = {}
    for pattern in patterns:
        if name_key(pattern) in map(name_key, names):
            name = columns.find(pattern, names)
            found[name] = Slot(name, "", name_key(name))
            continue
        parts = re.split(r"(\*|\?|\{\w+\}|\[\w-\w\]|\[\d\d+\])", name_key(pattern))
        regex = "".join(
            _WILDCARDS.get(p) or (p if i % 2 and p[0] == "[" else re.escape(p))
            for i, p in enumerate(parts)
        )
        hits = {
            name: re.fullmatch(rf"{regex}(\[[\d,:]+\])?", name_key(name)) for name in names if name
        }
        if not any(hits.values()):
            raise unknown("column like", pattern, filter(None, names))
        for name, hit in hits.items():
            if hit:
                named = hit.groupdict()
                start, end = hit.span("cls") if "cls" in named else (0, 0)
                member = hit.string[:start] + hit.string[end:]
                found[name] = Slot(name, named.get("run", ""), member, named.get("cls"))
    return sorted(found.values(), key=lambda slot: natural(slot.run) + natural(slot.column))


def arrange(
    slots: list[Slot], table: pd.DataFrame, classes: Sequence[Hashable], reading: Reading
) -> list[Slot]:
    """Work out which class each column is for, if any, from how its name ends."""
    order = [name_key(name) for name in reading.classes.split(",") if name.strip()]
    keys = order or [name_key(name) for name in classes]
    if keys in (["no", "yes"], ["false", "true"], ["-1", "1"]):
        order = keys
    by_position = dict(zip(map(str, range(len(order))), order, strict=True))
    if slots[0].of_class is None and not any("{member}" in glob for glob in reading.members):
        slots = _by_ending(slots, table, keys, reading.logits) or slots
    if {slot.of_class for slot in slots} == set(by_position):
        slots = [replace(slot, of_class=by_position[str(slot.of_class)]) for slot in slots]
    # In an array, an axis before the members' counts the runs.
    runs = [re.search(r"\[(?::,)?(\d+),(?::,)?\d+[,:]*\]?$", slot.member) for slot in slots]
    slots = [replace(s, run=run[1]) if run else s for s, run in zip(slots, runs, strict=True)]

    sizes = Counter(run for run, _ in {(slot.run, slot.member) for slot in slots})
    if sizes.total() > MOST_MEMBERS:
        raise InputError(f"There are {sizes.total():,} members. The limit is {MOST_MEMBERS:,}.")
    if len(set(sizes.values())) > 1:
        raise InputError(
            f"Every run needs the same number of members, but they have {dict(sizes)}."
        )
    return slots


def are_votes(slots: list[Slot], table: pd.DataFrame, classes: Sequence[Hashable]) -> bool:
    """Whether the columns hold predicted classes, where they might have held scores."""
    if any(slot.of_class for slot in slots):
        return False
    keys = set(map(value_key, classes))
    seen = {value_key(value) for slot in slots for value in table[slot.column].head(200).dropna()}
    seen -= {"", *(columns.NOT_AVAILABLE - keys)}
    if any(columns.number(key) is None for key in seen & keys):
        return True
    if len(keys) == 2 and seen <= {"0", "1"} and keys != {"0", "1"}:
        return False
    return seen <= keys and (keys != {"0", "1"} or value_key(classes[1]) == "0")


def probabilities(
    slots: list[Slot],
    table: pd.DataFrame,
    classes: Sequence[Hashable],
    *,
    logits: bool,
    votes: bool,
) -> np.ndarray:
    """Shape (run, member, row, class), with NaN where a value is missing.

    A lone score belongs to the second of two classes. A vote gives its class probability 1.
    """
    members: dict[tuple[str, str], list[Slot]] = {}
    for slot in slots:
        members.setdefault((slot.run, slot.member), []).append(slot)
    result = np.empty((len(members), len(table), len(classes)))
    for output, own in zip(result, members.values(), strict=True):
        first = table[own[0].column]
        if votes:
            output[:] = _votes(first, classes)
        elif len(own) > 1 or len(classes) > 2:
            output[:] = _distribution(own, table, classes, logits)
        else:
            score = expit(columns.numbers(first)) if logits else _scores(first)
            side = 0 if own[0].of_class == name_key(classes[0]) else 1
            output[:, side], output[:, 1 - side] = score, 1 - score
    return result.reshape(len({slot.run for slot in slots}), -1, len(table), len(classes))


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key that puts model_2 before model_10."""
    return [(len(p), p) if p.isdigit() else (0, p) for p in re.split(r"(\d+)", name_key(text))]


def _by_ending(
    slots: list[Slot], table: pd.DataFrame, keys: list[str], logits: bool
) -> list[Slot] | None:
    """The slots as a grid of members and classes, if their names and values say that they are."""
    for names in (keys, list(map(str, range(len(keys))))):
        choices = "|".join(map(re.escape, names))
        hits = [re.fullmatch(rf"(.*?)(?<!\d)({choices})\]?", slot.member) for slot in slots]
        grid = [
            replace(s, member=h[1], of_class=h[2]) for s, h in zip(slots, hits, strict=True) if h
        ]
        sizes = Counter((slot.run, slot.member) for slot in grid)
        if len(grid) == len(slots) and set(sizes.values()) == {len(keys)}:
            break
    else:
        return None
    if not all(name.isdigit() for name in names):
        return grid

    # model_0 and model_1 may be two members, or one model's two classes.
    own = [slot.column for slot in grid if (slot.run, slot.member) == next(iter(sizes))]
    cells = [[columns.number(cell) for cell in table[name].head(200)] for name in own]
    sample = pd.DataFrame(cells, dtype=float).dropna(axis=1).to_numpy()
    adds_up = (np.abs(sample.sum(axis=0) - 1) < 0.011).sum() > 0.9 * sample.shape[1]
    if logits and re.search(r"\[.*,.*,\d+\]$", own[0]):
        return grid  # the last axis of an array of three or four
    if len(keys) > 2:
        return grid if adds_up or (sample % 1).any() else None
    if logits or (adds_up and sample.shape[1] < 20):
        raise InputError(
            f"Are {listed(own)} two members, or one member's two classes? In --members, write "
            f"{{member}} or {{class}} in the place of their last digit."
        )
    return grid if adds_up else None


def _scores(column: pd.Series) -> np.ndarray:
    values = columns.numbers(column)
    if (outside := (values < -1e-6) | (values > 1 + 1e-6)).any():
        hint = "Should --members pick this column?"
        if outside.sum() == 1 and outside[-1] and values[-1] > 1:
            hint = "If that row is a total, delete it."
        elif np.nanmin(values) < -0.01:
            hint = "If these are logits, give --logits."
        elif 1.5 < np.nanmax(values) <= 100:
            hint = "If these are percentages, divide them by 100. For logits, give --logits."
        raise InputError(
            f"Column {column.name!r} needs probabilities from 0 to 1, but has "
            f"{values[outside][0]:g} in {columns.rows(column.index, outside)}. {hint}"
        )
    return values.clip(0, 1)  # float32 arithmetic can overshoot


def _distribution(
    own: list[Slot], table: pd.DataFrame, classes: Sequence[Hashable], logits: bool
) -> np.ndarray:
    by_class = {slot.of_class: table[slot.column] for slot in own}
    names = listed([slot.column for slot in own])
    if len(own) != len(classes) or set(by_class) != set(map(name_key, classes)):
        raise InputError(
            f"Each member needs one column for each of the classes {listed(classes)}, but one has "
            f"{names}. End each name with its class, or mark the place with {{class}} in "
            f"--members. If the columns are numbered, give the classes in order with --classes."
        )
    read = columns.numbers if logits else _scores
    values = np.column_stack([read(by_class[name_key(name)]) for name in classes])
    if logits:
        return softmax(values.clip(-1e300, 1e300), axis=1)
    total = values.sum(axis=1, keepdims=True)
    if (off := np.abs(total[:, 0] - 1) > max(0.02, 0.005 * len(classes))).any():
        raise InputError(
            f"The columns {names} do not add up to 1 in {columns.rows(table.index, off)}."
        )
    return values / total


def _votes(column: pd.Series, classes: Sequence[Hashable]) -> np.ndarray:
    keys = list(map(value_key, classes))
    votes = columns.categories(column, absent=columns.NOT_AVAILABLE.difference(keys))
    for code, vote in enumerate(votes.categories):
        if value_key(vote) not in keys:
            raise InputError(
                f"Column {column.name!r} has {vote!r} in "
                f"{columns.rows(column.index, votes.codes == code)}, "
                f"which is not one of the classes {listed(classes)}."
            )
    one_hot = np.eye(len(keys))[[keys.index(value_key(vote)) for vote in votes.categories]]
    return np.vstack([one_hot, np.full(len(keys), np.nan)])[votes.codes]
