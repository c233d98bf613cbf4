"""What a user's table says about each person: the true class, the groups, the weight."""

import re
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from fairens import inputs
from fairens.errors import InputError, listed, note
from fairens.inputs import MOST_CODES, MOST_GROUPS, name_key, value_key
from fairens.intake import columns, doubts, members
from fairens.intake.members import Slot
from fairens.intake.options import Reading

MOST_CLASSES = 100  # of a file
_TOTALS = {"total", "totals", "grand total", "subtotal", "sum"}


def labels(
    table: pd.DataFrame, slots: list[Slot], reading: Reading
) -> tuple[pd.Categorical | None, list[Hashable]]:
    """The true classes if there are any, and their list. Of two, the positive one is second."""
    if not reading.label:
        return None, _ordered(_predicted_classes(table, slots, reading), reading)
    column, subject = table[reading.label], f"{reading.say('label')} {reading.label!r}"
    most = max(MOST_CLASSES, len(column) // 2) if reading.in_python else MOST_CLASSES
    if (distinct := column.nunique()) > 3 * most:
        raise InputError(f"{subject} has {distinct:,} values. The limit is {most} classes.")
    # "NA" is a missing label, unless a class of that name has scores.
    names = [*(slot.column for slot in slots), *reading.class_names()]
    endings = {name_key(name).rpartition("_")[2] for name in names}
    found = columns.categories(column, absent_labels(column, endings, reading))
    classes = found.categories.tolist()
    declared = dict(zip(map(value_key, reading.class_names()), _declared(reading), strict=True))
    if set(map(value_key, classes)) < set(declared) and (not reading.positive or len(classes) < 2):
        classes += [name for key, name in declared.items() if key not in map(value_key, classes)]
    if not 2 <= len(classes) <= most:
        raise InputError(
            f"{subject} needs from 2 to {most} classes, but has {listed(classes) or 'none'}."
        )
    if len(classes) > 2 and reading.positive != "" and not reading.in_python:
        raise InputError(
            f"--positive is for two classes, but {column.name!r} has {listed(classes)}. "
            f"{stray(column, found, classes, reading)}".strip()
        )
    return found, _ordered(classes, reading)


def absent_labels(column: pd.Series, real: set[str], reading: Reading) -> set[str]:
    """The cells that are no class, such as "NA". ``real`` names are known to be classes."""
    present = set(map(value_key, column.dropna().unique()[: 3 * MOST_CLASSES]))
    words = columns.NOT_AVAILABLE - {"none", *real} - ({"-"} if "+" in present else set())
    absent = columns.BLANKS | words
    # Of the two classes −1 and 1, the first cannot be a code for no value.
    is_pair = len(present - absent) == 2
    return absent if is_pair else absent | columns.codes(reading.missing, column.name)


def check_voted(
    column: pd.Series, found: pd.Categorical, cast: list[object], reading: Reading
) -> None:
    """Among votes, a slip in the labels would pass as one more class."""
    keys = set(map(value_key, cast))
    unvoted = [name for name in found.categories.tolist() if value_key(name) not in keys]
    if doubt := stray(column, found, unvoted, reading):
        if set(doubts.missing_codes(found.categories.tolist())).intersection(unvoted):
            raise InputError(f"{doubt}If it is a class, list all with {reading.say('classes')}.")
        note(f"{doubt}It was read as a class that no member predicts.")


def stray(column: pd.Series, found: pd.Categorical, among: list[Hashable], reading: Reading) -> str:
    """Of three or more classes, two sentences on one that is very rare or looks like a code."""
    codes, sizes = doubts.missing_codes(found.categories.tolist()), dict(found.value_counts())
    few = max(1, len(found) / 1000)
    strays = [name for name in among if name in codes or 0 < sizes.get(name, 0) <= few]
    if len(sizes) < 3 or not strays:
        return ""
    return (
        f"{column.name!r} has {strays[-1]!r} in {columns.rows(column.index, found == strays[-1])}. "
        f"If that is a slip or a total, mend it, and if it means no value, name it with "
        f"{reading.say('missing')}. "
    )


def _declared(reading: Reading) -> list[Hashable]:
    return [int(name) if re.fullmatch(r"-?\d+", name) else name for name in reading.class_names()]


def _predicted_classes(table: pd.DataFrame, slots: list[Slot], reading: Reading) -> list[Hashable]:
    """With no labels to go by, the classes are those declared, scored or voted for."""
    if reading.class_names():
        return _declared(reading)
    if slots[0].of_class:
        return [*sorted({str(slot.of_class) for slot in slots}, key=members.natural)]
    cells = pd.Series(members.votes_cast(slots, table), dtype=object, name=slots[0].column)
    cast = columns.categories(cells, absent_labels(cells, set(), reading)).categories.tolist()
    is_text = all(columns.number(name) is None for name in cast if name != "-")
    keys = {"0", "1", *map(value_key, cast)}
    is_pair = len(cast) == 2 and all(isinstance(name, int) for name in cast)
    if reading.positive and not is_text and value_key(reading.positive) not in keys:
        return [f"not {reading.positive}", reading.positive]
    return cast if is_text or (is_pair and reading.threshold is None) else [0, 1]


def _ordered(classes: list[Hashable], reading: Reading) -> list[Hashable]:
    if not 2 <= len(classes) <= MOST_CLASSES and not reading.label:
        raise InputError(
            f"The members predict {listed(classes) or 'nothing'}. From 2 to {MOST_CLASSES} classes "
            f"are needed: list them with {reading.say('classes')}."
        )
    if len(classes) > 2:
        return classes
    if reading.positive != "":
        positive = classes.index(named_class("positive", classes, reading))
    else:
        try:
            positive = inputs.positive_class(list(map(value_key, classes)))
        except InputError:
            raise InputError(
                f"Which of {listed(classes)} is the positive class, the one that the scores are "
                f"for? Say so with {reading.say('positive')}."
            ) from None
    return [classes[1 - positive], classes[positive]]


def named_class(option: str, classes: Sequence[Hashable], reading: Reading) -> Hashable:
    """The class that an option names, however it is spelt."""
    [name] = inputs.match_groups([getattr(reading, option)], classes)
    if name not in classes:
        raise InputError(
            f"{reading.say(option)} is {name!r}, but the classes are {listed(classes)}."
        )
    return name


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
    return {" ".join(inputs.GROUP_SEPARATOR.join(parts).split()): parts for parts in found}


def attribute(
    table: pd.DataFrame, names: Sequence[str], reading: Reading, *, known: bool = False
) -> pd.Categorical:
    """The groups that one or more columns make. Those ``known`` to a rule are not questioned."""
    cuts = {name_key(name): points for name, points in reading.cut_points().items()}
    parts = {}
    for name in names:
        column, absent = table[name], columns.codes(reading.missing, name)
        if points := cuts.get(name_key(name)):
            values = columns.numbers(column, absent, may_be_large=True)
            parts[name] = columns.binned(values, points)
            doubts.of_numbers(column, values, reading)
        elif known:
            parts[name] = columns.categories(column, absent)
        else:
            _refuse_many(column, reading, may_be_numeric=points is not None)
            parts[name] = columns.categories(column, absent)
            _refuse_total(column, parts[name])
            doubts.of_groups(column, parts[name], reading)
    if len(parts) == 1:
        return parts[names[0]]
    joint = pd.DataFrame(parts).groupby(list(parts), observed=True)
    found = [inputs.GROUP_SEPARATOR.join(map(str, values)) for values in joint.size().index]
    if len(set(found)) < len(found):
        raise InputError(f"Joining {listed(names)} with ' & ' gives two groups the same name.")
    return pd.Categorical.from_codes(joint.ngroup().fillna(-1).astype(int), found)


def _refuse_many(column: pd.Series, reading: Reading, may_be_numeric: bool) -> None:
    distinct = column.dropna().unique()
    values = pd.Series(map(columns.number, distinct[: 100 * MOST_GROUPS]), dtype=float)
    may_be_numeric |= reading.in_python and column.dtype.kind not in "iuf"
    if not may_be_numeric and values.nunique() > MOST_CODES and values.notna().mean() > 0.8:
        way = (
            "Cut it into ranges with pandas.cut, or make it categorical"
            if reading.in_python
            else f"Give cut points, as in --cut '{column.name}={values.median():.4g}', or --cut "
            f"'{column.name}=each'"
        )
        raise InputError(
            f"{column.name!r} is numeric, from {values.min():g} to {values.max():g}, and would "
            f"make {len(distinct):,} groups. {way} if every value is a group."
        )
    if len(distinct) > 10 * MOST_GROUPS:
        raise InputError(
            f"{column.name!r} has {len(distinct):,} values. It may have at most {MOST_GROUPS}."
        )


def _refuse_total(column: pd.Series, groups: pd.Categorical) -> None:
    for name, size in groups.value_counts().items():
        if size == 1 and value_key(name) in _TOTALS:
            raise InputError(
                f"{column.name!r} has {name!r} in {columns.rows(column.index, groups == name)}, "
                f"which seems to sum up the others. Delete that row."
            )


def weights(table: pd.DataFrame, reading: Reading) -> np.ndarray:
    """Each row's sampling weight, or NaN if it has none."""
    column = table[reading.weight]
    absent = columns.codes(reading.missing, column.name, genuine=(0, np.inf))
    values = columns.numbers(column, absent, may_be_large=True)
    if (faulty := (values < 0) | np.isinf(values)).any():
        raise InputError(
            f"The weights in {column.name!r} must be numbers from 0 up, but there is "
            f"{values[faulty][0]:g} in {columns.rows(column.index, faulty)}."
        )
    if not np.nansum(values):
        raise InputError(f"No row has a weight above 0 in {column.name!r}.")
    return values


def clusters(table: pd.DataFrame, reading: Reading) -> np.ndarray:
    """A number for each row's person or household, or NaN if it has none."""
    ids = columns.texts(table[reading.cluster]).str.strip()
    absent = columns.codes(reading.missing, reading.cluster, genuine=(0, np.inf))
    is_absent = ids.str.lower().str.removesuffix(".0").isin(["", *columns.NOT_AVAILABLE, *absent])
    return np.where(is_absent, np.nan, pd.factorize(ids)[0])
