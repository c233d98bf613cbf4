"""One column as numbers, however they were spelt, or as text, or as categories."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairens.core.names import BLANKS, NOT_AVAILABLE, commonest, sort_key, tidy, value_key
from fairens.core.truth import in_use
from fairens.errors import InputError, option, rows

_SPACES = " \u00a0\u202f\u2009'’"  # these can only mark thousands
_OTHER = {".": ",", ",": "."}


def _number(mark: str) -> str:
    """The pattern of a number that has this decimal mark."""
    whole = rf"[1-9]\d{{0,2}}(?:[{_OTHER[mark]}{_SPACES}]\d{{3}})+|\d+"
    digits = rf"(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+"
    return rf"^[-+−]?(?:{digits})(?:[eE][-+]?\d+|[{_SPACES}]?%)?$"


_NUMBER = {mark: _number(mark) for mark in _OTHER}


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


def marks_of(cell: Any) -> str:
    """The decimal marks with which a cell is a number: none, one, or both, as for 7 and 1,234."""
    text = str(cell).strip()
    return "".join(mark for mark, pattern in _NUMBER.items() if re.match(pattern, text))


def decimal_mark(cells: Iterable[Any]) -> str:
    """The commoner mark among the numbers that have only one reading, or "" if there are none."""
    counts = Counter(map(marks_of, cells))
    return max(".,", key=counts.__getitem__) if counts["."] or counts[","] else ""


def typed(column: pd.Series, decimal: str = ".") -> pd.Series:
    """A column in pandas' ordinary types. ``decimal`` is the file's mark, if it is known.

    Text becomes numbers or booleans if all of it is. Otherwise it stays text, in which blank cells
    are missing and numbers have a decimal point. Ids such as 007 are not numbers.
    """
    column = plain(column)
    if column.dtype == object:  # a sheet's, where each cell has its own type
        is_text = column.map(lambda cell: isinstance(cell, str)).to_numpy(bool)
        values = column.to_numpy(copy=True)
        parsed = _from_text(column[is_text], decimal)
        values[is_text] = parsed.to_numpy(object, na_value=None)
        return pd.Series(values.tolist(), column.index, name=column.name)
    if column.dtype.kind == "U" or isinstance(column.dtype, pd.StringDtype):
        return _from_text(column, decimal)
    return _series(pa.array(column), column) if _arrow_type(column) else column


def _from_text(column: pd.Series, decimal: str) -> pd.Series:
    text = pa.table([as_text(column)], ["text"])["text"]
    # Most columns are scores, which show their mark at once and need no search.
    if mark := decimal_mark(text[:20].to_pylist()):
        with suppress(pa.ArrowInvalid):
            if mark == ".":
                return _series(text.cast(pa.float64()), column)
            if not _any(text, r"\."):
                return _series(pc.replace_substring(text, ",", ".").cast(pa.float64()), column)
    encoded = pc.dictionary_encode(text).combine_chunks()
    distinct = pc.utf8_trim_whitespace(encoded.dictionary)
    distinct = pc.if_else(pc.is_in(pc.utf8_lower(distinct), pa.array(BLANKS)), None, distinct)
    return _series(_parsed(distinct, column, decimal).take(encoded.indices), column)


def _parsed(given: pa.Array, column: pd.Series, decimal: str) -> pa.Array:
    """The distinct cells of a column, as booleans, numbers or text."""
    text = pc.utf8_normalize(given, "NFKC")  # which has only ordinary spaces and digits
    if _all(text, "(?i)^(true|false)$"):
        return pc.equal(pc.utf8_lower(text), "true")
    if _any(text, r"^[-+]?(0\d+|\d{19,})$") and not _any(text, "[.,]"):  # ids
        return given
    fits = {mark: pc.match_substring_regex(text, _NUMBER[mark]) for mark in _OTHER}
    is_number, is_either = pc.or_(*fits.values()), pc.and_(*fits.values())
    has_comma = pc.and_not(fits[","], fits["."])
    if len(unclear := text.filter(pc.and_(is_either, pc.match_substring_regex(text, "[.,]")))):
        shown = [mark for mark in fits if pc.any(pc.and_not(fits[mark], is_either)).as_py()]
        mark = shown[0] if len(shown) == 1 else _settled(unclear, text, column, decimal)
        has_comma = fits[","] if mark == "," else has_comma
    pointed = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    spelt = pc.if_else(has_comma, pointed, text)
    for old, new in {f"[,{_SPACES}]|^\\+": "", "−": "-", "%": "e-2"}.items():
        spelt = pc.replace_substring_regex(spelt, old, new)
    spelt = pc.if_else(is_number, spelt, given)
    if not pc.all(is_number, min_count=0).as_py():
        return spelt
    return spelt.cast(pa.int64() if _all(spelt, r"^-?\d{1,18}$") else pa.float64())


def _settled(unclear: pa.Array, text: pa.Array, column: pd.Series, decimal: str) -> str:
    """The mark of a column that has only numbers like 1,234 or 1.234, if the file settles it."""
    # Three decimals are ordinary, but not beside a number like 987.
    mark = decimal or ("" if _any(text, r"^-?\d{3}$") else ".")
    if mark and not _any(unclear, f"[{_OTHER[mark]}]"):
        return mark
    where = rows(column.index, as_text(column).str.strip().isin(unclear.to_pylist()).to_numpy())
    raise InputError(
        f"Column {column.name!r} has {unclear[0].as_py()!r} in {where}. Does the mark stand for "
        f"thousands or decimals? If thousands, save the numbers without it. If decimals, save "
        f"four of them."
    )


def _any(text: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _all(text: Any, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern)).as_py())


def _series(values: Any, like: pd.Series) -> pd.Series:
    """Whole numbers with gaps stay whole, since a float would lose the end of a long id."""
    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    series = values.to_pandas(types_mapper=exact.get if values.null_count else None)
    return series.set_axis(like.index).rename(like.name)


def _arrow_type(column: pd.Series) -> Any:
    return getattr(column.dtype, "pyarrow_dtype", None)


# ── Text ──


def plain(column: pd.Series) -> pd.Series:
    """A column without Parquet's rarer types. Decimals, bytes, UUIDs and periods become text."""
    kind = _arrow_type(column)
    if kind is not None and pa.types.is_dictionary(kind):
        return plain(column.astype(pd.ArrowDtype(kind.value_type)))
    if kind == pa.float16() or column.dtype == np.float16:
        return column.astype("float32[pyarrow]").astype("float32")
    if kind is None or column.dtype.kind in "biufmMU" or pa.types.is_nested(kind):
        return column
    return as_text(column)


def as_text(column: pd.Series) -> pd.Series:
    """A column of any type as text, with "" where it has no value."""
    if column.dtype.kind in "iuU" or isinstance(column.dtype, pd.StringDtype):
        cells = pa.array(column)
    else:
        cells = pa.array(["" if pd.isna(v) is True else _text(v) for v in _values(column)], "str")
    text = pd.arrays.ArrowExtensionArray(pc.fill_null(cells.cast(pa.string()), ""))
    return pd.Series(text, column.index, name=column.name)


def _values(column: pd.Series) -> list[Any]:
    if _arrow_type(column) is None:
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


# ── Categories ──


def distinct(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each row's place among the values that occur (−1 for none), and those as Python's own."""
    if isinstance(cells := column.array, pd.Categorical):
        cells = in_use(cells)
        return cells.codes, cells.categories.tolist()
    is_numpy = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufO"
    try:
        codes, uniques = pd.factorize(np.asarray(cells) if is_numpy else cells)
    except (TypeError, pa.ArrowException) as error:
        raise InputError(f"{column.name!r} needs one number or one text in each row.") from error
    return codes, list(map(_native, uniques.tolist()))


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


def _native(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return value.item() if isinstance(value, np.generic) else value
