from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairens.datasets import multiclass as datasets
from fairens.errors import InputError


def within_bins(values, cuts):
    bins = np.digitize(values, cuts)
    return sum(np.var(values[bins == b]) * (bins == b).sum() for b in range(3))


@given(st.lists(st.integers(-50, 50), min_size=3, max_size=20).filter(lambda v: len(set(v)) > 2))
def test_otsu_matches_a_brute_force_search(values):
    values = np.array(values, dtype=float)
    least = min(within_bins(values, cuts) for cuts in combinations(np.unique(values)[1:], 2))
    assert within_bins(values, datasets.otsu_cuts(values)) == pytest.approx(least, abs=1e-8)


def test_otsu_needs_three_values():
    with pytest.raises(InputError, match="three different values"):
        datasets.otsu_cuts([1, 1, 2])


def test_a_missing_file_says_how_to_get_it():
    with pytest.raises(InputError, match="fairens data download obesity"):
        datasets.load("obesity")


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'parkinsons'"):
        datasets.load("parkinson")


def test_the_bar_features_hold_nothing_that_restates_the_outcome(tmp_path):
    results = ["a Passed 1st time", "c Failed", "e non-Grad", "b Passed 2nd time"]
    raw = {"sex": 1, "race": [7, 7, 7, None], "lsat": 40, "ugpa": 3.5, "pass_bar": [1, 0, 0, 1]}
    pd.DataFrame(raw | {"bar": results}).to_csv(tmp_path / "bar.csv", index=False)
    table = datasets.bar(tmp_path / "bar.csv")
    assert list(table.labels) == ["passed first time", "failed", "passed second time"]
    assert list(table.groups) == ["white", "white", "non-white"]
    assert (table.features[0] == table.features[1]).all()


@pytest.mark.parametrize(
    ("name", "sizes"),  # by (group, class), from the predictions that the paper's authors saved
    [
        ("cannabis", [[58, 25, 82], [355, 448, 917]]),
        ("obesity", [[173, 141, 145, 103, 156], [99, 146, 145, 187, 195]]),
    ],
)
def test_groups_and_classes_are_the_papers(shared, monkeypatch, name, sizes):
    monkeypatch.setenv("FAIRENS_DATA", str(shared / "data"))
    table = datasets.load(name)
    assert pd.crosstab(table.groups, table.labels).to_numpy().tolist() == sizes


@pytest.mark.parametrize("name", datasets.READERS)
def test_a_file_saved_on_windows_reads_the_same(shared, monkeypatch, tmp_path, name):
    monkeypatch.setenv("FAIRENS_DATA", str(shared / "data"))
    path, copy = datasets.catalog.locate(name), tmp_path / "copy"
    copy.write_text("\r\n".join(path.read_text().splitlines()) + "\r\n\r\n", encoding="utf-8-sig")
    clean, saved = datasets.load(name), datasets.READERS[name](copy)
    assert np.array_equal(clean.features, saved.features)
    assert clean.labels.equals(saved.labels) and clean.groups.equals(saved.groups)
