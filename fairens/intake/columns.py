"""One column as numbers, or as categories."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fairens.core.names import BLANKS, NOT_AVAILABLE, commonest, sort_key, tidy, value_key
from fairens.errors import InputError, option, rows
from fairens.intake.cells import as_text, typed


def as_numbers(column: pd.Series, absent: Collection[str] = ()) -> np.ndarray:
    """A column as floats, NaN where it has no value or one in ``absent``."""
    if column.dtype.kind not in "biuf":
        column = column.infer_objects()
        column = column if column.dtype.kind in "biuf" else typed(as_text(column))
    if column.dtype.kind not in "biuf":
        words = column[pd.to_numeric(column, errors="coerce").isna() & column.notna()]
        for word in words.unique():
            if value_key(word) not in {*BLANKS, *NOT_AVAILABLE, *absent}:
                raise InputError(
                    f"Column {column.name!r} needs numbers, but has {word[:40]!r} in "
                    f"{rows(words.index, words == word)}. Save numbers without units. If it means "
                    f"no value, give it with {option('missing')}."
                )
        column = column.mask(column.isin(words))
    values = column.to_numpy(dtype=float, na_value=np.nan)
    codes = [code for code in map(as_number, absent) if code is not None]
    return np.where(np.isin(values, codes), np.nan, values) if codes else values


def as_number(cell: Any) -> float | None:
    """One cell as a float: NaN if it has no value, and None if it holds something else."""
    word = value_key(cell).replace("−", "-").replace(",", ".")
    if word in BLANKS or word in NOT_AVAILABLE:
        return np.nan
    word = {"true": "1", "false": "0"}.get(word, word)
    with suppress(ValueError):
        return None if "_" in word else float(re.sub(" ?%$", "e-2", word))
    return None


def distinct(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each row's place among the values that occur (−1 for none), and those as Python's own."""
    if isinstance(cells := column.array, pd.Categorical):
        if np.count_nonzero(np.bincount(cells.codes + 1)[1:]) < len(cells.categories):
            cells = cells.remove_unused_categories()
        return cells.codes, cells.categories.tolist()
    is_numpy = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufO"
    try:
        codes, uniques = pd.factorize(np.asarray(cells) if is_numpy else cells)
    except (TypeError, pa.ArrowException) as error:
        raise InputError(f"{column.name!r} needs one number or one text in each row.") from error
    return codes, list(map(_plain, uniques.tolist()))


def categories(
    column: pd.Series, absent: Collection[str] = (), *, merge: bool = True
) -> pd.Categorical:
    """A column's values as sorted categories, with spellings merged. A categorical stays as is."""
    is_given = isinstance(column.dtype, pd.CategoricalDtype)
    codes, names = distinct(column)
    if merge and not is_given and not all(isinstance(name, Real) for name in names):
        names = _merged(codes, names, absent, column.name)
    elif absent:
        names = [None if value_key(name) in absent else name for name in names]
    return _categorical(codes, names, sort=not is_given)


def written(column: pd.Series, absent: Collection[str] = ()) -> pd.Categorical:
    """The same for a file's column, whose type is an accident of saving: "1" and 1.0 are 1."""
    codes, names = distinct(column)
    names = [tidy(name) for name in names]
    if {"0.000", "0,000", "-1.000", "-1,000"}.intersection(names):  # so 1.000 is not a thousand
        names = [re.sub(r"^(-?\d)[.,]000$", r"\1", name) for name in names]
    names = _merged(codes, names, absent, column.name)
    keys = {name: value_key(name) for name in names if name is not None}
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", key) for key in keys.values()):
        names = [int(keys[name]) if name in keys else None for name in names]
    elif set(keys.values()) <= {"true", "false"}:
        names = [keys[name] == "true" if name in keys else None for name in names]
    return _categorical(codes, names, sort=True)


def _merged(codes: np.ndarray, names: list[Any], absent: Collection[str], column: Any) -> list[Any]:
    sizes = np.bincount(codes + 1, minlength=len(names) + 1)[1:]
    chosen = commonest(names, sizes, absent, column)
    return [chosen.get(value_key(name)) for name in names]


def _categorical(codes: np.ndarray, names: Sequence[Any], sort: bool) -> pd.Categorical:
    levels = [name for name in dict.fromkeys(names) if name is not None and name == name]
    levels = sorted(levels, key=sort_key) if sort else levels
    place = {name: code for code, name in enumerate(levels)}
    recoded = np.array([*(place.get(name, -1) for name in names), -1], dtype=np.int32)[codes]
    return pd.Categorical.from_codes(recoded, pd.Index(levels, tupleize_cols=False), validate=False)


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return value.item() if isinstance(value, np.generic) else value
