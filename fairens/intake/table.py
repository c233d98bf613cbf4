"""An opened table, and finding one in a grid of cells that may have a title and blank rows."""

import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairens.core.names import name_key
from fairens.errors import InputError, option, rows
from fairens.intake.columns import find, plain, texts

MOST_ROWS = 50_000_000
MOST_COLUMNS = 250_000
HEAD_ROWS = 60  # the header is among the first of these

Row = tuple[int, list[Any]]
Block = list[pd.DataFrame]  # consecutive rows, in one frame for each number of cells in a row


@dataclass(frozen=True)
class Table:
    """An opened table. ``pieces`` streams every column that has one of some names.

    A piece's ``attrs["decimal"]`` is the file's decimal mark, which `columns.numbers` consults.
    """

    path: Path
    columns: list[str]
    pieces: Callable[[Collection[str]], Iterable[pd.DataFrame]]
    n_rows: int = 0  # where the file says so without being read
    exceeds: Callable[[int], bool] = lambda _: False  # whether a quick count finds far more rows
    labels: Sequence[str] = ()  # the columns, with a name like pandas' for those that have none

    def chunks(self, names: Iterable[str] | None = None) -> Iterator[pd.DataFrame]:
        """The named columns, or all of them, a bounded number of rows at a time."""
        wanted, present = list(names or []), dict.fromkeys([*self.columns, *self.labels])
        is_empty = True
        with explained(self.path):
            for piece in self.pieces({find(name, present) for name in wanted} or {*self.columns}):
                if len(piece):
                    is_empty = False
                    yield select(piece, wanted) if wanted else piece
        if is_empty:
            raise InputError(f"{self.path} has a header but no rows.")

    def read(self, names: Iterable[str] | None = None, most: int = MOST_ROWS) -> pd.DataFrame:
        """The named columns, or all of them, unless there are more than ``most`` rows."""
        found: list[pd.DataFrame] = []
        stream, n_rows, is_counted = self.chunks(names), 0, False
        while max(n_rows, self.n_rows) <= most:
            if (chunk := next(stream, None)) is None:
                return pd.concat(found)
            found.append(chunk)
            n_rows += len(chunk)
            if n_rows > most / 20 and not is_counted:
                with explained(self.path):
                    if self.exceeds(most):
                        break
                is_counted = True
        raise InputError(
            f"{self.path} has more than {most:,} rows, the limit for a table of this width. Use a "
            f"random sample of them."
        )


def select(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Some columns, under the names as they are given. A repeated column must agree with itself."""
    found = {}
    for name in names:
        column = table[find(name, table.columns)]
        if isinstance(column, pd.DataFrame):
            twins = [twin for _, twin in column.items()]
            differs = np.any([(texts(t) != texts(twins[0])).to_numpy(bool) for t in twins], axis=0)
            if differs.any():
                raise InputError(
                    f"{len(twins)} columns are called {name!r}, and they differ in "
                    f"{rows(table.index, differs)}. Rename or remove one."
                )
            column = twins[0]
        found[name] = plain(column)
    chosen = pd.DataFrame(found, table.index, copy=False)
    chosen.attrs = table.attrs
    return chosen


def limit_columns(count: int) -> None:
    """Refuse too wide a table, as soon as its width is known. For use under `explained`."""
    if count > MOST_COLUMNS:
        raise ValueError(f"it has {count:,} columns, and the limit is {MOST_COLUMNS:,}.")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn the libraries' many errors about a damaged file into one message."""
    try:
        yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path} is not text in UTF-8. Save it so, or give {option('encoding')}."
        ) from error
    except (
        *(ValueError, LookupError, SyntaxError, OSError, EOFError, RuntimeError),
        *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, pa.ArrowException),
    ) as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from error


def head_of(every: Iterable[Row]) -> list[Row]:
    """The first rows that are not blank. Of a very wide table, only a few."""
    head, size = [], 0
    for number, cells in every:
        limit_columns(len(cells))
        if filled := _filled(cells):
            head.append((number, cells))
        if len(head) == HEAD_ROWS or (size := size + filled) > 50_000:
            break
    return head


def fitness(head: list[Row], keys: set[str]) -> tuple[int, int, int]:
    """How much some rows look like the table: names found, rows of equal width, that width."""
    widths = Counter(len(cells) for _, cells in head if len(cells) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    return max((_hits(cells, keys) for _, cells in head), default=0), count, width


def from_grid(
    path: Path,
    head: list[Row],
    blocks: Callable[[], Iterable[Block]],
    keys: set[str],
    separator: str = "",
) -> Table:
    """The table below the row of ``head`` that has most of the expected ``keys``."""
    if not head:
        raise InputError(f"{path} is empty.")
    fullest = max(_filled(cells) for _, cells in head)
    start, header = max(head, key=lambda row: (_hits(row[1], keys), _filled(row[1]) > fullest / 2))
    names = [str(cell).strip().lstrip("\ufeff") for cell in header]
    body = [cells for number, cells in head if number > start]
    if separator == "\t" and body and all(len(c) == len(names) + 1 and c[-1] for c in body):
        names.insert(0, "")  # R gives its row names no heading
    width, heading, taken = len(names), names, set(names)
    labels = [n or f"Unnamed: {i}{'.1' * (f'Unnamed: {i}' in taken)}" for i, n in enumerate(names)]
    needed = max(i for i, name in enumerate(names, 1) if name or i == 1) if separator else 0
    names = [
        n or (label if name_key(label) in keys else "")
        for n, label in zip(names, labels, strict=True)
    ]
    decimal = _decimal_mark(body, separator)

    def squared(part: pd.DataFrame, positions: list[int]) -> pd.DataFrame:
        keep = (part.index > start) & ~_is_blank(part)
        part = part if keep.all() else part[keep]
        faulty = ~_is_blank(part.iloc[:, width:]) | (part.shape[1] < needed)
        if faulty.any():
            row = part[faulty].iloc[0]
            raise InputError(
                f"{path}, row {row.name}: the header in row {start} has {width} columns, "
                f"but this row has {len(row)}. It starts with {str(row[0])[:40]!r}."
            )
        return part.reindex(columns=positions, fill_value="")

    def pieces(wanted: Collection[str]) -> Iterator[pd.DataFrame]:
        chosen = {i: name for i, name in enumerate(names) if name in wanted}
        chosen |= {i: label for i, label in enumerate(labels) if label in wanted}
        headings = [heading[i] for i in chosen]
        for block in blocks():
            parts = [squared(part, list(chosen)) for part in block]
            piece = pd.concat([part for part in parts if len(part)] or parts[:1]).sort_index()
            piece.columns, piece.attrs = list(chosen.values()), {"decimal": decimal}
            if _filled(headings) > 1 and (again := _spells(piece, headings)).any():
                raise InputError(
                    f"{path} has its header again in {rows(piece.index, again)}. Delete it."
                )
            yield piece

    return Table(path, names, pieces, labels=labels)


def _decimal_mark(body: list[list[Any]], separator: str) -> str:
    """The mark in those numbers that cannot be thousands. Semicolons go with decimal commas."""
    number = re.compile(r" *-?(?:0([.,])\d+|\d+([.,])(?!\d{3}\b)\d+) ?%? *")
    hits = (number.fullmatch(str(cell)) for cells in body for cell in cells)
    marks = Counter(hit[1] or hit[2] for hit in hits if hit)
    return "," if marks[","] + (separator == ";") > marks["."] else "."


def _spells(part: pd.DataFrame, cells: list[str]) -> np.ndarray:
    """Which rows consist of these cells."""
    alike = np.ones(len(part), dtype=bool)
    for (_, column), cell in zip(part.items(), cells, strict=True):
        alike &= np.asarray(pc.equal(pc.utf8_trim_whitespace(pa.array(texts(column))), cell))
        if not alike.any():
            break
    return alike


def _is_blank(part: pd.DataFrame) -> np.ndarray:
    return _spells(part, [""] * part.shape[1])


def _filled(cells: Iterable[Any]) -> int:
    return sum(bool(str(cell).strip()) for cell in cells)


def _hits(cells: list[Any], keys: set[str]) -> int:
    return len(keys.intersection(map(name_key, set(map(str, cells)))))
