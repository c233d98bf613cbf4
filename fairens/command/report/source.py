"""The audited file: reading it once, its checksum, and the doubts that it raises."""

import hashlib
import os
import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fairens.files import sha256
from fairens.intake import Reading, reader

_HANDED_OVER = "FAIRENS_AUDIT_SOURCE"


@dataclass(frozen=True)
class Source:
    """A file, what it holds, and the notes that reading it raised."""

    name: str
    checksum: str
    contents: reader.Contents
    doubts: list[str]

    def hand_over(self, scratch: Path) -> dict[str, str]:
        """Leave this in a private folder, for `read` in a kernel with the variables returned."""
        with (path := scratch / "source.pickle").open("wb") as stream:
            pickle.dump(self, stream, pickle.HIGHEST_PROTOCOL)
        return {_HANDED_OVER: str(path)}


def read(path: Path, reading: Reading) -> Source:
    """Read a file of predictions, unless `fairens audit` has just done so."""
    if handed_over := os.environ.pop(_HANDED_OVER, ""):
        with open(handed_over, "rb") as stream:
            return pickle.load(stream)
    with noting() as doubts:
        contents = reader.read(path, reading)
    return Source(path.name, _checksum(path), contents, doubts)


@contextmanager
def noting() -> Iterator[list[str]]:
    """Keep the notes that a block raises, for the top of the report. The list fills at its end."""
    doubts: list[str] = []
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        yield doubts
    doubts += dict.fromkeys(str(w.message) for w in caught if issubclass(w.category, UserWarning))


def _checksum(path: Path) -> str:
    """A file's SHA-256. For a folder, that of a list of its files' checksums and names."""
    if not path.is_dir():
        return sha256(path)
    names = sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
    listing = "".join(f"{sha256(path / name)}  {name}\n" for name in names)
    return hashlib.sha256(listing.encode()).hexdigest()
