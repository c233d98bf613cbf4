"""Finding the members' columns in a user's table, and what each of them holds."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from fairens.core.names import name_key
from fairens.errors import InputError, listed, note, option, unknown
from fairens.intake import columns
from fairens.intake.options import Reading

MOST_MEMBERS = 1_000  # of a file, in all runs together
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
    keys, found = {name: name_key(name) for name in names if name}, {}
    present = set(keys.values())
    for pattern in patterns:
        if (
            name_key(pattern) not in present
            and name_key(stem := pattern.partition("[:,")[0]) in present
        ):
            pattern = stem  # a rule records p[:,0] of a column of vectors
        if name_key(pattern) in present:
            name = columns.find(pattern, keys)
            found[name] = Slot(name, "", keys[name])
            continue
        parts = re.split(r"(\*|\?|\{\w+\}|\[\w-\w\]|\[\d\d+\])", name_key(pattern))
        regex = "".join(
            _WILDCARDS.get(p) or (p if i % 2 and p[0] == "[" else re.escape(p))
            for i, p in enumerate(parts)
        )
        picked = {}
        for name, key in keys.items():
            if hit := re.fullmatch(rf"{regex}(\[[\d,:]+\])?", key):
                named = hit.groupdict()
                start, end = hit.span("cls") if "cls" in named else (0, 0)
                picked[name] = Slot(
                    name, named.get("run", ""), key[:start] + key[end:], named.get("cls")
                )
        picked = picked or {
            n: Slot(n, "", key) for n, key in keys.items() if fnmatchcase(n, pattern)
        }
        if not picked:
            raise unknown("column like", pattern, keys)
        found |= picked
    return sorted(found.values(), key=lambda slot: natural(slot.run) + natural(slot.column))


def arrange(
    slots: list[Slot], table: pd.DataFrame, classes: Sequence[Hashable], reading: Reading
) -> list[Slot]:
    """Work out which class each column is for, if any, from how its name ends."""
    # An array's last axis says nothing if it has one place, as after a sigmoid unit.
    ends = {hit and hit[1] for hit in (re.search(r"\[.*,.*(,\d+\])$", s.member) for s in slots)}
    if len(ends) == 1 and (end := ends.pop()):
        slots = [replace(slot, member=f"{slot.member.removesuffix(end)}]") for slot in slots]

    order = list(map(name_key, reading.declared()))
    keys = order or list(map(name_key, classes))
    if keys in (["no", "yes"], ["false", "true"], ["-1", "1"]):
        order = keys
    by_position = dict(zip(map(str, range(len(order))), order, strict=True))
    if slots[0].of_class is None and not any("{member}" in glob for glob in reading.members):
        slots = _by_ending(slots, table, keys, reading) or _by_place(slots, table, reading)
    if {slot.of_class for slot in slots} == set(by_position):
        slots = [replace(slot, of_class=by_position[str(slot.of_class)]) for slot in slots]
    # In an array, an axis before the members' counts the runs.
    runs = [re.search(r"\[(?::,)?(\d+),(?::,)?\d+[,:]*\]?$", slot.member) for slot in slots]
    slots = [replace(s, run=run[1]) if run else s for s, run in zip(slots, runs, strict=True)]

    sizes = Counter(run for run, _ in {(slot.run, slot.member) for slot in slots})
    if len(set(sizes.values())) > 1:
        raise InputError(
            f"Every run needs the same number of members, but they have {dict(sizes)}."
        )
    return slots


def by_member(slots: list[Slot]) -> list[list[Slot]]:
    """Each member's own columns, run by run."""
    found: dict[tuple[str, str], list[Slot]] = {}
    for slot in slots:
        found.setdefault((slot.run, slot.member), []).append(slot)
    return list(found.values())


def name_of(own: list[Slot]) -> str:
    """A member's name: that of its column, or what the names of its columns share."""
    shared = re.sub("_+", "_", own[0].member).strip("_,. ") or "model"
    return own[0].column if len(own) == 1 else shared + "]" * ("[" in shared)


def in_order(own: list[Slot], classes: Sequence[Hashable]) -> list[str]:
    """One member's lone column of two classes, or else its column for each class."""
    if len(own) == 1 and len(classes) == 2:
        return [own[0].column]
    by_class = {slot.of_class: slot.column for slot in own}
    if len(own) != len(classes) or set(by_class) != set(map(name_key, classes)):
        raise InputError(
            f"Each member needs one column for each of the classes {listed(classes)}, but one has "
            f"{listed(slot.column for slot in own)}. End each name with its class, or mark the "
            f"place with {{class}} in {option('members')}. If the columns are numbered, give the "
            f"classes in order with {option('classes')}."
        )
    return [by_class[name_key(name)] for name in classes]


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key that puts model_2 before model_10."""
    return [(len(p), p) if p.isdigit() else (0, p) for p in re.split(r"(\d+)", name_key(text))]


def _by_ending(
    slots: list[Slot], table: pd.DataFrame, keys: list[str], reading: Reading
) -> list[Slot] | None:
    """The slots as a grid of members and classes, if their names and values say that they are."""
    for names in (keys, list(map(str, range(len(keys))))):
        choices = "|".join(map(re.escape, names))
        hits = [re.fullmatch(rf"(.*?)(?<!\d)({choices})\]?", slot.member) for slot in slots]
        grid = [
            replace(s, member=h[1], of_class=h[2]) for s, h in zip(slots, hits, strict=True) if h
        ]
        if len(grid) == len(slots) and set(map(len, by_member(grid))) == {len(keys)}:
            break
    else:
        return None
    if not all(name.isdigit() for name in names):
        return grid

    # model_0 and model_1 may be two members, or one model's two classes.
    own = [slot.column for slot in by_member(grid)[0]]
    sample = columns.sample(table, own)
    adds_up = _adds_up(sample, 1)
    if reading.logits and re.search(r"\[.*,.*,\d+\]$", own[0]):
        return grid  # the last axis of an array of three or four
    if len(keys) > 2:
        return grid if adds_up or (sample % 1).any() else None
    if reading.logits or (adds_up and sample.shape[1] < 20):
        raise InputError(
            f"Are {listed(own)} two members, or one member's two classes? In {option('members')}, "
            f"write {{member}} or {{class}} in the place of their last digit."
        )
    return grid if adds_up else None


def _by_place(slots: list[Slot], table: pd.DataFrame, reading: Reading) -> list[Slot]:
    """Columns whose names do not give them away may still be classes, in the given order."""
    picked, order = {slot.column for slot in slots}, reading.declared()
    names = [name for name in table.columns if name in picked]
    sample = columns.sample(table, names)
    if len(names) < 2 or not sample.size:
        return slots
    total = round(np.median(sample.sum(axis=0)))
    adds_up = _adds_up(sample, total) and not reading.logits
    is_one_model = (adds_up and total == 1) or (len(order) > 2 and (sample % 1).any())
    if len(names) == len(order) and is_one_model:
        note(f"Read {listed(names)} as one model's scores for {listed(order)}, in that order.")
        return [Slot(n, "", "", name_key(c)) for n, c in zip(names, order, strict=True)]
    if adds_up and 0 < total <= len(names) / 2 and sample.std(axis=1).min() > 0.03:
        raise InputError(
            f"The columns {listed(names)} add up to {total} in each row, so they seem to be for "
            f"classes, not members. Pick only the positive class's with {option('members')}, "
            f"or end each name with its class. Without labels, give {option('classes')} too."
        )
    return slots


def _adds_up(sample: np.ndarray, total: int) -> bool:
    return (np.abs(sample.sum(axis=0) - total) < 0.011 * total).sum() > 0.9 * sample.shape[1]
