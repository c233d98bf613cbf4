"""CheXpert, on a generated miniature: the real files need a use agreement."""

import miniatures
import numpy as np
import pandas as pd
import pytest

from fairens import InputError
from fairens.datasets import chexpert


@pytest.fixture
def folder(tmp_path):
    return miniatures.chexpert(tmp_path, patients=20)


def edit_demographics(folder, change):
    path = folder / "CHEXPERT DEMO.xlsx"
    change(pd.read_excel(path)).to_excel(path, index=False)


def test_each_xray_gets_its_own_finding_and_its_patients_attributes(miniature, recwarn):
    dataset = chexpert.load(8, True)
    table = dataset.table
    assert np.array_equal(dataset.inputs[:, 0, 0, 0] > 128, table["no_finding"] == "no finding")
    assert table["no_finding"].cat.categories[1] == "no finding"

    people = pd.read_excel(miniature / "chexpert" / "CHEXPERT DEMO.xlsx")[::-1].head(200)
    people = people.loc[people.index.repeat(1 + np.arange(1, 201) % 3)].reset_index()
    assert 40 in set(people["AGE_AT_CXR"])
    assert (table["age"] == "old").equals(people["AGE_AT_CXR"] > 40)
    assert table["gender"].tolist() == people["GENDER"].str.lower().tolist()
    assert (table["race"] == "white").equals(people["PRIMARY_RACE"].str.startswith("White"))
    assert "left out 7 of 408 X-rays, from 4 patients" in miniatures.said(recwarn)

    patients = people["PATIENT"].groupby(table["split"], observed=True).nunique()
    assert patients.to_dict() == {"train": 125, "validation": 25, "fairness": 25, "chexpert": 25}


def test_the_publishers_batches_and_other_spellings_give_the_same_data(folder):
    expected = chexpert.load(8, True, folder=folder)
    (folder / "CHEXPERT DEMO.xlsx").rename(folder / "CHEXPERT_DEMO.xlsx")
    train = folder / "CheXpert-v1.0" / "train"
    batch = {}
    for path in train.rglob("*.jpg"):
        batch[f"CheXpert-v1.0 batch 2 (train 1)/{path.relative_to(train)}"] = path.read_bytes()
        path.unlink()
    miniatures.pack(folder / "CheXpert-v1.0 batch 2 (train 1).zip", batch)
    dataset = chexpert.load(8, True, folder=folder)
    assert dataset.fingerprint == expected.fingerprint
    pd.testing.assert_frame_equal(dataset.table, expected.table)


def test_a_blank_or_uncertain_no_finding_counts_as_a_finding(folder):
    for path in folder.rglob("*.csv"):
        labels = pd.read_csv(path)
        labels["No Finding"] = np.resize([np.nan, -1], len(labels))
        labels.to_csv(path, index=False)
    assert set(chexpert.load(8, True, folder=folder).table["no_finding"]) == {"finding"}


def test_xrays_lost_from_a_label_file_are_reported(folder, recwarn):
    path = folder / "train_visualCheXbert.csv"
    pd.read_csv(path)[:-2].to_csv(path, index=False)
    chexpert.load(8, True, folder=folder)
    assert "left out 2 X-rays that neither label file lists" in miniatures.said(recwarn)


def test_a_patient_absent_from_the_workbook_is_reported(folder, recwarn):
    edit_demographics(folder, lambda people: people[people["PATIENT"] != "patient00001"])
    chexpert.load(8, True, folder=folder)
    assert "from 5 patients" in miniatures.said(recwarn)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(columns="PRIMARY_RACE"), "DEMO.xlsx has no column 'PRIMARY_RACE'"),
        (lambda t: t.replace("Male", "M"), "column 'GENDER' needs .* not 'M'"),
        (lambda t: t.assign(AGE_AT_CXR="old"), "needs a number"),
        (lambda t: t.replace("patient00002", "patient00001"), "described differently"),
        (lambda t: t.assign(PRIMARY_RACE="Unknown"), "no X-ray has a patient"),
    ],
)
def test_a_fault_in_the_workbook_is_named(folder, change, message):
    edit_demographics(folder, change)
    with pytest.raises(InputError, match=message):
        chexpert.load(8, True, folder=folder)


@pytest.mark.parametrize("pattern", ["*.xlsx", "valid.csv", "train_*.csv", "patient00003/*/*.jpg"])
def test_a_missing_file_is_named(folder, pattern):
    (path := next(folder.rglob(pattern))).unlink()
    with pytest.raises(InputError, match=f"lacks 1 .*{path.name}"):
        chexpert.load(8, True, folder=folder)
