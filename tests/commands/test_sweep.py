"""`fairens run --sweep`, on a notebook of a few lines."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairens.command.cli import main
from fairens.command.run.batch import grid

TINY = """\
# %% tags=["parameters"]
tolerance = 0.05
size = 1
file = ""

# %%
import os, pathlib
with open("log", "a") as log:
    print(tolerance, size, file=log)
assert tolerance < 1, "too loose"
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


def test_a_grid_keeps_each_notebook_and_joins_the_tables():
    Path("notebooks/02_unrelated.py").write_text("# %%\nimport fairens.lesson\n1 / 0\n")
    assert len(sweep("--sweep tolerance 0.5,0.25 --sweep size 1,2")) == 4
    assert "size = 2" in Path("out/tolerance=0.25/size=2/notebooks/01_tiny.ipynb").read_text()
    assert text("study/gaps.csv").splitlines()[:4] == [
        "tolerance,size,group,tolerance_in_table,gap",
        "0.5,1,NA,9,0.5",
        "0.5,1,007,9,1.0",
        "0.5,2,NA,9,1.0",
    ]


def test_a_failed_point_is_listed_last_and_the_others_go_on(capsys):
    SCRIPT.write_text(TINY + "import sys\nprint('Note: 7 rows left out.', file=sys.stderr)\n")
    assert len(sweep("--sweep tolerance 2,0.5 --jobs 1", status=1)) == 2
    said = capsys.readouterr().err
    assert "too loose" in said and said.endswith("These failed:\n  tolerance=2: 01_tiny\n")
    assert "tolerance=0.5: 01_tiny: 7 rows left out." in said
    assert text("study/a_constant.csv") == "tolerance,n\n0.5,5\n"


def test_files_are_swept_into_one_table_in_which_their_names_stay_text():
    Path("one.csv").write_text("1"), Path("=two.csv").write_text("3")
    sweep("--sweep file one.csv,=two.csv")
    rows = text("01_tiny/gaps.csv").splitlines()
    assert (rows[1], rows[3]) == ("one.csv,NA,9,1.0", "'=two.csv,NA,9,3.0")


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
