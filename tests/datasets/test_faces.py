"""FairFace and UTKFace, on miniatures and, where they are present, on the real files."""

import io
import zipfile

import miniatures
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from PIL import Image

from fairens import InputError
from fairens.datasets import fairface, utkface


def assert_labels_follow_pixels(dataset):
    codes = [dataset.table[name].cat.codes for name in ("age", "gender", "race")]
    assert np.array_equal(dataset.inputs[:, 0, 0] > 128, np.column_stack(codes))


@pytest.fixture
def folder(tmp_path):
    return miniatures.fairface(tmp_path / "fairface", train=32, val=8)


def edit_labels(folder, change, **options):
    path = folder / "fairface_label_train.csv"
    change(pd.read_csv(path)).to_csv(path, index=False, **options)


def test_fairface_has_the_papers_splits_and_attributes(miniature):
    dataset = fairface.load(8, False)
    assert_labels_follow_pixels(dataset)
    table = dataset.table
    sizes = {"train": 192, "validation": 32, "fairness": 32, "fairface": 96}
    assert table["split"].value_counts().to_dict() == sizes
    assert [table[name].cat.categories[1] for name in table.columns[:3]] == ["old", "male", "white"]
    assert list(table["age_band"].cat.categories) == miniatures.AGES


def test_old_starts_where_it_is_asked_to(miniature):
    table = fairface.load(8, False, old_from=40).table
    assert set(table["age_band"][table["age"] == "old"]) == set(miniatures.AGES[5:])
    with pytest.raises(InputError, match=r"bands.*not 35"):
        fairface.load(8, False, old_from=35)


@pytest.mark.parametrize("layout", ["unpacked", "parquet", "one zip", "shuffled", "both margins"])
def test_every_layout_of_fairface_gives_the_same_data(folder, tmp_path, layout):
    expected = fairface.load(8, False, folder=folder)
    if layout == "shuffled":
        edit_labels(folder, lambda t: t.sample(frac=1, random_state=0), encoding="utf-8-sig")
    elif layout == "both margins":
        wide = {"train/1.jpg": miniatures.picture(0, (48, 48))}
        miniatures.pack(folder / "fairface-img-margin125-trainval.zip", wide)
    elif layout == "one zip":
        loose = miniatures.fairface(tmp_path / "loose", "unpacked", train=32, val=8)
        files = {f"x/{p.relative_to(loose)}": p.read_bytes() for p in loose.rglob("*.*")}
        miniatures.pack(folder := tmp_path / "archive.zip", files)
    else:
        folder = miniatures.fairface(tmp_path / layout, layout, train=32, val=8)
    dataset = fairface.load(8, False, folder=folder)
    assert dataset.fingerprint == expected.fingerprint
    pd.testing.assert_frame_equal(dataset.table, expected.table)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(columns="race"), r"label_train\.csv has no column 'race'"),
        (lambda t: t.replace("10-19", "Oct-19"), "column 'age' needs .* not 'Oct-19'"),
        (lambda t: t.assign(race=t["race"].mask(t.index == 4)), "row 6: column 'race'.* not ''"),
        (lambda t: t.replace("train/2.jpg", "train/1.jpg"), "row 3: .* a name of its own"),
        (lambda t: t.replace("train/2.jpg", "train/99.jpg"), r"lacks 1 .*'train/99\.jpg'"),
        (lambda t: t.head(30), r"no row for 2 of the images, such as 'train/31\.jpg'"),
    ],
)
def test_a_fault_in_the_label_file_is_named(folder, change, message):
    edit_labels(folder, change)
    with pytest.raises(InputError, match=message):
        fairface.load(8, True, folder=folder)


def test_a_missing_label_file_is_named(folder):
    (folder / "fairface_label_val.csv").unlink()
    with pytest.raises(InputError, match=r"fairface_label_val\.csv"):
        fairface.load(8, True, folder=folder)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "1 of the 2 Parquet files.*fairens data download fairface"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "00001-of.* cannot be read"),
        (lambda path: pq.write_table(pq.read_table(path).drop(["age"]), path), "no column 'age'"),
    ],
)
def test_a_fault_in_a_parquet_file_is_named(tmp_path, damage, message):
    miniatures.fairface(tmp_path, "parquet", train=8, val=8)
    damage(next(tmp_path.glob("train-00001*")))
    with pytest.raises(InputError, match=message):
        fairface.load(8, True, folder=tmp_path)


def test_utkface_reads_its_labels_from_the_names(miniature):
    dataset = utkface.load(8, False)
    assert_labels_follow_pixels(dataset)
    assert dataset.table["split"].tolist() == ["utkface"] * 96


def test_utkface_keeps_odd_names_and_reports_incomplete_ones(tmp_path, recwarn):
    face = miniatures.picture(0)
    names = ["24_0_1_2017 .jpg.chip.jpg", "55_1_0_2017jpg.chip.jpg", "39_1_2017.jpg.chip.jpg"]
    miniatures.write(tmp_path, dict.fromkeys(names, face))
    assert utkface.load(8, True, folder=tmp_path).table.to_numpy().tolist() == [
        ["young", "male", "non-white", "utkface"],
        ["old", "female", "white", "utkface"],
    ]
    assert "left out 1 of 3" in miniatures.said(recwarn)
    assert names[2] in miniatures.said(recwarn)


def test_kaggles_nested_copies_of_utkface_count_once(miniature, tmp_path):
    files = miniatures.utkface_files()
    files |= {f"utkface_aligned_cropped/{name}": content for name, content in files.items()}
    files["crop_part1/1_0_0_2016.jpg.chip.jpg"] = miniatures.picture(0)
    miniatures.pack(tmp_path / "archive.zip", files)
    dataset = utkface.load(8, False, folder=tmp_path / "archive.zip")
    assert dataset.fingerprint == utkface.load(8, False).fingerprint


def test_the_real_colour_sample_survives_at_full_size(shared):
    folder = shared / "data" / "fairface-colour-sample"
    dataset = fairface.load(224, False, folder=folder, parts=["val"])
    labels = pd.read_csv(folder / "fairface_label_val.csv")
    assert dataset.inputs.shape == (400, 224, 224, 3)
    assert dataset.table["age_band"].tolist() == labels["age"].tolist()
    with zipfile.ZipFile(folder / "val.zip") as archive:
        for row in (0, 9, 399):
            original = Image.open(io.BytesIO(archive.read(labels["file"][row])))
            assert np.array_equal(dataset.inputs[row], original)


def test_the_real_utkface_loses_only_its_three_unlabelled_images(shared, recwarn):
    assert len(utkface.load(2, True, folder=shared / "data" / "utkface").table) == 23_705
    assert "left out 3 of 23,708" in miniatures.said(recwarn)
