"""CSV and its kin. charset_normalizer names the encoding, and pyarrow parses every cell as text."""

import csv
import io
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from charset_normalizer import from_bytes
from pandas.arrays import ArrowExtensionArray
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from fairens.errors import InputError, note, option
from fairens.intake.table import Block, Table, fitness, from_grid, head_of, limit_columns

BLOCK = 2**23  # characters that are parsed at a time
LONGEST_ROW = 2**24
ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]
_LINE_END = r"\r\n?|\n"
_QUOTED = r'"(?:[^"]++|"")*+'  # a quoted cell, up to its closing quote


def open_text(path: Path, opener: Callable[[], IO[bytes]], keys: set[str], encoding: str) -> Table:
    """Open a text table, with the separator that best brings out the expected names."""
    encoding = encoding or _encoding(path, opener)

    def texts() -> Iterator[str]:
        with io.TextIOWrapper(opener(), encoding, newline="") as stream:
            yield from _whole_rows(stream, path)

    top = next(texts(), "\n")
    heads = {separator: head_of(enumerate(_split(top, separator), 1)) for separator in ",;\t|"}
    separator = max(heads, key=lambda s: fitness(heads[s], keys))
    width = fitness(heads[separator], keys)[2]

    def blocks() -> Iterator[Block]:
        done = 0
        for text in texts():
            block = _parse(text, separator, width)
            n_rows = sum(map(len, block))
            if '"' in text and (text.count('"') % 2 or _count_lines(text) > n_rows):
                mended = _without_stray_quotes(text, separator, width, done, path)
                block = block if mended == text else _parse(mended, separator, width)
                n_rows = sum(map(len, block))
            yield [part.set_axis(part.index + done) for part in block]
            done += n_rows

    def exceeds(most: int) -> bool:
        """Counting lines is far quicker than reading them. The top shows how many make a row."""
        lines_a_row = top.encode(encoding).count(b"\n") / len(next(table.chunks()))
        with opener() as stream:
            counts = (part.count(b"\n") for part in iter(partial(stream.read, 2**20), b""))
            return any(lines > 1.2 * most * lines_a_row for lines in accumulate(counts))

    table = from_grid(path, heads[separator], blocks, keys, separator)
    return replace(table, exceeds=exceeds)


def _count_lines(text: str) -> int:
    return max(text.count("\n"), text.count("\r")) + (text[-1] not in "\r\n")


def _split(text: str, separator: str) -> Iterator[list[str]]:
    """Rows one by one, for a look at a few of them."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * LONGEST_ROW))
    lines = (line[0] for line in re.finditer(rf"[^\r\n]*+({_LINE_END})|.+", text))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _encoding(path: Path, opener: Callable[[], IO[bytes]]) -> str:
    with opener() as stream:
        # A file may be larger than memory. Its start and its first piece beyond ASCII stand for it.
        start = piece = stream.read(2**20)
        while piece.isascii() and re.search(b"[\r\n]", piece):
            piece = stream.read(2**20)
        sample = bytearray(start if piece is start else start + piece)
        while not sample[-4:].isascii() and len(sample) < 2**22 and (more := stream.read(4)):
            sample += more  # so that it does not end within a character
    # A table is no prose, so it is judged by how its header begins, and never found too messy.
    found = from_bytes(
        bytes(sample),
        steps=1,
        chunk_size=32,
        threshold=np.inf,
        cp_isolation=ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if found is None:
        raise UnicodeError
    if found.encoding == "cp1252":
        note(
            f"{path.name} was read as Windows-1252. If names look wrong, give {option('encoding')}."
        )
    return found.encoding


def _whole_rows(stream: IO[str], path: Path) -> Iterator[str]:
    """The text in blocks, each of which stops at the end of a line, and not between quotes."""
    while start := stream.read(BLOCK):
        rest, is_open = io.StringIO(newline=""), '"' in start and start.count('"') % 2
        while rest.tell() < LONGEST_ROW and (line := stream.readline(LONGEST_ROW)):
            if len(line) == LONGEST_ROW:
                raise InputError(
                    f"{path} has a line of over {LONGEST_ROW:,} characters, the limit."
                )
            rest.write(line)
            if not (is_open := is_open ^ line.count('"') % 2):
                break
        yield (start + rest.getvalue()).lstrip("\ufeff") or "\n"


def _parse(text: str, separator: str, width: int) -> Block:
    """Rows numbered from 1. Those that lack the usual ``width`` come in frames of their own."""
    if " " in text and (f"{separator} " in text or "\n " in text):
        padded = rf'([{separator}\r\n])(?: *({_QUOTED}")| +)'
        text = re.sub(padded, r"\1\2", f"\n{text}")[1:] or "\n"
    odd: dict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: Any) -> str:
        odd[row.actual_columns][row.number] = row.text
        return "skip"

    def cells(text: str, width: int) -> pd.DataFrame:
        limit_columns(width)
        data, names = text.encode(), list(map(str, range(width)))
        table = read_csv(
            pa.py_buffer(data),
            ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            ParseOptions(
                delimiter=separator, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        return pd.DataFrame(dict(enumerate(map(ArrowExtensionArray, table.columns))), copy=False)

    usual = cells(text, width)
    taken = np.array([number for found in odd.values() for number in found], dtype=int)
    numbers = np.delete(np.arange(1, len(usual) + len(taken) + 1), taken - 1)
    others = [cells("\n".join(f.values()), n).set_axis(list(f)) for n, f in list(odd.items())]
    return [usual.set_axis(numbers), *others]


def _without_stray_quotes(text: str, separator: str, width: int, done: int, path: Path) -> str:
    """A stray quote would take the rows below it into one cell, up to the next quote or the end.

    It is kept as text if it is a ditto mark, or if the lines that it takes are plainly rows.
    """
    inside, lines = f"[^{separator}\r\n]", re.split(_LINE_END, text)
    quoted = re.compile(rf'(?<!{inside})(?=( *"{inside}*)) *{_QUOTED}(" *(?!{inside}))?')
    starts = [0, *(end.end() for end in re.finditer(_LINE_END, text))]
    parts, copied, at, row = [], 0, 0, done + 1
    doubts: dict[str, int] = {}  # each with the first row that raised it
    while cell := quoted.search(text, at):
        at, own, is_closed = cell.end(), cell[1].strip(), cell[2]
        first, last = bisect(starts, cell.start()) - 1, bisect(starts, at) - 1
        if first == last and (is_closed or at < len(text)):
            continue
        if not is_closed and own != '"':
            raise InputError(f"{path}, row {row + first}: a stray quote. Delete it.")
        share, is_plain = (
            _likeness(lines[first : last + 1], separator, width) if is_closed else (1, True)
        )
        if share == 1 and is_plain:
            doubts.setdefault("a stray quote was read as text, as was any below.", row + first)
            parts += [text[copied : cell.start()], '"' + own.replace('"', '""') + '"']
            at = copied = cell.start() + len(cell[1])
            continue
        if share > 0.75:
            doubts.setdefault(
                "a cell holds lines like rows. If they are, delete the quotes.", row + first
            )
        row -= last - first
    for doubt, number in doubts.items():
        note(f"{path.name}, row {number}: {doubt}")
    return "".join([*parts, text[copied:]])


def _likeness(lines: list[str], separator: str, width: int) -> tuple[float, bool]:
    """The share of lines that are as wide as a row, and whether that can hardly be chance."""
    whole = rf'(?<![^{separator}])"[^"]+"(?![^{separator}])'
    cut = [
        re.sub(whole, "x", line).split(separator) for line in lines if line.strip(f" {separator}")
    ]
    kinds = [tuple(re.fullmatch(r" *-?[\d.,]*\d *", c) is None for c in cells) for cells in cut]
    share = sum(len(cells) == width > 1 for cells in cut) / len(cut)
    return share, len(cut) > 3 or (len(set(kinds)) == 1 and not all(kinds[0]))
