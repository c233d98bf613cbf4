"""HAM10000, on a generated miniature."""

import shutil
from pathlib import Path

import miniatures
import numpy as np
import pandas as pd
import pytest

from fairens import InputError
from fairens.datasets import ham10000

METADATA = "HAM10000_metadata.csv"


@pytest.fixture
def folder(tmp_path):
    return miniatures.ham10000(tmp_path, lesions=56)


def test_each_image_gets_its_own_diagnosis_sex_and_age(folder, recwarn):
    dataset = ham10000.load(8, False, folder=folder)
    table, (red, green, _) = dataset.table, dataset.inputs[:, 0, 0].T
    assert np.array_equal((red / 40).round(), table["diagnosis"].cat.codes)
    assert set(table["diagnosis"][(red / 40).round() == 4]) == {"melanoma"}
    assert np.array_equal(green > 100, table["sex"] == "male")
    number = dataset.people.str.removeprefix("HAM_").astype(int)
    assert (table["age"] == "old").equals(number >= 28)  # 60 is old, and 0 is a known age
    assert "left out 3 of 78 images" in miniatures.said(recwarn)


def test_a_lesions_images_stay_on_one_side_of_the_split(folder):
    dataset = ham10000.load(8, False, folder=folder)
    assert dataset.people.duplicated().any()
    lesions = dataset.people.groupby(dataset.table["split"], observed=True).nunique()
    assert lesions.to_dict() == {"train": 28, "ham10000": 28}


@pytest.mark.parametrize(("name", "separator"), [("", ","), (".tab", "\t")])
def test_other_spellings_and_orders_of_the_table_give_the_same_data(folder, name, separator):
    expected = ham10000.load(8, False, folder=folder)
    rows = pd.read_csv(folder / METADATA)
    (folder / METADATA).unlink()
    rows[::-1].to_csv(folder / f"HAM10000_metadata{name}", sep=separator, index=False)
    dataset = ham10000.load(8, False, folder=folder)
    assert dataset.fingerprint == expected.fingerprint
    assert dataset.table.equals(expected.table)


@pytest.mark.parametrize(
    ("column", "value"),
    [("dx", "scc"), ("sex", "M"), ("age", "old"), ("lesion_id", ""), ("image_id", "ISIC_9999999")],
)
def test_a_bad_cell_is_named(folder, column, value):
    rows = pd.read_csv(folder / METADATA, dtype=str)
    rows.loc[3, column] = value
    rows.to_csv(folder / METADATA, index=False)
    with pytest.raises(InputError, match=f"row 5: column '{column}' needs .* not '{value}'"):
        ham10000.load(8, False, folder=folder)


@pytest.mark.parametrize(
    ("name", "said"), [(METADATA, "HAM10000_metadata"), ("HAM10000_images_part_2.zip", "ISIC_")]
)
def test_a_missing_file_is_named(folder, name, said):
    (folder / name).unlink()
    with pytest.raises(InputError, match=f"lacks .*{said}"):
        ham10000.load(8, False, folder=folder)


def test_the_publishers_one_archive_of_archives_is_to_be_unpacked(folder, tmp_path):
    whole = shutil.make_archive(tmp_path / "download" / "dataverse_files", "zip", folder)
    with pytest.raises(InputError, match=r"Unpack .*dataverse_files\.zip"):
        ham10000.load(8, False, folder=Path(whole).parent)


def test_a_missing_data_set_says_where_to_get_it():
    with pytest.raises(InputError, match=r"doi\.org/10\.7910/DVN/DBW86T"):
        ham10000.load(8, False)
