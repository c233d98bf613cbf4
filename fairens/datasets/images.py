"""Images: finding them wherever a publisher put them, and preparing them once into the cache.

They may lie in folders, zips, tars or Parquet files.
"""

import hashlib
import io
import math
import os
import tarfile
import uuid
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageOps
from tqdm import tqdm

from fairens import cache
from fairens.datasets.dataset import Dataset
from fairens.errors import InputError, listed
from fairens.files import atomic
from fairens.paths import cache_dir

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz")
_DAMAGE = (OSError, EOFError, zipfile.BadZipFile, tarfile.TarError, zlib.error, pa.ArrowException)

FORMAT = 1  # raise it whenever `decode` changes


class Entry(NamedTuple):
    """One file: ``container`` itself, or its ``member`` (a name, or a row of a Parquet file)."""

    container: Path
    member: str | int | None
    name: str
    size: int

    def __str__(self) -> str:
        return str(self.container) if self.member is None else f"{self.name} in {self.container}"

    @property
    def parts(self) -> list[str]:
        return _parts(self.name)


def scan(place: Path) -> list[Entry]:
    """List the files in a folder or an archive, and in any archive that the folder holds."""
    entries = []
    for path in _walk(place, set()):
        with naming_damage(path):
            name = path.relative_to(place.parent).as_posix()
            if not name.lower().endswith(_ARCHIVES):
                entries.append(Entry(path, None, name, path.stat().st_size))
                continue
            entries += [
                Entry(path, member, member, size)
                for member, size in _members(path)
                if not any(map(_is_litter, _parts(member)))
            ]
    return entries


def match(names: Iterable[str], entries: Sequence[Entry], place: Path) -> list[Entry]:
    """Find each name among the entries, however deep it lies: ``val/1.jpg`` in ``x/val/1.jpg``.

    The names all have as many parts. One may fit several files, if those are copies of each other.
    """
    wanted = ["/".join(_parts(name)) for name in names]
    copies, depth = defaultdict(list), wanted[0].count("/") + 1
    for entry in entries:
        copies["/".join(entry.parts[-depth:])].append(entry)
    if missing := [name for name in wanted if name not in copies]:
        nested = [entry for entry in entries if entry.name.lower().endswith(_ARCHIVES)]
        advice = f" Unpack {nested[0].container}: it holds other archives." if nested else ""
        raise InputError(
            f"{place} lacks {len(missing):,} of the {len(wanted):,} files that are needed: "
            f"{listed(missing, 4)}.{advice}"
        )
    _check_copies([(copies[name][0], copy) for name in wanted for copy in copies[name][1:]])
    return [copies[name][0] for name in wanted]


def read(entries: Sequence[Entry]) -> Iterator[tuple[int, bytes]]:
    """Yield each entry's position and content, passing through each container once."""
    wanted: dict[Path, dict] = defaultdict(lambda: defaultdict(list))
    for position, entry in enumerate(entries):
        wanted[entry.container][entry.member].append(position)
    for path, members in wanted.items():
        with naming_damage(path):
            for member, content in _contents(path, members):
                yield from ((position, content) for position in members[member])


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """Turn the many errors that a damaged file raises into one that names it."""
    try:
        yield
    except _DAMAGE as error:
        raise InputError(
            f"{path} cannot be read ({error}). If its download was cut short, fetch it again."
        ) from error


def _check_copies(pairs: list[tuple[Entry, Entry]]) -> None:
    """A packed file and a loose one are compared by size alone: the archive may be huge."""
    alike = [pair for pair in pairs if (pair[0].member is None) == (pair[1].member is None)]
    files = list({entry: None for pair in alike for entry in pair})
    sums = {files[position]: zlib.crc32(content) for position, content in read(files)}
    differing = [(a, b) for a, b in pairs if a.size != b.size]
    differing += [(a, b) for a, b in alike if sums[a] != sums[b]]
    if differing:
        first, second = differing[0]
        raise InputError(f"Two different files answer to one name: {first} and {second}.")


def _parts(name: str) -> list[str]:
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def _is_litter(name: str) -> bool:
    """Whether an operating system or a spreadsheet left this beside the user's files."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def _walk(path: Path, above: set[Path]) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in above:  # links are followed, but not in circles
        with naming_damage(path):
            names = sorted(name for name in os.listdir(path) if not _is_litter(name))
        above = above | {path.resolve()}
        for name in names:
            yield from _walk(path / name, above)


def _members(path: Path) -> list[tuple[str, int]]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return [(i.filename, i.file_size) for i in archive.infolist() if not i.is_dir()]
    with tarfile.open(path) as tar:
        return [(item.name, item.size) for item in tar if item.isfile()]


def _contents(path: Path, members: dict) -> Iterator[tuple[str | int | None, bytes]]:
    if None in members:
        yield None, path.read_bytes()
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            yield from ((member, archive.read(member)) for member in members)
    elif path.suffix.lower() == ".parquet":
        with pq.ParquetFile(path) as file:
            batches = file.iter_batches(256, columns=["image"])
            images = (image for batch in batches for image in batch["image"].to_pylist())
            for row, image in enumerate(images):
                if row in members:
                    yield row, (image or {}).get("bytes") or b""
    else:
        with tarfile.open(path) as tar:
            for item in tar:
                if item.name in members and (stream := tar.extractfile(item)):
                    yield item.name, stream.read()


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
    def pixels(file: tuple[int, bytes]) -> tuple[int, np.ndarray]:
        row, content = file
        try:
            return row, decode(content, size, grey)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"{entries[row]} cannot be read as an image: {error}") from error

    files = read(entries)
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        while batch := list(islice(files, 32)):
            # Threads repay their cost only on large files.
            yield from (pool.map if len(batch[0][1]) > 20_000 else map)(pixels, batch)
