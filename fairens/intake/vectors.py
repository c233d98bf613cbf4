"""Members' cells that each hold several scores, as lists or printed as "[0.3 0.7]"."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairens.core.names import BLANKS, NOT_AVAILABLE, name_key
from fairens.errors import InputError, rows
from fairens.intake import columns
from fairens.intake.members import Slot

_ABSENT = BLANKS | NOT_AVAILABLE
# What NumPy, torch, R and Spark print around the numbers.
_WRAPPING = (
    r"""^\{.*'indices': None, 'values':|\w+=(\([^)]*\)|[^,)]*)|[A-Za-z][\w.]*\(|[][(){}'"]"""
)
_VECTOR = re.compile(
    r"(?s)(?=.*\d)(c|tensor|array|list|np\.\w+|DenseVector)?(\(.*\)|\[.*\]|\{.*\})"
    r"|-?\d*\.\d+([ ,;|]+-?\d*\.\d+)+"
)
# In a dict, a struct or a map, with a place for the name.
_ENTRY = r"""[{{(,] *['"]?{}(?:['"] *[:,]|:) *(?:[\w.]+\(|['"])?(?P<value>[^,)}}'"]+)"""


def spread(table: pd.DataFrame, slots: list[Slot], label: str) -> tuple[pd.DataFrame, list[Slot]]:
    """Give each place in the members' vectors a column, named as in an array: p[:,0], p[:,1]."""
    found, parts = [], {}
    for slot in slots:
        places = _places(table[slot.column], table.get(label))
        parts[slot.column] = {slot.column + end: cells for end, cells in places.items()}
        found += [
            replace(slot, column=slot.column + end, member=slot.member + name_key(end))
            for end in places or [""]
        ]
    if not any(parts.values()):
        return table, slots
    cells = {n: c for name in table for n, c in (parts.get(name) or {name: table[name]}).items()}
    whole = pd.DataFrame(cells, table.index)
    whole.attrs = table.attrs
    return whole, found


def first_vectors(column: pd.Series) -> list[str]:
    """A column's first cells as text, if they all hold vectors. Or else nothing."""
    start = [] if column.dtype.kind in "biuf" else columns.texts(column.head(200)).tolist()
    filled = [cell.strip() for cell in start if cell.strip().lower() not in _ABSENT]
    return filled if all(map(_VECTOR.fullmatch, filled)) else []


def _places(column: pd.Series, labels: pd.Series | None) -> dict[str, pd.Series]:
    """The cells at each place of a column's vectors, by the end of their name. Or else nothing."""
    if not (filled := first_vectors(column)):
        return {}
    if labels is not None and columns.texts(labels).isin(filled).any():
        return {}  # votes for classes with names such as "[0, 10]"
    text = columns.texts(column)
    is_named = re.match(r"\{|\[\(", filled[0]) and "'indices': None" not in filled[0]
    if is_named and (entries := re.findall(_ENTRY.format(r"""([^'",:(]+)"""), filled[0])):
        return {
            f"[:,{key}]": text.str.extract(_ENTRY.format(re.escape(key)))["value"]
            for key, _ in entries
        }

    cells = _cells(text)
    sizes, size = np.asarray(pc.list_value_length(cells)), len(_cells(pd.Series(filled[:1]))[0])
    is_absent = text.str.strip().str.lower().isin(_ABSENT).to_numpy(bool)
    if (faulty := (sizes != size) & ~is_absent).any():
        raise InputError(
            f"Column {column.name!r} holds vectors of {size} numbers, but has "
            f"{text[faulty].iloc[0][:40]!r} in {rows(text.index, faulty)}."
        )
    inner = len(re.findall(r"\[[^][]*\]", filled[0]))  # as in [[0.3, 0.7], [0.2, 0.8]]
    shape = [n for n in ((inner, size // inner) if inner else (size,)) if n > 1]
    cells = pc.if_else(is_absent, None, cells)
    return {
        f"[:,{','.join(map(str, at))}]" if at else "": pd.Series(
            pd.arrays.ArrowExtensionArray(pc.list_element(cells, i)), text.index
        )
        for i, at in enumerate(np.ndindex(*shape))
    }


def _cells(text: pd.Series) -> pa.Array:
    bare = pc.replace_substring_regex(pa.array(text, pa.string()), _WRAPPING, " ")
    marks = r"[;|]" if text.head(1_000).str.contains(";").any() else r"[,|]"  # as in [0,3; 0,7]
    return pc.utf8_split_whitespace(
        pc.utf8_trim_whitespace(pc.replace_substring_regex(bare, marks, " "))
    )
