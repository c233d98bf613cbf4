"""CSV and its kin. charset_normalizer names the encoding, and pyarrow parses every cell as text."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from charset_normalizer import from_bytes
from pyarrow import csv

from fairens.errors import InputError, note
from fairens.intake.table import MOST_COLUMNS, Block, Table, fitness, from_grid, head_of

BLOCK = 2**23  # characters that are parsed at a time
LONGEST_ROW = 2**24
ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]
_QUOTED = r'"(?:[^"]++|"")*+'  # a quoted cell, up to its closing quote


def open_text(path: Path, opener: Callable[[], IO[bytes]], keys: set[str], encoding: str) -> Table:
    """Open a text table, with the separator that best brings out the expected names."""
    encoding = encoding or _encoding(path, opener)

    def texts() -> Iterator[str]:
        with io.TextIOWrapper(opener(), encoding, newline="") as stream:
            yield from _whole_rows(stream, path)

    top = "".join(islice(io.StringIO(next(texts(), "\n")[: 2**20], newline=""), 500))
    heads = {separator: head_of(_parse(top, separator, 1)) for separator in ",;\t|"}
    separator = max(heads, key=lambda s: fitness(heads[s], keys))
    width = fitness(heads[separator], keys)[2]

    def blocks() -> Iterator[Block]:
        done = 0
        for text in texts():
            block = _parse(text, separator, width)
            n_rows = sum(map(len, block))
            if '"' in text and max(text.count("\n"), text.count("\r")) > n_rows:
                _refuse_open_quote(text, separator, width, done, path)
            yield [part.set_axis(part.index + done) for part in block]
            done += n_rows

    return from_grid(path, heads[separator], blocks, keys, separator)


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
        raise InputError(f"{path} is not text, or is in another encoding. Name it with --encoding.")
    if found.encoding == "cp1252":
        note(f"{path.name} was read as Windows-1252. If names look wrong, give --encoding.")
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
        if width > MOST_COLUMNS:
            raise ValueError(f"a row has {width:,} cells, and the limit is {MOST_COLUMNS:,}.")
        data, names = text.encode(), list(map(str, range(width)))
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=separator, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        return table.to_pandas(types_mapper=pd.ArrowDtype).set_axis(range(width), axis=1)

    usual = cells(text, width)
    taken = np.array([number for found in odd.values() for number in found], dtype=int)
    numbers = np.delete(np.arange(1, len(usual) + len(taken) + 1), taken - 1)
    others = [cells("\n".join(f.values()), n).set_axis(list(f)) for n, f in list(odd.items())]
    return [usual.set_axis(numbers), *others]


def _refuse_open_quote(text: str, separator: str, width: int, done: int, path: Path) -> None:
    """A quote that is never closed would take the rows below it into one cell."""
    for cell in re.finditer(rf'[{separator}\r\n] *{_QUOTED}("(?![^{separator}\r\n]))?', text):
        if not cell[1]:
            before = _parse(f"{text[: cell.start() + 1]}x", separator, width)
            raise InputError(f"{path}, row {done + sum(map(len, before))}: a stray quote.")
