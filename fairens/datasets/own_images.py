"""A user's own images: a folder or an archive, and a table of file, target and attributes."""

from collections.abc import Hashable, Sequence
from pathlib import Path

import pandas as pd

from fairens.datasets import own_rows
from fairens.datasets.dataset import Dataset
from fairens.datasets.images import pixels
from fairens.datasets.images.sources import Entry, match, scan
from fairens.datasets.labels import check_values, read_labels
from fairens.errors import InputError, listed, note

_HELD_OUT = ["test", "validation", "fairness"]
_PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")


def load(
    folder: Path | str,
    table: Path | str,
    *,
    target: str,
    attributes: Sequence[str],
    size: int,
    grey: bool,
    file: str = "file",
    pos_label: Hashable = None,
    person: str | None = None,
    split: str | None = None,
) -> Dataset:
    """Prepare the images that a table lists. Its rows may come in any order.

    Args:
        folder: A folder or an archive of images.
        table: A CSV file or a workbook with a row for each image.
        target: The column to predict.
        attributes: The columns that hold protected attributes.
        size: The side, in pixels, of the square that each image is squeezed into.
        grey: Whether to keep one channel rather than three.
        file: The column of file names, relative to ``folder``.
        pos_label: The positive class of a two-class target, unless it is obvious.
        person: A column that says whose image each is, to keep each person in one split.
        split: A column of "train", "validation", "fairness" and "test". Without it, an eighth of
            the images (or people) go at random to each of the last three.
    """
    place, path = (Path(given).expanduser().resolve() for given in (folder, table))
    for given in (place, path):
        if not given.exists():
            raise InputError(f"There is no {given}.")
    labelled = [target, *([attributes] if isinstance(attributes, str) else attributes)]
    if {"split", file} & set(labelled) or len(set(labelled)) < max(len(labelled), 2):
        raise InputError(
            f"Name a target and at least one attribute, all different and none called "
            f"'split' or {file!r}, not {listed(labelled)}."
        )
    columns = list(dict.fromkeys(filter(None, [file, *labelled, person, split])))
    rows = read_labels(Entry(path, None, path.name, 0), columns)
    labels = pd.DataFrame(
        {name: own_rows.named(rows[name], path) for name in columns if name != file}
    )

    entries = scan(place)
    check_values(rows[file], rows[file] != "", "a file name", path)
    files = match(rows[file].str.removeprefix(str(place)), entries, place)
    check_values(rows[file], ~pd.Series(files).duplicated(), "an image not listed above", path)
    _report_unlisted(entries, files, path)
    names = pd.Series([entry.path_within for entry in files])

    units = labels.get(person, names)
    parts = own_rows.splits(rows[split] if split else None, units, _HELD_OUT, path)
    labels = own_rows.checked(labels[labelled].assign(split=parts), target, pos_label, path)
    order = names.sort_values().index
    files, people = [files[i] for i in order], units.loc[order] if person else None
    return pixels.prepare("own_images", files, labels.loc[order], size, grey, people)


def _report_unlisted(entries: list[Entry], files: list[Entry], table: Path) -> None:
    used = {(entry.parts[-1], entry.size) for entry in files}
    pictures = (entry for entry in entries if entry.name.lower().endswith(_PICTURES))
    if unlisted := [entry.name for entry in pictures if (entry.parts[-1], entry.size) not in used]:
        note(
            f"Left out {len(unlisted):,} images that {table.name} does not list: "
            f"{listed(unlisted, 3)}."
        )
