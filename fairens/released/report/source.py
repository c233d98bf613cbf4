"""A file as the second release's notebook read it."""

from pathlib import Path
from types import SimpleNamespace

from fairens.command.report.facts import checksum
from fairens.command.report.words import noting
from fairens.intake import Reading, reader


def read(path: Path, reading: Reading) -> SimpleNamespace:
    with noting() as doubts:
        contents = reader.read(path, reading)
    return SimpleNamespace(
        name=path.name, checksum=checksum(path), contents=contents, doubts=doubts
    )
