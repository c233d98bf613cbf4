"""Reading a table, however it was saved: CSV, TSV (also gzipped), Parquet, xlsx or npz.

Nothing here interprets a value: "007" and "NA" stay as they are, and ``columns`` makes numbers
and categories of them. The index is the row number that a spreadsheet would show.
"""

import codecs
import csv
import gzip
import io
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fairens.errors import InputError
from fairens.reading.columns import find, name_key

MOST_ROWS = 50_000_000
CHUNK_CELLS = 500_000
HEAD_ROWS = 60  # the header is among the first of these

Row = tuple[int, list[Any]]


@dataclass(frozen=True)
class Table:
    """An opened table. ``pieces`` streams the columns at some positions, from the start."""

    path: Path
    columns: list[str]
    pieces: Callable[[list[int]], Iterator[pd.DataFrame]]
    n_rows: int = 0  # where the file says so without being read

    def chunks(self, names: Iterable[str] | None = None) -> Iterator[pd.DataFrame]:
        """The named columns, or all of them, a bounded number of rows at a time."""
        wanted = self.columns if names is None else list(dict.fromkeys(names))
        positions = [
            i if names is None else self.columns.index(find(name, self.columns))
            for i, name in enumerate(wanted)
        ]
        rows = 0
        with _explained(self.path):
            for piece in self.pieces(positions):
                rows += len(piece)
                yield piece.set_axis(wanted, axis=1)
        if not rows:
            raise InputError(f"{self.path} has a header but no rows.")

    def read(self, names: Iterable[str] | None = None, most: int = MOST_ROWS) -> pd.DataFrame:
        """The named columns, or all of them, unless there are more than ``most`` rows."""
        chunks, rows = [], 0
        for chunk in self.chunks(names):
            rows += len(chunk)
            if max(rows, self.n_rows) > most:
                raise InputError(
                    f"{self.path} has more than {most:,} rows, the limit for a table of this "
                    f"width. Use a random sample of them."
                )
            chunks.append(chunk)
        return pd.concat(chunks)


def open_table(
    path: Path | str, expected: Sequence[str] = (), *, sheet: str = "", encoding: str = ""
) -> Table:
    """Open a table by its content, not its extension. ``expected`` names help find the header."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"There is no file {path}.")
    keys = {name_key(name) for name in expected}
    with _explained(path), path.open("rb") as stream:
        start = stream.read(8)
        if start.startswith(b"PAR1"):
            return _parquet(path)
        if start.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(path) as archive:
                is_npz = all(name.endswith(".npy") for name in archive.namelist())
            return _npz(path, keys) if is_npz else _xlsx(path, keys, sheet)
        if start.startswith((b"\x80", b"\x93NUMPY", b"\xd0\xcf\x11\xe0", b"ARROW1")):
            raise InputError(
                f"{path} is a pickle, .npy, .xls or Feather file, which fairens does not read. "
                f"Save it as CSV, Parquet, xlsx or npz."
            )
        return _text(path, keys, encoding, gzip.open if start.startswith(b"\x1f\x8b") else open)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(f"{path} is in another encoding. Name it with --encoding.") from error
    except (
        *(ValueError, LookupError, SyntaxError, OSError, EOFError),
        *(zipfile.BadZipFile, zlib.error, pa.ArrowException),
    ) as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from error


def _text(path: Path, keys: set[str], encoding: str, opener: Callable[..., Any]) -> Table:
    if not encoding:
        with opener(path, "rb") as stream:
            encoding = _encoding(stream, path)
    csv.field_size_limit(2**24)

    def rows(delimiter: str, strict: bool = True) -> Iterator[Row]:
        with opener(path, "rt", encoding=encoding, newline="") as stream:
            lines = stream if strict else io.StringIO(stream.read(2**20), newline="")
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
            number = 0
            try:
                for number, cells in enumerate(reader, 1):
                    if any(map(str.strip, cells)):
                        yield number, cells
            except csv.Error as error:
                raise InputError(f"{path}, row {number + 1}: a stray quote ({error}).") from error

    delimiter = max(",;\t|", key=lambda d: _fitness(_head(rows(d, strict=False)), keys))
    return _from_rows(path, lambda: rows(delimiter), keys, delimiter)


def _encoding(stream: io.BufferedIOBase, path: Path) -> str:
    start = stream.read(64)
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if start.count(0) > len(start) / 3:
        return "utf-16-le" if start[0] else "utf-16-be"
    stream.seek(0)
    valid = invalid = False
    for text in codecs.iterdecode(iter(lambda: stream.read(2**20), b""), "utf-8", "replace"):
        invalid = invalid or "\ufffd" in text
        valid = valid or not text.replace("\ufffd", "").isascii()
    if not invalid or valid:  # reading a mixture of encodings fails, and asks for --encoding
        return "utf-8-sig"
    warnings.warn(
        f"{path.name} is not UTF-8, so it was read as Windows-1252. If names look wrong, give "
        f"--encoding.",
        stacklevel=1,
    )
    return "cp1252"


def _xlsx(path: Path, keys: set[str], sheet: str) -> Table:
    def shown(cell: Any) -> Any:
        if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
            return str(cell.value).zfill(len(cell.number_format))
        return "" if cell.value is None else cell.value

    def rows(title: str) -> Iterator[Row]:
        with path.open("rb") as stream:
            page = _workbook(stream)[title]
            page.reset_dimensions()  # some programs store a wrong size
            for number, cells in enumerate(page.iter_rows(), 1):
                if _filled(values := [shown(cell) for cell in cells]):
                    yield number, values

    with path.open("rb") as stream:
        titles = [page.title for page in _workbook(stream).worksheets]
    titles = [find(sheet, titles, "sheet")] if sheet else titles
    fitness = {title: _fitness(_head(rows(title)), keys) for title in titles}
    best = max(titles, key=fitness.__getitem__)
    rivals = [title for title in titles if fitness[title][0] == fitness[best][0] > 0]
    if len(rivals) > 1:
        raise InputError(f"{path} has tables in the sheets {rivals}. Choose one with --sheet.")
    return _from_rows(path, lambda: rows(best), keys, delimiter="")


def _workbook(stream: io.BufferedIOBase) -> Any:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
        return openpyxl.load_workbook(stream, read_only=True, data_only=True)


def _head(rows: Any) -> list[Row]:
    with closing(rows):
        return list(islice(rows, HEAD_ROWS))


def _filled(cells: list[Any]) -> int:
    return sum(bool(str(cell).strip()) for cell in cells)


def _hits(cells: list[Any], keys: set[str]) -> int:
    return len(keys.intersection(map(name_key, cells)))


def _fitness(head: list[Row], keys: set[str]) -> tuple[int, int, int]:
    """How much some rows look like the table: names found, rows of equal width, that width."""
    widths = Counter(len(cells) for _, cells in head if len(cells) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    return max((_hits(cells, keys) for _, cells in head), default=0), count, width


def _from_rows(
    path: Path, rows: Callable[[], Iterator[Row]], keys: set[str], delimiter: str
) -> Table:
    head = _head(rows())
    if not head:
        raise InputError(f"{path} is empty.")
    fullest = max(_filled(cells) for _, cells in head)
    start, header = max(head, key=lambda row: (_hits(row[1], keys), _filled(row[1]) > fullest / 2))
    names = [str(cell).strip().lstrip("\ufeff") for cell in header]
    body = [cells for number, cells in head if number > start]
    if delimiter == "\t" and body and all(len(c) == len(names) + 1 and c[-1] for c in body):
        names.insert(0, "")  # R gives its row names no heading
    width = len(names)
    needed = max(i for i, name in enumerate(names, 1) if name or i == 1) if delimiter else 0

    def squared() -> Iterator[Row]:
        for number, cells in rows():
            if number <= start:
                continue
            if len(cells) != width:
                if len(cells) < needed or _filled(cells[width:]):
                    raise InputError(
                        f"{path}, row {number}: the header in row {start} has {width} columns, "
                        f"but this row has {len(cells)}. It starts with {str(cells[0])[:40]!r}."
                    )
                cells = (cells + [""] * width)[:width]
            yield number, cells

    def pieces(positions: list[int]) -> Iterator[pd.DataFrame]:
        stream = squared()
        while batch := list(islice(stream, max(1, CHUNK_CELLS // width))):
            piece = {n: [cells[i] for _, cells in batch] for n, i in enumerate(positions)}
            kind = pd.ArrowDtype(pa.string()) if delimiter else object
            yield pd.DataFrame(piece, [number for number, _ in batch], dtype=kind)

    return Table(path, names, pieces)


def _parquet(path: Path) -> Table:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        names, n_rows = file.schema_arrow.names, file.metadata.num_rows

    def pieces(positions: list[int]) -> Iterator[pd.DataFrame]:
        wanted, done = [names[i] for i in positions], 0
        with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(max(1, 4 * CHUNK_CELLS // len(wanted)), columns=wanted):
                piece = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
                yield piece[wanted].set_axis(range(done + 1, done + 1 + len(piece)))
                done += len(piece)

    return Table(path, names, pieces, n_rows=n_rows)


def _npz(path: Path, keys: set[str]) -> Table:
    """An array ``p`` of shape (members, rows, classes) becomes columns p[0,:,0], p[0,:,1], ..."""
    with np.load(path, allow_pickle=False) as archive:
        try:
            arrays = dict(archive)
        except ValueError as error:
            raise InputError(
                f"{path} is damaged or holds pickled objects, which fairens never loads. Save "
                f"text with .astype(str), or as a list."
            ) from error
    flat = {name: len(array) for name, array in arrays.items() if array.ndim == 1}
    n_rows = max(
        [n for name, n in flat.items() if name_key(name) in keys] or flat.values(), default=0
    )
    columns = {}
    for name, array in arrays.items():
        if array.shape.count(n_rows) > 1:
            raise InputError(f"{path}: cannot tell which axis of {name} {array.shape} is the rows.")
        if n_rows in array.shape:
            axis = array.shape.index(n_rows)
            array = np.moveaxis(array, axis, -1)
            array = np.char.decode(array) if array.dtype.kind == "S" else array
            for index in np.ndindex(array.shape[:-1]):
                place = ",".join(map(str, [*index[:axis], ":", *index[axis:]]))
                columns[f"{name}[{place}]" if index else name] = array[index]
    frame = pd.DataFrame(columns, index=range(1, n_rows + 1), copy=False)
    return Table(path, list(columns), lambda positions: iter([frame.iloc[:, positions]]))
