"""A user's folder of images and table of labels."""

import pandas as pd
import pytest
from miniatures import picture, said, write

from fairens import InputError
from fairens.datasets import own_images

ROWS = pd.DataFrame(
    {
        "file": [f"clinic {n % 2}/{n:03}.png" for n in range(32)],
        "risk": ["high", "low"] * 16,
        "site": ["007", "007", "NA", "NA"] * 8,
        "patient": [f"p{n // 2}" for n in range(32)],
    }
)


@pytest.fixture
def load(tmp_path):
    """Image n has the shade n."""
    write(tmp_path / "scans", {name: picture(n, kind="PNG") for n, name in enumerate(ROWS["file"])})

    def run(rows=ROWS, saving=None, **options):
        rows.to_csv(tmp_path / "labels.csv", index=False, **saving or {})
        options = {"target": "risk", "attributes": ["site"], "pos_label": "high", **options}
        paths = (tmp_path / "scans", tmp_path / "labels.csv")
        return own_images.load(*paths, size=4, grey=True, **options)

    return run


def by_image(dataset):
    return dataset.table.set_axis(dataset.inputs[:, 0, 0, 0].astype(int)).sort_index()


def test_images_meet_their_rows_and_text_stays_text(load):
    table = by_image(load())
    assert table[["risk", "site"]].to_numpy().tolist() == ROWS[["risk", "site"]].to_numpy().tolist()
    assert list(table["risk"].cat.categories) == ["low", "high"]
    sizes = {"train": 20, "validation": 4, "fairness": 4, "test": 4}
    assert table["split"].value_counts().to_dict() == sizes


def test_the_table_gives_the_same_data_however_it_was_saved(load, tmp_path):
    expected = load()
    variants = [
        load(ROWS[::-1]),
        load(ROWS.assign(file=ROWS["file"].str.replace("/", "\\"))),
        load(ROWS.assign(file=f"{tmp_path}/scans/" + ROWS["file"])),
        load(ROWS.assign(file=ROWS["file"].str[-7:])),
        load(ROWS.rename(columns={"file": "File", "risk": " Risk"})),
        load(saving={"sep": ";", "encoding": "utf-8-sig", "lineterminator": "\r\n"}),
        load(saving={"sep": "\t", "encoding": "utf-16"}),
    ]
    for dataset in variants:
        assert dataset.fingerprint == expected.fingerprint
        pd.testing.assert_frame_equal(dataset.table, expected.table)


def test_a_person_stays_in_one_split(load):
    splits = by_image(load(person="patient"))["split"]
    assert splits.groupby(ROWS["patient"]).nunique().max() == 1


def test_the_users_own_split_is_kept(load):
    parts = ["train", "train", "validation", "test"] * 8
    assert by_image(load(ROWS.assign(part=parts), split="part"))["split"].tolist() == parts


@pytest.mark.parametrize("values", [[1, 0], [1.0, 0.0], ["yes", "no"], [True, False]])
def test_an_obvious_positive_class_comes_second(load, values):
    table = by_image(load(ROWS.assign(risk=values * 16), pos_label=None))
    assert table["risk"].cat.codes.tolist() == [1, 0] * 16


def test_images_that_the_table_omits_are_reported(load, recwarn):
    assert len(load(ROWS[:-1]).table) == 31
    assert "Left out 1 images that labels.csv does not list: 'scans/clinic 1/031" in said(recwarn)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, {"pos_label": None}, "Which of 'high', 'low' is the positive class"),
        (ROWS, {"attributes": ["sex"]}, "labels.csv has no column 'sex'"),
        (ROWS, {"attributes": []}, "at least one attribute"),
        (ROWS, {"split": "site"}, "'site' needs one of 'train'"),
        (ROWS.replace("p3", ""), {"person": "patient"}, "rows 8, 9: column 'patient' needs"),
        (ROWS.replace("NA", "007"), {}, "'site' needs two values"),
        (ROWS.replace("clinic 1/001.png", "000.png"), {}, "row 3: .* not listed above"),
        (ROWS.replace("clinic 1/001.png", "gone.png"), {}, "lacks 1 .*'gone.png'"),
        (ROWS[:3], {}, "leaves no row for 'validation'"),
    ],
)
def test_a_fault_is_named(load, rows, options, message):
    with pytest.raises(InputError, match=message):
        load(rows, **options)
