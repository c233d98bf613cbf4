"""A sample of FairFace, with each picture as 96 numbers (see data/eigenfaces).

The labels are not the subjects' own account. They serve to study bias, not to classify people.
"""

import numpy as np
import pandas as pd

from fairens.datasets import fairface
from fairens.datasets.labels import attributes
from fairens.paths import bundled

EMBEDDED = bundled("data", "eigenfaces", "eigenfaces.npz")
SPLITS = ["train", "validation", "fairness", "fairface"]


def features(old_from: int = 30) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each face's coefficients, and its age, gender, race and split.

    On the training rows, each coefficient has a mean of 0 and a variance of 1. A label's positive
    class comes second.
    """
    with np.load(EMBEDDED) as stored:
        inputs = pd.DataFrame(stored["eighths"] / np.float32(8))
        old = stored["age_band"] >= fairface.first_old_band(old_from)
        table = attributes(old, stored["male"], stored["white"])
        table = table.apply(lambda label: label.cat.as_ordered())
        table["split"] = pd.Categorical.from_codes(stored["split"], pd.Index(SPLITS))
    return inputs.rename(columns=lambda position: f"eigenface {position + 1}"), table


def youngest_ages() -> pd.Series:
    """For each row of `features`, the age at which its band starts: 0, 3, 10, 20, ... or 70."""
    with np.load(EMBEDDED) as stored:
        return pd.Series(np.take(fairface.BAND_STARTS, stored["age_band"]), name="age")


def components() -> np.ndarray:
    """The eigenfaces themselves, as pictures of shape (96, 32, 32)."""
    with np.load(EMBEDDED) as stored:
        return stored["components"].astype(np.float32)
