"""UTKFace (Zhang, Song and Qi, 2017): a second test set for networks trained on FairFace.

Its labels are estimates, written into the file names: ``age_gender_race_date.jpg.chip.jpg``.
"""

from pathlib import Path

import pandas as pd

from fairens.datasets import catalog, images
from fairens.datasets.dataset import Dataset
from fairens.datasets.images import match, scan
from fairens.datasets.labels import attributes
from fairens.errors import InputError, listed, note

_NAME = r"^(?P<age>\d{1,3})_(?P<gender>[01])_(?P<race>[0-4])_\d"
_MALE, _WHITE = 0, 0


def load(size: int, grey: bool, old_from: int = 30, *, folder: Path | str | None = None) -> Dataset:
    """Prepare UTKFace from a folder or an archive. Every row is in the test set "utkface"."""
    place = catalog.require("utkface", folder)
    entries = [e for e in scan(place) if e.name.lower().endswith((".jpg", ".jpeg", ".png"))]
    # Kaggle's copy holds the whole set twice, and an earlier release of its first part.
    entries = [entry for entry in entries if "crop_part1" not in entry.parts]
    names = pd.Series(sorted({entry.parts[-1] for entry in entries}), dtype=str)
    labels = names.str.extract(_NAME).dropna().astype(int)
    if labels.empty:
        raise InputError(
            f"{place} holds no image named as UTKFace's are, age_gender_race_date.jpg."
        )
    if len(labels) < len(names):
        unlabelled = names.drop(labels.index)
        note(
            f"UTKFace: left out {len(unlabelled):,} of {len(names):,} images, whose names lack "
            f"an age, a gender or a race: {listed(unlabelled, 3)}."
        )
    table = attributes(
        labels["age"] >= old_from, labels["gender"] == _MALE, labels["race"] == _WHITE
    )
    table["split"] = pd.Categorical(["utkface"] * len(table))
    return images.prepare("utkface", match(names[labels.index], entries, place), table, size, grey)
