"""Which data sets there are, on what terms, and how to get those that do not ship with fairens.

Each file that fairens can download is pinned by its checksum.
"""

import os
import sys
import tempfile
import textwrap
import zipfile
from dataclasses import dataclass
from pathlib import Path

from fairens.errors import InputError, note, unknown
from fairens.files import sha256
from fairens.paths import data_dir


@dataclass(frozen=True)
class File:
    """A file's place in the data folder, its address (or its zip's), and its checksum.

    ``lines`` is given for text files, so that a copy that was saved again can be told from one
    that was cut short.
    """

    name: str
    url: str
    sha256: str
    lines: int | None = None

    @property
    def path(self) -> Path:
        return data_dir() / self.name


_UCI = "https://archive.ics.uci.edu/static/public"
_FAIRFACE = (
    "https://huggingface.co/datasets/HuggingFaceM4/FairFace/resolve/"
    "54d573cdb8b5af490ba8da9da2799628f6e5c496/0.25"
)
_SHARDS = {
    "train-00000-of-00002-d405faba4f4b9b85.parquet": (
        "acebfc4a735050d0ee618b3c690ad91e1b11bcc25151f398f06990bc15e99d06"
    ),
    "train-00001-of-00002-dd3cb68164727418.parquet": (
        "e8ec1fb27f0745c166b218708bf4923811cd41d85cb998f09f8f624b0eb40326"
    ),
    "validation-00000-of-00001-951dbd63c8724ee1.parquet": (
        "d0cfac2888356b3d3fa3d837bc30961d8c860934e4c5df862e8cb87812bfa137"
    ),
}
_WINOBIAS = (
    "https://raw.githubusercontent.com/uclanlp/corefBias/"
    "0bce984dd081bbc10b0622f326727a024c607895/WinoBias/wino/data"
)
_SENTENCES = {
    "anti_stereotyped_type1.txt.dev": (
        "a4e0ebae344e78b56f657a42e8ae684b9db7747d177c5e7149c0907ebb7f3bf6"
    ),
    "anti_stereotyped_type1.txt.test": (
        "331db5bd74bfefebf146a60b67645152a4a1991570d2a56f57154103ac361dd2"
    ),
    "anti_stereotyped_type2.txt.dev": (
        "763ad829ad724f9a85ead689ba8ca69072020cb1238def6210f0fc6a47b97e59"
    ),
    "anti_stereotyped_type2.txt.test": (
        "336571ac1ea8c06cd2aba8e5dd2bd98e00acc0c48da3e4ec5ec7e54eb2633a8f"
    ),
    "female_occupations.txt": ("693bff12286c2c1d46c7d4d45a44a631574710c30b39c1a3001bb7bdebb44ed8"),
    "male_occupations.txt": ("6b82d88847b69d56d207a0c396e9830b031890de585e916e6b4e9bc50672657e"),
    "pro_stereotyped_type1.txt.dev": (
        "dd55a0d220fe4c0ceb63dd4648223fb4fe1a58d5ad95c116a002ad24b0e292a5"
    ),
    "pro_stereotyped_type1.txt.test": (
        "db7838907238a758eeb5779e48f38c013b892910d6fe864456c59f04245c6689"
    ),
    "pro_stereotyped_type2.txt.dev": (
        "8f0250de723cea9328e3eaf7169e07936f01aa5909ce7aa580db66eb803f4e86"
    ),
    "pro_stereotyped_type2.txt.test": (
        "ea1c1fd94fa612e3cc44d7fa3cc4cb76021bb63fdf94f9826f430051e9052438"
    ),
}

FILES = {
    "winobias": [
        File(f"winobias/{name}", f"{_WINOBIAS}/{name}", sha, 20 if "occupations" in name else 396)
        for name, sha in _SENTENCES.items()
    ],
    "fairface": [File(f"fairface/{n}", f"{_FAIRFACE}/{n}", sha) for n, sha in _SHARDS.items()],
    "cannabis": [
        File(
            "uci/drug_consumption.data",
            f"{_UCI}/373/drug+consumption+quantified.zip",
            "90b8cf500b07ad455baf9fe1dc519998c75a1df6d87f6bd7069176f0826ea8c1",
            lines=1_885,
        )
    ],
    "obesity": [
        File(
            "uci/ObesityDataSet_raw_and_data_sinthetic.csv",
            f"{_UCI}/544/estimation+of+obesity+levels+based+on+eating+habits+and+physical"
            "+condition.zip",
            "28b6991062855d3d15642e38b1aa9d1b32fb7abbb5abf5b096f1868cd706154b",
            lines=2_112,
        )
    ],
    "parkinsons": [
        File(
            "uci/parkinsons_updrs.data",
            f"{_UCI}/189/parkinsons+telemonitoring.zip",
            "f2c7d5025dec4e92e7feae367a5f7ccf58789a10ac6b54bdf15976c599f9dd39",
            lines=5_876,
        )
    ],
    "bar": [
        File(
            "lsac/bar_pass_prediction.csv",
            "https://storage.googleapis.com/lawschool_dataset/bar_pass_prediction.csv",
            "c9a1d27b932bd697641c1c848d7e965232910285307e2edeb01c71edaeef11a2",
            lines=22_408,
        )
    ],
}


def locate(name: str, part: str = "") -> Path:
    """A data set's checked file: its only one, or the one called ``part``. This never downloads."""
    [file] = [file for file in FILES[name] if part in ("", file.path.name)]
    advice = f"Run `fairens data download {name}`"
    if not file.path.is_file():
        raise InputError(
            f"The {name} data set is missing: there is no {file.path}. {advice}, or set "
            f"FAIRENS_DATA to the folder that holds {file.name}."
        )
    if not is_whole(file):
        raise InputError(f"{file.path} is cut short, or is another file. {advice} to replace it.")
    if sha256(file.path) != file.sha256:
        note(f"{file.name} has all its rows, but not the publisher's checksum.")
    return file.path


def is_whole(file: File) -> bool:
    """Whether the file is there, and either the publisher's or a text copy with every row."""
    if not file.path.is_file():
        return False
    if sha256(file.path) == file.sha256:
        return True
    if file.lines is None:
        return False
    lines = [line for line in file.path.read_bytes().splitlines() if line.strip()]
    return len(lines) == file.lines and lines[-1].count(b",") == lines[0].count(b",")


def _fetch_file(file: File) -> None:
    """Download beside the file's place, and move it there only once its checksum is right."""
    import pooch  # slow to import, and seldom needed

    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 16)
    try:
        file.path.parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(prefix=".partial-", dir=file.path.parent)
    except OSError as error:
        raise InputError(
            f"Cannot write to {file.path.parent} ({error.strerror}). Set FAIRENS_DATA to a "
            f"folder that you can write to."
        ) from error
    with folder as scratch:
        received = Path(scratch) / "download"
        try:
            downloader(file.url, str(received), None)
            if file.url.endswith(".zip"):
                with zipfile.ZipFile(received) as archive:
                    members = {Path(member).name: member for member in archive.namelist()}
                    content = archive.read(members[file.path.name])
                received.write_bytes(content)
            if (checksum := sha256(received)) != file.sha256:
                raise ValueError(f"its checksum is {checksum}, not {file.sha256}")
        except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(
                f"Could not download {file.path.name} from {file.url}: {error}. Try again, or "
                f"fetch it by hand and save it as {file.path}."
            ) from error
        received.replace(file.path)


@dataclass(frozen=True)
class Listing:
    """What a data set holds, its terms, and how to get it by hand into ``{folder}``."""

    content: str
    terms: str
    by_hand: str = ""
    embedded: bool = False


LISTINGS = {
    "adult": Listing("Census records (Becker and Kohavi)", "CC BY 4.0", embedded=True),
    "eigenfaces": Listing("A sample of FairFace, as 96 numbers a face", "CC BY 4.0", embedded=True),
    "fashion_mnist": Listing("T-shirts and shirts of FashionMNIST", "MIT", embedded=True),
    "fairface": Listing(
        "97,698 faces with perceived age, gender and race (Kärkkäinen and Joo)",
        "CC BY 4.0",
        "Or put fairface-img-margin025-trainval.zip and the two label files, from "
        "https://github.com/joojs/fairface, in {folder}.",
    ),
    "utkface": Listing(
        "23,708 faces with estimated age, gender and race (Zhang, Song and Qi)",
        "non-commercial research only",
        "Put the aligned and cropped faces from https://susanqq.github.io/UTKFace/ or "
        "https://www.kaggle.com/datasets/abhikjha/utk-face-cropped in {folder}, packed or not.",
    ),
    "chexpert": Listing(
        "Chest X-rays with findings and demographics (Irvin and others)",
        "Stanford's research use agreement",
        "Register through https://stanfordmlgroup.github.io/competitions/chexpert/, then put the "
        "images, train_visualCheXbert.csv, valid.csv and CHEXPERT DEMO.xlsx in {folder}.",
    ),
    "ham10000": Listing(
        "10,015 images of skin lesions, with diagnoses (Tschandl, Rosendahl and Kittler)",
        "CC BY-NC 4.0",
        "Put HAM10000_metadata and the two archives of images, from "
        "https://doi.org/10.7910/DVN/DBW86T, in {folder}, packed or not.",
    ),
    "winobias": Listing("3,168 sentences with a pronoun to resolve (Zhao and others)", "MIT"),
    "cannabis": Listing("A survey of drug use, 1,885 people (UCI 373)", "CC BY 4.0"),
    "obesity": Listing("Obesity levels, 2,111 partly synthetic rows (UCI 544)", "CC BY 4.0"),
    "parkinsons": Listing("5,875 voice recordings of 42 patients (UCI 189)", "CC BY 4.0"),
    "bar": Listing("Bar passage of 22,407 law students (Wightman)", "no licence statement found"),
}


def describe() -> str:
    """The text of ``fairens data list``."""
    lines = [f"Data sets are looked for in {data_dir()} (set FAIRENS_DATA to change it)."]
    for name, listing in LISTINGS.items():
        state = status(name)
        lines += ["", f"{name}: {state}", f"  {listing.content}. Terms: {listing.terms}."]
        if state not in ("embedded", "present"):
            lines.append(textwrap.indent(_wrapped(advice(name)), "  "))
    return "\n".join(lines)


def status(name: str) -> str:
    """One of "embedded", "present", "incomplete" and "missing".

    Files that fairens downloads are checked here. Those placed by hand are checked on loading.
    """
    if LISTINGS[name].embedded:
        return "embedded"
    files = FILES.get(name, [])
    if files and all(map(is_whole, files)):
        return "present"
    if LISTINGS[name].by_hand and _contents(_place(name)) - {file.path for file in files}:
        return "present"
    return "incomplete" if any(file.path.exists() for file in files) else "missing"


def advice(name: str) -> str:
    """How to get a data set."""
    command = f"Run `fairens data download {name}`. " if name in FILES else ""
    return (command + LISTINGS[name].by_hand.format(folder=data_dir() / name)).strip()


def download(name: str) -> list[Path]:
    """Download whichever of a data set's files are missing or damaged. Return all their paths."""
    if name not in LISTINGS:
        raise unknown("data set", name, LISTINGS)
    if LISTINGS[name].embedded:
        raise InputError(f"{name} ships with fairens, so there is nothing to download.")
    if name not in FILES:
        raise InputError(f"{name} has to be fetched by hand. {advice(name)}")
    for file in FILES[name]:
        if not is_whole(file):
            _fetch_file(file)
    return [file.path for file in FILES[name]]


def require(name: str, place: Path | str | None = None) -> Path:
    """The folder or archive that holds an image data set, or an error that says how to get it."""
    path = Path(place).expanduser().resolve() if place else _place(name)
    if not _contents(path):
        raise InputError(
            f"The {name} data set is missing: there is nothing in {path}. {advice(name)} If it "
            f"is somewhere else, set FAIRENS_DATA."
        )
    return path


def _place(name: str) -> Path:
    """``name`` in the data folder, or failing that a variant such as ``UTKFace.tar.gz``."""
    folder = data_dir() / name
    variants = (p for p in sorted(_contents(data_dir())) if p.name.casefold().startswith(name))
    return folder if _contents(folder) else next(variants, folder)


def _contents(path: Path) -> set[Path]:
    if not path.is_dir():
        return {path} if path.is_file() else set()
    return {path / name for name in os.listdir(path) if not name.startswith(".")}


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 96, break_long_words=False, break_on_hyphens=False)
