"""Python's containers as rows and columns: lists, arrays, tensors, pandas, polars and Arrow.

A message names a row by its pandas index if it has one, and otherwise counts from 0.
"""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fairens.core.names import find
from fairens.errors import InputError, rows
from fairens.intake.columns import as_text

_PANDAS = pd.Series | pd.DataFrame


def check_aligned(**arguments: Any) -> pd.Index:
    """Refuse inputs that are empty, differ in length or have different indexes. Give the index."""
    given: dict[str, Any] = {}
    for name, values in arguments.items():
        if isinstance(values, Mapping):
            given |= {f"{name}[{key!r}]": column for key, column in values.items()}
        elif values is not None:
            given[name] = values
    for name, values in given.items():
        is_sized = hasattr(values, "__len__") and getattr(values, "ndim", 1) != 0
        if isinstance(values, str | dict | set) or not is_sized:
            raise InputError(f"{name} needs one value for each row, not a {type(values).__name__}.")
    lengths = {n: v.shape[0] if hasattr(v, "tocsr") else len(v) for n, v in given.items()}
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"The inputs need the same number of rows, but {sizes}.")
    if 0 in lengths.values():
        raise InputError("The inputs have no rows.")
    indexed = [(name, v.index) for name, v in given.items() if isinstance(v, _PANDAS)]
    for name, index in indexed[1:]:
        if not index.equals(indexed[0][1]):
            raise InputError(
                f"{indexed[0][0]} and {name} have different pandas indexes, so their rows may not "
                f"match. Align them with .loc, or pass .to_numpy() to match them by position."
            )
    return indexed[0][1] if indexed else pd.RangeIndex(max(lengths.values(), default=0))


def in_pandas(values: Any) -> Any:
    """Another library's table or column, as pandas has it. All else is left as it is."""
    if isinstance(values, np.ndarray) and values.dtype.names:  # a record array
        return pd.DataFrame(values)
    if (foreign := _foreign(values)) is None:
        return values
    import narwhals

    # Arrow has no integers of 128 bits, so polars' go as text.
    is_table = isinstance(foreign, narwhals.DataFrame)
    table = foreign if is_table else foreign.to_frame()
    if wide := [name for name, kind in table.schema.items() if str(kind).endswith("Int128")]:
        table = table.with_columns(table[name].cast(narwhals.String) for name in wide)
        foreign = table if is_table else table[wide[0]]
    return foreign.to_pandas().reset_index(drop=True)


def columns(values: Any) -> list[pd.Series]:
    """The columns of a table, or a single column. Each has its own name, or else None."""
    values = in_pandas(values)
    if isinstance(values, Mapping):
        return [column(each, str(name)).rename(name) for name, each in values.items()]
    if isinstance(values, pd.DataFrame):
        return [each for _, each in values.items()]
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return [values if isinstance(values, pd.Series) else pd.Series(values)]
    # As objects, because NumPy would turn the NaN in ["a", nan] into the text "nan".
    array = np.array(values, dtype=object) if isinstance(values, list | tuple) else as_array(values)
    array = array.astype(object) if array.dtype.kind in "US" else array
    return [
        pd.Series(each, dtype=array.dtype, copy=False) for each in array.reshape(len(array), -1).T
    ]


def column(values: Any, name: str) -> pd.Series:
    """The only column of a table, or a column itself. It gets this name if it has none."""
    parts = columns(values)
    if len(parts) != 1:
        raise InputError(f"{name} must be one column, but has {len(parts)}.")
    return parts[0] if parts[0].name else parts[0].rename(name)


def select(table: pd.DataFrame, name: str) -> pd.Series:
    """A table's column, under the name as it is given. One that is repeated must agree."""
    first, *twins = columns(table[find(name, table.columns)])
    for twin in twins:
        if (differs := (as_text(twin) != as_text(first)).to_numpy(bool)).any():
            raise InputError(
                f"{1 + len(twins)} columns are called {name!r}, and they differ in "
                f"{rows(table.index, differs)}. Rename or remove one."
            )
    return first.rename(name)


def column_names(table: Any) -> list[str]:
    """The names of a table's columns. An array has none, and neither have numbered columns."""
    foreign = _foreign(table)
    names = getattr(table if foreign is None else foreign, "columns", [])
    names = list(table if isinstance(table, Mapping) else names)
    return names if all(isinstance(name, str) for name in names) else []


def as_array(values: Any) -> np.ndarray:
    """Convert to NumPy, including torch tensors, without importing torch. Masked is missing."""
    if np.ma.is_masked(values):
        return values.astype(float if values.dtype.kind == "f" else object).filled(np.nan)
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if "bfloat" in str(values.dtype) else values
    return np.asarray(values)


def numbers(values: Any, name: str) -> np.ndarray:
    """Finite floats, with the rows on the first axis."""
    values = in_pandas(pd.DataFrame(values) if isinstance(values, Mapping) else values)
    try:
        if isinstance(values, pd.Series) and np.ndim(values.iloc[0]):  # a vector in each cell
            array = np.array(values.tolist(), dtype=float)
        elif isinstance(values, _PANDAS):
            array = values.to_numpy(dtype=float, na_value=np.nan)
        else:
            array = as_array(values).astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}.") from error
    if not np.isfinite(array).all():
        faulty = ~np.isfinite(array).reshape(len(array), -1).all(axis=1)
        where = rows(check_aligned(values=values), faulty)
        raise InputError(f"{name}: no value (NaN or infinity) in {where}.")
    return array


def take(values: Any, chosen: np.ndarray) -> Any:
    """A copy of the rows under a mask, of the same type as the whole."""
    if isinstance(values, _PANDAS):
        return values.iloc[chosen]
    if isinstance(values, list | tuple):
        return type(values)(compress(values, chosen))
    if isinstance(values, Mapping):
        return {name: take(each, chosen) for name, each in values.items()}
    if (foreign := _foreign(values)) is not None:
        return foreign[np.flatnonzero(chosen)].to_native()
    whole = values.tocsr() if hasattr(values, "tocsr") else values
    return None if whole is None else whole[np.flatnonzero(chosen)]


def _foreign(values: Any) -> Any:
    """narwhals' view of a table or column that is not pandas', or else None."""
    if values is None or isinstance(values, _PANDAS | np.ndarray | list | tuple | pd.Categorical):
        return None
    import narwhals

    if isinstance(values, pa.Array | pa.RecordBatch):
        values = pa.chunked_array([values]) if isinstance(values, pa.Array) else pa.table(values)
    view = narwhals.from_native(values, pass_through=True, allow_series=True)
    if isinstance(view, narwhals.LazyFrame):
        raise InputError("A lazy table has no rows yet. Collect it first, as with .collect().")
    return view if isinstance(view, narwhals.DataFrame | narwhals.Series) else None
