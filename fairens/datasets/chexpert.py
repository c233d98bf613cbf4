"""CheXpert (Irvin and others, 2019): chest X-rays, with visualCheXbert labels and demographics.

Untried on the real files, which need a use agreement: it has only met a generated miniature.
"""

from pathlib import Path

import pandas as pd

from fairens.datasets import catalog, images
from fairens.datasets.dataset import Dataset, binary
from fairens.datasets.images import Entry, match, scan
from fairens.datasets.labels import attributes, check_values, random_split, read_labels
from fairens.errors import InputError, listed, note

_WHITE = ["White", "White or Caucasian", "White, Hispanic", "White, non-Hispanic"]
_UNKNOWN_RACE = ["", "Unknown", "Race and Ethnicity Unknown", "Patient Refused"]


def load(size: int, grey: bool, old_from: int = 41, *, folder: Path | str | None = None) -> Dataset:
    """Prepare CheXpert. The target is ``no_finding``, and old means over 40 by default.

    An eighth of the patients each go to "validation", "fairness" and the test set "chexpert".
    As in the paper, patients whose age, gender or race is unknown are left out.
    """
    place = catalog.require("chexpert", folder)
    entries = scan(place)
    tables = [_find(name, entries, place) for name in ("train_visualCheXbert.csv", "valid.csv")]
    xrays = pd.concat(map(_read_xrays, tables)).sort_values("file")
    if len(repeated := xrays["file"][xrays["file"].duplicated()]):
        raise InputError(f"CheXpert's label files list {repeated.iloc[0]!r} more than once.")
    present = {"/".join(entry.parts[-3:]) for entry in entries if entry.name.endswith(".jpg")}
    if unlabelled := sorted(present - set(xrays["file"])):
        note(
            f"CheXpert: left out {len(unlabelled):,} X-rays that neither label file lists: "
            f"{listed(unlabelled, 3)}."
        )
    patients = _read_patients(_find("CHEXPERT DEMO.xlsx", entries, place))

    known = xrays.merge(patients, on="patient")
    if known.empty:
        raise InputError(f"{place}: no X-ray has a patient whose age, gender and race are known.")
    if len(known) < len(xrays):
        note(
            f"CheXpert: left out {len(xrays) - len(known):,} of {len(xrays):,} X-rays, from "
            f"{xrays['patient'].nunique() - known['patient'].nunique():,} patients whose age, "
            f"gender or race is unknown."
        )
    table = attributes(known["age"] >= old_from, known["male"], known["white"])
    table["no_finding"] = binary(known["no_finding"], "finding", "no finding")
    held_out = ["chexpert", "validation", "fairness"]
    table["split"] = pd.Categorical(random_split(known["patient"], held_out))
    files = match(known["file"], entries, place)
    return images.prepare("chexpert", files, table, size, grey, known["patient"])


def _find(name: str, entries: list[Entry], place: Path) -> Entry:
    """Find a table. Copies differ in their capitals, and in spaces for underscores."""
    spelling = name.casefold().replace(" ", "_")
    copies = [e._replace(name=name) for e in entries if _spelling(e) == spelling]
    return match([name], copies, place)[0]


def _spelling(entry: Entry) -> str:
    return entry.parts[-1].casefold().replace(" ", "_")


def _read_xrays(source: Entry) -> pd.DataFrame:
    labels = read_labels(source, ["Path", "No Finding"])
    # Only the path's end is kept, because the publisher's batches rename the folders above it.
    xrays = labels["Path"].str.extract(r"(?P<file>(?P<patient>patient\d+)/study\d+/[^/]+)$")
    check_values(labels["Path"], xrays["file"].notna(), "'…/patientN/studyN/view.jpg'", source)
    finding = pd.to_numeric(labels["No Finding"].replace("", "0"), errors="coerce")
    check_values(labels["No Finding"], finding.isin([1, 0, -1]), "1, 0, -1 or a blank", source)
    return xrays.assign(no_finding=finding == 1)


def _read_patients(source: Entry) -> pd.DataFrame:
    """One row for each patient whose three attributes are all known."""
    rows = read_labels(source, ["PATIENT", "GENDER", "AGE_AT_CXR", "PRIMARY_RACE"])
    age = pd.to_numeric(rows["AGE_AT_CXR"], errors="coerce")
    check_values(rows["AGE_AT_CXR"], age.notna() | (rows["AGE_AT_CXR"] == ""), "a number", source)
    valid = rows["GENDER"].isin(["Female", "Male", "Unknown", ""])
    check_values(rows["GENDER"], valid, "'Female', 'Male', 'Unknown' or a blank", source)
    clash = rows["PATIENT"].duplicated() & ~rows.duplicated()
    check_values(rows["PATIENT"], ~clash, "a patient not described differently above", source)
    patients = pd.DataFrame(
        {
            "patient": rows["PATIENT"],
            "age": age,
            "male": rows["GENDER"] == "Male",
            "white": rows["PRIMARY_RACE"].isin(_WHITE),
        }
    )
    known = rows["GENDER"].isin(["Female", "Male"]) & ~rows["PRIMARY_RACE"].isin(_UNKNOWN_RACE)
    return patients[known & age.notna()].drop_duplicates()
