"""People hold edited copies of the released notebooks, and batch jobs read their tables."""

import csv
import shutil

import pytest

from fairens.cli import main
from fairens.run import pairs, parameters

each_notebook = pytest.mark.parametrize("number", [f"0{n}" for n in range(1, 9)])


def columns(figures):
    found = {}
    for path in figures.rglob("*.csv"):
        with path.open(encoding="utf-8", newline="") as file:
            found[path.relative_to(figures).as_posix()] = next(csv.reader(file))
    return found


@each_notebook
def test_a_released_notebook_runs_unchanged(number, release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notebooks").mkdir()
    for path in [*release.glob(f"notebooks/{number}_*"), release / "notebooks/jupytext.toml"]:
        shutil.copy(path, "notebooks")
    assert main(["run", number, "--profile", "smoke", "--out", "out"]) == 0

    saved, released = columns(tmp_path / "out" / "figures"), columns(release / "figures")
    old = saved.keys() & released.keys()
    assert old
    assert {name: saved[name] for name in old} == {name: released[name] for name in old}


@each_notebook
def test_a_notebook_keeps_its_name_and_parameters(number, release, root):
    [then] = release.glob(f"notebooks/{number}_*.py")
    now = root / "notebooks" / then.name
    assert set(parameters.defaults(pairs.read(then))) <= set(parameters.defaults(pairs.read(now)))


def test_every_released_table_keeps_its_name_and_columns(release, root):
    released, today = columns(release / "figures"), columns(root / "figures")
    assert {name: today.get(name) for name in released} == released
