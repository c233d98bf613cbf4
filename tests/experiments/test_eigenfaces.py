"""The embedded faces, and the one ensemble that notebooks 01, 02, 04 and 10 share."""

import os
import runpy
import shutil

import jupytext
import numpy as np
import pandas as pd
import pytest
from nbformat import v4

from fairens.command.cli import main
from fairens.datasets import eigenfaces
from fairens.errors import InputError
from fairens.lesson import start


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


FIRST = "01_disparate_benefits"


@pytest.fixture
def notebooks(root, tmp_path, monkeypatch):
    """A reader's own copy of the notebooks."""
    folder = tmp_path / "notebooks"
    shutil.copytree(root / "notebooks", folder, ignore=shutil.ignore_patterns("*.ipynb", "labs"))
    monkeypatch.chdir(tmp_path)
    return folder


def edit(notebook):
    """Put a class in a new cell, and build from it a network that leans towards "old"."""
    place = next(n for n, cell in enumerate(notebook.cells) if "def network" in cell.source)
    layer = "class Leaning(nn.Module):\n    def forward(self, x):\n"
    layer += "        return x if self.training else x + torch.tensor([0.0, 1.5])"
    cell = notebook.cells[place]
    assert "nn.Linear(128, n_classes)," in cell.source
    cell.source = cell.source.replace(
        "nn.Linear(128, n_classes),", "nn.Linear(128, n_classes), Leaning(),"
    )
    notebook.cells.insert(place, v4.new_code_cell(f"%%time\n{layer}"))
    return notebook


def test_an_edit_to_01_reaches_the_later_notebooks_whichever_runs_first(notebooks, tmp_path):
    stock = start("eigenfaces", "smoke").notebook_01().of_age.only("fairface")
    script = notebooks / f"{FIRST}.py"
    jupytext.write(edit(jupytext.read(script)), script)
    later_first = ["10", "04_mitigation", "02", FIRST]
    assert main(["run", *later_first, "--profile", "smoke", "--out", "out"]) == 0
    figures = list(tmp_path.glob("out/figures/*/*.png"))
    assert figures and all(figure.with_suffix(".csv").exists() for figure in figures)

    def first(table, query, column):
        return pd.read_csv(tmp_path / f"out/figures/{table}.csv").query(query)[column].iloc[0]

    in_01 = first("eigenfaces/summary", "metric == 'accuracy'", "ensemble")
    in_04 = first("eigenfaces/repairs", "model == 'ensemble' and rule == 'none'", "performance")
    in_10 = first("recipes/moves", "recipe == 'seeds' and metric == 'accuracy'", "result")
    assert in_01 == pytest.approx(in_04, abs=1e-5) == in_10
    assert in_01 != pytest.approx(np.mean(stock.ensemble().argmax(2) == stock.labels), abs=0.005)

    gain = first("eigenfaces/summary", "metric == 'accuracy'", "change")
    of_age = "target == 'age' and attribute == 'gender'"
    in_02 = pd.read_csv(tmp_path / "out/figures/eigenfaces/diversity.csv").query(of_age)
    assert np.average(in_02["gain"], weights=in_02["n"]) == pytest.approx(gain, abs=1e-5)


@pytest.mark.parametrize("suffix", [".py", ".ipynb"])
def test_jupyterlab_sees_an_edit_to_either_file_of_01(notebooks, monkeypatch, suffix):
    monkeypatch.chdir(notebooks)
    stock = jupytext.read(f"{FIRST}.py")
    for each in (".py", ".ipynb"):
        jupytext.write(stock, FIRST + each)
        os.utime(FIRST + each, (0, 0))
    jupytext.write(edit(stock), FIRST + suffix)
    page = start("eigenfaces", "smoke", runs=1, members=2).notebook_01()
    assert isinstance(page.network(96)[-1], page.Leaning)
    assert page.of_age.probabilities.shape[:2] == (1, 2)
    assert not list(notebooks.parent.glob("runs"))
