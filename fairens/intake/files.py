"""A file as a DataFrame: text (also compressed), xlsx, Parquet or npz, by its extension.

The user names the columns, so the header is the first row that holds those names, and the
separator is the one that splits it so. No other module knows how a file was saved.
"""

import bz2
import csv
import gzip
import io
import lzma
import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import filter as matching
from functools import partial
from itertools import accumulate, chain, islice, pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from fairens.core.names import find, name_key
from fairens.errors import InputError, listed, note, option, rows
from fairens.intake.columns import as_text, decimal_mark, marks_of

MOST_ROWS = 50_000_000
MOST_COLUMNS = 250_000
LONGEST_ROW = 2**24  # characters
HEAD_ROWS = 60  # the header is among the first of these
BLOCK = 2**23  # characters of text that are parsed at a time
CHUNK_CELLS = 2_000_000  # of Parquet
THREADS = 2

_FORMATS = (
    "fairens goes by the extension, and reads .parquet, .xlsx, .npz and delimited text, which may "
    "be in .gz, .bz2, .xz or .zip."
)
_UNPACK: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# What UTF-8, or another alphabet, looks like when it is taken for Windows-1252.
_GARBLED = re.compile(r"[ÂÃ][^\x00-\x7f]|â€|[À-ÿ]{4}")

Row = tuple[int, list[Any]]  # its number, and its cells


@dataclass(frozen=True)
class Table:
    """An opened table. Its index numbers the rows as a spreadsheet does, or else from 1.

    Attributes:
        pieces: Streams the cells of every column that has one of some names.
        exceeds: Whether there are more than so many rows, if that can be told without reading.
        decimal: The decimal mark of the first rows, or "" if they do not show one.
    """

    path: Path
    columns: list[str]
    pieces: Callable[[Collection[str]], Iterable[pd.DataFrame]]
    exceeds: Callable[[int], bool] = lambda _: False
    decimal: str = "."

    def chunks(self, columns: Iterable[str] | None = None) -> Iterator[pd.DataFrame]:
        """The cells as they are, a bounded number of rows at a time."""
        present = dict.fromkeys(self.columns)
        wanted = present if columns is None else {find(name, present) for name in columns}
        is_empty = True
        with explained(self.path):
            for piece in self.pieces(wanted):
                if len(piece):
                    is_empty = False
                    yield piece
        if is_empty:
            raise InputError(f"{self.path} has a header but no rows.")

    def whole(
        self, columns: Iterable[str] | None = None, most_rows: int = MOST_ROWS
    ) -> pd.DataFrame:
        """All the `chunks` as one, unless there are too many rows."""
        too_long = InputError(
            f"{self.path} has more than {most_rows:,} rows, the limit for a table of this width. "
            f"Use a random sample of them."
        )
        with explained(self.path):
            if self.exceeds(most_rows):
                raise too_long
        chunks, n_rows = [], 0
        for chunk in self.chunks(columns):
            chunks.append(chunk)
            if (n_rows := n_rows + len(chunk)) > most_rows:
                raise too_long
        return pd.concat(chunks)


def open_table(
    path: Path | str, names: Sequence[str] = (), *, sheet: str = "", encoding: str = ""
) -> Table:
    """Open a table at the header that holds most of these ``names`` or patterns."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a pipe or a device, not a file. Save the table to a file.")
    name = path.name.lower()
    with explained(path):
        if path.is_dir() or name.endswith((".parquet", ".pq", ".parq", ".parquet.gzip")):
            return _parquet(path)
        if name.endswith((".xlsx", ".xlsm")):
            return _xlsx(path, names, sheet)
        if name.endswith(".npz"):
            return _npz(path, names)
        return _text(path, names, encoding)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn the libraries' many errors about a damaged file into one message."""
    try:
        yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path} is not all text in UTF-8, UTF-16 or Windows-1252. If it is text, save it as "
            f"UTF-8, or give {option('encoding')}. Otherwise: {_FORMATS}"
        ) from error
    except (
        *(ValueError, LookupError, SyntaxError, OSError, EOFError, RuntimeError, csv.Error),
        *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, pa.ArrowException),
    ) as error:
        # polars can write Int128, and Arrow then reads none of the file's columns.
        advice = ". Save that column as text, or leave it out." * ("64 bits" in str(error))
        raise InputError(f"{path} cannot be read as a table: {error}{advice}") from error


def _limit_columns(count: int) -> None:
    if count > MOST_COLUMNS:
        raise ValueError(f"it has {count:,} columns, and the limit is {MOST_COLUMNS:,}.")


# ── The header, in text and in sheets ──


@dataclass(frozen=True)
class _Header:
    """The row of names, how many of the user's it holds, and the first rows below it."""

    number: int
    names: list[str]
    hits: int
    body: list[list[Any]]

    @property
    def fit(self) -> tuple[int, int, int]:
        """Orders the ways to read a file: by names, then by rows as wide as the header."""
        width = len(self.names)
        return self.hits, sum(len(row) == width > 1 for row in self.body), width

    @property
    def decimal(self) -> str:
        return decimal_mark(c for row in self.body for c in row if isinstance(c, str))


def _header(every: Iterable[Row], names: Sequence[str]) -> _Header:
    """The first row with most of the names. Failing names, the first that is not a title."""
    head, size = [], 0
    for number, row in every:
        _limit_columns(len(row))
        if filled := _filled(row):
            head.append((number, row))
        if len(head) == HEAD_ROWS or (size := size + filled) > 20_000:
            break
    if not head:
        return _Header(0, [], 0, [])
    fullest = max(_filled(row) for _, row in head)
    start, top = max(head, key=lambda r: (_hits(r[1], names), _filled(r[1]) > fullest / 2))
    body = [row for number, row in head if number > start]
    return _Header(start, [str(cell).strip() for cell in top], _hits(top, names), body)


def _hits(row: Iterable[Any], names: Sequence[str]) -> int:
    present = {name_key(cell) for cell in set(map(str, row)) if len(cell) < 1_000}
    patterns = (re.sub(r"\{\w+\}", "*", key) for key in map(name_key, names) if key not in present)
    return len(names) - sum(not matching(present, pattern) for pattern in patterns)


def _filled(row: Iterable[Any]) -> int:
    return sum(bool(str(cell).strip()) for cell in row)


def _columns(path: Path, header: _Header, names: Sequence[str]) -> list[str]:
    """The header's names. A column with none can be asked for as pandas does: "Unnamed: 0"."""
    if not header.names:
        raise InputError(f"{path} is empty.")
    if names and not header.hits:
        raise InputError(
            f"{path} has none of the columns {listed(dict.fromkeys(names))} in its first "
            f"{HEAD_ROWS} rows. It begins with {listed(n[:40] for n in header.names)}. {_FORMATS}"
        )
    asked = set(map(name_key, names))
    return [
        f"Unnamed: {i}" if not name and f"unnamed:_{i}" in asked else name
        for i, name in enumerate(header.names)
    ]


def _squared(path: Path, header: _Header, every: Iterable[Row], least: int = 0) -> pd.DataFrame:
    """Rows of any length as a frame. Each needs ``least`` cells, and none beyond the header."""
    width, squared = len(header.names), {}
    for number, row in every:
        if number <= header.number or not _filled(row):
            continue
        if len(row) < least or _filled(row[width:]):
            has_quote = least and any(re.search(r'["\r\n]', cell) for cell in row)
            raise InputError(
                f"{path}, row {number}: the header in row {header.number} has {width} columns, but "
                f"this row has {len(row)}. It starts with {str(row[0])[:40]!r}."
                + (" Is there a stray quote?" if has_quote else "")
            )
        squared[number] = row[:width] + [""] * (width - len(row))
    return pd.DataFrame(list(squared.values()), list(squared), range(width), dtype=object)


def _body(
    path: Path, header: _Header, grid: pd.DataFrame, columns: list[str], wanted: Collection[str]
) -> pd.DataFrame:
    """The wanted columns of the rows that lie below the header, and are not blank."""
    is_data = (grid.index > header.number) & ~_spells(grid, [""] * grid.shape[1])
    grid = grid if is_data.all() else grid[is_data]
    if _filled(header.names) > 1 and (again := _spells(grid, header.names)).any():
        raise InputError(f"{path} has its header again in {rows(grid.index, again)}. Delete it.")
    chosen = [i for i, name in enumerate(columns) if name in wanted]
    return grid[chosen].set_axis([columns[i] for i in chosen], axis=1)


def _spells(grid: pd.DataFrame, row: list[str]) -> np.ndarray:
    """Which rows consist of these cells."""
    alike = np.ones(len(grid), dtype=bool)
    for position, cell in enumerate(row):
        text = pc.utf8_trim(pa.array(as_text(grid[position])), " \t\u00a0\ufeff\x1a")
        if not (alike := alike & np.asarray(pc.equal(text, cell))).any():
            break
    return alike


# ── Text ──


def _text(path: Path, names: Sequence[str], encoding: str) -> Table:
    is_guess = not encoding
    encoding = encoding or _encoding(path)
    blocks = partial(_blocks, path, encoding, is_guess and encoding == "cp1252")
    top = next(blocks(), "")
    headers = {s: _header(enumerate(_split(top, s), 1), names) for s in ",;\t|"}
    separator = max(headers, key=lambda s: headers[s].fit)
    header = headers[separator]
    if separator == "\t" and {len(r) for r in header.body if r[-1]} == {len(header.names) + 1}:
        header.names.insert(0, "")  # R gives its row names no heading
    columns = _columns(path, header, names)
    least = max(i for i, name in enumerate(header.names, 1) if name)
    if is_guess and encoding == "cp1252":
        note(
            f"{path.name} was read as Windows-1252. If names look wrong, give {option('encoding')}."
        )

    def pieces(wanted: Collection[str]) -> Iterator[pd.DataFrame]:
        done = 0
        with ThreadPoolExecutor(THREADS) as pool:  # so that the next block is parsed meanwhile
            jobs = (pool.submit(_parse, block, separator, len(columns)) for block in blocks())
            ahead: Iterable[Any] = chain(jobs, [None])
            for job, _ in pairwise(ahead):
                grid, uneven, has_breaks = job.result()
                grid.index += done
                if has_breaks:
                    _refuse_stray_quotes(path, grid, separator)
                others = _squared(path, header, ((done + n, row) for n, row in uneven), least)
                done += len(grid) + len(uneven)
                if len(others):
                    others = others.astype(pd.ArrowDtype(pa.string()))
                    _refuse_stray_quotes(path, others, separator)
                    grid = pd.concat([grid, others]).sort_index()
                yield _body(path, header, grid, columns, wanted)

    def exceeds(most: int) -> bool:
        """Counting lines is far quicker than reading them. The top shows how many make a row."""
        sample = top[: 2**16]
        n_rows = sum(map(any, _split(sample, separator)))
        most_lines = 1.2 * most * (sample.count("\n") + 1) / max(1, n_rows - 1)
        with _unpacked(path) as stream:
            parts = iter(partial(stream.read, 2**20), b"")
            counts = (np.count_nonzero(np.frombuffer(part, np.uint8) == 10) for part in parts)
            return any(lines > most_lines for lines in accumulate(counts))

    usual = {",": ".", ";": ","}.get(separator, "")
    return Table(path, columns, pieces, exceeds, header.decimal or usual)


def _unpacked(path: Path) -> IO[bytes]:
    if path.suffix.lower() != ".zip":
        return _UNPACK.get(path.suffix.lower(), open)(path, "rb")
    with zipfile.ZipFile(path) as archive:
        files = [n for n in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX/)", n)]
        if len(files) != 1:
            raise ValueError(f"it holds {len(files):,} files ({listed(files, 3)}). Unpack one.")
        return archive.open(files[0])  # which keeps the file open until it is closed itself


def _encoding(path: Path) -> str:
    """A file may be larger than memory, so its first piece that is not ASCII stands for it."""
    with _unpacked(path) as stream:
        sample = stream.read(2**20)
        is_wide = sample.count(0) > len(sample) / 20  # half of UTF-16 is zeros
        while not is_wide and sample.isascii() and b"\n" in sample:
            sample = stream.read(2**20)
        sample += b"" if is_wide else stream.readline(2**20)  # not to end within a character
    choices = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"] if is_wide else ["utf_8", "cp1252"]
    # A table is no prose, so it is judged by how it begins, and is never too messy.
    options: dict[str, Any] = {"steps": 1, "chunk_size": 32, "threshold": np.inf}
    matches = from_bytes(sample, cp_isolation=choices, preemptive_behaviour=False, **options)
    if not matches:
        raise UnicodeError
    return min(matches, key=lambda match: match.encoding != "utf_8").encoding


def _blocks(path: Path, encoding: str, may_be_garbled: bool) -> Iterator[str]:
    """The text in blocks, each of which stops at the end of a line, and not between quotes."""
    with io.TextIOWrapper(_unpacked(path), encoding, newline="") as stream:
        while start := stream.read(BLOCK):
            rest, is_open = io.StringIO(newline=""), '"' in start and start.count('"') % 2
            while rest.tell() < LONGEST_ROW and (line := stream.readline(LONGEST_ROW)):
                if len(line) == LONGEST_ROW:
                    raise ValueError(f"it has a line of over {LONGEST_ROW:,} characters.")
                rest.write(line)
                if not (is_open := is_open ^ line.count('"') % 2):
                    break
            block = (start + rest.getvalue()).lstrip("\ufeff") or "\n"
            if may_be_garbled and _GARBLED.search(block):
                raise UnicodeError
            yield block


def _split(text: str, separator: str) -> Iterator[list[str]]:
    """Rows one by one, for a look at a few of them."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * LONGEST_ROW))
    lines = (line[0] for line in re.finditer(r"[^\r\n]*+(\r\n?|\n)|.+", text))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _parse(block: str, separator: str, width: int) -> tuple[pd.DataFrame, list[Row], bool]:
    """A block's rows of this width, its other rows, and whether a cell may hold a line break."""
    uneven: list[Row] = []  # titles, blank rows, and those with a separator to spare

    def set_aside(row: Any) -> str:
        uneven.append((row.number, next(_split(row.text, separator), [])))
        return "skip"

    data, labels = block.encode(), list(map(str, range(width)))
    table = read_csv(
        pa.py_buffer(data),
        ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=labels),
        ParseOptions(delimiter=separator, ignore_empty_lines=False, invalid_row_handler=set_aside),
        ConvertOptions(column_types=dict.fromkeys(labels, pa.string()), check_utf8=False),
    )
    n_rows, has_quotes, texts = len(table) + len(uneven), '"' in block, table.columns
    if has_quotes and f'{separator} "' in block:  # Arrow sees no quotes after a space
        texts = [pc.replace_substring_regex(text, '^ +"(.*)" *$', r"\1") for text in texts]
    numbers = pd.RangeIndex(1, n_rows + 1).difference([number for number, _ in uneven])
    columns = dict(enumerate(map(pd.arrays.ArrowExtensionArray, texts)))
    has_breaks = has_quotes and (len(block.splitlines()) > n_rows or block.count('"') % 2 > 0)
    return pd.DataFrame(columns, numbers, copy=False), uneven, has_breaks


def _refuse_stray_quotes(path: Path, grid: pd.DataFrame, separator: str) -> None:
    """A stray quote takes the rows below it into one cell, up to the next quote or the end."""
    width = grid.shape[1]
    for position, column in grid.items():
        for number, cell in column[column.str.contains("[\r\n]")].items():
            lines = [line.split(separator) for line in re.split("[\r\n]+", cell)]
            lines[0][:0] = [""] * position
            lines[-1] += [""] * (width - 1 - position)
            whole = [line for line in lines if len(line) == width]
            if 2 * len(whole) <= len(lines):
                continue
            # Prose may have as many commas by chance, but not numbers where the table has them.
            numeric = [i for i, other in enumerate(grid.loc[number]) if marks_of(other)]
            if not numeric or any(marks_of(line[i]) for line in whole for i in numeric):
                raise InputError(
                    f"{path}, row {number}: a stray quote or a ditto mark has taken the rows below "
                    f"it into one cell. Delete it. If the cell is meant, save the table as Parquet."
                )


# ── Workbooks, Parquet and arrays ──


def _xlsx(path: Path, names: Sequence[str], sheet: str) -> Table:
    import openpyxl

    def shown(cell: Any) -> Any:
        if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
            return str(cell.value).zfill(len(cell.number_format))
        return "" if cell.value is None else cell.value

    def every(title: str) -> Iterator[Row]:
        book[title].reset_dimensions()  # some programs store a wrong size
        return enumerate((list(map(shown, row)) for row in book[title].iter_rows()), 1)

    with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    if not (titles := [page.title for page in book.worksheets]):
        raise ValueError("it is Strict Open XML, or has no cells. Save it as an Excel Workbook.")
    titles = [find(sheet, titles, "sheet")] if sheet else titles
    headers = {title: _header(every(title), names) for title in titles}
    best = max(titles, key=lambda title: headers[title].fit)
    header = headers[best]
    if len(rivals := [t for t in titles if headers[t].hits == header.hits > 0]) > 1:
        raise InputError(
            f"{path} has tables in the sheets {rivals}. Keep only one, or give {option('sheet')}."
        )
    columns = _columns(path, header, names)

    def pieces(wanted: Collection[str]) -> Iterator[pd.DataFrame]:
        stream = every(best)
        while batch := list(islice(stream, 2_000)):
            yield _body(path, header, _squared(path, header, batch), columns, wanted)

    return Table(path, columns, pieces, decimal=header.decimal)


def _parquet(path: Path) -> Table:
    from pyarrow import parquet

    pa.array(pd.PeriodIndex([], freq="D"))  # pandas now tells Arrow of its periods and intervals
    if path.is_dir():
        from pyarrow import dataset

        parts = dataset.dataset(path, format="parquet", partitioning="hive")
        if not parts.files:
            raise InputError(f"{path} is a folder, but holds no Parquet files.")
        _limit_columns(len(parts.schema))
        columns, n_rows = parts.schema.names, parts.count_rows()
    else:
        about = parquet.read_metadata(path)
        _limit_columns(about.num_columns)
        columns, n_rows = about.schema.to_arrow_schema().names, about.num_rows

    def batches(chosen: list[str], size: int) -> Iterator[pa.RecordBatch]:
        if path.is_dir():
            yield from parts.to_batches(columns=chosen, batch_size=size)
            return
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield from file.iter_batches(size, columns=chosen)

    def pieces(wanted: Collection[str]) -> Iterator[pd.DataFrame]:
        chosen, done = [name for name in dict.fromkeys(columns) if name in wanted], 0
        for batch in batches(chosen, max(1, CHUNK_CELLS // len(chosen))):
            batch = batch.cast(pa.schema(map(_without_views, batch.schema)))
            piece = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
            yield piece.set_axis(range(done + 1, done + 1 + len(piece)))
            done += len(piece)

    return Table(path, columns, pieces, lambda most: n_rows > most)


def _without_views(field: pa.Field) -> pa.Field:
    """Arrow cannot pick rows from its newer types for text."""
    kind = field.type
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_without_views, kind)))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        make = pa.list_ if pa.types.is_list(kind) else pa.large_list
        return field.with_type(make(_without_views(kind.value_field)))
    older = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
    return field.with_type(older.get(str(kind), kind))


def _npz(path: Path, names: Sequence[str]) -> Table:
    """An array ``p`` of shape (members, rows, classes) becomes columns p[0,:,0], p[0,:,1], ..."""
    with zipfile.ZipFile(path) as archive:
        _limit_columns(len(archive.namelist()))
        shapes = {name.removesuffix(".npy"): _shape(archive, name) for name in archive.namelist()}
    flat = {name: shape[0] for name, shape in shapes.items() if len(shape) == 1}
    n_rows = max([n for name, n in flat.items() if _hits(names, [name])] or [0, *flat.values()])
    places: dict[str, tuple[str, tuple[Any, ...]]] = {}
    for name, shape in shapes.items():
        if shape.count(n_rows) > 1:
            raise InputError(f"{path}: cannot tell which axis of {name} {shape} is the rows.")
        if n_rows in shape:
            axis = shape.index(n_rows)
            others = shape[:axis] + shape[axis + 1 :]
            _limit_columns(len(places) + math.prod(others))
            for index in np.ndindex(others):
                place = ",".join(map(str, [*index[:axis], ":", *index[axis:]]))
                at = (*index[:axis], slice(None), *index[axis:])
                places[f"{name}[{place}]" if index else name] = name, at

    def pieces(wanted: Collection[str]) -> Iterator[pd.DataFrame]:
        chosen = {column: place for column, place in places.items() if column in wanted}
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in {name for name, _ in chosen.values()}}
        arrays = {n: np.char.decode(a) if a.dtype.kind == "S" else a for n, a in arrays.items()}
        values = {column: arrays[name][at] for column, (name, at) in chosen.items()}
        yield pd.DataFrame(values, index=range(1, n_rows + 1), copy=False)

    return Table(path, list(places), pieces, lambda most: n_rows > most)


def _shape(archive: zipfile.ZipFile, name: str) -> tuple[int, ...]:
    """An array's shape, from its header alone."""
    npy = np.lib.format
    with archive.open(name) as stream:
        is_first = npy.read_magic(stream) == (1, 0)
        read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, _, dtype = read(stream)
    if dtype.hasobject:
        raise ValueError(
            "it holds pickled objects, which fairens never loads. Save text with .astype(str), or "
            "as a list."
        )
    return shape
