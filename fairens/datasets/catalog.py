"""Which data sets there are, on what terms, and how to get those that do not ship with fairens."""

import os
import textwrap
from dataclasses import dataclass
from pathlib import Path

from fairens.datasets.download import FILES, fetch, is_whole
from fairens.errors import InputError, unknown
from fairens.paths import data_dir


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
    """Do ``fairens data download NAME``, and return the files."""
    if name not in LISTINGS:
        raise unknown("data set", name, LISTINGS)
    if LISTINGS[name].embedded:
        raise InputError(f"{name} ships with fairens, so there is nothing to download.")
    if name not in FILES:
        raise InputError(f"{name} has to be fetched by hand. {advice(name)}")
    return fetch(name)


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
