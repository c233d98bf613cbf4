"""Finding, decoding, caching and splitting images, whatever the data set."""

import io
import os
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from miniatures import pack, picture, write
from PIL import Image

from fairens import InputError
from fairens.datasets import images
from fairens.datasets.images import match, scan
from fairens.datasets.labels import random_split

SHADES = {"a/1.png": 10, "a/2.png": 20, "b/1.png": 30}
FILES = {name: picture(shade, kind="PNG") for name, shade in SHADES.items()}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRENS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "pictures", FILES)
    return tmp_path / "pictures"


@pytest.fixture
def decoded(monkeypatch):
    """The images decoded so far."""
    seen, decode = [], images.decode
    monkeypatch.setattr(images, "decode", lambda *given: seen.append(given) or decode(*given))
    return seen


def prepare(place, names=tuple(SHADES), size=4, grey=True):
    table = pd.DataFrame({"file": names})
    return images.prepare("test", match(names, scan(place), place), table, size, grey)


def shades(dataset):
    return dataset.inputs[:, 0, 0, 0].tolist()


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def test_every_container_gives_the_same_rows_and_fingerprint(folder, tmp_path):
    litter = {"__MACOSX/top/a/._1.png": b"x", "top/.DS_Store": b"x"}
    pack(tmp_path / "p.zip", {f"top/{name}": FILES[name] for name in reversed(FILES)} | litter)
    pack(tmp_path / "windows.zip", {name.replace("/", "\\"): c for name, c in FILES.items()})
    with tarfile.open(tmp_path / "p.tar.gz", "w:gz") as tar:
        tar.add(folder, ".")
    both = shutil.copytree(folder, tmp_path / "both")
    pack(both / "p.zip", FILES)
    (both / "loop").symlink_to(both)

    places = [folder, both, *(tmp_path / name for name in ("p.zip", "windows.zip", "p.tar.gz"))]
    datasets = [prepare(place) for place in places]
    assert [shades(dataset) for dataset in datasets] == [[10, 20, 30]] * 5
    assert len({dataset.fingerprint for dataset in datasets}) == 1


def test_images_are_decoded_once_even_by_callers_that_race(folder, decoded):
    with ThreadPoolExecutor(4) as pool:
        datasets = list(pool.map(prepare, [folder] * 4))
    assert [shades(dataset) for dataset in datasets] == [[10, 20, 30]] * 4
    assert len(decoded) == 3
    assert isinstance(datasets[0].inputs, np.memmap)


def test_the_fingerprint_follows_the_pixels_and_not_the_times(folder):
    first = prepare(folder).fingerprint
    os.utime(folder / "a/1.png", (0, 0))
    assert prepare(folder).fingerprint == first
    write(folder, {"a/1.png": picture(11, kind="PNG")})
    others = [prepare(folder), prepare(folder, size=5), prepare(folder, grey=False)]
    assert shades(others[0]) == [11, 20, 30]
    assert len({first, *(dataset.fingerprint for dataset in others)}) == 4


def test_a_damaged_array_is_prepared_again(folder):
    path = prepare(folder).path
    path.write_bytes(path.read_bytes()[:-5])
    assert shades(prepare(folder)) == [10, 20, 30]


@pytest.mark.parametrize("content", [b"", picture(30, size=(200, 200))[:-300]], ids=["no", "half"])
def test_an_unreadable_image_is_named_and_nothing_is_cached(folder, cache, content):
    write(folder, {"b/1.png": content})
    with pytest.raises(InputError, match=r"b/1\.png cannot be read as an image"):
        prepare(folder)
    assert {path.suffix for path in cache.rglob("*.*")} <= {".lock"}


@pytest.mark.parametrize("name", ["cut.zip", "cut.tar.gz"])
def test_an_archive_that_was_cut_short_is_named(folder, tmp_path, name):
    kind = "zip" if name.endswith("zip") else "gztar"
    shutil.make_archive(tmp_path / "cut", kind, folder)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-120])
    with pytest.raises(InputError, match=f"{name} cannot be read.*cut short"):
        prepare(tmp_path / name)


def test_missing_files_are_named(folder):
    with pytest.raises(InputError, match=r"lacks 1 of the 2 files.*'c/1\.png'"):
        prepare(folder, ["a/1.png", "c/1.png"])


def test_a_name_that_fits_two_images_of_one_size_is_refused(tmp_path):
    write(tmp_path, {"a/1.bmp": picture(1, kind="BMP"), "b/1.bmp": picture(2, kind="BMP")})
    with pytest.raises(InputError, match=r"Two different files.*a/1\.bmp and .*b/1\.bmp"):
        prepare(tmp_path, ["1.bmp"])


def test_large_files_keep_their_rows_when_decoded_in_threads(tmp_path):
    files = {f"{shade}.bmp": picture(shade, (160, 160), "BMP") for shade in range(40)}
    write(tmp_path / "large", files)
    assert shades(prepare(tmp_path / "large", list(files))) == list(range(40))


def test_an_image_decodes_alike_however_it_was_saved():
    values = np.arange(0, 256, 16, dtype=np.uint8).reshape(4, 4)
    image, turned = Image.fromarray(values), Image.Exif()
    turned[0x0112] = 6  # "rotate a quarter turn clockwise to view"
    copies = [
        *(saved(image.convert(mode), "PNG") for mode in ("L", "LA", "P", "RGB", "RGBA")),
        saved(image.convert("CMYK"), "TIFF"),
        saved(Image.fromarray(values.astype(np.uint16) * 257), "PNG"),
        saved(Image.fromarray(np.rot90(values)), "PNG", exif=turned),
    ]
    for content in copies:
        assert np.array_equal(images.decode(content, 4, True), values[..., None])
        assert np.array_equal(images.decode(content, 4, False), np.dstack([values] * 3))


@given(st.lists(st.integers(0, 40), min_size=1, max_size=80), st.randoms())
def test_a_split_keeps_units_whole_and_ignores_row_order(units, random):
    splits = random_split(units, ["test", "validation"])
    assigned = dict(zip(units, splits, strict=True))
    assert [assigned[unit] for unit in units] == list(splits)
    assert abs(list(assigned.values()).count("test") - len(assigned) / 8) < 1
    shuffled = random.sample(units, len(units))
    assert list(random_split(shuffled, ["test", "validation"])) == [assigned[u] for u in shuffled]


def test_the_split_never_changes_because_cached_members_depend_on_it():
    # RandomState(0).permutation(8) is 6 2 1 7 3 0 5 4.
    assert "".join(s[0] for s in random_split(range(8), ["validation", "fairness"])) == "ttfttvtt"
