"""Writing a user's table back, piece by piece, as CSV, TSV, Parquet or xlsx."""

import gzip
import math
from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from fairens.errors import InputError, note
from fairens.files import atomic, defuse
from fairens.intake.columns import as_text, plain

# Narrower than files.defuse: ids such as "-x3" or "+44 20" must pass through unchanged.
_FORMULA = r"\s*(=|[-+@].*[(|!])"
_SHEET_ROWS = 1_048_575
_SHEET_COLUMNS = 16_384
_CELL_CHARACTERS = 32_767


def write_table(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    """Write in the format that the name ends with. The file appears whole, or not at all."""
    name = path.name.lower()
    if name.removesuffix(".gz").endswith((".csv", ".tsv")):
        write = _text
    elif name.endswith((".parquet", ".xlsx")):
        write = _xlsx if name.endswith(".xlsx") else _parquet
    else:
        raise InputError(f"{path} must end in .csv, .tsv, .csv.gz, .tsv.gz, .parquet or .xlsx.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} exists, and is not a file.")
    try:
        with atomic(path) as scratch:
            scratch.touch()  # so that a fault shows before any row is decided
            write(chunks, scratch)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def _text(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    name = path.name.lower()
    separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
    opener: Any = gzip.open if name.endswith(".gz") else open
    with opener(path, "wt", encoding="utf-8", newline="") as stream:
        for i, chunk in enumerate(chunks):
            safe = pd.concat([_defused(column) for _, column in chunk.items()], axis=1)
            header = [defuse(name) for name in chunk.columns] if i == 0 else False
            safe.to_csv(stream, sep=separator, header=header, index=False)


def _defused(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "biufmM":
        return plain(column)
    text = as_text(column)
    if (risky := text.str.match(_FORMULA).to_numpy(bool)).any():
        note(
            f"Column {column.name!r} has text that a spreadsheet would run as a formula. It is "
            f"written after an apostrophe."
        )
        text = text.mask(risky, text[risky].map("'{}".format))
    return text


def _parquet(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    tables = (
        pa.table(
            [pa.array(as_text(c) if c.dtype == object else c) for _, c in chunk.items()],
            names=list(chunk.columns),
        )
        for chunk in chunks
    )
    first = next(tables)
    with ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _xlsx(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils.exceptions import IllegalCharacterError

    book, written = Workbook(write_only=True), 0
    sheet = book.create_sheet("decisions")

    def cell(name: str, value: Any) -> Any:
        try:
            made = WriteOnlyCell(sheet, _for_sheet(value))
        except (IllegalCharacterError, ValueError) as error:
            raise InputError(
                f"A sheet cannot hold {str(value)[:40]!r} ({len(str(value)):,} characters), in "
                f"column {name[:40]!r}. Write CSV or Parquet."
            ) from error
        made.data_type = "s" if isinstance(made.value, str) else made.data_type  # never a formula
        return made

    try:
        for chunk in chunks:
            header = [] if written else [chunk.columns]
            if (written := written + len(chunk)) > _SHEET_ROWS or chunk.shape[1] > _SHEET_COLUMNS:
                raise InputError(
                    f"A sheet holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} columns. Write CSV "
                    f"or Parquet."
                )
            for row in chain(
                header, zip(*(_cells(column) for _, column in chunk.items()), strict=True)
            ):
                sheet.append(list(map(cell, chunk.columns, row)))
    finally:
        book.save(path)  # also after a fault, because only this removes openpyxl's scratch file


def _cells(column: pd.Series) -> pd.Series:
    """A column's values if a sheet has their type, or else their text."""
    kind = getattr(column.dtype, "pyarrow_dtype", pa.null())
    if pa.types.is_decimal(kind) or pa.types.is_time(kind):
        return column.astype(object)
    return (as_text(column) if pa.types.is_nested(kind) else plain(column)).astype(object)


def _for_sheet(value: Any) -> Any:
    """A value in a form that a sheet keeps whole, which may be text."""
    if pd.isna(value) is True or (isinstance(value, str) and not value):
        return None
    if isinstance(value, str) and len(value.encode("utf-16-le")) > 2 * _CELL_CHARACTERS:
        raise ValueError("too long")
    if isinstance(value, float) and math.isinf(value):
        raise ValueError("infinite")
    is_long = isinstance(value, int | Decimal) and len(Decimal(value).as_tuple().digits) > 15
    is_early = isinstance(value, date) and value.year < 1900
    return str(value) if is_long or is_early or getattr(value, "tzinfo", None) else value
