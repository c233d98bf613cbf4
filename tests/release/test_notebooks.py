"""People hold edited copies of the released notebooks, and batch jobs read their tables."""

import csv
import shutil

import pytest

from fairens.command.cli import main
from fairens.command.run import pairs, parameters

each_notebook = pytest.mark.parametrize("number", [f"0{n}" for n in range(1, 10)])


def columns(figures):
    found = {}
    for path in figures.rglob("*.csv"):
        with path.open(encoding="utf-8", newline="") as file:
            found[path.relative_to(figures).as_posix()] = next(csv.reader(file))
    return found


def script_of(release, name):
    found = next(release.glob(f"notebooks/**/{name}_*.py"), None)
    return found or pytest.skip(f"this release had no {name}")


@each_notebook
def test_a_released_notebook_runs_unchanged(number, release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notebooks").mkdir()
    script = script_of(release, number)
    for path in [script, script.with_suffix(".ipynb"), release / "notebooks/jupytext.toml"]:
        shutil.copy(path, "notebooks")
    assert main(["run", number, "--profile", "smoke", "--out", "out"]) == 0

    saved, released = columns(tmp_path / "out" / "figures"), columns(release / "figures")
    old = saved.keys() & released.keys()
    assert old
    assert {name: saved[name] for name in old} == {name: released[name] for name in old}


@each_notebook
def test_a_notebook_keeps_its_name_and_parameters(number, release, root):
    then = script_of(release, number)
    now = root / "notebooks" / then.name
    assert set(parameters.defaults(pairs.read(then))) <= set(parameters.defaults(pairs.read(now)))


def test_a_released_pair_is_known_to_be_unedited_and_takes_an_edit(release, tmp_path):
    script = script_of(release, "05")
    for path in [script, script.with_suffix(".ipynb"), release / "notebooks/jupytext.toml"]:
        shutil.copy(path, tmp_path)
    script = tmp_path / script.name
    assert pairs.is_as_written(pairs.read(script.with_suffix(".ipynb")))
    script.write_text(script.read_text("utf-8") + "\n# %%\nedited = True\n", "utf-8")
    assert pairs.sync(script.with_suffix(".ipynb")) == "py"
    cells = pairs.read(script.with_suffix(".ipynb")).cells
    assert cells[-1].source == "edited = True"
    assert any(cell.get("outputs") for cell in cells)


def test_every_released_table_keeps_its_name_and_columns(release, root):
    released, today = columns(release / "figures"), columns(root / "figures")
    assert {name: today.get(name) for name in released} == released
