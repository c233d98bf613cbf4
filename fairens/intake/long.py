"""Making a table wide, with a row for each person, when its members are stacked or in vectors."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from fairens.core.names import name_key
from fairens.errors import InputError, note, option, rows
from fairens.intake import columns, vectors
from fairens.intake.members import MOST_MEMBERS, Slot, natural
from fairens.intake.options import Reading
from fairens.intake.table import MOST_ROWS, Table, select

Taken = Mapping[str, Sequence[str]]  # the columns that are used, by their role
_ENOUGH = 20  # people, for an agreement between two parts of a table to be more than chance


def wide(
    table: pd.DataFrame, taken: Taken, slots: list[Slot], reading: Reading
) -> tuple[pd.DataFrame, list[Slot], np.ndarray]:
    """The used columns as a wide table, its slots, and each given row's place in it."""
    used = select(table, _used(taken))
    used, slots = vectors.spread(used, slots, reading.label)
    if not reading.is_long:
        return used, slots, np.arange(len(used))
    roles = [reading.run_column, reading.member_column, reading.class_column]
    parts = pd.DataFrame({i: columns.categories(used[r]) if r else "" for i, r in enumerate(roles)})
    ids = columns.texts(used[reading.key]).str.strip() if reading.key else None
    if (blank := parts.isna().any(axis=1).to_numpy() | np.asarray(ids == "", bool)).any():
        raise InputError(f"The key, member, run or class is missing in {rows(used.index, blank)}.")
    grouped = parts.groupby([0, 1, 2], observed=True, sort=True)
    person = _persons(table, taken, grouped.ngroup()) if ids is None else pd.factorize(ids)[0]
    n_cases, first = grouped.ngroups, np.unique(person, return_index=True)[1]
    if n_cases > 100 * MOST_MEMBERS or n_cases * len(first) > 10 * len(used):
        raise InputError(f"Most values of {reading.key!r} lack most members. Is it the right key?")

    scores = [slot.column for slot in slots]
    for name in used.columns.difference([*scores, *roles, reading.key]):
        codes = pd.factorize(used[name])[0]
        if (codes != codes[first][person]).any():  # perhaps only in their spelling
            codes = columns.categories(used[name]).codes
        if (differs := codes != codes[first][person]).any():
            raise InputError(
                f"Column {name!r} differs between the rows of one {reading.key or 'person'!r}, in "
                f"{rows(used.index, differs)}."
            )
    found, widened = dict(used.iloc[first].drop(columns=scores).items()), []
    for (run, member, of_class), at in sorted(
        grouped.indices.items(), key=lambda case: natural(str(case[0]))
    ):
        if (again := pd.Index(person[at]).duplicated()).any():
            raise InputError(
                f"{reading.key!r} is repeated for one member, in {rows(used.index[at], again)}. If "
                f"another column tells these rows apart, give {option('run_column')} or "
                f"{option('class_column')}."
            )
        positions = np.full(len(first), -1)
        positions[person[at]] = at
        for slot in slots:
            name = " ".join(filter(None, map(str, [run, member, slot.column, of_class])))
            values = used[slot.column].array.take(positions, allow_fill=True)
            found[name] = pd.Series(values, used.index[first])
            widened.append(
                Slot(name, str(run), f"{member} {slot.member}", name_key(of_class) or slot.of_class)
            )
    result = pd.DataFrame(found)
    result.attrs = used.attrs
    return result, widened, person


def _persons(table: pd.DataFrame, taken: Taken, case: pd.Series) -> np.ndarray:
    """With no key, whose row each one is: by an unused column of ids, or else by the order."""
    ids = _suspects(table, _used(taken))[1]
    ways = {f"the column {name!r}": _codes(table, [name]) for name in ids}
    if case.value_counts().nunique() == 1:
        ways["their order"] = case.groupby(case).cumcount().to_numpy()
    traits = [*taken.get("label", []), *taken.get("groups", [])]
    for way, person in ways.items() if traits else ():
        is_shared = (person.max() + 1) * (case.max() + 1) <= 1.5 * len(table)
        if is_shared and _identifies(person, _codes(table, traits), case.to_numpy()):
            note(
                f"The members' rows were matched by {way}. If that is wrong, give {option('keys')}."
            )
            return person
    raise InputError(
        f"This long table needs {option('keys')}, the column that says whose row each one is: its "
        f"members do not have the same people in the same order."
    )


def note_if_stacked(table: pd.DataFrame, taken: Taken, reading: Reading) -> None:
    """A table is long if an unused column divides it into parts that have the same people."""
    dividers, ids = _suspects(table, _used(taken))
    if not dividers or (reading.is_long and reading.key):
        return
    traits = _codes(table, [*taken.get("label", []), *taken.get("groups", [])])
    roles = list(filter(None, [reading.run_column, reading.member_column, reading.class_column]))
    case = _codes(table, roles)
    persons = [_codes(table, [name]) for name in [*taken.get("key", []), *ids]]
    persons = [p for p in persons if _ENOUGH / 2 <= p.max() + 1 <= 0.75 * len(table)]
    for name in dividers:
        part = _codes(table, [name])
        sizes = np.bincount(part)
        if not 2 <= len(sizes) <= MOST_MEMBERS or not 4 <= sizes.max() <= 2 * sizes.min():
            continue
        cases = case * len(sizes) + part
        if len(np.unique(cases)) == case.max() + 1:  # it only describes the members
            continue
        if _are_copies(traits * (case.max() + 1) + case, part, "label" in taken) or any(
            _identifies(person, traits, cases) for person in persons
        ):
            way = option("run_column" if reading.member_column else "member_column", name)
            note(
                f"The table looks long: each of the {len(sizes)} values of {name!r} has the same "
                f"people, who were counted as different ones. If it names the models, use {way}."
            )
            return


def _are_copies(traits: np.ndarray, part: np.ndarray, has_labels: bool) -> bool:
    """Whether the parts hold as many people of each kind, or begin with the same medley of them."""
    sizes, kinds = np.bincount(part), np.unique(traits, return_counts=True)[1]
    if sizes.min() < _ENOUGH:
        return False
    marks = np.random.default_rng(0).integers(2**26, size=traits.max() + 1)
    # A study's design may well give each part equally many of every group, but not of each class.
    if np.ptp(np.bincount(part, marks[traits])) == 0 and (has_labels or np.ptp(kinds) > 0):
        return True
    starts = pd.Series(traits).groupby(part).head(_ENOUGH).index
    starts = traits[starts[part[starts].argsort(kind="stable")]].reshape(len(sizes), -1)
    steps = np.diff(starts[0])
    is_medley = np.count_nonzero(steps) >= _ENOUGH / 3 and (steps[2:] != steps[:-2]).any()
    return bool(is_medley and (starts == starts[0]).all())


def _identifies(person: np.ndarray, traits: np.ndarray, case: np.ndarray) -> bool:
    """Whether each ``person`` always has the same ``traits``, and is in no ``case`` twice."""
    own = np.empty(person.max() + 1, traits.dtype)
    own[person] = traits
    return (own[person] == traits).all() and pd.Index(person * (case.max() + 1) + case).is_unique


def telling(file: Table, used: Iterable[str]) -> list[str]:
    """The unused columns of a file that `wide` and `note_if_stacked` would look at."""
    flat = [name for name in file.labels or file.columns if not re.search(r"\[.*:", name)]
    unused = _unused(flat, used)
    if not unused or file.n_rows > MOST_ROWS:
        return []
    return [name for names in _suspects(next(file.chunks(unused)), []) for name in names]


def _suspects(table: pd.DataFrame, used: Iterable[str]) -> tuple[list[str], list[str]]:
    """By their first rows, the unused columns that may name the members, and that may be ids."""
    start, dividers, ids = table.iloc[:5_000], [], {}
    for name in _unused(table.columns, used):
        codes, values = pd.factorize(columns.plain(start[name]), use_na_sentinel=False)
        sizes = np.bincount(codes)
        is_dealt = sizes.min() >= max(2, sizes.max() / 2)
        if is_dealt or np.count_nonzero(np.diff(codes)) < len(codes) / _ENOUGH:
            dividers.append(name)
        fractions_or_prose = (
            re.fullmatch(r"-?\d*[.,]0*[1-9].*|.{80,}", str(v)) for v in values[:20]
        )
        if len(sizes) > 2 and not any(fractions_or_prose):
            is_index = re.fullmatch(r"(unnamed.*|index|__index_level.*)?", name_key(name))
            ids[name] = (bool(is_index), -len(sizes))  # an index may have been numbered afresh
    fullest = sorted(ids, key=lambda name: ids[name][1])[:6]
    return _ends(dividers, 15), sorted(fullest, key=ids.__getitem__)


def refuse_many(slots: list[Slot]) -> None:
    """Refuse far too many members by their names alone, before any of their cells is read."""
    endings = {s.of_class or re.sub(r".*?(\d+|[^\W\d_]*)\]?$", r"\1", s.member) for s in slots}
    fewest = len(slots) // (len(endings) if len(endings) <= 100 else 1)
    if fewest > 2 * MOST_MEMBERS:
        raise InputError(f"There are {fewest:,} members or more. The limit is {MOST_MEMBERS:,}.")


def _used(taken: Taken) -> list[str]:
    return [name for names in taken.values() for name in names]


def _unused(names: Iterable[str], used: Iterable[str]) -> list[str]:
    keys = set(map(name_key, used))
    once = [name for name, count in Counter(names).items() if count == 1]
    return _ends([name for name in once if name_key(name) not in keys], 100)


def _ends(names: list[str], most: int) -> list[str]:
    """Of many columns, those at either end of a table, where ids and models' names are put."""
    return list(dict.fromkeys(names[:most] + names[-most:]))


def _codes(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """A number from 0 for each row, the same where some columns are all the same."""
    codes = np.zeros(len(table), dtype=np.intp)
    for _, column in select(table, names).items():
        own, values = pd.factorize(column, use_na_sentinel=False)
        codes = pd.factorize(codes * len(values) + own)[0]
    return codes
