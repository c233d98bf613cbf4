"""The first release's names for `fairens.intake.reader`, which edited notebooks still use."""

from pathlib import Path
from typing import NamedTuple

from fairens.core.predictions import Predictions
from fairens.intake import Reading, reader
from fairens.intake.members import Slot
from fairens.intake.reader import is_file, load

__all__ = ["is_file", "load", "read"]


class Contents(NamedTuple):
    predictions: Predictions
    slots: list[Slot]
    group_columns: dict[str, list[str]]


def read(path: Path | str, reading: Reading) -> Contents:
    """A file's predictions, and the columns that they came from."""
    found = reader.read(path, reading)
    return Contents(found.predictions, found.slots, found.group_columns)
