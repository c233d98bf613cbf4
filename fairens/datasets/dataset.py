"""The form that every data set takes before a network trains on it."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairens import cache
from fairens.files import atomic
from fairens.paths import cache_dir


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


def prepare(name: str, inputs: np.ndarray, table: pd.DataFrame) -> Dataset:
    """Put inputs in the cache, where workers can map them, unless a sound copy is there."""
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(inputs))
    content = buffer.getvalue()
    fingerprint = hashlib.sha256(content).hexdigest()
    path = cache_dir() / "arrays" / f"{name}-{fingerprint[:16]}.npy"
    if not path.exists() or path.read_bytes() != content:
        with cache.room(path.parent, len(content)), atomic(path) as scratch:
            scratch.write_bytes(content)
    return Dataset(name, path, table, fingerprint)


def assign_splits(is_test: np.ndarray, test_set: str, held_out: list[str]) -> pd.Categorical:
    """Keep the publisher's test rows. Each held-out split gets a random eighth of the rest."""
    split = np.where(is_test, test_set, "train").astype(object)
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(~is_test))
    for name, rows in zip(held_out, np.array_split(shuffled, 8), strict=False):
        split[rows] = name
    return pd.Categorical(split, categories=["train", *held_out, test_set])
