"""Reading, checking, binarising and splitting the labels of data sets."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.names import name_key
from fairens.datasets.dataset import binary
from fairens.datasets.images import Entry, read
from fairens.errors import InputError, listed, rows
from fairens.intake.columns import as_text
from fairens.intake.files import open_table
from fairens.intake.values import select


def read_labels(entry: Entry, columns: Sequence[str]) -> pd.DataFrame:
    """Read these columns of a table, which may lie in an archive, as text. Blank cells are "".

    The index is the row number that a spreadsheet would show.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = entry.container
        if entry.member is not None:
            [(_, content)] = read([entry])
            (path := Path(folder) / entry.parts[-1]).write_bytes(content)
        table = open_table(path, columns)
        check_columns(table.columns, columns, entry)
        cells = table.whole(columns)
    return pd.DataFrame({n: as_text(select(cells, n)).astype(str).str.strip() for n in columns})


def check_columns(present: Sequence[str], needed: Sequence[str], source: object) -> None:
    """Name any column that is needed and absent."""
    keys = set(map(name_key, present))
    if missing := [column for column in needed if name_key(column) not in keys]:
        raise InputError(f"{source} has no column {listed(missing)}. It has {listed(present, 20)}.")


def check_values(column: pd.Series, valid: Any, expected: str, source: object) -> None:
    """Name the rows of a column that are not ``valid``, and the first one's value."""
    if (faulty := ~np.asarray(valid, dtype=bool)).any():
        raise InputError(
            f"{source}, {rows(column.index, faulty)}: column {column.name!r} needs {expected}, "
            f"not {column[faulty].tolist()[0]!r}."
        )


def random_split(units: Any, held_out: Sequence[str]) -> np.ndarray:
    """Give an eighth of the units to each held-out split, and the rest to "train".

    Rows with the same unit (one patient, say) stay together, and their order does not matter.
    """
    codes, distinct = pd.factorize(np.asarray(units), sort=True)
    # RandomState, because NumPy guarantees that its stream will never change.
    places = np.random.RandomState(0).permutation(len(distinct))
    names = np.array([*held_out, *["train"] * (8 - len(held_out))], dtype=object)
    return names[places * 8 // len(distinct)][codes]


def attributes(old: Any, male: Any, white: Any) -> pd.DataFrame:
    """The paper's three binarised attributes, each with its positive class second."""
    return pd.DataFrame(
        {
            "age": binary(old, "young", "old"),
            "gender": binary(male, "female", "male"),
            "race": binary(white, "non-white", "white"),
        }
    )
