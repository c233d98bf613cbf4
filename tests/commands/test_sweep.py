"""`fairens run --sweep`, on a notebook of a few lines."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fairens.command.run.batch
from fairens.command.cli import main
from fairens.command.run.sweep import grid

TINY = """\
# %% tags=["parameters"]
tolerance = 0.05
size = 1
file = ""
scheduler = ""

# %%
import os, pathlib
with open("log", "a") as log:
    print(tolerance, size, scheduler, os.environ["FAIRENS_CACHE"], file=log)
assert tolerance < 1 or "MENDED" in os.environ, "too loose"
gap = float(open(file).read()) if file else size * tolerance
folder = pathlib.Path(os.environ["FAIRENS_FIGURES"], pathlib.Path(file).stem or "study")
folder.mkdir()
(folder / "gaps.csv").write_text(f"group,tolerance,gap\\nNA,9,{gap}\\n007,9,{2 * gap}\\n")
(folder / "a_constant.csv").write_text("n\\n5\\n")
"""
SCRIPT = Path("notebooks/01_tiny.py")


@pytest.fixture(autouse=True)
def project(in_an_empty_folder):
    SCRIPT.parent.mkdir()
    SCRIPT.write_text(TINY)


def sweep(line, status=0):
    """Run a sweep, and return a line for each point that was executed."""
    Path("log").write_text("")
    assert main(["run", "--out", "out", *line.split()]) == status
    return sorted(Path("log").read_text().splitlines())


def text(path):
    return Path("out/sweep", path).read_text()


def test_a_grid_keeps_each_notebook_joins_the_tables_and_draws_the_headline():
    Path("notebooks/02_unrelated.py").write_text("# %%\n1 / 0\n")
    executed = sweep("--sweep tolerance 0.5,0.25 --sweep size 1,2 --scheduler there --format pdf")
    assert len(executed) == 4 and len({line.split(" there ")[1] for line in executed}) == 1
    assert "size = 2" in Path("out/tolerance=0.25/size=2/notebooks/01_tiny.ipynb").read_text()
    assert text("study/gaps.csv").splitlines()[:4] == [
        "tolerance,size,group,tolerance_in_table,gap",
        "0.5,1,NA,9,0.5",
        "0.5,1,007,9,1.0",
        "0.5,2,NA,9,1.0",
    ]
    drawn = pd.read_csv("out/sweep/study/headline_by_tolerance.csv", dtype={"series": str})
    line = drawn.query("measure == 'gap' and series == '007' and size == 2")
    assert line[["tolerance", "value"]].to_numpy().tolist() == [[0.5, 2], [0.25, 1]]
    assert {p.suffix for p in Path("out/sweep/study").glob("head*")} == {".png", ".pdf", ".csv"}


def test_a_failed_point_is_listed_last_and_is_the_only_one_to_run_again(capsys, monkeypatch):
    assert len(sweep("--sweep tolerance 2,0.5 --jobs 1", status=1)) == 2
    said = capsys.readouterr().err
    assert "too loose" in said and said.endswith("These failed:\n  tolerance=2: 01_tiny\n")
    assert text("study/a_constant.csv") == "tolerance,n\n0.5,5\n"
    monkeypatch.setenv("MENDED", "yes")
    assert [line[:3] for line in sweep("--sweep tolerance 2,0.5")] == ["2.0"]
    assert text("study/a_constant.csv") == "tolerance,n\n2,5\n0.5,5\n"


def test_a_points_notes_reach_the_terminal_with_its_name(capsys):
    SCRIPT.write_text(TINY + "import sys\nprint(f'Note: {size} rows left out.', file=sys.stderr)\n")
    sweep("--sweep size 7")
    assert "size=7: 01_tiny: 7 rows left out." in capsys.readouterr().err


def test_a_point_runs_again_when_its_notebook_parameters_version_or_outputs_change(monkeypatch):
    assert sweep("--sweep size 1")
    assert not sweep("--sweep size 1 --scheduler elsewhere")
    assert sweep("--sweep size 1 -p tolerance 0.1")
    SCRIPT.write_text(TINY.replace("a_constant", "renamed"))
    assert sweep("--sweep size 1 -p tolerance 0.1")
    assert not list(Path("out").rglob("a_constant.csv"))
    Path("out/size=1/figures/study/gaps.csv").unlink()
    assert sweep("--sweep size 1 -p tolerance 0.1")
    monkeypatch.setattr(fairens.command.run.batch, "versions", lambda: "fairens==99")
    assert sweep("--sweep size 1 -p tolerance 0.1")


def test_a_point_runs_again_when_anything_that_its_kernel_read_changes(capsys, monkeypatch):
    Path("rules").mkdir()
    SCRIPT.write_text(
        TINY + "import importlib\nimportlib.import_module('rules.flat')\n"
        "open('da' + 'ta').read(), os.getenv('FAIRENS_TEST_' + 'DIAL')\n"
    )
    Path("rules/flat.py").write_text("import deep")
    Path("deep.py").write_text("B = 1"), Path("data").write_text("1")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    subprocess.run([sys.executable, "-c", "import rules.flat"], check=True)  # compiles them
    assert sweep("--sweep size 1")
    Path("unread.py").touch()
    monkeypatch.setenv("FAIRENS_TEST_UNREAD", "1")
    assert not sweep("--sweep size 1")
    changes = {
        "deep.py": lambda: Path("deep.py").write_text("B = 22"),
        "file data": lambda: Path("data").write_text("2"),
        "FAIRENS_TEST_DIAL": lambda: monkeypatch.setenv("FAIRENS_TEST_DIAL", "1"),
    }
    for name, change in changes.items():
        change()
        assert sweep("--sweep size 1")
        assert f"{name} has changed" in capsys.readouterr().out


def test_a_point_that_runs_another_program_is_never_skipped(capsys):
    SCRIPT.write_text(TINY + "os.system('exit 0')\n")
    assert sweep("--sweep size 1") and sweep("--sweep size 1")
    assert "to run again, since it runs another program" in capsys.readouterr().out


def test_files_are_swept_into_one_table_and_only_a_changed_one_runs_again():
    Path("v").mkdir()
    Path("v/one.csv").write_text("1"), Path("v/two.csv").write_text("2")
    assert len(sweep("--sweep file v/one.csv,v/two.csv")) == 2
    Path("v/two.csv").write_text("3")
    assert len(sweep("--sweep file v/one.csv,v/two.csv")) == 1
    rows = text("01_tiny/gaps.csv").splitlines()
    assert (rows[1], rows[3]) == ("v/one.csv,NA,9,1.0", "v/two.csv,NA,9,3.0")


def test_a_marked_headline_is_drawn_and_a_skipped_points_false_claim_still_counts(capsys):
    SCRIPT.write_text(
        '# %% tags=["parameters"]\nsize = 1\n\n# %%\nimport pandas as pd\n'
        "from fairens.lesson import Lesson\nlesson = Lesson.of('study', globals())\n"
        "table = pd.DataFrame({'seed': [1, 2], 'cost': [size, 5], 'cost_low': [0, 1]})\n"
        "lesson.table('costs', table, shown=False, headline='cost', by=['seed'])\n"
        "lesson.claim('It is small.', size < 2)\n"
    )
    sweep("--sweep size 3")
    sweep("--sweep size 3 --strict", status=1)
    said = capsys.readouterr()
    assert "skipped" in said.out and "Not so in size=3: 01_tiny: It is small." in said.err
    assert text("study/headline_by_size.csv").splitlines()[1:] == [
        "3,1,cost,3.0,0.0,,1",
        "3,2,cost,5.0,1.0,,1",
    ]
    assert json.loads(text("sweep.json"))["failed"] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--sweep tolerence 1,2", "Did you mean 'tolerance'?"),
        ("--sweep size 1,two", "must be a whole number"),
        ("--sweep size 1,1", "values that differ"),
        ("--sweep size 1,2 -p size 3", "cannot be set again"),
        ("--sweep size 1 --sweep size 2", "cannot be set again"),
        ("--sweep size 1 --figure-width 85", "inches"),
    ],
)
def test_mistakes_are_refused_before_any_point_runs(line, message, capsys):
    assert sweep(line, status=2) == []
    assert message in capsys.readouterr().err and not Path("out").exists()


@given(st.lists(st.text('aA./\\:*~,"é 0', max_size=4).map(str.strip), min_size=2, unique=True))
def test_any_values_get_folders_that_are_safe_and_differ(values):
    typed = ",".join('"' + value.replace('"', '""') + '"' for value in values)
    points = grid([("x", typed)], {})
    assert [point["x"] for point in points.values()] == values
    assert len({folder.casefold() for folder in points}) == len(values)
    assert all(re.fullmatch(r"x=[\w.+~-]*\w", folder, re.ASCII) for folder in points)
