"""HAM10000 (Tschandl, Rosendahl and Kittler, 2018): skin lesions, with seven diagnoses."""

from pathlib import Path

import pandas as pd

from fairens.datasets import catalog, images
from fairens.datasets.dataset import Dataset, binary
from fairens.datasets.images import match, scan
from fairens.datasets.labels import check_values, random_split, read_labels
from fairens.errors import InputError, listed, note

DIAGNOSES = {
    "akiec": "actinic keratosis",
    "bcc": "basal cell carcinoma",
    "bkl": "benign keratosis",
    "df": "dermatofibroma",
    "mel": "melanoma",
    "nv": "mole",
    "vasc": "vascular lesion",
}
_METADATA = "HAM10000_metadata"


def load(size: int, grey: bool, old_from: int = 60, *, folder: Path | str | None = None) -> Dataset:
    """Prepare HAM10000, with each image's ``diagnosis``, ``sex`` and ``age``.

    A lesion may have several images, so lesions are its ``people``. Half of them are for training,
    and half are the test set "ham10000". Images whose sex or age is unknown are left out.
    """
    place = catalog.require("ham10000", folder)
    entries = scan(place)
    tables = [e._replace(name=_METADATA) for e in entries if Path(e.name).stem == _METADATA]
    [source] = match([_METADATA], tables, place)
    rows = read_labels(source, ["lesion_id", "image_id", "dx", "sex", "age"])
    age = pd.to_numeric(rows["age"], errors="coerce")
    for column, valid, expected in [
        ("lesion_id", rows["lesion_id"] != "", "a lesion's name"),
        ("image_id", ~rows["image_id"].duplicated(), "an image not listed above"),
        ("dx", rows["dx"].isin(DIAGNOSES), f"one of {listed(DIAGNOSES, 7)}"),
        ("sex", rows["sex"].isin(["female", "male", "unknown"]), "'female', 'male' or 'unknown'"),
        ("age", (age >= 0) | (rows["age"] == ""), "a number of years, or a blank"),
    ]:
        check_values(rows[column], valid, expected, source)

    known = rows.assign(age=age).query("sex != 'unknown' and age >= 0").sort_values("image_id")
    if known.empty:
        raise InputError(f"{source}: no image has a known sex and age.")
    if len(known) < len(rows):
        note(
            f"HAM10000: left out {len(rows) - len(known):,} of {len(rows):,} images, whose "
            "patient's sex or age is unknown."
        )
    lesions = known["lesion_id"].reset_index(drop=True)
    table = pd.DataFrame(
        {
            "diagnosis": pd.Categorical(known["dx"].map(DIAGNOSES), list(DIAGNOSES.values())),
            "sex": binary(known["sex"] == "male", "female", "male"),
            "age": binary(known["age"] >= old_from, "young", "old"),
            "split": pd.Categorical(random_split(lesions, ["ham10000"] * 4)),
        }
    )
    files = match(known["image_id"] + ".jpg", entries, place)
    return images.prepare("ham10000", files, table, size, grey, lesions)
