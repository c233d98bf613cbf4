"""Writing a user's table back, piece by piece, as CSV, TSV, Parquet or xlsx."""

import gzip
import warnings
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from fairens.errors import InputError
from fairens.files import atomic, defuse
from fairens.reading.columns import texts

# Narrower than files.defuse: ids such as "-x3" or "+44 20" must pass through unchanged.
_FORMULA = r"\s*(=|[-+@].*[(|!])"
_SHEET_ROWS = 1_048_575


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
    with atomic(path) as scratch:
        write(chunks, scratch)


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
        return column
    text = texts(column)
    if (risky := text.str.match(_FORMULA).to_numpy(bool)).any():
        warnings.warn(
            f"Column {column.name!r} has text that a spreadsheet would run as a formula. It is "
            f"written after an apostrophe.",
            stacklevel=1,
        )
        text = text.mask(risky, text[risky].map("'{}".format))
    return text


def _parquet(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    tables = (
        pa.table(
            [pa.array(texts(c) if c.dtype == object else c) for _, c in chunk.items()],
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

    def cell(value: Any) -> Any:
        is_long = isinstance(value, int) and abs(value) >= 10**15  # a sheet keeps 15 digits
        if is_long or getattr(value, "tzinfo", None):
            value = str(value)
        made = WriteOnlyCell(sheet, None if value is pd.NA or value == "" else value)
        made.data_type = "s" if isinstance(made.value, str) else made.data_type  # never a formula
        return made

    try:
        for chunk in chunks:
            header = [] if written else [chunk.columns]
            if (written := written + len(chunk)) > _SHEET_ROWS:
                raise InputError(f"A sheet holds {_SHEET_ROWS:,} rows. Write CSV or Parquet.")
            for row in chain(header, chunk.astype(object).itertuples(index=False, name=None)):
                try:
                    cells = [cell(value) for value in row]
                except (IllegalCharacterError, ValueError) as error:
                    raise InputError(f"A sheet cannot hold {row!r}. Write CSV.") from error
                sheet.append(cells)
    finally:
        book.save(path)  # also after a fault, because only this removes openpyxl's scratch file
