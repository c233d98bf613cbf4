"""Writing files safely: never half-written, and users' text always stays text."""

import hashlib
import os
import re
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces ``path`` only if the block succeeds.

    A file that is replaced keeps its mode, and is never more widely readable in the meantime.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    mode = stat.S_IMODE(path.stat().st_mode) if path.is_file() else None
    try:
        if mode is not None:
            scratch.touch(0o600)
        yield scratch
        if mode is not None:
            scratch.chmod(mode)
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def sha256(path: Path) -> str:
    """The checksum of a file, read in pieces."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def safe_name(text: str) -> str:
    """Turn any text into one file name. Texts that differ get names that differ."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,99}", text):
        return text
    stem = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:60] or "name"
    return f"{stem}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def defuse(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str) or not value.lstrip(" ").startswith(tuple("=+-@\t\r")):
        return value
    is_number = re.fullmatch(r"\s*[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*", value)
    return value if is_number else f"'{value}"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table of results, with any named index as columns and floats to 8 digits."""
    table = table.reset_index(drop=not any(table.index.names))
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].astype(object).map(defuse)
    with atomic(path) as scratch:
        table.rename(columns=defuse).to_csv(
            scratch, index=False, float_format="%.8g", lineterminator="\n"
        )
