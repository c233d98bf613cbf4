"""The studies' ``fit``: a network and a recipe, for inputs that lie in memory-mapped files."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fairens.datasets.dataset import Dataset
from fairens.paths import cache_dir
from fairens.training.members import Place
from fairens.training.recipes import Network, Recipe

REVISION = 1  # raise it when `loop` would train a different kind of member


@dataclass(frozen=True)
class Fit:
    """A ``fit`` for ``fairens.train``. Each row of its ``X`` is a file's number and a row of it."""

    network: Network
    recipe: Recipe
    classes: int
    files: tuple[Path, ...]
    place: Place

    def __call__(self, X: np.ndarray, y: np.ndarray, seed: int) -> Any:
        from fairens.training import loop

        return loop.fit(X, y, seed, **vars(self))


def fit_for(
    network: Network, recipe: Recipe, target: str, parts: list[tuple[Dataset, np.ndarray]]
) -> tuple[Fit, np.ndarray]:
    """The ``fit`` and ``X`` that learn from the first part's rows, and predict the other parts.

    Stored members are found by the checksums made here, so their constants must never change.
    """
    keys = [
        _digest(data.fingerprint, rows, data.table[target].cat.codes.to_numpy()[rows], None, False)
        for data, rows in parts
    ]
    classes = len(parts[0][0].table[target].cat.categories)
    settings = asdict(network), asdict(recipe) | {"keep_best": False}, classes
    folder = f"{network.family}-{_digest(REVISION, settings, keys[0], None)}"
    predicted = [(f"on-{key}", len(rows)) for key, (_, rows) in zip(keys, parts, strict=True)]
    place = Place(cache_dir() / "members" / folder, tuple(predicted[1:]))
    X = [np.column_stack([np.full(len(rows), n), rows]) for n, (_, rows) in enumerate(parts)]
    files = tuple(data.path for data, _ in parts)
    return Fit(network, recipe, classes, files, place), np.concatenate(X)


def _digest(*parts: Any) -> str:
    """A checksum of plain values, and of arrays of whole numbers."""

    def summarise(array: np.ndarray) -> str:
        return hashlib.sha256(array.astype("<i8").tobytes()).hexdigest()

    text = json.dumps(parts, sort_keys=True, default=summarise)
    return hashlib.sha256(text.encode()).hexdigest()[:20]
