"""Notes on input that can be read, but is probably not what its owner takes it for."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairens.core.names import NOT_AVAILABLE, value_key
from fairens.core.predictions import Predictions
from fairens.errors import InputError, listed, note, option, rows
from fairens.intake import columns

_WORDS = (NOT_AVAILABLE - {"none"}) | {"unknown", "unk", "missing", "not stated", "refused"}
_NUMBERS = [-1, -7, -8, -9, -88, -99, -999, -9999, 99, 998, 999, 9998, 9999, 99999, 999999]
_TOTALS = {"total", "totals", "grand total", "subtotal", "sum"}


def missing_codes(values: Sequence[object]) -> list[object]:
    """Those of a column's distinct values that look like codes for no value."""
    numbers = np.array([columns.number(value) for value in values], dtype=float)
    strays = _strays(numbers)
    return [
        v for v, n in zip(values, numbers, strict=True) if value_key(v) in _WORDS or n in strays
    ]


def _strays(values: np.ndarray) -> list[float]:
    """Numbers such as −1 and 999, where they lie apart from all the others."""
    is_code = np.isin(values, _NUMBERS)
    rest = values[~is_code & ~np.isnan(values)]
    if not len(rest):  # among words, perhaps
        return np.unique(values[is_code]).tolist() if np.isnan(values).any() else []
    low, high = rest.min(), rest.max()
    return [v for v in np.unique(values[is_code]) if v < 0 <= low < high or v > 2 * max(high, 1)]


def of_groups(column: pd.Series, groups: pd.Categorical) -> None:
    """A row of totals, or a code for no value, would be a group of its own."""
    for name, size in groups.value_counts().items():
        if size == 1 and value_key(name) in _TOTALS:
            raise InputError(
                f"{column.name!r} has {name!r} in {rows(column.index, groups == name)}, which "
                f"seems to sum up the others. Delete that row."
            )
    for code in missing_codes(groups.categories.tolist()):
        _of_code(column, str(code), np.asarray(groups == code), "a group")


def of_numbers(column: pd.Series, values: np.ndarray) -> None:
    """A code for no value would be a very young or old age, or a very low or high score."""
    for code in _strays(values):
        _of_code(column, int(code), values == code, "a number")


def _of_code(column: pd.Series, code: object, found: np.ndarray, kind: str) -> None:
    note(
        f"{column.name!r} has {code!r} in {rows(column.index, found)}, and it was read as "
        f"{kind} like any other. If it means no value, name it with {option('missing')} and "
        f"give {option('drop_missing', True)}."
    )


def of_members(predictions: Predictions) -> None:
    """Name the columns that are unlike the others, and say if all the scores run backwards."""
    step = max(1, min(predictions.probabilities.size // 500_000, len(predictions.labels) // 1_000))
    sample = predictions.probabilities[:, :, ::step]
    sample = sample.reshape(-1, *sample.shape[2:])
    classes, names = predictions.classes, predictions.member_names
    if predictions.has_labels:
        guide, reference = "the labels", np.eye(len(classes))[predictions.labels[::step]]
    else:
        guide, reference = "the others", np.median(sample, axis=0)
    centred, target = sample - sample.mean(axis=1, keepdims=True), reference - reference.mean(0)
    spread = np.sqrt((centred**2).sum(axis=(1, 2)) * (target**2).sum())
    agreement = (centred * target).sum(axis=(1, 2)) / spread.clip(1e-12)
    noise = 1 / np.sqrt(len(target) + 7)  # 3 times this is a correlation with a t statistic of 3

    if agreement.max() < 3 * noise and agreement.mean() < -3 * noise:
        note(_backwards(predictions))
        return
    is_constant = np.ptp(sample, axis=1).max(axis=1) == 0
    is_hard = np.isin(sample, (0, 1)).all(axis=(1, 2))
    from_mean = np.abs(sample - sample.mean(axis=0)).max(axis=(1, 2))
    best = agreement[is_hard == is_hard.all()].max()
    oddities = {
        "the same value in every row": is_constant,
        "only 0 and 1, where the others have scores": is_hard,
        f"scores that run against {guide}": agreement < -3 * noise,
        f"far less to do with {guide} than the best member": agreement < best / 2 - 3 * noise,
        "the mean of the others": from_mean < np.median(from_mean) / 100,
    }
    unnamed = np.ones(len(names), dtype=bool)
    for oddity, is_odd in oddities.items():
        if (is_odd & unnamed).any() and not is_odd.all():
            note(
                f"Among the members, {listed(np.array(names)[is_odd & unnamed].tolist())} "
                f"{'has' if (is_odd & unnamed).sum() == 1 else 'have'} {oddity}. Check that "
                f"{option('members')} picks only members' scores, all for the same class."
            )
            unnamed &= ~is_odd


def _backwards(predictions: Predictions) -> str:
    if not predictions.has_scores:
        return (
            "The decisions agree with the labels less often than chance would. A decision is the "
            "name of a class, so recode the members' columns to name them as the labels do."
        )
    if len(predictions.classes) > 2:
        return "The scores are lower for the true class than for others. Check their order."
    return (
        f"The scores are lower for {predictions.classes[1]!r} than for {predictions.classes[0]!r}. "
        f"Check that they are for the positive class, which {option('pos_label')} names."
    )


def of_keys(keys: pd.Series) -> None:
    """A person with several rows would count as several people."""
    if (again := keys.duplicated().to_numpy()).any():
        note(
            f"{keys.name!r} repeats in {rows(keys.index, again)}. Without {option('clusters')}, "
            f"the intervals take rows to be independent, and may be too narrow."
        )
