import json
from dataclasses import replace

import numpy as np
import pytest
import sklearn
from pandas import Categorical

from fairens import paths
from fairens.core.counts import accuracy
from fairens.datasets import multiclass as datasets
from fairens.errors import InputError
from fairens.experiments import forests


@pytest.fixture
def patients():
    """Twenty patients, whose one feature says who they are and nothing about their class."""
    who = np.arange(20).repeat(10)
    labels, groups = Categorical(who % 2), Categorical(np.where(who < 10, "a", "b"))
    return datasets.Records(who[:, None].astype(float), labels, groups, who)


def test_unseen_patients_expose_a_forest_that_only_recognises_people(patients):
    box = forests.train(patients, trees=30)
    assert accuracy(box.counts) == 1
    assert accuracy(box.folds["unseen patients"].sum(axis=0)) < 0.5


def test_unshuffled_folds_are_stretches_of_the_file(patients):
    sizes = forests.train(patients, trees=30).folds["unshuffled"].sum(axis=(2, 3))
    assert sizes.tolist() == [[40, 0], [40, 0], [20, 20], [0, 40], [0, 40]]


def test_predictions_are_cached_and_a_damaged_file_is_replaced(patients, monkeypatch, tmp_path):
    monkeypatch.setenv("FAIRENS_CACHE", str(tmp_path))
    first = forests.out_of_bag(patients, 30)
    [file] = tmp_path.glob("forests/*")
    file.write_bytes(file.read_bytes()[:200])
    assert np.array_equal(forests.out_of_bag(patients, 30), first)
    monkeypatch.setattr(forests, "RandomForestClassifier", None)
    assert np.array_equal(forests.out_of_bag(patients, 30), first)


def test_other_labels_do_not_reuse_the_cache(patients):
    forests.out_of_bag(patients, 30)
    other = datasets.Records(patients.features, patients.groups, patients.groups)
    assert np.array_equal(forests.out_of_bag(other, 30).argmax(axis=1), other.labels.codes)


def test_another_seed_does_not_reuse_the_cache(patients):
    noisy = replace(patients, labels=Categorical(np.arange(200) % 3))
    first, second = (forests.out_of_bag(noisy, 30, seed=seed) for seed in (0, 1))
    assert not np.array_equal(first, second)


def test_the_raw_tables_are_read_only_when_asked_for():
    assert forests.raw_tables(False) == forests.raw_tables("false") == {}
    with pytest.raises(InputError, match="fairens data download bar"):
        forests.raw_tables("True")
    with pytest.raises(InputError, match="train_forests 'yes'"):
        forests.raw_tables("yes")


def test_too_few_trees_are_refused(patients):
    with pytest.raises(InputError, match="at least 30 trees"):
        forests.out_of_bag(patients, 5)


@pytest.mark.parametrize(
    ("name", "rows"), {"bar": 22406, "cannabis": 1885, "obesity": 1490, "parkinsons": 5875}.items()
)
def test_stored_counts_hold_the_papers_rows_under_every_scheme(name, rows):
    box = forests.stored(name)
    assert box.counts.sum() == rows
    assert np.array_equal(box.folds["unshuffled"].sum(axis=0), box.counts)
    for folds in box.folds.values():
        assert np.array_equal(folds.sum(axis=(0, 3)), box.counts.sum(axis=2))


def test_storing_gives_back_the_file_and_a_newer_format_is_refused(monkeypatch, tmp_path):
    original = json.loads(paths.bundled("data", "multiclass", "parkinsons.json").read_text())
    box, path = forests.stored("parkinsons"), tmp_path / "parkinsons.json"
    forests.store(box, path)
    assert json.loads(path.read_text()) | {"forest": None} == original | {"forest": None}
    path.write_text(json.dumps(original | {"format": 2}))
    monkeypatch.setattr(paths, "bundled", lambda *parts: path)
    with pytest.raises(InputError, match="has format 2"):
        forests.stored("parkinsons")


@pytest.mark.parametrize(
    # Full-size forests for the two large files would take over a minute.
    ("name", "trees"),
    {"cannabis": 1000, "obesity": 1000, "bar": 50, "parkinsons": 40}.items(),
)
def test_the_raw_files_rebuild_the_stored_counts(shared, monkeypatch, name, trees):
    monkeypatch.setenv("FAIRENS_DATA", str(shared / "data"))
    rebuilt, stored = forests.train(datasets.load(name), trees), forests.stored(name)
    recipe = json.loads(paths.bundled("data", "multiclass", f"{name}.json").read_text())["forest"]
    same_forest = (trees, sklearn.__version__) == (recipe["trees"], recipe["scikit-learn"])
    assert (rebuilt.groups, rebuilt.classes) == (stored.groups, stored.classes)
    assert rebuilt.folds.keys() == stored.folds.keys()
    for scheme, folds in rebuilt.folds.items():
        assert np.array_equal(folds.sum(axis=-1), stored.folds[scheme].sum(axis=-1))
        moved = np.abs(folds - stored.folds[scheme]).sum() / 2 / folds.sum()
        assert moved <= (0 if same_forest else 0.06)


def test_the_raw_file_rebuilds_a_stored_bar_forest(shared, monkeypatch):
    monkeypatch.setenv("FAIRENS_DATA", str(shared / "data"))
    recipe = json.loads(paths.bundled("data", "multiclass", "bar.json").read_text())["forest"]
    table = datasets.load("bar")
    rebuilt = forests.train(replace(table, features=table.features.round()), seed=8).counts
    moved = np.abs(rebuilt - forests.bar_by_seed()[8]).sum() / 2
    assert moved <= (0 if sklearn.__version__ == recipe["scikit-learn"] else 100)
