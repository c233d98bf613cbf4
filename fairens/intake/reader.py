"""The adapter for files: every guess at what a table's cells and columns stand for starts here."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from fairens.core.counts import THRESHOLD
from fairens.core.names import GROUP_SEPARATOR, name_key, value_key
from fairens.core.predictions import Predictions
from fairens.core.truth import MOST_GROUPS, Truth, intersection
from fairens.errors import InputError, as_flag, option, spelling
from fairens.intake import columns, decoder, doubts, long, members, saved, scores, splits, truth
from fairens.intake.decoder import Contents
from fairens.intake.formats import open_table
from fairens.intake.members import Slot
from fairens.intake.options import Reading
from fairens.intake.table import MOST_ROWS, Table

MOST_SCORES = 250_000_000  # rows × columns of scores
MOST_CELLS = 1_000_000_000  # members × rows × classes

# The options that name one column each.
_ONE_COLUMN = (
    *("label", "weight", "cluster", "split", "key"),
    *("member_column", "run_column", "class_column"),
)


@dataclass(frozen=True)
class Roles:
    """Which columns of a table a ``Reading`` picks."""

    taken: dict[str, list[str]]
    groups: dict[str, list[str]]
    slots: list[Slot]

    @classmethod
    def among(cls, names: Sequence[str], reading: Reading) -> Self:
        groups = group_columns(reading, names)
        taken = {role: [name] for role in _ONE_COLUMN if (name := getattr(reading, role))}
        taken["groups"] = list(dict.fromkeys(name for parts in groups.values() for name in parts))
        used = {columns.find(name, names) for found in taken.values() for name in found}
        taken["proxy"] = [s.column for p in reading.proxy for s in members.match([p], names)]
        used.update(taken["proxy"])
        slots = members.match(reading.members, [name for name in names if name not in used])
        picked = {slot.column for slot in slots}
        taken["members"] = [name for name in dict.fromkeys(names) if name in picked]
        return cls({role: found for role, found in taken.items() if found}, groups, slots)

    @property
    def names(self) -> list[str]:
        return [name for found in self.taken.values() for name in found]


def is_file(study: str) -> bool:
    """Whether a notebook's ``study`` parameter names a file, not one of our studies."""
    path = Path(study)
    is_folder = path.name != study and path.is_dir()  # a bare name is a study's
    return bool(path.suffix) or path.is_file() or is_folder


@spelling(as_flag)
def load(path: Path | str, flags: str = "", **options: Any) -> Predictions:
    """Read a file of predictions, given the flags of `fairens audit` or ``Reading``'s fields.

    Examples:
        load("saved.npz")
        load("scores.csv", "--label outcome --group sex --members 'model_*'")
        load("scores.csv", label="outcome", groups=["sex"], members="model_*")
    """
    return read(path, replace(Reading.from_flags(flags), **options)).predictions


@spelling(as_flag)
def read(path: Path | str, reading: Reading) -> Contents:
    """Read a file of predictions."""
    if saved.is_saved(file_path := Path(path).expanduser()):
        return _saved(file_path, reading)
    if not (reading.groups and reading.members):
        raise InputError(
            "To read a file of predictions, give --group, --members and, if the true classes are "
            "known, --label, as in: --label outcome --group sex --members 'model_*'"
        )
    file = open_for(path, reading)
    roles = Roles.among(file.columns, reading)
    long.refuse_many(roles.slots)
    most = min(MOST_ROWS, MOST_SCORES // len(roles.slots))
    table = file.read([*roles.names, *long.telling(file, roles.names)], most)
    long.note_if_stacked(table, roles.taken, reading)
    table, slots, _ = long.wide(table, roles.taken, roles.slots, reading)

    column = table[reading.label] if reading.label else None
    true = decoder.labels(column, slots, reading, columns.categories, decoder.MOST_CLASSES)
    slots, classes = decoder.layout(table, slots, true, reading)
    _refuse_large(len(members.by_member(slots)), len(table), len(classes))
    scored = decoder.of_table(table, slots, true, classes, reading)
    attributes = {name: attribute(table, parts, reading) for name, parts in roles.groups.items()}
    split = splits.from_column(table, reading)
    gaps = {reading.split: split.isna()}
    known, proxy, kept = decode(table, roles, reading, true, scored, attributes, gaps)
    kept &= np.asarray(split != splits.UNUSED)
    known = replace(known, index=pd.RangeIndex(len(table)))
    found = decoder.predictions(known, scored, kept, reading, split)
    if reading.key and not reading.cluster:
        doubts.of_keys(table[reading.key])
    keys = columns.texts(table[reading.key]).to_numpy(object)[kept] if reading.key else None
    hints = None if proxy is None else proxy.to_numpy()[kept]
    return Contents(found, reading, slots, roles.groups, roles.taken, hints, keys)


def _saved(path: Path, reading: Reading) -> Contents:
    found = saved.read(path)
    groups = group_columns(reading, list(found.attributes)) or {n: [n] for n in found.attributes}
    found = saved.adjusted(found, reading, groups)
    # A rule that is fitted to these must combine new members' scores in the same way.
    if found.threshold != THRESHOLD or (found.has_scores and not found.has_probabilities):
        reading = replace(reading, threshold=found.threshold)
    reading = replace(reading, combine="" if found.combine == "mean" else found.combine)
    names = found.member_names or [f"member {m}" for m in range(found.n_members)]
    taken = {"label": [found.target]} if found.has_labels else {}
    taken |= {} if found.weights is None else {"weight": ["weights"]}
    taken |= {} if found.clusters is None else {"cluster": ["clusters"]}
    return Contents(found, reading, [], groups, taken | {"groups": [*groups], "members": [*names]})


def open_for(path: Path | str, reading: Reading) -> Table:
    """Open a file at the header that has the columns which ``reading`` names."""
    scores.scoring_of(reading)  # or refuse, before a long wait
    named = [name for role in _ONE_COLUMN if (name := getattr(reading, role))]
    parts = [part for group in reading.groups for part in [group, *re.split("[+&]", group)]]
    expected = [*named, *parts, *reading.members, *reading.proxy]
    return open_table(path, expected, sheet=reading.sheet, encoding=reading.encoding)


def decode(
    table: pd.DataFrame,
    roles: Roles,
    reading: Reading,
    true: pd.Series | None,
    scored: decoder.Scored,
    attributes: Mapping[str, pd.Categorical],
    gaps: Mapping[str, np.ndarray],
) -> tuple[Truth, pd.DataFrame | None, np.ndarray]:
    """A table's truth, its proxy, and the rows that lack nothing: for audit, apply and check."""
    weight, cluster = (table[name] if name else None for name in (reading.weight, reading.cluster))
    known = truth.of(
        table.index, true, scored.classes, attributes, weight, cluster, reading.missing
    )
    proxy = {
        name: columns.numbers(table[name], columns.codes(reading.missing, name, (0, 1)))
        for name in roles.taken.get("proxy", [])
    }
    gaps = {**gaps, **{name: np.isnan(values) for name, values in proxy.items()}}
    kept = truth.complete(
        known.lacking() | scored.lacking() | gaps, table.index, reading.drop_missing
    )
    return known, pd.DataFrame(proxy) if proxy else None, kept


def group_columns(reading: Reading, names: Sequence[str]) -> dict[str, list[str]]:
    """Each attribute's name and columns. "sex+race" intersects two, unless it is a column."""
    present = set(map(name_key, names))
    found = [
        [g] if name_key(g) in present else list(map(str.strip, re.split("[+&]", g)))
        for g in reading.groups
    ]
    for name in reading.cut_points():
        if not any(name_key(name) in map(name_key, parts) for parts in found):
            raise InputError(f"--cut names {name!r}, which is not given with --group.")
    return {" ".join(GROUP_SEPARATOR.join(parts).split()): parts for parts in found}


def attribute(
    table: pd.DataFrame, names: Sequence[str], reading: Reading, known: Sequence[Hashable] = ()
) -> pd.Categorical:
    """The groups that one or more columns make. Those ``known`` to a rule are not questioned."""
    cuts = {name_key(name): points for name, points in reading.cut_points().items()}
    parts = {}
    for name in names:
        column, absent = table[name], columns.codes(reading.missing, name)
        if points := cuts.get(name_key(name)):
            numbers = columns.numbers(column, absent, may_be_large=True)
            parts[name] = columns.binned(numbers, points)
            doubts.of_numbers(column, numbers)
        elif len(set(map(value_key, known))) < len(known):  # a rule that tells "a" from "A"
            parts[name] = truth.categories(columns.texts(column), absent, merge=False)
        elif known:
            parts[name] = columns.categories(column, absent)
        else:
            _refuse_many(column, may_be_numeric=points is not None)
            parts[name] = columns.categories(column, absent)
            doubts.of_groups(column, parts[name])
    return intersection(parts)


def _refuse_many(column: pd.Series, may_be_numeric: bool) -> None:
    distinct = column.dropna().unique()
    numbers = pd.Series(map(columns.number, distinct[: 100 * MOST_GROUPS]), dtype=float)
    if not may_be_numeric and numbers.nunique() > truth.MOST_CODES and numbers.notna().mean() > 0.8:
        cut, each = (
            option("cuts", f"{column.name}={at}") for at in (f"{numbers.median():.4g}", "each")
        )
        raise InputError(
            f"{column.name!r} is numeric, from {numbers.min():g} to {numbers.max():g}, and would "
            f"make {len(distinct):,} groups. Give cut points, as in {cut}, or {each} if every "
            f"value is a group."
        )
    if len(distinct) > 10 * MOST_GROUPS:
        raise InputError(
            f"{column.name!r} has {len(distinct):,} values. It may have at most {MOST_GROUPS}."
        )


def _refuse_large(n_members: int, n_rows: int, n_classes: int) -> None:
    if n_members > members.MOST_MEMBERS:
        raise InputError(f"There are {n_members:,} members. The limit is {members.MOST_MEMBERS:,}.")
    if n_members * n_rows * n_classes > MOST_CELLS:
        raise InputError(
            f"{n_members:,} members × {n_rows:,} rows × {n_classes} classes are over the limit of "
            f"{MOST_CELLS:,}. Use a random sample of the rows."
        )
