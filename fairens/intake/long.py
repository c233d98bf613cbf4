"""Turning a long table, with a row for each person and member, into a wide one."""

import numpy as np
import pandas as pd

from fairens.errors import InputError
from fairens.inputs import name_key
from fairens.intake import columns
from fairens.intake.members import MOST_MEMBERS, Slot, natural
from fairens.intake.options import Reading


def widen(
    table: pd.DataFrame, slots: list[Slot], reading: Reading
) -> tuple[pd.DataFrame, list[Slot], np.ndarray]:
    """Return the wide table, its slots, and each long row's wide row."""
    if not reading.key:
        raise InputError("A long table needs --key: the column that says whose row each one is.")
    roles = [reading.run_column, reading.member_column, reading.class_column]
    ids = columns.texts(table[reading.key]).str.strip()
    parts = pd.DataFrame(
        {i: columns.categories(table[r]) if r else "" for i, r in enumerate(roles)}
    )
    if (blank := parts.isna().any(axis=1).to_numpy() | (ids == "").to_numpy(bool)).any():
        raise InputError(
            f"The key, member, run or class is missing in {columns.rows(table.index, blank)}."
        )
    person, _ = pd.factorize(ids)
    cases = parts.groupby([0, 1, 2], observed=True, sort=True).indices
    if len(cases) > 100 * MOST_MEMBERS or len(cases) * (person.max() + 1) > 10 * len(table):
        raise InputError(f"Most values of {reading.key!r} lack most members. Is it the right key?")
    first = np.unique(person, return_index=True)[1]

    scores = [slot.column for slot in slots]
    for name in table.columns.difference([*scores, *roles, reading.key]):
        codes = pd.factorize(table[name])[0]
        if (codes != codes[first][person]).any():  # perhaps only in their spelling
            codes = columns.categories(table[name]).codes
        if (differs := codes != codes[first][person]).any():
            raise InputError(
                f"Column {name!r} differs between the rows of one {reading.key!r}, in "
                f"{columns.rows(table.index, differs)}."
            )
    wide, widened = dict(table.iloc[first].drop(columns=scores).items()), []
    for (run, member, of_class), rows in sorted(cases.items(), key=lambda c: natural(str(c[0]))):
        if (again := pd.Index(person[rows]).duplicated()).any():
            raise InputError(
                f"{reading.key!r} is repeated for one member, in "
                f"{columns.rows(table.index[rows], again)}. "
                f"If another column tells these rows apart, give --run-column or --class-column."
            )
        positions = np.full(len(first), -1)
        positions[person[rows]] = rows
        for slot in slots:
            name = " ".join(filter(None, map(str, [run, member, slot.column, of_class])))
            values = table[slot.column].array.take(positions, allow_fill=True)
            wide[name] = pd.Series(values, table.index[first])
            widened.append(
                Slot(name, str(run), f"{member} {slot.member}", name_key(of_class) or slot.of_class)
            )
    return pd.DataFrame(wide), widened, person
