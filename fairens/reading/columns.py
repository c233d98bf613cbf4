"""Making names, numbers and categories of what people type into a table's cells."""

import re
import unicodedata
import warnings
from collections.abc import Collection, Hashable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fairens.errors import InputError, listed, unknown

# "NA" and "None" are good names for groups, so only a cell like these is never a value.
_BLANKS = {"", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
NOT_AVAILABLE = {"na", "n/a", "nan", "null", "none", "<na>", "?", "-"}
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def note(message: str) -> None:
    """Tell the user how something in a file was taken. The commands and the report show it."""
    warnings.warn(message, stacklevel=2)


def tidy(value: Any) -> str:
    """A value as text, without stray spaces or invisible marks, and with 12.0 as 12."""
    text = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", str(value))).split())
    text = re.sub(r"^'(?=[=+\-@])", "", text)  # the apostrophe that keeps a formula text
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", text)


def value_key(value: Any) -> str:
    """What two spellings of one value share. Letter case and a final full stop do not count."""
    return unicodedata.normalize("NFKC", tidy(value)).casefold().removesuffix(".")


def name_key(name: Any) -> str:
    """What two spellings of one column name share: "Model 1" is model_1."""
    return value_key(name).replace(" ", "_")


def find(name: str, names: Sequence[str], kind: str = "column") -> str:
    """The one of ``names`` that is meant."""
    matches = [other for other in names if other == name]
    matches = matches or [other for other in names if name_key(other) == name_key(name)]
    if not matches:
        raise unknown(kind, name, filter(None, names))
    if len(matches) > 1:
        raise InputError(f"{len(matches)} {kind}s are called {name!r}. Rename or remove one.")
    return matches[0]


def rows(index: pd.Index, faulty: np.ndarray) -> str:
    """Say where a mask is true, as in "rows 2, 5 and 9"."""
    found = index[faulty].tolist()
    return f"row{'s' * (len(found) > 1)} {listed(found, 5)}"


def texts(column: pd.Series) -> pd.Series:
    """A column of any type as text, with "" where it has no value."""
    if column.dtype != pd.ArrowDtype(pa.string()):
        values = column.astype(object)
        column = values.where(values.notna(), "").map(str).astype(pd.ArrowDtype(pa.string()))
    return column.fillna("")


def numbers(column: pd.Series, *, may_be_large: bool = False) -> np.ndarray:
    """A column as floats, NaN where it has no value. Decimal commas and "12%" are understood.

    If the values ``may_be_large``, then "1,234" could mean two things, and is refused.
    """
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    text = texts(column).str.strip()
    if may_be_large:
        doubtful = text.str.fullmatch(r"[1-9]\d{0,2}(,\d{3})+").to_numpy(bool)
        if doubtful.any() and doubtful.sum() == text.str.contains(",", regex=False).sum():
            raise InputError(
                f"Column {column.name!r} has {text[doubtful].iloc[0]!r} in "
                f"{rows(column.index, doubtful)}. Does the comma mark thousands or decimals? "
                f"Save the numbers without it."
            )
    try:
        plain = text.str.replace(",", ".", regex=False).astype(pd.ArrowDtype(pa.float64()))
        return plain.to_numpy(dtype=float, na_value=np.nan)
    except pa.ArrowInvalid:
        codes, uniques = pd.factorize(text)
    values = [number(cell) for cell in uniques.tolist()]
    if (faulty := np.array([value is None for value in values])[codes]).any():
        raise InputError(
            f"Column {column.name!r} needs numbers, but has {text[faulty].iloc[0][:40]!r} in "
            f"{rows(column.index, faulty)}."
        )
    return np.array(values, dtype=float)[codes]


def number(cell: Any) -> float | None:
    """One cell as a float: NaN if it has no value, and None if it holds something else."""
    word = value_key(cell).replace("−", "-").replace(",", ".")
    if word in _BLANKS or word in NOT_AVAILABLE:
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
    try:
        codes, uniques = pd.factorize(column)
    except (TypeError, pa.ArrowException) as error:
        raise InputError(f"Column {column.name!r} needs one plain value in each row.") from error
    spellings = [tidy(v if v == v else "") if v is not pd.NA else "" for v in uniques.tolist()]
    counts = np.bincount(codes + 1, minlength=len(spellings) + 1)[1:]
    chosen: dict[str, str] = {}
    for _, spelling in sorted(zip(-counts, spellings, strict=True)):
        if (key := value_key(spelling)) not in _BLANKS and key not in absent:
            chosen.setdefault(key, spelling)
    if merged := sorted({s for s in spellings if chosen.get(value_key(s), s) != s}):
        found = ", ".join(f"{s!r} as {chosen[value_key(s)]!r}" for s in merged[:8])
        note(f"Column {column.name!r}: read {found}.")

    names: dict[str, Any] = chosen
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", key) for key in chosen):
        names = {key: int(key) for key in chosen}
    elif set(chosen) <= {"true", "false"}:
        names = {key: key == "true" for key in chosen}
    position = {key: i for i, key in enumerate(sorted(names, key=names.__getitem__))}
    recode = np.array([position.get(value_key(s), -1) for s in spellings] + [-1], dtype=np.int32)
    return pd.Categorical.from_codes(recode[codes], [names[key] for key in position])


def binned(column: pd.Series, cuts: Sequence[float]) -> pd.Categorical:
    """Cut a numeric column into named bands. A value on a cut belongs to the band above."""
    edges = [f"{cut:.12g}" for cut in cuts]
    between = [f"{low} to under {high}" for low, high in pairwise(edges)]
    names: list[Hashable] = [f"under {edges[0]}", *between, f"{edges[-1]} and over"]
    values = numbers(column, may_be_large=True)
    codes = np.where(np.isnan(values), -1, np.searchsorted(cuts, values, side="right"))
    return pd.Categorical.from_codes(codes, names)
