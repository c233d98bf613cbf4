"""What the data sets that fit in memory have in common."""

import hashlib
import io

import numpy as np
import pandas as pd

from fairens import cache
from fairens.datasets.dataset import Dataset
from fairens.files import atomic
from fairens.paths import cache_dir


def prepare(
    name: str, inputs: np.ndarray, table: pd.DataFrame, people: pd.Series | None = None
) -> Dataset:
    """Put inputs in the cache, where workers can map them, unless a sound copy is there."""
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(inputs))
    content = buffer.getvalue()
    fingerprint = hashlib.sha256(content).hexdigest()
    path = cache_dir() / "arrays" / f"{name}-{fingerprint[:16]}.npy"
    if not path.exists() or path.read_bytes() != content:
        with cache.room(path.parent, len(content)), atomic(path) as scratch:
            scratch.write_bytes(content)
    return Dataset(name, path, table, fingerprint, people)


def assign_splits(is_test: np.ndarray, test_set: str, held_out: list[str]) -> pd.Categorical:
    """Keep the publisher's test rows. Each held-out split gets a random eighth of the rest."""
    split = np.where(is_test, test_set, "train").astype(object)
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(~is_test))
    for name, rows in zip(held_out, np.array_split(shuffled, 8), strict=False):
        split[rows] = name
    return pd.Categorical(split, categories=["train", *held_out, test_set])
