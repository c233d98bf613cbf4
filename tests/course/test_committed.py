"""A run with other parameters than the committed ones saves elsewhere, and says where."""

import re
from pathlib import Path

import pandas as pd
import pytest

from fairens.command.run import pairs, parameters
from fairens.lesson import committed, outputs, start
from fairens.paths import bundled

SCRIPTS = [*bundled("notebooks").glob("*.py"), *bundled("notebooks").glob("labs/*.py")]
TABLE = pd.DataFrame({"gap": [0.1]})
SAME_RESULTS = {"profile", "scheduler", "figure_width"}  # or else `Lesson` reads them itself


@pytest.fixture
def said(monkeypatch, tmp_path):
    texts = []
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    monkeypatch.delenv("FAIRENS_FIGURES", raising=False)
    monkeypatch.setattr(outputs, "display", lambda bundle, **_: texts.append(bundle["text/plain"]))
    return texts


def saved(notebook, lesson=None):
    lesson = lesson or start(notebook, "audit")
    lesson.table("gaps", TABLE, shown=False)
    return (lesson.folder / "gaps.csv").resolve(strict=True).parent


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda p: p.stem)
def test_an_edit_to_any_parameter_of_any_notebook_is_noticed(script):
    call = re.search(r'start\(globals\(\), "(\w+)"|Lesson\.of\("(\w+)"', script.read_text("utf-8"))
    name = (call[1] or call[2]) if call else "adult_multiclass"
    values = parameters.defaults(pairs.read(script))
    assert committed.edits(name, values) == ""
    for parameter in values.keys() - SAME_RESULTS:
        assert committed.edits(name, values | {parameter: "x"}) == f"{parameter}='x'"


def test_the_committed_run_refreshes_figures_in_silence(said, tmp_path):
    assert saved({"file": "", "tolerance": 0.05}) == tmp_path / "figures" / "audit"
    assert said == []


def test_each_edit_has_a_folder_of_its_own_which_the_page_names(said, tmp_path):
    folders = [saved({"file": name}) for name in ("mine.csv", "../../yours.csv", "mine.csv")]
    assert folders[0] == folders[2] != folders[1]
    assert {folder.parents[1] for folder in folders} == {tmp_path / "runs/quick/edited"}
    assert [Path(text.partition(" go to ")[2]) for text in said] == folders
    assert not (tmp_path / "figures").exists()
    assert not start({"file": "mine.csv"}, "audit").defaults


def test_an_edit_after_the_lesson_has_started_is_noticed_too(said, tmp_path):
    lesson = start(notebook := {"tolerance": 0.05}, "audit")
    notebook["tolerance"] = 0
    assert str(saved(notebook, lesson)) in said[0]
    assert not (tmp_path / "figures").exists()


def test_injected_values_and_a_chosen_folder_keep_their_paths(said, tmp_path, monkeypatch):
    injected = {"In": ["# Parameters\nseed = 1\n"], "seed": 1}
    assert saved(injected) == tmp_path / "runs/quick/figures/audit"
    assert len(said) == 1
    monkeypatch.setenv("FAIRENS_FIGURES", str(tmp_path / "chosen"))
    assert saved({"seed": 1}) == tmp_path / "chosen/audit"
    assert len(said) == 1
