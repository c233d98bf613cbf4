"""Notebook 08, which takes the command's main steps through the public functions."""

import runpy

import numpy as np
import pandas as pd
import pytest

import fairens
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
    # The simulation does not read the file.
    start, end = source.index("# ## Should you deploy"), source.index("# The package's version")
    source = source[:start] + source[end:]

    def run(table, reading):
        table.to_parquet("mine.parquet")
        edited = source.replace('file = ""', 'file = "mine.parquet"')
        edited = edited.replace('reading = ""', f"reading = {reading!r}")
        (tmp_path / "page.py").write_text(edited, encoding="utf-8")
        return runpy.run_path("page.py")["lesson"].folder

    return run


def test_it_follows_the_reading_and_never_keeps_an_earlier_files_rule(run_on):
    table, reading = pd.read_csv(example_file, nrows=3000), "--group sex --members 'model_*'"
    folder = run_on(table, f"{reading} --label over_50k --threshold 0.3")
    assert fairens.load_rule(folder / "rule.json").threshold == 0.3
    run_on(table, reading)  # with no labels, there is no rule
    assert not list(folder.glob("*.json"))


@pytest.mark.parametrize("are_votes", [True, False])
def test_it_takes_weighted_rows_of_many_classes(run_on, are_votes):
    rng = np.random.default_rng(0)
    group, true = rng.integers(2, size=4000), rng.integers(3, size=4000)
    names = np.array(["cat", "dog", "owl"])
    table = pd.DataFrame({"sex": group, "animal": names[true], "w": rng.uniform(1, 2, 4000)})
    for member in range(3):
        is_right = rng.random(4000) < 0.8 - 0.3 * group
        said = np.where(is_right, true, rng.integers(3, size=4000))
        if are_votes:
            table[f"model_{member}"] = names[said]
        else:
            scores = 0.6 * np.eye(3)[said] + 0.4 * rng.dirichlet([1] * 3, 4000)
            table[[f"model_{member}_{name}" for name in names]] = scores
    folder = run_on(table, "--label animal --group sex --members 'model_*' --weight w")
    assert len(pd.read_csv(folder / "repairs.csv")) == 1
    [outcome] = pd.read_csv(folder / "recommendations.csv")["outcome"]
    assert outcome in ("holds", "narrows")
    assert fairens.load_rule(folder / "rule.json").classes_.tolist() == names.tolist()
