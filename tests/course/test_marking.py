"""Marking with nbgrader, on a lab of a few lines."""

import os
import runpy
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbformat import v4

from fairens import InputError, pairs
from fairens.command.run import student

pytest.importorskip("nbgrader")

LAB = """\
# %% [markdown]
# ## Task 1

# %% tags=["solution"]
answer = 7

# %% tags=["marks:10"]
import warnings; warnings.warn("which costs no marks")
feedback(answer, lambda n: n == 7, "Count again.")

# %% [markdown]
# ## Task 2

# %% tags=["solution"]
answer = lambda x: 2 * x

# %% tags=["marks:5"]
feedback(answer, lambda f: f(4) == 8, "Double it.")

# %% [markdown] tags=["solution"]
# Because.
"""
DOUBLE = "answer = lambda x: x + x"


@pytest.fixture
def mark(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.defpath)  # as when no environment is activated
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "0")
    Path("lab.py").write_text(LAB)
    function = runpy.run_path(str(root / "docs" / "mark_labs.py"))["mark"]
    return lambda: function(Path("lab.ipynb"), Path("in"), Path("out"), timeout=25)


def submit(name, first="answer = ...", second="answer = ...", words=None):
    notebook = student.blanked(pairs.read(Path("lab.ipynb")), is_lab=True)
    notebook.cells[1].source, notebook.cells[4].source = first, second
    notebook.cells[6].source = words or notebook.cells[6].source
    pairs.save(notebook, Path("in", f"{name}.ipynb"))
    return notebook


def test_every_submission_gets_its_row_and_its_words_are_gathered(mark):
    submit("right", "answer = 7", DOUBLE, "It is <b>so</b>.")
    half = submit("=half", "answer = 6", DOUBLE)
    half.cells[2].source = half.cells[2].source.splitlines()[0]  # a check that cannot fail
    half.cells.insert(3, v4.new_markdown_cell("A cell of my own."))
    nbformat.write(half, "in/=half.ipynb")
    again = submit("again", "answer = 6", DOUBLE)
    again.cells[3:3] = map(v4.new_code_cell, ["answer = 7", again.cells[2].source])
    nbformat.write(again, "in/again.ipynb")
    submit("blank")
    submit("folder/fails", "answer = 1 / 0", DOUBLE)
    submit("hangs", "import time; time.sleep(3600)", DOUBLE)
    submit("dies", "import os; os._exit(1)")
    Path("in/essay.pdf").write_bytes(b"%PDF\xff")
    pairs.save(v4.new_notebook(cells=half.cells[1:]), Path("in/other.ipynb"))
    Path("in/torn.ipynb").write_text(Path("in/right.ipynb").read_text().replace('"source"', '"x"'))
    mark()

    marks = pd.read_csv("out/marks.csv", index_col="submission").fillna("")
    assert list(marks) == ["check_1_max_10", "check_2_max_5", "total", "note"]
    assert marks.T.to_dict("list") == {
        "right.ipynb": [10, 5, 15, ""],
        "'=half.ipynb": [0, 5, 5, ""],
        "again.ipynb": [10, 5, 15, "the last copy of check 1 was marked"],
        "blank.ipynb": [0, 0, 0, ""],
        "folder/fails.ipynb": [0, 5, 5, "ZeroDivisionError"],
        "hangs.ipynb": [0, 5, 5, "KeyboardInterrupt, CellTimeoutError"],
        "dies.ipynb": ["", "", "", "could not be run to its end"],
        "other.ipynb": ["", "", "", "lacks the title: Task 1"],
        "torn.ipynb": ["", "", "", "not a notebook"],
        "essay.pdf": ["", "", "", "not a notebook"],
    }
    words = Path("out/answers.html").read_text("utf-8")
    in_order = ["Task 1", "=half", "A cell of my own.", "Task 2", "right", "&lt;b&gt;so"]
    assert sorted(in_order, key=words.index) == in_order
    assert "blank" not in words
    with pytest.raises(InputError, match="Choose another --out"):
        mark()
