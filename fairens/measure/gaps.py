"""Rates per group, and the gaps between groups. Notebook 01 explains them."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from fairens.core.counts import accuracy, rates

GAPS = ("spd", "eod", "aod")
SIGNED = ("spd", "eod")  # AOD adds absolute differences, so it favours neither group


def judged_classes(n_classes: int) -> list[int]:
    """The classes whose rates are compared: the positive one of two, or else all."""
    return [1] if n_classes == 2 else list(range(n_classes))


def widest_gaps(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """The three gaps of a confusion array. Of two classes, the second is the positive one."""
    pr, tpr, fpr = (rate[..., judged_classes(confusion.shape[-1])] for rate in rates(confusion))

    def widest(rate: np.ndarray) -> np.ndarray:
        return np.ptp(rate, axis=-2).max(axis=-1)

    # |a| + |b| is the larger of |a + b| and |a − b|, so no loop over pairs is needed.
    aod = np.maximum(widest(tpr + fpr), widest(tpr - fpr)) / 2
    return {"spd": widest(pr), "eod": widest(tpr), "aod": aod}


def rate_table(
    confusion: np.ndarray, groups: Sequence[Hashable], classes: Sequence[Hashable]
) -> pd.DataFrame:
    """The table of `group_rates`, from one confusion array."""
    judged = judged_classes(len(classes))
    columns = {
        "n": np.rint(confusion.sum(axis=(1, 2))).astype(int).repeat(len(judged)),
        **{name: rate[:, judged].ravel() for name, rate in rates(confusion)._asdict().items()},
        "accuracy": accuracy(confusion[:, None]).repeat(len(judged)),
    }
    if len(classes) == 2:
        return pd.DataFrame(columns, index=pd.Index(groups, name="group"))
    index = pd.MultiIndex.from_product([groups, classes], names=["group", "class"])
    return pd.DataFrame(columns, index=index)
