"""The embedded faces, and the one ensemble that notebooks 01, 02 and 04 share."""

import runpy

import numpy as np
import pandas as pd
import pytest

from fairens import studies
from fairens.command.cli import main
from fairens.command.run.batch import Request
from fairens.datasets import eigenfaces
from fairens.errors import InputError


def test_the_rows_are_those_that_the_readme_describes():
    inputs, people = eigenfaces.features()
    assert eigenfaces.EMBEDDED.stat().st_size < 5e6
    assert people["split"].value_counts(sort=False).tolist() == [20_000, 5_000, 5_000, 10_954]
    # The publisher's label file for `val` has 5,792 men and 2,085 white people.
    test = people.query("split == 'fairface'")
    assert ((test["gender"] == "male").sum(), (test["race"] == "white").sum()) == (5792, 2085)
    training = inputs[people["split"] == "train"]
    np.testing.assert_allclose(training.cov(), np.eye(96), atol=0.01)
    patterns = eigenfaces.components().reshape(96, -1)
    np.testing.assert_allclose(patterns @ patterns.T, np.eye(96), atol=0.01)


def test_old_can_start_at_another_band():
    old = {age: eigenfaces.features(age)[1]["age"] == "old" for age in (30, 40)}
    assert old[40].sum() < old[30].sum() and old[30][old[40]].all()
    with pytest.raises(InputError, match="in bands"):
        eigenfaces.features(35)


def test_the_file_can_be_rebuilt(shared, root, tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRENS_DATA", str(shared / "data"))
    runpy.run_path(str(root / "data/eigenfaces/rebuild.py"))["build"](tmp_path / "again.npz")
    with np.load(tmp_path / "again.npz") as again, np.load(eigenfaces.EMBEDDED) as stored:
        for name in ("age_band", "male", "white", "split"):
            np.testing.assert_array_equal(again[name], stored[name])
        assert (again["eighths"] == stored["eighths"]).mean() > 0.999


def test_the_study_is_the_very_members_that_notebook_01_trains(root, tmp_path, monkeypatch):
    monkeypatch.chdir(root)
    monkeypatch.setenv("FAIRENS_CACHE", str(tmp_path / "cache"))
    assert main(["run", "01_disparate_benefits", "--profile", "smoke", "--out", str(tmp_path)]) == 0
    trained = set(tmp_path.glob("cache/members/**/*.npz"))
    study = studies.load("eigenfaces", "smoke")
    assert set(tmp_path.glob("cache/members/**/*.npz")) == trained

    saved = pd.read_csv(tmp_path / "figures/eigenfaces/summary.csv")
    on_page = saved.query("metric == 'accuracy'").drop_duplicates("target")["ensemble"]
    tests = [target.only("fairface") for target in study]
    ours = [np.mean(test.ensemble().argmax(axis=2) == test.labels) for test in tests]
    np.testing.assert_allclose(on_page, ours, atol=1e-6)


def test_a_number_also_runs_its_sequels_and_adult(root, monkeypatch):
    monkeypatch.chdir(root)
    sources = Request(["04"]).sources()
    assert list(sources) == ["04_mitigation", "04b_fair_by_construction", "04_mitigation_on_adult"]
    assert list(Request(["4b"]).sources()) == ["04b_fair_by_construction"]
    assert list(Request(["02"], given={"study": "faces"}).sources()) == ["02_predictive_diversity"]
