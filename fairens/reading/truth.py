"""What a user's table says about each person: the true class, and the groups."""

import re
from collections.abc import Hashable, Sequence

import pandas as pd

from fairens import inputs
from fairens.errors import InputError, listed
from fairens.inputs import MOST_GROUPS
from fairens.reading import columns
from fairens.reading.columns import name_key, value_key
from fairens.reading.formats import Table
from fairens.reading.members import Slot
from fairens.reading.options import Reading

MOST_CLASSES = 100
MOST_CODES = 12  # a numeric attribute with more values than this needs cut points


def labels(
    column: pd.Series, slots: list[Slot], reading: Reading
) -> tuple[pd.Categorical, list[Hashable]]:
    """The true classes, and their list. Of two classes, the positive one comes second."""
    if (distinct := column.nunique()) > 3 * MOST_CLASSES:
        raise InputError(
            f"--label {column.name!r} has {distinct:,} values. The limit is {MOST_CLASSES} classes."
        )
    # "NA" is a missing label, unless a class of that name has scores.
    names = [*(slot.column for slot in slots), *reading.classes.split(",")]
    endings = {name_key(name).rpartition("_")[2] for name in names}
    absent = columns.NOT_AVAILABLE - {"none", *endings}
    found = columns.categories(column, absent)
    classes = found.categories.tolist()
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError(
            f"--label {column.name!r} needs from 2 to {MOST_CLASSES} classes, but has "
            f"{listed(classes) or 'none'}."
        )
    if len(classes) > 2:
        if reading.positive != "":
            raise InputError(
                f"--positive is for two classes, but {column.name!r} has {listed(classes)}."
            )
        return found, classes
    if reading.positive != "":
        keys = list(map(value_key, classes))
        if value_key(reading.positive) not in keys:
            raise InputError(
                f"--positive is {reading.positive!r}, but the classes are {listed(classes)}."
            )
        positive = keys.index(value_key(reading.positive))
    else:
        try:
            positive = inputs.positive_class(list(map(value_key, classes)))
        except InputError:
            raise InputError(
                f"Which of {listed(classes)} is the positive class, the one that the scores are "
                f"for? Say so with --positive."
            ) from None
    return found, [classes[1 - positive], classes[positive]]


def group_columns(reading: Reading, file: Table) -> dict[str, list[str]]:
    """Each attribute's name and columns. "sex+race" intersects two, unless it is a column."""
    present = set(map(name_key, file.columns))
    found = [
        [g] if name_key(g) in present else list(map(str.strip, re.split("[+&]", g)))
        for g in reading.groups
    ]
    for name in reading.cut_points():
        if not any(name_key(name) in map(name_key, parts) for parts in found):
            raise InputError(f"--cut names {name!r}, which is not given with --group.")
    return {inputs.GROUP_SEPARATOR.join(parts): parts for parts in found}


def attribute(table: pd.DataFrame, names: Sequence[str], reading: Reading) -> pd.Categorical:
    """The groups that one or more columns make."""
    cuts = {name_key(name): points for name, points in reading.cut_points().items()}
    parts = {}
    for name in names:
        if points := cuts.get(name_key(name)):
            parts[name] = columns.binned(table[name], points)
            continue
        if points is None and reading.label:
            _refuse_numeric(table[name])
        parts[name] = columns.categories(table[name])
    if len(parts) == 1:
        return parts[names[0]]
    joint = pd.DataFrame(parts).groupby(list(parts), observed=True)
    found = [inputs.GROUP_SEPARATOR.join(map(str, values)) for values in joint.size().index]
    if len(set(found)) < len(found):
        raise InputError(f"Joining {listed(names)} with ' & ' gives two groups the same name.")
    return pd.Categorical.from_codes(joint.ngroup().fillna(-1).astype(int), found)


def _refuse_numeric(column: pd.Series) -> None:
    distinct = column.dropna().unique()
    values = pd.Series(
        [columns.number(cell) for cell in distinct[: 100 * MOST_GROUPS]], dtype=float
    )
    if values.nunique() > MOST_CODES and values.notna().mean() > 0.8:
        raise InputError(
            f"{column.name!r} is numeric, with {len(distinct):,} values from {values.min():g} to "
            f"{values.max():g}. Give cut points, as in --cut "
            f"'{column.name}={values.median():.4g}', "
            f"or --cut '{column.name}=each' if every value is a group."
        )
    if len(distinct) > 10 * MOST_GROUPS:
        raise InputError(
            f"{column.name!r} has {len(distinct):,} values. The limit is {MOST_GROUPS} groups."
        )
