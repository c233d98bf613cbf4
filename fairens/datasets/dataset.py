"""The form that every data set takes before a network trains on it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class Dataset:
    """Prepared inputs on disk, and what is known about each row.

    Attributes:
        name: The data set's name.
        path: A ``.npy`` file in the cache: float32 (row, feature) for tables, or uint8
            (row, height, width, channel) for images.
        table: A categorical column for each target and attribute, and ``split``: "train",
            "validation", "fairness", or the name of a test set. A two-class target lists its
            positive class second.
        fingerprint: A checksum of everything that determines the inputs.
        people: Whose each row is, where one person may have several.
    """

    name: str
    path: Path
    table: pd.DataFrame
    fingerprint: str
    people: pd.Series | None = None

    @property
    def inputs(self) -> np.ndarray:
        """The inputs, memory-mapped so that processes share them and size is no limit."""
        return np.load(self.path, mmap_mode="r")


def binary(condition: Any, no: str, yes: str) -> pd.Categorical:
    """Name the two outcomes of a condition."""
    return pd.Categorical.from_codes(np.asarray(condition, dtype=np.int8), pd.Index([no, yes]))
