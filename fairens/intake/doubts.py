"""Notes on input that can be read, but is probably not what its owner takes it for."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from fairens.core.predictions import Predictions
from fairens.errors import listed, note
from fairens.inputs import name_key, value_key
from fairens.intake import columns
from fairens.intake.options import Reading

_WORDS = (columns.NOT_AVAILABLE - {"none"}) | {"unknown", "unk", "missing", "not stated", "refused"}
_NUMBERS = [-1, -7, -8, -9, -88, -99, -999, -9999, 99, 998, 999, 9998, 9999, 99999, 999999]
_MODEL_WORDS = r"(^|[^a-z])(model|member|seed|run|estimator|classifier|network|checkpoint)"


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


def of_groups(column: pd.Series, groups: pd.Categorical, reading: Reading) -> None:
    """A code for no value would be a group of its own."""
    for code in missing_codes(groups.categories.tolist()):
        _of_code(column, code, np.asarray(groups == code), "a group", reading)


def of_numbers(column: pd.Series, values: np.ndarray, reading: Reading) -> None:
    """A code for no value would be a very young or old age, or a very low or high score."""
    for code in _strays(values):
        _of_code(column, int(code), values == code, "a number", reading)


def _of_code(
    column: pd.Series, code: object, rows: np.ndarray, kind: str, reading: Reading
) -> None:
    note(
        f"{column.name!r} has {code!r} in {columns.rows(column.index, rows)}, and it was read as "
        f"{kind} like any other. If it means no value, name it with {reading.say('missing')} and "
        f"give {reading.say('drop_missing')}."
    )


def of_logits(sample: np.ndarray, reading: Reading) -> None:
    """Probabilities, taken for logits, would all come out above one half."""
    if sample.size >= 8 and sample.min() >= 0 and sample.max() <= 1:
        note(
            f"The scores lie from 0 to 1, so they look like probabilities, but were read as "
            f"logits. If they are probabilities, leave out {reading.say('logits')}."
        )


def of_members(predictions: Predictions, names: Sequence[str], reading: Reading) -> None:
    """Name the columns that are unlike the others, and say if all the scores run backwards."""
    step = max(1, min(predictions.probabilities.size // 500_000, len(predictions.labels) // 1_000))
    sample = predictions.probabilities[:, :, ::step]
    sample = sample.reshape(-1, *sample.shape[2:])
    classes = predictions.classes
    if predictions.has_labels:
        guide, reference = "the labels", np.eye(len(classes))[predictions.labels[::step]]
    else:
        guide, reference = "the others", np.median(sample, axis=0)
    centred, target = sample - sample.mean(axis=1, keepdims=True), reference - reference.mean(0)
    spread = np.sqrt((centred**2).sum(axis=(1, 2)) * (target**2).sum())
    agreement = (centred * target).sum(axis=(1, 2)) / spread.clip(1e-12)
    noise = 1 / np.sqrt(len(target) + 7)  # 3 times this is a correlation with a t statistic of 3

    if agreement.max() < 3 * noise and agreement.mean() < -3 * noise:
        note(
            f"The scores are lower for {classes[1]!r} than for {classes[0]!r}. Check that they "
            f"are for the positive class, which {reading.say('positive')} names."
            if len(classes) == 2
            else "The scores are lower for the true class than for others. Check their order."
        )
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
                f"{reading.say('members')} picks only members' scores, all for the same class."
            )
            unnamed &= ~is_odd


def may_name_models(others: Sequence[str], n_columns: int) -> list[str]:
    """Which unused columns `of_length` needs: all of a narrow table, or else the likely ones."""
    once = [name for name, count in Counter(others).items() if name and count == 1]
    is_narrow = n_columns <= 2 and len(once) <= 10
    return [name for name in once if is_narrow or re.search(_MODEL_WORDS, name_key(name))][:10]


def of_length(others: pd.DataFrame, people: Sequence[np.ndarray], reading: Reading) -> None:
    """A table is long if a column divides it into parts with the same ``people``."""
    for name, column in others.items():
        parts, levels = np.zeros(0, dtype=int), []
        with suppress(TypeError, NotImplementedError):  # cells that are lists, say
            parts, levels = pd.factorize(column, use_na_sentinel=False)
        sizes = np.bincount(parts)
        if not 2 <= len(levels) <= 1_000 or not 4 <= sizes.max() <= 1.05 * sizes.min():
            continue
        counts = pd.Series(parts).groupby([*people, parts]).size().unstack(fill_value=0).to_numpy()
        is_copied = (counts == counts[:, :1]).all() and sizes.min() >= 20 and np.ptp(counts) > 0
        is_near = np.ptp(counts, axis=1).sum() <= np.ptp(sizes) * len(levels)
        if is_copied or (is_near and re.search(_MODEL_WORDS, name_key(name))):
            way = f"give --member-column (or --run-column) {name!r} and --key"
            note(
                f"The table looks long: each of the {len(levels)} values of {name!r} has the same "
                f"people, who were counted as different ones. If it names the models, "
                f"{'pivot it into columns' if reading.in_python else way}."
            )
            return


def of_keys(keys: pd.Series) -> None:
    """A person with several rows would count as several people."""
    if (again := keys.duplicated().to_numpy()).any():
        note(
            f"{keys.name!r} repeats in {columns.rows(keys.index, again)}. Without --cluster, the "
            f"intervals take rows to be independent, and may be too narrow."
        )
