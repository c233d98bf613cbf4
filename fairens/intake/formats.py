"""Opening a table, however it was saved: as text (also compressed), Parquet, xlsx or npz.

Nothing here interprets a value: "007" and "NA" stay as they are, and ``columns`` makes numbers
and categories of them. The index is the row number that a spreadsheet would show.
"""

import bz2
import gzip
import io
import lzma
import math
import re
import shutil
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fairens.core.names import name_key
from fairens.errors import InputError, listed, option
from fairens.intake.columns import find
from fairens.intake.delimited import open_text
from fairens.intake.table import (
    Block,
    Row,
    Table,
    explained,
    fitness,
    from_grid,
    head_of,
    limit_columns,
)

CHUNK_CELLS = 2_000_000

# How files begin.
_COMPRESSED: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY": bz2, rb"\xfd7zXZ": lzma}
_UNREAD = {
    rb"\x80[\x02-\x05]": "a pickle",
    rb"\x93NUMPY": "a lone NumPy array (.npy)",
    rb"\xd0\xcf\x11\xe0": "an old (.xls) or locked Excel workbook",
    rb"ARROW1|FEA1": "a Feather file",
    rb"<stata_dta>|[\x6e-\x73][\x01\x02]\x01\x00": "a Stata file",
    rb"\$FL[23]": "an SPSS file",
    rb"\x00{12}\xc2\xea|HEADER RECORD\*": "a SAS file",
    rb"RD[XA]\d\n|X\n\x00\x00\x00": "an R data file",
    rb'(\xef\xbb\xbf)?[\s\[]*\{\s*"': "JSON or JSON Lines",
    rb"\x89HDF": "an HDF5 file",
    rb"SQLite format": "an SQLite database",
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|(?s:.{257})ustar": "a zstd, 7z, RAR or tar archive",
    rb"PAR1|PK\x03\x04": "a Parquet file or an archive inside another archive",
}


def open_table(
    path: Path | str, expected: Sequence[str] = (), *, sheet: str = "", encoding: str = ""
) -> Table:
    """Open a table by its content, not its extension. ``expected`` names help find the header."""
    path, keys = Path(path).expanduser(), set(map(name_key, expected))
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a pipe or a device, not a file. Save the table to a file.")
    with explained(path):
        opener: Callable[..., Any] = partial(open, path, "rb")
        if path.is_dir() or (start := _start(opener)).startswith(b"PAR1"):
            return _parquet(path)
        if start.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(path) as archive:
                names = archive.namelist()
            limit_columns(len(names))
            if all(name.endswith(".npy") for name in names):
                return _npz(path, keys)
            if "[Content_Types].xml" in names:
                return _xlsx(path, keys, sheet)
            opener = partial(_unzipped, path, _only_file(path, names))
        for mark, library in _COMPRESSED.items():
            if re.match(mark, start):
                opener = partial(library.open, path)
        start = _start(opener)
        for mark, kind in _UNREAD.items():
            if re.match(mark, start):
                raise _unread(path, kind)
        return open_text(path, opener, keys, encoding)


def _start(opener: Callable[[], IO[bytes]]) -> bytes:
    with opener() as stream:
        return stream.read(512)


def _unread(path: Path, kind: str) -> InputError:
    return InputError(
        f"{path} is {kind}, which fairens does not read. Save it as CSV, Parquet, xlsx or npz."
    )


def _only_file(path: Path, names: list[str]) -> str:
    files = [name for name in names if not re.search(r"/$|(^|/)(\.|__MACOSX/)", name)]
    if "content.xml" in files:
        raise _unread(path, "an OpenDocument file")
    if len(files) != 1:
        raise _unread(path, f"an archive of {len(files):,} files ({listed(files, 3)})")
    return files[0]


def _unzipped(path: Path, name: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        return archive.open(name)  # which keeps the file open until it is closed itself


def _xlsx(path: Path, keys: set[str], sheet: str) -> Table:
    def shown(cell: Any) -> Any:
        if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
            return str(cell.value).zfill(len(cell.number_format))
        return "" if cell.value is None else cell.value

    def filled(title: str) -> Iterator[Row]:
        page = book[title]
        page.reset_dimensions()  # some programs store a wrong size
        rows = ((n, list(map(shown, row))) for n, row in enumerate(page.iter_rows(), 1))
        return (row for row in rows if any(cell != "" for cell in row[1]))

    def blocks(title: str) -> Iterator[Block]:
        rows = filled(title)
        while batch := dict(islice(rows, 2_000)):
            width = max(map(len, batch.values()))
            padded = [cells + [""] * (width - len(cells)) for cells in batch.values()]
            yield [pd.DataFrame(padded, list(batch), dtype=object)]

    book = _workbook(path.read_bytes())
    if not book.worksheets:
        book = _workbook(_as_ordinary(path))
    if not (titles := [page.title for page in book.worksheets]):
        raise _unread(path, "a workbook with no sheet of cells")
    titles = [find(sheet, titles, "sheet")] if sheet else titles
    heads = {title: head_of(filled(title)) for title in titles}
    fits = {title: fitness(head, keys) for title, head in heads.items()}
    best = max(titles, key=fits.__getitem__)
    rivals = [title for title in titles if fits[title][0] == fits[best][0] > 0]
    if len(rivals) > 1:
        raise InputError(
            f"{path} has tables in the sheets {rivals}. Keep only one, or give {option('sheet')}."
        )
    return from_grid(path, heads[best], partial(blocks, best), keys)


def _workbook(content: bytes) -> Any:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
        return openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)


def _as_ordinary(path: Path) -> bytes:
    """A Strict Open XML workbook differs only in the namespaces at the top of each of its parts."""
    strict = rb"purl\.oclc\.org/ooxml/(spreadsheetml|officeDocument)/"
    with (
        zipfile.ZipFile(path) as given,
        zipfile.ZipFile(made := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as copy,
    ):
        for name in given.namelist():
            with given.open(name) as part, copy.open(name, "w", force_zip64=True) as stream:
                stream.write(
                    re.sub(strict, rb"schemas.openxmlformats.org/\1/2006/", part.read(2**16))
                )
                shutil.copyfileobj(part, stream)
    return made.getvalue()


def _parquet(path: Path) -> Table:
    from pyarrow import dataset, parquet

    pa.array(pd.PeriodIndex([], freq="D"))  # pandas now tells Arrow of its periods and intervals
    if path.is_dir():
        parts = dataset.dataset(path, format="parquet", partitioning="hive")
        if not parts.files:
            raise InputError(f"{path} is a folder, but holds no Parquet files.")
        limit_columns(len(parts.schema))
        names, n_rows = parts.schema.names, parts.count_rows()
    else:
        about = parquet.read_metadata(path)
        limit_columns(about.num_columns)
        names, n_rows = about.schema.to_arrow_schema().names, about.num_rows

    def batches(chosen: list[str], size: int) -> Iterator[pa.RecordBatch]:
        if path.is_dir():
            yield from parts.to_batches(columns=chosen, batch_size=size)
            return
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield from file.iter_batches(size, columns=chosen)

    def pieces(wanted: Collection[str]) -> Iterator[pd.DataFrame]:
        chosen, done = [name for name in dict.fromkeys(names) if name in wanted], 0
        for batch in batches(chosen, max(1, CHUNK_CELLS // len(chosen))):
            batch = batch.cast(pa.schema(map(_without_views, batch.schema)))
            piece = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
            yield piece.set_axis(range(done + 1, done + 1 + len(piece)))
            done += len(piece)

    return Table(path, names, pieces, n_rows)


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


def _npz(path: Path, keys: set[str]) -> Table:
    """An array ``p`` of shape (members, rows, classes) becomes columns p[0,:,0], p[0,:,1], ..."""
    with zipfile.ZipFile(path) as archive:
        shapes = {n.removesuffix(".npy"): _shape(archive, n, path) for n in archive.namelist()}
    flat = {name: shape[0] for name, shape in shapes.items() if len(shape) == 1}
    n_rows = max([n for k, n in flat.items() if name_key(k) in keys] or flat.values(), default=0)
    places: dict[str, tuple[str, tuple[Any, ...]]] = {}
    for name, shape in shapes.items():
        if shape.count(n_rows) > 1:
            raise InputError(f"{path}: cannot tell which axis of {name} {shape} is the rows.")
        if n_rows in shape:
            axis = shape.index(n_rows)
            others = shape[:axis] + shape[axis + 1 :]
            limit_columns(len(places) + math.prod(others))
            for index in np.ndindex(others):
                place = ",".join(map(str, [*index[:axis], ":", *index[axis:]]))
                at = (*index[:axis], slice(None), *index[axis:])
                places[f"{name}[{place}]" if index else name] = name, at

    def pieces(wanted: Collection[str]) -> Iterator[pd.DataFrame]:
        chosen = {column: place for column, place in places.items() if column in wanted}
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in {name for name, _ in chosen.values()}}
        arrays = {n: np.char.decode(a) if a.dtype.kind == "S" else a for n, a in arrays.items()}
        cells = {column: arrays[name][at] for column, (name, at) in chosen.items()}
        yield pd.DataFrame(cells, index=range(1, n_rows + 1), copy=False)

    return Table(path, list(places), pieces, n_rows)


def _shape(archive: zipfile.ZipFile, name: str, path: Path) -> tuple[int, ...]:
    """An array's shape, from its header alone."""
    npy = np.lib.format
    with archive.open(name) as stream:
        is_first = npy.read_magic(stream) == (1, 0)
        read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, _, dtype = read(stream)
    if dtype.hasobject:
        raise InputError(
            f"{path} holds pickled objects, which fairens never loads. Save text with "
            f".astype(str), or as a list."
        )
    return shape
