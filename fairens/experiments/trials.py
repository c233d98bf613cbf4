"""Repeating a fit on many samples, for notebook 07."""

import warnings
from collections.abc import Callable, Iterable
from itertools import product

import numpy as np
import pandas as pd

from fairens.errors import InputError
from fairens.postprocess.confidence import SmallSampleWarning

Trial = Callable[[np.ndarray, float | None], dict[str, float]]


def repeat(
    trial: Trial,
    population: int,
    sizes: Iterable[int],
    confidence: float,
    repeats: int,
    seed: int = 0,
) -> pd.DataFrame:
    """Call ``trial(rows, confidence)`` on samples of each size, with and without the confidence.

    Rows are drawn with replacement, and both rules get the same ones. The result has a row for
    each call. It is ``refused`` if the sample lacked a group or a class that the rule needs, and
    ``warned`` if the rule said that the sample was too small.
    """
    random, records = np.random.default_rng(seed), []
    for size, sample in product(sizes, range(repeats)):
        rows = random.integers(population, size=size)
        for rule, level in {"plain": None, "confident": confidence}.items():
            record = {"rows": size, "rule": rule, "sample": sample, "refused": False}
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", SmallSampleWarning)
                try:
                    record |= trial(rows, level)
                except InputError:
                    record |= {"refused": True, "gap": np.nan, "accuracy": np.nan}
            warned = any(w.category is SmallSampleWarning for w in caught)
            records.append(record | {"warned": warned})
    return pd.DataFrame(records)


def summarise(trials: pd.DataFrame, tolerance: float) -> pd.DataFrame:
    """For each size and rule: the share of fitted rules that ``held``, and the mean accuracy."""
    held = (trials["gap"] <= tolerance).astype(float).mask(trials["refused"])
    by_setting = trials.assign(held=held).groupby(["rule", "rows"])
    means, counts = by_setting[["held", "accuracy"]].mean(), by_setting[["warned", "refused"]].sum()
    return means.join(counts).loc[["plain", "confident"]]
