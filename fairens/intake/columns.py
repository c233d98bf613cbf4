"""Making names, numbers and categories of what people type into a table's cells."""

import re
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairens.core.names import BLANKS, NOT_AVAILABLE, commonest, name_key, tidy, value_key
from fairens.errors import InputError, option, rows, unknown

_THOUSANDS = r"-?[1-9]\d{0,2}([.,]\d{3})+"


def find(name: str, names: Collection[str], kind: str = "column") -> str:
    """The one of ``names`` that is meant."""
    if name in names:
        return name
    matches = {other for other in names if name_key(other) == name_key(name)}
    if not matches:
        raise unknown(kind, name, filter(None, names))
    if len(matches) > 1:
        raise InputError(f"{len(matches)} {kind}s are called {name!r}. Rename or remove one.")
    return matches.pop()


def codes(missing: Sequence[str], name: Any, genuine: tuple[float, float] = (1, 0)) -> set[str]:
    """Which codes for no value apply to a column. Each is written as CODE or as COLUMN=CODE.

    A bare code does not apply if it lies in the range of the column's ``genuine`` values.
    """
    found = set()
    for entry in missing:
        column, _, code = entry.rpartition("=")
        value = number(code)
        is_genuine = value is not None and genuine[0] <= value <= genuine[1]
        if name_key(column) == name_key(name) if column else not is_genuine:
            found.add(value_key(code))
    return found


def plain(column: pd.Series) -> pd.Series:
    """A column of ordinary values. Decimals, bytes, lists, UUIDs and the like become their text."""
    kind = getattr(column.dtype, "pyarrow_dtype", None)
    if kind is not None and pa.types.is_dictionary(kind):
        return plain(column.astype(pd.ArrowDtype(kind.value_type)))
    if kind == pa.float16() or column.dtype == np.float16:
        return column.astype("float32[pyarrow]").astype("float32")
    if column.dtype == object:
        first = column.head(1_000).dropna().tolist()
        is_odd = any(isinstance(v, Decimal | bytes | list | dict | np.ndarray) for v in first)
    else:
        is_odd = kind is not None and column.dtype.kind not in "biufmMU"
    return texts(column) if is_odd else column


def texts(column: pd.Series) -> pd.Series:
    """A column of any type as text, with "" where it has no value."""
    if column.dtype.kind in "iuU" or isinstance(column.dtype, pd.StringDtype):
        cells = pa.array(column)
    else:
        cells = pa.array(["" if pd.isna(v) is True else _text(v) for v in _values(column)], "str")
    text = pd.arrays.ArrowExtensionArray(pc.fill_null(cells.cast(pa.string()), ""))
    found = pd.Series(text, column.index, name=column.name)
    found.attrs = column.attrs
    return found


def _values(column: pd.Series) -> list[Any]:
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column.astype(object).tolist()
    cells = pa.array(column)
    is_pandas = getattr(cells.type, "extension_name", "").startswith("pandas.")  # a Period, say
    return cells.to_pandas().tolist() if is_pandas else cells.to_pylist()


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        with suppress(UnicodeError):
            if value.decode().isprintable():
                return value.decode()
        return value.hex()
    if isinstance(value, Decimal):
        return f"{value:f}"
    return str(value.tolist() if isinstance(value, np.ndarray) else value)


def numbers(
    column: pd.Series, absent: Collection[str] = (), *, may_be_large: bool = False
) -> np.ndarray:
    """A column as floats, NaN where it has no value or one in ``absent``.

    Decimal commas and "12%" are understood. If the values ``may_be_large``, then "1,234" could
    mean two things, and is refused. So is "1.234", where a point seems to mark thousands.
    """
    if column.dtype.kind in "biuf":
        values = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        text = texts(column)
        if may_be_large:
            _refuse_thousands(text.str.strip())
        try:
            values = np.asarray(pa.array(text).cast(pa.float64()))
        except pa.ArrowInvalid:
            values = _typed_numbers(text.str.strip(), absent)
    marks = [value for value in map(number, absent) if value is not None]
    return np.where(np.isin(values, marks), np.nan, values) if marks else values


def _refuse_thousands(text: pd.Series) -> None:
    for mark, name in {",": "comma", ".": "point"}.items():
        marked = text[text.str.contains(mark, regex=False).to_numpy(bool)]
        if marked.empty or not all(
            m.str.fullmatch(_THOUSANDS).all() for m in (marked.head(99), marked)
        ):
            continue
        # Three decimals are usual, but not beside "987" or "9,5", or in a file of decimal commas.
        is_beside = text.str.fullmatch(r"-?[1-9]\d\d|.*,.*").any()
        if mark == "," or is_beside or text.attrs.get("decimal") == ",":
            raise InputError(
                f"Column {text.name!r} has {marked.iloc[0]!r} in "
                f"{rows(marked.index, slice(None))}. Does the {name} mark thousands or decimals? "
                f"If thousands, save the numbers without it. If decimals, save four of them."
            )


def _typed_numbers(text: pd.Series, absent: Collection[str]) -> np.ndarray:
    pointed = pc.replace_substring(pa.array(text), ",", ".")
    is_plain = pc.match_substring_regex(pointed, r"^-?\d+(\.\d+)?([eE][-+]?\d+)?$")
    values = np.asarray(pc.if_else(is_plain, pointed, None).cast(pa.float64())).copy()
    others = text[~np.asarray(is_plain)]
    positions, uniques = pd.factorize(others)
    read = [np.nan if value_key(cell) in absent else number(cell) for cell in uniques.tolist()]
    if (faulty := np.array([value is None for value in read], dtype=bool)[positions]).any():
        raise InputError(
            f"Column {text.name!r} needs numbers, but has {others[faulty].iloc[0][:40]!r} in "
            f"{rows(others.index, faulty)}. Save numbers without units or marks for thousands. "
            f"If it means no value, give it with {option('missing')}."
        )
    values[~np.asarray(is_plain)] = np.array(read, dtype=float)[positions]
    return values


def sample(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """A few hundred evenly spaced rows that hold only numbers, with the axes (column, row)."""
    spaced = table.iloc[:: max(1, len(table) // 200)]
    with suppress(InputError):
        values = np.array([numbers(spaced[name]) for name in names])
        return values[:, np.isfinite(values).all(axis=0)]
    return np.empty((len(names), 0))


def number(cell: Any) -> float | None:
    """One cell as a float: NaN if it has no value, and None if it holds something else."""
    word = value_key(cell).replace("−", "-").replace(",", ".")
    if word in BLANKS or word in NOT_AVAILABLE:
        return np.nan
    word = {"true": "1", "false": "0"}.get(word, word)
    try:
        return None if "_" in word else float(re.sub(" ?%$", "e-2", word))
    except ValueError:
        return None


def categories(column: pd.Series, absent: Collection[str] = ()) -> pd.Categorical:
    """A column as sorted categories. Blank cells, and words in ``absent``, are missing.

    Spellings of one value are merged into the commonest. If all the values are whole numbers, or
    all are true or false, they get that type, as they would in pandas.
    """
    positions, uniques = pd.factorize(plain(column))
    spellings = [tidy(v if v == v else "") if v is not pd.NA else "" for v in uniques.tolist()]
    if {"0.000", "0,000", "-1.000", "-1,000"}.intersection(spellings):  # these are not thousands
        spellings = [re.sub(r"^(-?\d)[.,]000$", r"\1", spelling) for spelling in spellings]
    counts = np.bincount(positions + 1, minlength=len(spellings) + 1)[1:]
    chosen = commonest(spellings, counts, absent, column.name)
    names: dict[str, Any] = chosen
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", key) for key in chosen):
        names = {key: int(key) for key in chosen}
    elif set(chosen) <= {"true", "false"}:
        names = {key: key == "true" for key in chosen}
    position = {key: i for i, key in enumerate(sorted(names, key=names.__getitem__))}
    recode = np.array([position.get(value_key(s), -1) for s in spellings] + [-1], dtype=np.int32)
    return pd.Categorical.from_codes(recode[positions], [names[key] for key in position])


def binned(values: np.ndarray, cuts: Sequence[float]) -> pd.Categorical:
    """Cut numbers into named bands. A value on a cut belongs to the band above."""
    edges = [f"{cut:.12g}" for cut in cuts]
    between = [f"{low} to under {high}" for low, high in pairwise(edges)]
    names: list[Hashable] = [f"under {edges[0]}", *between, f"{edges[-1]} and over"]
    bands = np.where(np.isnan(values), -1, np.searchsorted(cuts, values, side="right"))
    return pd.Categorical.from_codes(bands, names)
