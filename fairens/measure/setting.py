"""The options of `fairens.audit`, applied to predictions that were made earlier."""

from dataclasses import replace
from typing import Any

import numpy as np

from fairens.core.predictions import Predictions
from fairens.errors import InputError, listed, note


def with_setting(
    predictions: Predictions, *, missing: Any, drop_missing: bool, **fields: Any
) -> Predictions:
    """Replace these ``fields``, and deal with the rows whose group is missing."""
    if "sample_weight" in fields:
        fields["weights"] = fields.pop("sample_weight")
    predictions = replace(predictions, **fields) if fields else predictions
    codes = list(missing) if np.iterable(missing) and not isinstance(missing, str) else [missing]
    if not (codes or drop_missing):
        return predictions
    spellings = {str(code).strip().casefold() for code in codes}
    absent = np.zeros(len(predictions.labels), dtype=bool)
    for name, column in predictions.attributes.items():
        marks = [g for g in column.cat.categories if g in codes or str(g).casefold() in spellings]
        here = (column.isna() | column.isin(marks)).to_numpy()
        if here.any() and not drop_missing:
            raise InputError(
                f"{name!r} is missing in {here.sum():,} rows. Drop them with drop_missing=True."
            )
        absent |= here
    if absent.all():
        raise InputError("Every row has a missing group, so none is left to audit.")
    if absent.any():
        note(f"Left out {absent.sum():,} of {len(absent):,} rows, whose group is missing.")
    elif codes:
        note(f"No group is called {listed(codes)}, so no row was left out as missing.")
    return predictions.take(~absent) if absent.any() else predictions
