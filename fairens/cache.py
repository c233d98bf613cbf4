"""Keeping results in the cache, as NumPy archives that carry a format number and a checksum."""

import errno
import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from fairens.errors import InputError
from fairens.files import atomic
from fairens.paths import cache_dir

FORMAT = 1
FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_ADVICE = "or set FAIRENS_CACHE to another folder"


@dataclass(frozen=True)
class Record:
    """The content of one file: named arrays, and notes that JSON can hold."""

    arrays: dict[str, np.ndarray]
    notes: dict[str, Any]


def write(path: Path, record: Record) -> None:
    """Store a record whole, or leave what was there."""
    header = {"format": FORMAT, "sha256": _checksum(path, record), "notes": record.notes}
    contents: dict[str, Any] = {"header": np.array(json.dumps(header)), **record.arrays}
    with atomic(path) as scratch:
        np.savez(scratch, **contents)


def read(path: Path) -> Record | None:
    """The record in a file, or None if it is absent, damaged or of another format."""
    try:
        with path.open("rb") as stream:
            arrays = dict(np.load(stream, allow_pickle=False))
        header = json.loads(arrays.pop("header").item())
        record = Record(arrays, header["notes"])
        is_sound = header["format"] == FORMAT and header["sha256"] == _checksum(path, record)
    except PermissionError:
        raise InputError(f"Cannot read {path}. Allow that, {_ADVICE}.") from None
    except Exception:  # damaged bytes can make zipfile, NumPy or json raise almost anything
        return None
    return record if is_sound else None


@contextmanager
def room(folder: Path, size: int) -> Iterator[None]:
    """Check that a folder of the cache can take ``size`` more bytes, before the work starts."""
    full = f"There is no room left in the cache, {cache_dir()}. Free some, {_ADVICE}."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to the cache, {cache_dir()} ({error.strerror}). Allow that, {_ADVICE}."
        ) from None
    if shutil.disk_usage(folder).free < size:
        raise InputError(f"{full} This work needs at least {size / 1e6:,.1f} MB.")
    try:
        yield
    except OSError as error:
        if error.errno not in FULL:
            raise
        raise InputError(f"{full} What was finished is kept.") from None


@contextmanager
def lock(path: Path) -> Iterator[bool]:
    """Keep other processes from the same work, and say whether the file system allowed it.

    Without real locks the work may be done twice. That is better than a marker file, which a
    killed process would leave for ever.
    """
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(path, fallback_to_soft=False))
            is_held = True
        except OSError:
            is_held = False
        yield is_held


def _checksum(path: Path, record: Record) -> str:
    """Cover the file's name too, so that a copy under another member's name is not believed."""
    layout = {name: (array.dtype.str, array.shape) for name, array in record.arrays.items()}
    described = json.dumps([path.parts[-2:], layout, record.notes], sort_keys=True)
    checksum = hashlib.sha256(described.encode())
    for name in sorted(record.arrays):
        checksum.update(record.arrays[name].tobytes())
    return checksum.hexdigest()
