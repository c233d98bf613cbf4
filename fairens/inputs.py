"""Checking labels, groups and scores, and turning them into integer codes.

Every public function passes its arguments through here, so each kind of fault gets one message.
Rows are counted from 0, and named by their index label too where pandas supplies one.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.names import GROUP_SEPARATOR, sort_key
from fairens.core.names import matched as match_groups
from fairens.core.names import name_key as name_key
from fairens.core.names import tidy as tidy
from fairens.core.names import value_key as value_key
from fairens.errors import InputError, listed, note

MOST_GROUPS = 100  # of one attribute, in an audit
MOST_CODES = 20  # a numeric attribute with more values than this is a measurement, to be cut

# (negative, positive). 0 and 1 stand for False and True too, which equal them.
_OBVIOUS_PAIRS = (
    *((0, 1), (-1, 1), ("0", "1"), ("-1", "1"), ("-1", "+1")),
    *(("no", "yes"), ("false", "true"), ("-", "+")),
)


def check_aligned(**columns: Any) -> None:
    """Refuse inputs that are empty, differ in length, or carry different pandas indexes."""
    given = {name: values for name, values in columns.items() if values is not None}
    for name, values in given.items():
        if isinstance(values, str | dict | set) or not hasattr(values, "__len__"):
            raise InputError(f"{name} needs one value for each row, not a {type(values).__name__}.")
    lengths = {name: len(values) for name, values in given.items()}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"The inputs need the same number of rows, but {found}.")
    if 0 in lengths.values():
        raise InputError("The inputs have no rows.")
    indexed = [(name, v.index) for name, v in given.items() if _is_pandas(v)]
    for name, index in indexed[1:]:
        if not index.equals(indexed[0][1]):
            raise InputError(
                f"{indexed[0][0]} and {name} have different pandas indexes, so their rows may not "
                f"match. Align them with .loc, or pass .to_numpy() to match them by position."
            )


def encode(values: Any, name: str) -> tuple[np.ndarray, list[Hashable]]:
    """Return the sorted distinct values of one column, and each row's position among them."""
    column = one_column(values, name)
    try:
        codes, uniques = pd.factorize(column)
    except TypeError as error:
        raise InputError(f"{name} needs one number or one text for each row.") from error
    if (codes < 0).any():
        raise InputError(f"{name} is missing in {locate(codes < 0, values)}.")
    found = [v.item() if isinstance(v, np.generic) else v for v in uniques.tolist()]
    levels = sorted(found, key=sort_key)
    return _recode(codes, found, levels, name), levels


def encode_groups(
    sensitive_features: Any, known: Sequence[Hashable] | None = None, columns: Sequence[str] = ()
) -> tuple[np.ndarray, list[Hashable]]:
    """Encode the groups. Several columns are intersected into names like "female & old".

    With ``known``, the groups that a rule was fitted on, any other group is an error. Without,
    there must be at least two groups. ``columns`` are the `column_names` that it was fitted on.
    """
    if sensitive_features is None:
        raise InputError("sensitive_features is needed: it says which group each row is in.")
    parts = split_columns(sensitive_features)
    if order := column_order(column_names(sensitive_features), columns):
        parts = [parts[i] for i in order]
    encoded = [encode(part, "sensitive_features") for part in parts]
    codes, groups = encoded[0]
    for other in encoded[1:]:
        codes, groups = _intersect(codes, groups, *other)
    if known is not None:
        return _recode(codes, match_groups(groups, known), known, "group"), list(known)
    if len(groups) < 2:
        raise InputError(f"At least two groups are needed, but every row is in {groups[0]!r}.")
    for part, (_, levels) in zip(parts, encoded, strict=True):
        is_numeric = part.dtype != "category" and all(isinstance(v, Real) for v in levels)
        if is_numeric and len(levels) > MOST_CODES:
            note(
                f"{getattr(part, 'name', None) or 'sensitive_features'} has {len(levels):,} "
                f"different numbers, and each is taken as a group. If it is a measurement, such "
                f"as age, cut it into groups with pandas.cut."
            )
    return codes, groups


def column_names(table: Any) -> list[str]:
    """The names of a DataFrame's columns. Anything else has none, and so do numbered columns."""
    names = list(table.columns) if isinstance(table, pd.DataFrame) else []
    return names if all(isinstance(name, str) for name in names) else []


def column_order(given: Sequence[str], fitted: Sequence[str]) -> list[int]:
    """Where each fitted column is among those given. Wholly new names go by position."""
    keys, wanted = list(map(name_key, given)), list(map(name_key, fitted))
    if sorted(keys) == sorted(wanted) and len(set(keys)) == len(keys):
        return [keys.index(key) for key in wanted]
    if any(key != other and key in wanted for key, other in zip(keys, wanted, strict=False)):
        raise InputError(
            f"The rule was fitted on the columns {listed(fitted)}, but is given {listed(given)}. "
            f"Give them the same names, or the same order."
        )
    return list(range(len(keys)))


def encode_labels(
    known: Sequence[Hashable] | None = None, **columns: Any
) -> tuple[list[np.ndarray], list[Hashable]]:
    """Encode columns of class labels against one sorted list of classes, or against ``known``."""
    encoded = {name: encode(values, name) for name, values in columns.items()}
    for name, (_, levels) in encoded.items():
        scores = [v for v in levels if isinstance(v, float) and not v.is_integer()]
        if scores:
            raise InputError(
                f"{name} holds values such as {scores[0]:g}, which look like scores, not class "
                f"labels. Apply a threshold first."
            )
    if known is None:
        seen = [set(levels) for _, levels in encoded.values()]
        known = sorted(set().union(*seen), key=sort_key)
        found = "; ".join(f"{name} has {listed(v[1], 4)}" for name, v in encoded.items())
        if not set.intersection(*seen) and len(known) > 2:
            raise InputError(f"The labels have no class in common: {found}.")
        n = len(seen[0])
        codings = [set(range(n)), set(range(1, n + 1)), {-1, 1}]
        if len(known) > n > 1 and all(len(levels) == n and levels in codings for levels in seen):
            raise InputError(f"The classes are coded in two ways: {found}. Recode one of them.")
    return [_recode(*pair, known, "class") for pair in encoded.values()], list(known)


def positive_class(classes: Sequence[Hashable], pos_label: Hashable | None = None) -> int:
    """The position of the positive one of two classes. It is never guessed from sort order."""
    if pos_label is not None:
        if pos_label not in classes:
            raise InputError(f"pos_label is {pos_label!r}, but the classes are {listed(classes)}.")
        return list(classes).index(pos_label)
    plain = [c.strip().casefold() if isinstance(c, str) else c for c in classes]
    for negative, positive in _OBVIOUS_PAIRS:
        if set(plain) == {negative, positive}:
            return plain.index(positive)
    raise InputError(f"Which of {listed(classes)} is the positive class? Say so with pos_label=.")


def check_scores(scores: Any, name: str = "scores") -> np.ndarray:
    """Return probabilities as floats, rows on the first axis. Name the first row that is not."""
    try:
        if _is_pandas(scores):
            array = scores.to_numpy(dtype=float, na_value=np.nan)
        else:
            array = as_array(scores)
            array = array if array.dtype in (np.float32, np.float64) else array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers from 0 to 1: {error}.") from error
    if array.size == 0 or (array.min() >= 0 and array.max() <= 1):
        return array
    rows = array.reshape(len(array), -1)
    if np.isnan(rows).any():
        raise InputError(f"{name}: no value (NaN) in {locate(np.isnan(rows).any(1), scores)}.")
    outside = (rows < 0) | (rows > 1)
    hint = ""
    if rows.min() < -0.01:
        hint = " If these are logits, apply a sigmoid or a softmax first."
    elif 1.5 < rows.max() <= 100:
        hint = " If these are percentages, divide them by 100."
    raise InputError(
        f"{name} must lie from 0 to 1, but found {rows[outside][0]:.9g} in "
        f"{locate(outside.any(1), scores)}.{hint}"
    )


def check_distributions(scores: Any, name: str = "scores") -> np.ndarray:
    """Check probabilities whose last axis is the class. Sums may be off by rounding alone."""
    array = check_scores(scores, name)
    off = np.abs(array.sum(axis=-1) - 1) > max(0.02, 0.005 * array.shape[-1])
    if off.any():
        where = locate(off.reshape(len(array), -1).any(axis=1), scores)
        raise InputError(f"{name}: the classes' probabilities do not add up to 1 in {where}.")
    return array


def as_array(values: Any) -> np.ndarray:
    """Convert to NumPy, including torch tensors, without importing torch."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if "bfloat" in str(values.dtype) else values
    return np.asarray(values)


def take(values: Any, chosen: np.ndarray) -> Any:
    """A copy of the rows under a mask, of the same type as the whole."""
    if _is_pandas(values):
        return values.iloc[chosen]
    if isinstance(values, list | tuple):
        return type(values)(compress(values, chosen))
    if isinstance(values, Mapping):
        return {name: take(column, chosen) for name, column in values.items()}
    rows = values.tocsr() if hasattr(values, "tocsr") else values
    return None if rows is None else rows[np.flatnonzero(chosen)]


def locate(faulty: np.ndarray, values: Any = None) -> str:
    """Describe where a mask is true, as in "row 3 (index 'b') and 2 more"."""
    rows = np.flatnonzero(faulty)
    first = f"row {rows[0]}"
    if _is_pandas(values) and (label := values.index[rows[:1]].tolist()[0]) != rows[0]:
        first += f" (index {label!r})"
    return first + (f" and {len(rows) - 1:,} more" if len(rows) > 1 else "")


def _is_pandas(values: Any) -> bool:
    return isinstance(values, pd.Series | pd.DataFrame)


def split_columns(values: Any) -> list[Any]:
    """Split a table, or a single column, into a list of columns."""
    if isinstance(values, pd.DataFrame):
        return [column for _, column in values.items()]
    if isinstance(values, pd.Series | pd.Categorical):
        return [values]
    # As objects, because NumPy would turn the NaN in ["a", nan] into the text "nan".
    array = np.array(values, dtype=object) if isinstance(values, list | tuple) else as_array(values)
    return list(array.reshape(len(array), -1).T)


def one_column(values: Any, name: str) -> Any:
    """The only column of a table, or a column itself."""
    columns = split_columns(values)
    if len(columns) != 1:
        raise InputError(f"{name} must be one column, but has {len(columns)}.")
    return columns[0]


def _recode(
    codes: np.ndarray, found: Sequence[Hashable], levels: Sequence[Hashable], kind: str
) -> np.ndarray:
    position = {level: i for i, level in enumerate(levels)}
    for code, value in enumerate(found):
        if value not in position:
            raise InputError(
                f"The {kind} {value!r}, in {locate(codes == code)}, is not one of those known: "
                f"{listed(levels)}."
            )
    return np.array([position[value] for value in found], dtype=np.intp)[codes]


def _intersect(
    codes: np.ndarray, names: list[Hashable], other_codes: np.ndarray, others: list[Hashable]
) -> tuple[np.ndarray, list[Hashable]]:
    joint, pairs = pd.factorize(codes * len(others) + other_codes)
    found: list[Hashable] = [
        f"{names[pair // len(others)]}{GROUP_SEPARATOR}{others[pair % len(others)]}"
        for pair in pairs
    ]
    if len(set(found)) < len(found):
        raise InputError(
            f"Two different groups get the same name when their columns are joined with "
            f"{GROUP_SEPARATOR!r}. Rename the values that contain it."
        )
    groups = sorted(found, key=str)
    return _recode(joint, found, groups, "group"), groups
