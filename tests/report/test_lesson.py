"""Notebook 08, which takes the command's main steps through the public functions."""

import runpy

import pandas as pd
import pytest

import fairens
from fairens.command.report.facts import examine
from fairens.command.report.options import Options
from fairens.intake import Reading
from fairens.lesson import example_file
from fairens.plots import style

pytestmark = pytest.mark.filterwarnings("ignore::fairens.Note")


@pytest.fixture
def run_on(root, tmp_path, monkeypatch):
    """Run the notebook on a table, always under the same file name. Give its folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FAIRENS_FIGURES", str(tmp_path))
    monkeypatch.setattr(style, "save", lambda figure, path, *formats: path.write_bytes(b""))
    source = (root / "notebooks" / "08_audit_your_ensemble.py").read_text(encoding="utf-8")
    assert "fairens.command" not in source
    edited = source.replace('file = ""', 'file = "mine.csv"')
    edited = edited.replace("threshold = None", "threshold = 0.3")
    (tmp_path / "page.py").write_text(edited, encoding="utf-8")

    def run(table):
        table.to_csv("mine.csv", index=False)
        return runpy.run_path("page.py")["lesson"].folder

    return run


def test_it_agrees_with_the_command_and_never_keeps_an_earlier_files_rule(run_on, tmp_path):
    table = pd.read_csv(example_file, nrows=3000)
    folder = run_on(table)
    reading = Reading("over_50k", ["sex", "race"], ["model_*"], threshold=0.3)
    goal = dict(criterion="equalized_odds", tolerance=0.05)
    facts = examine(Options(tmp_path / "mine.csv", reading, goal, resamples=50))
    repairs = pd.read_csv(folder / "repairs.csv", index_col="attribute")
    for attribute in ("sex", "race"):
        expected = facts.repairs[attribute].judged.summary.to_dict()
        assert repairs.loc[attribute].to_dict() == pytest.approx(expected)
    assert fairens.load_rule(folder / "rule.json").threshold == 0.3

    table.loc[table["sex"] == "female", "over_50k"] = "no"  # so no rule can be fitted
    with pytest.raises(fairens.InputError, match="female"):
        run_on(table)
    assert not list(folder.glob("*.json"))
