"""FairFace (Kärkkäinen and Joo, 2021): faces, with age, gender and race as others perceived them.

The labels are not the subjects' own account. They serve to study bias, not to classify people.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from fairens.datasets import catalog, images
from fairens.datasets.dataset import Dataset
from fairens.datasets.images import Entry, match, naming_damage, scan
from fairens.datasets.labels import (
    attributes,
    check_columns,
    check_values,
    random_split,
    read_labels,
)
from fairens.errors import InputError, listed

# Each label's values, in the order of the Parquet files' integer codes.
LEVELS = {
    "age": ["0-2", "3-9", "10-19", "20-29", "30-39", "40-49", "50-59", "60-69", "more than 70"],
    "gender": ["Male", "Female"],
    "race": [
        "East Asian",
        "Indian",
        "Black",
        "White",
        "Middle Eastern",
        "Latino_Hispanic",
        "Southeast Asian",
    ],
}
BAND_STARTS = [0, 3, 10, 20, 30, 40, 50, 60, 70]


def load(
    size: int,
    grey: bool,
    old_from: int = 30,
    *,
    folder: Path | str | None = None,
    parts: Sequence[str] = ("train", "val"),
) -> Dataset:
    """Prepare FairFace from the publisher's images and label files, or from Parquet files.

    The "train" part is split at random: an eighth each for "validation" and "fairness", and the
    rest for "train". The "val" part is the test set, "fairface".
    """
    first_old = first_old_band(old_from)
    place = catalog.require("fairface", folder)
    entries = [entry for entry in scan(place) if not _has_wide_margin(entry)]
    kinds = {entry.name.rpartition(".")[2] for entry in entries}
    read_part = _from_parquet if "parquet" in kinds and "jpg" not in kinds else _from_label_file

    tables, files = [], []
    for part in parts:
        labels, faces = read_part(part, entries, place)
        drawn = random_split(np.arange(len(labels)), ["validation", "fairness"])
        tables.append(labels.assign(split=drawn if part == "train" else "fairface"))
        files += faces
    labels = pd.concat(tables, ignore_index=True)

    band = pd.Categorical(labels["age"], LEVELS["age"])
    old = band.codes >= first_old
    table = attributes(old, labels["gender"] == "Male", labels["race"] == "White")
    table = table.assign(age_band=band, split=pd.Categorical(labels["split"].tolist()))
    return images.prepare("fairface", files, table, size, grey)


def first_old_band(old_from: int) -> int:
    """The position of the band of ages that starts at ``old_from``."""
    if old_from not in BAND_STARTS[1:]:
        raise InputError(
            f"FairFace gives ages in bands, so old_from must be one of {listed(BAND_STARTS[1:])}, "
            f"not {old_from!r}."
        )
    return BAND_STARTS.index(old_from)


def _has_wide_margin(entry: Entry) -> bool:
    """The publisher has a second, looser crop of every face, under the same names."""
    return "margin125" in entry.name + entry.container.name or "/1.25/" in entry.name


def _from_label_file(
    part: str, entries: list[Entry], place: Path
) -> tuple[pd.DataFrame, list[Entry]]:
    tables = [entry for entry in entries if entry.name.endswith(".csv")]
    [source] = match([f"fairface_label_{part}.csv"], tables, place)
    labels = read_labels(source, ["file", *LEVELS])
    for column, levels in LEVELS.items():
        valid = labels[column].isin(levels)
        check_values(labels[column], valid, f"one of {listed(levels, 9)}", source)
    number = labels["file"].str.extract(rf"^{part}[/\\](\d+)\.jpg$")[0]
    valid = number.notna() & ~number.duplicated()
    check_values(labels["file"], valid, f"a name of its own, like '{part}/1.jpg'", source)
    labels = labels.iloc[np.argsort(number.to_numpy(int))]

    faces = [entry for entry in entries if entry.name.endswith(".jpg")]
    files = match(labels["file"], faces, place)
    pattern = re.compile(rf"(?:^|[/\\]){part}[/\\](\d+)\.jpg$")
    present = {hit[1] for entry in faces if (hit := pattern.search(entry.name))}
    if unlabelled := sorted(present - set(number), key=int):
        raise InputError(
            f"{source} has no row for {len(unlabelled):,} of the images, such as "
            f"'{part}/{unlabelled[0]}.jpg'. If its download was cut short, fetch it again."
        )
    return labels, files


def _from_parquet(part: str, entries: list[Entry], place: Path) -> tuple[pd.DataFrame, list[Entry]]:
    """Each row holds its image beside its labels, so there is nothing to join."""
    pattern = re.compile(rf"{part}[a-z]*-(\d+)-of-(\d+).*\.parquet")
    shards, expected = {}, 1
    for entry in entries:
        if entry.member is None and (hit := pattern.fullmatch(entry.container.name)):
            shards[int(hit[1])], expected = entry.container, int(hit[2])
    if len(shards) < expected:
        raise InputError(
            f"{place} has {len(shards)} of the {expected} Parquet files of FairFace's {part!r} "
            f"part. Run `fairens data download fairface`."
        )
    tables, files = [], []
    for _, path in sorted(shards.items()):
        with naming_damage(path):
            check_columns(pq.read_schema(path).names, ["image", *LEVELS], path)
            codes = pq.read_table(path, columns=list(LEVELS)).to_pandas()
        codes.index += 1
        for column, levels in LEVELS.items():
            valid = codes[column].isin(range(len(levels)))
            check_values(codes[column], valid, f"a code from 0 to {len(levels) - 1}", path)
        tables.append(pd.DataFrame({c: np.take(v, codes[c].to_numpy()) for c, v in LEVELS.items()}))
        files += [Entry(path, row, f"row {row + 1:,}", 0) for row in range(len(codes))]
    return pd.concat(tables), files
