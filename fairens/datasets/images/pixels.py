"""Preparing images, once, into an array in the cache."""

import hashlib
import io
import math
import os
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from numbers import Integral
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from tqdm import tqdm

from fairens import cache
from fairens.datasets.dataset import Dataset
from fairens.datasets.images.sources import Entry, read
from fairens.errors import InputError
from fairens.files import atomic
from fairens.paths import cache_dir

FORMAT = 1  # raise it whenever `decode` changes


def prepare(
    name: str,
    entries: Sequence[Entry],
    table: pd.DataFrame,
    size: int,
    grey: bool,
    people: pd.Series | None = None,
) -> Dataset:
    """Make the data set whose rows are these images, decoding them only the first time.

    The fingerprint is a checksum of the pixels, so it survives moving, copying and unpacking.
    To save reading the images again, it is noted under a stamp of their files' sizes and times.
    """
    if not isinstance(size, Integral) or size < 1:
        raise InputError(f"size is a whole number of pixels, not {size!r}.")
    shape = (len(entries), int(size), int(size), 1 if grey else 3)
    folder = cache_dir() / "images" / f"v{FORMAT}"
    pointer = folder / f"{_stamp(entries, shape)}.txt"
    if not _prepared(pointer, shape):
        with cache.room(folder, 0), cache.lock(pointer.with_suffix(".lock")) as is_locked:
            for leftover in folder.glob(f"{pointer.stem}*.partial") if is_locked else ():
                leftover.unlink()  # what a killed run was writing
            if not _prepared(pointer, shape):  # or another process did it while we waited
                _store(pointer, name, entries, shape)
    path = folder / f"{pointer.read_text()}.npy"
    return Dataset(name, path, table.reset_index(drop=True), path.stem, people)


def decode(content: bytes, size: int, grey: bool) -> np.ndarray:
    """Turn an image file into upright 8-bit pixels, squeezed (not cropped) into a square."""
    image: Image.Image = Image.open(io.BytesIO(content))
    image.draft(None, (2 * size, 2 * size))  # a large JPEG decodes far faster at a lower scale
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers, whose scale is unknown")
    if image.mode.startswith("I"):  # 16 bits, which Pillow would clip rather than scale
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    image = image.convert("L" if grey else "RGB").resize((size, size), Image.Resampling.LANCZOS)
    return np.asarray(image).reshape(size, size, -1)


def _stamp(entries: Sequence[Entry], shape: tuple[int, ...]) -> str:
    digest = hashlib.sha256(ascii(shape).encode())
    last = None
    for entry in entries:
        if entry.container != last:
            last, status = entry.container, entry.container.stat()
            facts = (str(last), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            digest.update(ascii(facts).encode())
        digest.update(ascii(entry.member).encode())
    return digest.hexdigest()


def _prepared(pointer: Path, shape: tuple[int, ...]) -> bool:
    try:
        return np.load(pointer.parent / f"{pointer.read_text()}.npy", mmap_mode="r").shape == shape
    except (OSError, ValueError, EOFError):
        return False


def _store(pointer: Path, name: str, entries: Sequence[Entry], shape: tuple[int, ...]) -> None:
    scratch = pointer.with_suffix(f".{uuid.uuid4().hex[:8]}.partial")
    with cache.room(pointer.parent, math.prod(shape)):
        try:
            fingerprint = _write(scratch, name, entries, shape)
            scratch.replace(pointer.parent / f"{fingerprint}.npy")
        finally:
            scratch.unlink(missing_ok=True)
        with atomic(pointer) as draft:
            draft.write_text(fingerprint)


def _write(path: Path, name: str, entries: Sequence[Entry], shape: tuple[int, ...]) -> str:
    """Write the array image by image, so that memory does not grow. Return its checksum."""
    decoded = _decode_all(entries, size=shape[1], grey=shape[3] == 1)
    bar = tqdm(decoded, f"Preparing {name}", len(entries), leave=False, disable=None)
    with path.open("w+b") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()
        for row, pixels in bar:
            file.seek(start + row * pixels.size)
            file.write(pixels.tobytes())
        file.seek(start)
        digest = hashlib.sha256(ascii(shape).encode())
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


def _decode_all(
    entries: Sequence[Entry], size: int, grey: bool
) -> Iterator[tuple[int, np.ndarray]]:
    def attempt(item: tuple[int, bytes]) -> np.ndarray | str:
        try:
            return decode(item[1], size, grey)
        except Image.UnidentifiedImageError:
            return f"{entries[item[0]]} (not an image)"
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            return f"{entries[item[0]]} ({error})"

    faults = []
    files = read(entries)
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        while batch := list(islice(files, 32)):
            # Threads repay their cost only on large files.
            each = pool.map if len(batch[0][1]) > 20_000 else map
            for (row, _), pixels in zip(batch, each(attempt, batch), strict=True):
                if isinstance(pixels, str):
                    faults.append(pixels)
                else:
                    yield row, pixels
    if faults:
        shown = "\n  ".join(faults[:20])
        raise InputError(f"{len(faults):,} of {len(entries):,} images cannot be read:\n  {shown}")
