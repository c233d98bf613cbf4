"""Every layout becomes one: a row for each person, and a `Slot` for each column of scores."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairens.core.names import BLANKS, GROUP_SEPARATOR, NOT_AVAILABLE, find, name_key, natural
from fairens.errors import InputError, option, rows, unknown
from fairens.intake import values
from fairens.intake.columns import as_text, plain, typed, written
from fairens.intake.options import LONG, ONE_COLUMN, Reading

Columns = dict[str, pd.Series]

_WILDCARDS = {"*": ".*", "?": ".", "{member}": ".*", "{run}": "(?P<run>.+?)"}
_WILDCARDS["{class}"] = "(?P<of_class>.+?)"
_VECTOR = re.compile(
    r"""(?s)(?=.*[\d'"])(c|tensor|array|list|np\.\w+|DenseVector)?(\(.*\)|\[.*\]|\{.*\})"""
    r"|-?\d*\.\d+([ ,;|]+-?\d*\.\d+)+"
)
# What NumPy, torch, R and Spark print around the numbers.
_WRAPPING = (
    r"""^\{.*'indices': None, 'values':|\w+=(\([^)]*\)|[^,)]*)|[A-Za-z][\w.]*\(|[][(){}'"]"""
)
# In a dict, a struct or a map, with a place for the name.
_ENTRY = r"""[{{(,] *['"]?{}(?:['"] *[:,]|:) *(?:[\w.]+\(|['"])?(?P<value>[^,)}}'"]+)"""


@dataclass(frozen=True)
class Slot:
    """One column of the members' output. With ``of_class``, it holds that class's score."""

    column: str
    run: str
    member: str
    of_class: str | None = None


@dataclass(frozen=True)
class Roles:
    """Which of a table's columns a `Reading` picks: by role, by attribute, and the members'."""

    taken: dict[str, list[str]]
    groups: dict[str, list[str]]
    slots: list[Slot]

    @classmethod
    def among(cls, names: Sequence[str], reading: Reading) -> Self:
        groups = group_columns(reading, names)
        taken = {role: [name] for role in ONE_COLUMN if (name := getattr(reading, role))}
        taken["groups"] = list(dict.fromkeys(name for parts in groups.values() for name in parts))
        taken["proxy"] = [slot.column for p in reading.proxy for slot in match([p], names)]
        used = {find(name, names) for each in taken.values() for name in each}
        slots = match(reading.members, [name for name in names if name not in used])
        taken["members"] = in_given_order(slots, [*reading.members, *names])
        return cls({role: each for role, each in taken.items() if each}, groups, slots)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.taken.values() for name in each))


@dataclass(frozen=True, eq=False)
class Wide:
    """A row for each person. ``others`` has the label, weight and so on, by the option's name."""

    index: pd.Index
    scores: Columns
    slots: list[Slot]
    groups: Columns
    others: Columns
    proxy: Columns = field(default_factory=dict)


def group_columns(reading: Reading, names: Iterable[str]) -> dict[str, list[str]]:
    """Each attribute's name and columns. "sex+race" intersects two, unless it is a column."""
    present = set(map(name_key, names))
    attributes = [
        [group] if name_key(group) in present else list(map(str.strip, re.split("[+&]", group)))
        for group in reading.groups
    ]
    for name in reading.cut_points():
        if not any(name_key(name) in map(name_key, parts) for parts in attributes):
            raise InputError(f"--cut names {name!r}, which is not given with --group.")
    return {" ".join(GROUP_SEPARATOR.join(parts).split()): parts for parts in attributes}


def match(patterns: Sequence[str], names: Sequence[str]) -> list[Slot]:
    """The columns that some names or patterns pick, in natural order: model_2 before model_10."""
    keys, slots = {name: name_key(name) for name in names if name}, {}
    present = set(keys.values())
    for pattern in patterns:
        stem = pattern.partition("[:,")[0]  # a rule records p[:,0] of a column of vectors
        if exact := [text for text in (pattern, stem) if name_key(text) in present]:
            name = find(exact[0], keys)
            slots[name] = Slot(name, "", keys[name])
            continue
        parts = re.split(r"(\*|\?|\{\w+\}|\[\w-\w\]|\[\d\d+\])", name_key(pattern))
        regex = "".join(
            _WILDCARDS.get(part) or (part if i % 2 and part[0] == "[" else re.escape(part))
            for i, part in enumerate(parts)
        )
        picked = {}
        for name, key in keys.items():
            if hit := re.fullmatch(rf"{regex}(\[[\d,:]+\])?", key):
                marks = hit.groupdict()
                start, end = hit.span("of_class") if "of_class" in marks else (0, 0)
                member = key[:start] + key[end:]
                picked[name] = Slot(name, marks.get("run", ""), member, marks.get("of_class"))
        picked = picked or {n: Slot(n, "", keys[n]) for n in keys if fnmatchcase(n, pattern)}
        if not picked:
            raise unknown("column like", pattern, keys)
        slots |= picked
    return sorted(slots.values(), key=lambda slot: natural(slot.run) + natural(slot.column))


def in_given_order(slots: list[Slot], names: Iterable[str]) -> list[str]:
    """The slots' columns in the user's order, which may be that of the classes."""
    picked = {slot.column for slot in slots}
    return [name for name in dict.fromkeys(names) if name in picked]


def of_table(
    table: pd.DataFrame,
    roles: Roles,
    reading: Reading,
    decimal: str,
    *,
    by_order: bool = False,
    ids: pd.Series | None = None,
) -> tuple[Wide, np.ndarray]:
    """A file's cells as a row for each person, and each given row's place among those.

    Only columns that hold amounts are parsed, by the file's ``decimal`` mark: as ids, 1.10 and 1.1
    differ.

    ``by_order`` lets a long table do without a key, as those of some saved rules did. Its rows
    are then matched by any ``ids``, or else by their order.
    """
    used = {name: plain(values.select(table, name)) for name in roles.names}
    cut = [name for name, points in reading.cut_points().items() if points]
    amounts = [*cut, reading.weight, *roles.taken.get("proxy", []), *roles.taken["members"]]
    keys = set(map(name_key, amounts))
    with ThreadPoolExecutor(2) as pool:
        jobs = {n: pool.submit(typed, c, decimal) for n, c in used.items() if name_key(n) in keys}
    used |= {name: job.result() for name, job in jobs.items()}
    scores = {name: used.pop(name) for name in roles.taken["members"]}
    scores, slots = spread(scores, roles.slots, used.get(reading.label))
    person = np.arange(len(table))
    if reading.is_long:
        cases = {role: used.pop(name) for role in LONG if (name := getattr(reading, role))}
        key = used.get(reading.key, ids)
        if key is None and not (by_order and reading.groups):
            raise InputError(
                f"A long table needs {option('keys')}, the column that says whose row each one is."
            )
        scores, slots, person = _pivoted(scores, slots, cases, key)
        used = _per_person(used, person, reading.key)
    groups, proxy = ({n: used[n] for n in roles.taken.get(r, [])} for r in ("groups", "proxy"))
    alone = {*ONE_COLUMN, "decisions"}.difference(LONG).intersection(roles.taken)
    others = {role: used[roles.taken[role][0]] for role in alone}
    return Wide(scores[slots[0].column].index, scores, slots, groups, others, proxy), person


def of_array(given: Any, names: Sequence[str], index: pd.Index) -> tuple[Columns, list[Slot]]:
    """The columns of an array with the axes (run, member, row, class), or some of those."""
    try:
        is_listed = isinstance(given, list | tuple) and given and hasattr(given[0], "shape")
        array = np.stack(list(map(values.as_array, given))) if is_listed else values.as_array(given)
    except ValueError as error:
        raise InputError("The members' scores do not all have the same shape.") from error
    array = array.astype(np.float32) if array.dtype == np.float16 else array
    if array.ndim > 2 and array.shape[-1] == 1:  # as a sigmoid unit gives
        array = array[..., 0]
    axes = [axis for axis, length in enumerate(array.shape) if length == len(index)]
    if len(axes) != 1 or array.size == 0 or array.ndim > 4 - (axes[0] == array.ndim - 1):
        raise InputError(
            f"The scores have the shape {array.shape}. They need the axes (run, member, row, "
            f"class) or some of those, and exactly one as long as the other inputs "
            f"({len(index):,})."
        )
    has_classes, may_be_classes = array.ndim > 2 and axes[0] < array.ndim - 1, axes[0] == 0
    array = np.moveaxis(array if has_classes else array[..., None], axes[0], -1)
    array = np.expand_dims(array, tuple(range(4 - array.ndim)))  # (run, member, class, row)
    scores, slots = {}, []
    for run, m, position in np.ndindex(array.shape[:3]):
        member = names[m] if len(names) == array.shape[1] else f"member {m}"
        member = f"run {run} {member}" if len(array) > 1 else member
        name = f"{member}[{position}]" if has_classes else member
        scores[name] = pd.Series(array[run, m, position], index, name=name, copy=False)
        of_class = str(position) if has_classes else None if may_be_classes else ""
        slots.append(Slot(name, str(run), member, of_class))
    return scores, slots


def spread(
    scores: Columns, slots: list[Slot], labels: pd.Series | None
) -> tuple[Columns, list[Slot]]:
    """Give each place in the members' vectors a column, named as in an array: p[:,0], p[:,1]."""
    places = {name: _places(column, labels) or {"": column} for name, column in scores.items()}
    return (
        {n + end: c.rename(n + end) for n, parts in places.items() for end, c in parts.items()},
        [
            replace(slot, column=slot.column + end, member=slot.member + name_key(end))
            for slot in slots
            for end in places[slot.column]
        ],
    )


def _places(column: pd.Series, labels: pd.Series | None) -> Columns:
    """The cells at each place of a column's vectors, by the end of their name. Or else nothing."""
    absent: Collection[str] = BLANKS | NOT_AVAILABLE
    start = [] if column.dtype.kind in "biuf" else as_text(column.head(200)).tolist()
    filled = [cell.strip() for cell in start if cell.strip().lower() not in absent]
    if not filled or not all(map(_VECTOR.fullmatch, filled)):
        return {}
    if labels is not None and as_text(labels).isin(filled).any():
        return {}  # votes for classes with names such as "[0, 10]"
    text, first = as_text(column), filled[0]
    is_named = re.match(r"\{|\[\(", first) and "'indices': None" not in first
    if is_named and (entries := re.findall(_ENTRY.format(r"""([^'",:(]+)"""), first)):
        return {
            f"[:,{key}]": text.str.extract(_ENTRY.format(re.escape(key)))["value"]
            for key, _ in entries
        }
    if re.match(r"""[\[(]['"]""", first):  # a list of votes
        bare = pc.replace_substring_regex(pa.array(text), r"""^\s*.['"]|['"],?.\s*$""", "")
        vectors = pc.split_pattern_regex(bare, r"""['"],?\s*['"]""")
    else:
        bare = pc.replace_substring_regex(pa.array(text), _WRAPPING, " ")
        bare = pc.replace_substring_regex(bare, "[;|]" if ";" in first else "[,|]", " ")
        vectors = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(bare))
    is_absent = text.str.strip().str.lower().isin(absent).to_numpy(bool)
    sizes = np.asarray(pc.list_value_length(vectors))
    size = sizes[~is_absent][0]
    if (faulty := (sizes != size) & ~is_absent).any():
        raise InputError(
            f"Column {column.name!r} holds vectors of {size} values, but has "
            f"{text[faulty].iloc[0][:40]!r} in {rows(text.index, faulty)}."
        )
    inner = len(re.findall(r"\[[^][]*\]", first))  # as in [[0.3, 0.7], [0.2, 0.8]]
    shape = [n for n in ((inner, size // inner) if inner else (size,)) if n > 1]
    vectors = pc.if_else(is_absent, None, vectors)
    return {
        f"[:,{','.join(map(str, at))}]" if at else "": pd.Series(
            pd.arrays.ArrowExtensionArray(pc.list_element(vectors, i)), text.index
        )
        for i, at in enumerate(np.ndindex(*shape))
    }


def _pivoted(
    scores: Columns, slots: list[Slot], cases: Mapping[str, pd.Series], key: pd.Series | None
) -> tuple[Columns, list[Slot], np.ndarray]:
    """A long table's scores by run, member and class, and each row's person."""
    index = next(iter(scores.values())).index
    parts = pd.DataFrame({r: written(cases[r]) if r in cases else "" for r in LONG})
    grouped = parts.groupby(list(LONG), observed=True)
    ids = grouped.cumcount() if key is None else as_text(key).str.strip()
    if (blank := parts.isna().any(axis=1).to_numpy() | np.asarray(ids == "", bool)).any():
        raise InputError(f"The key, member, run or class is missing in {rows(index, blank)}.")
    person = pd.factorize(ids)[0]
    people = index[np.unique(person, return_index=True)[1]]
    if grouped.ngroups * len(people) > 10 * len(index):
        raise InputError(f"Most people lack most members. Is {option('keys')} the right column?")
    wide, widened = {}, []
    for case, at in sorted(grouped.indices.items(), key=lambda item: natural(str(item[0]))):
        if (again := pd.Index(person[at]).duplicated()).any():
            raise InputError(
                f"The key is repeated for one member, in {rows(index[at], again)}. If another "
                f"column tells these rows apart, give {option('run_column')} or "
                f"{option('class_column')}."
            )
        (run, member, of_class), positions = map(str, case), np.full(len(people), -1)
        positions[person[at]] = at
        for slot in slots:
            name = " ".join(filter(None, [run, member, slot.column, of_class]))
            column = scores[slot.column].array.take(positions, allow_fill=True)
            wide[name] = pd.Series(column, people, name=name)
            widened.append(
                Slot(name, run, f"{member} {slot.member}", name_key(of_class) or slot.of_class)
            )
    return wide, widened, person


def _per_person(columns: Columns, person: np.ndarray, key: str) -> Columns:
    """A long table's other columns, in which all of one person's rows must agree."""
    first = np.unique(person, return_index=True)[1]
    for name, column in columns.items():
        codes = pd.factorize(column)[0]
        if name != key and (codes != codes[first][person]).any():  # perhaps only in spelling
            codes = written(column).codes
            if (differs := codes != codes[first][person]).any():
                raise InputError(
                    f"Column {name!r} differs between the rows of one person, in "
                    f"{rows(column.index, differs)}. {option('keys')} says whose row each one is."
                )
    return {name: column.iloc[first] for name, column in columns.items()}
