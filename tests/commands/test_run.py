"""`fairens run` and `fairens sync`, on notebooks of a few lines."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from jupytext.cli import jupytext

from fairens import pairs
from fairens.command.cli import main
from fairens.command.run import batch, parameters
from fairens.command.run.batch import Request
from fairens.errors import InputError

TINY = """\
# %% [markdown]
# # A tiny notebook

# %% tags=["parameters"]
profile = "quick"
loud = True
tolerance = 0.05

# %%
import os, pathlib, sys, warnings
figure = pathlib.Path(os.environ["FAIRENS_FIGURES"], "study", "tiny.csv")
figure.parent.mkdir(exist_ok=True)
figure.write_text(repr((profile, loud, tolerance, os.environ.get("FAIRENS_FORMATS"))))
warnings.warn(f"saved {figure}")
with open(os.environ["FAIRENS_PROGRESS"], "a") as progress:
    progress.write("half way\\n")
"""
SCRIPT, NOTEBOOK = Path("notebooks/01_tiny.py"), Path("notebooks/01_tiny.ipynb")
FIGURE = Path("figures/study/tiny.csv")


@pytest.fixture(autouse=True)
def project(in_an_empty_folder, root):
    SCRIPT.parent.mkdir()
    shutil.copy(root / "notebooks/jupytext.toml", SCRIPT.parent)
    SCRIPT.write_text(TINY)


def edit(path, old, new):
    """Edit one file of a pair, a while after anything else was saved."""
    assert old in path.read_text()
    for file in pairs.sides(path):
        os.utime(file, (file.stat().st_mtime - 10,) * 2)
    path.write_text(path.read_text().replace(old, new))


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_run_in_place_is_repeatable_and_leaves_no_trace_of_the_machine(capsys):
    assert main(["run"]) == 0
    first = snapshot()
    assert FIGURE.read_text() == "('quick', True, 0.05, None)"
    assert f"nbformat=={nbformat.__version__}" in Path("figures/versions.txt").read_text()
    assert "half way" in capsys.readouterr().out
    assert "<cell>:5: UserWarning: saved figures" in NOTEBOOK.read_text()
    assert "papermill" not in NOTEBOOK.read_text()
    assert main(["run", "1", "--out", "."]) == 0
    assert snapshot() == first
    jupytext(["--sync", str(SCRIPT)])
    assert snapshot() == first


@pytest.mark.parametrize("line", ["run 01", "run -p loud no", "run --format pdf"])
def test_only_a_bare_run_is_in_place(line, monkeypatch, capsys):
    monkeypatch.setattr(batch, "execute", lambda jobs, *_: [job.notebook for job in jobs])
    assert main(line.split()) == 0
    assert f"Wrote {Path('runs/quick/notebooks')}" in capsys.readouterr().out
    assert not Path("figures").exists() and not NOTEBOOK.exists()


def test_a_strangers_notebooks_are_left_alone(capsys):
    cell = nbformat.v4.new_code_cell("import fairens; open('ran', 'w')")
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), "notebooks/02_thesis.ipynb")
    assert list(Request().sources()) == ["01_tiny"]
    SCRIPT.unlink()
    before = snapshot()
    assert main(["run"]) == main(["sync"]) == 2
    assert "choose a folder for them with --out" in capsys.readouterr().err
    assert snapshot() == before
    assert list(Request(["02"]).sources()) == ["02_predictive_diversity"]
    assert list(Request(["02_thesis"]).sources()) == ["02_thesis"]


def test_a_number_also_runs_its_sequels(root, monkeypatch):
    monkeypatch.chdir(root)
    assert set(Request(["04"]).sources()) == {"04_mitigation", "04b_fair_by_construction"}
    assert list(Request(["4b"]).sources()) == ["04b_fair_by_construction"]


def test_01_starts_first_and_beside_a_notebook_that_does_not_wait_for_it(root, monkeypatch):
    monkeypatch.chdir(root)
    numbers = [name.partition("_")[0] for name in Request().sources()]
    assert numbers[0] == "01" and len(numbers) == len(list(root.glob("notebooks/*.py")))


def test_a_notebooks_notes_are_repeated_once_in_the_terminal(capsys):
    doubt = "import fairens.lesson; fairens.errors.note('All members agree.')"
    SCRIPT.write_text(f"# %%\n{doubt}\n\n# %%\n{doubt}\n")
    assert main(["run"]) == 0
    assert capsys.readouterr().err == "Note: 01_tiny: All members agree.\n"


def test_parameters_are_typed_and_go_only_to_notebooks_that_have_them():
    Path("notebooks/02_other.py").write_text(
        "# %%\nimport os\nassert 'loud' not in dir() and os.environ['FAIRENS_FIGURES']\n"
        "assert os.environ['FAIRENS_SCHEDULER'] == 'there'\n"
    )
    line = "run --profile smoke -p loud false -p tolerance 1 --format pdf --format tex"
    line += " --scheduler there"
    assert main(line.split()) == 0
    assert ("runs/smoke" / FIGURE).read_text() == "('smoke', False, 1.0, 'pdf,tex')"
    assert Path("runs/smoke/notebooks/02_other.ipynb").exists()
    assert not FIGURE.exists() and not NOTEBOOK.exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run -p tolerence 0.1", "Did you mean 'tolerance'?"),
        ("run -p loud maybe", "must be true or false"),
        ("run 09", "There is no notebook '09'"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(line, message, capsys):
    assert main(line.split()) == 2
    assert message in capsys.readouterr().err
    assert set(snapshot()) == {SCRIPT, SCRIPT.with_name("jupytext.toml")}


@pytest.mark.parametrize(
    ("text", "default", "value"),
    [
        ("007", "", "007"),
        ("False", True, False),
        ("1e-2", 0.05, 0.01),
        ("3", 10, 3),
        ("none", 0.95, None),
        ("1", None, 1),
        ("false", None, False),
        ("yes", None, "yes"),
        ("0,2", None, [0, 2]),
        ("sex, race", [], ["sex", "race"]),
        ("['a,b']", [], ["a,b"]),
        ("0,0.5", [0.1], [0.0, 0.5]),
        ("{'targets': 'age', 'sets': ('a', 'b')}", {}, {"targets": "age", "sets": ["a", "b"]}),
    ],
)
def test_a_value_takes_the_type_of_the_default(text, default, value):
    assert repr(parameters.coerce("name", text, default)) == repr(value)


@pytest.mark.parametrize(
    ("text", "default"), [("0.5", 10), ("True", 10), ("0,05", 0.05), ("age", {})]
)
def test_a_value_of_another_type_is_refused(text, default):
    with pytest.raises(InputError, match="must be a"):
        parameters.coerce("name", text, default)


@pytest.mark.parametrize("edited", [SCRIPT, NOTEBOOK])
def test_an_edit_to_either_side_runs_and_reaches_the_other_with_no_copy(edited, capsys):
    assert main(["sync"]) == 0
    edit(edited, "tolerance = 0.05", "tolerance = 0.25")
    assert main(["run", "--out", ".", "-p", "loud", "no"]) == 0
    assert FIGURE.read_text() == "('quick', False, 0.25, None)"
    assert SCRIPT.read_text().endswith(TINY.replace("0.05", "0.25"))
    assert "0.25" in NOTEBOOK.read_text() and "injected" not in NOTEBOOK.read_text()
    assert not list(Path().rglob("replaced")) and not capsys.readouterr().err


def test_of_edits_to_both_sides_the_later_runs_and_the_other_is_kept(capsys):
    assert main(["sync"]) == 0
    edit(SCRIPT, "0.05", "0.11")
    edit(NOTEBOOK, "0.05", "0.22")
    assert main(["run"]) == 0
    said = capsys.readouterr().err
    assert "01_tiny.ipynb differs from 01_tiny.py" in said and "01_tiny.1.py" in said
    assert "0.22" in FIGURE.read_text() and "0.22" in SCRIPT.read_text()
    assert "0.11" in Path("notebooks/replaced/01_tiny.1.py").read_text()


@pytest.mark.parametrize("edited", [SCRIPT, NOTEBOOK])
def test_an_edit_saved_during_a_run_is_still_what_is_read(edited, capsys):
    edit_itself = (
        f"p = pathlib.Path('{edited.as_posix()}')\n"
        "p.write_text(p.read_text().replace('A t', 'My t', 1))"
    )
    SCRIPT.write_text(f"{TINY}{edit_itself}\n")
    assert main(["sync"]) == main(["run"]) == 0
    assert pairs.read(NOTEBOOK).cells[0].source == "# My tiny notebook"
    assert str("runs/quick" / NOTEBOOK) in capsys.readouterr().err
    assert pairs.read("runs/quick" / NOTEBOOK).cells[-1].outputs


def test_an_executed_copy_is_kept_only_if_it_was_edited(capsys):
    copy = "runs/quick" / NOTEBOOK
    assert main(["run", "01"]) == main(["run", "01", "-p", "loud", "no"]) == 0
    assert not capsys.readouterr().err
    edit(copy, "A tiny", "My tiny")
    assert main(["run", "01"]) == 0
    [spare] = copy.parent.glob("replaced/*")
    assert "My tiny" in spare.read_text() and str(spare) in capsys.readouterr().err


def test_a_stored_kernel_that_is_not_installed_does_not_matter():
    SCRIPT.write_text(f"{TINY}assert sys.executable == {sys.executable!r}\n")
    assert main(["sync"]) == 0
    edit(NOTEBOOK, '"name": "python3"', '"name": "conda-env-gone"')
    assert main(["run"]) == 0


@pytest.mark.parametrize(
    ("cell", "status", "message"),
    [
        ("1 / 0", 1, "Failed in 01_tiny, cell 4 (1 / 0): ZeroDivisionError"),
        ("os._exit(9)", 1, "The kernel died in 01_tiny, cell 4"),
        ("sys.exit()\n\n# %%\npass", 1, "exit in 01_tiny, cell 4"),
        (
            "import fairens; raise fairens.InputError('No such group.')",
            2,
            "fairens: No such group.",
        ),
    ],
)
def test_a_failure_is_named_stops_the_others_and_keeps_the_last_outputs(
    cell, status, message, capsys
):
    SCRIPT.write_text(f"{TINY}\n# %%\n{cell}\n")
    Path("notebooks/02_endless.py").write_text(f"{TINY}import time; time.sleep(3600)\n")
    assert main(["sync"]) == 0
    FIGURE.parent.mkdir(parents=True)
    FIGURE.write_text("last good")
    before = snapshot()
    assert main(["run", "--jobs", "2", "--out", ".", "-p", "loud", "no"]) == status
    assert message in capsys.readouterr().err
    assert snapshot() == before


@pytest.mark.skipif(os.name != "posix", reason="Windows has no SIGTERM to catch")
def test_terminating_a_run_ends_its_kernel():
    SCRIPT.write_text(f"{TINY}import time\nos.mkdir(f'pid-{{os.getpid()}}')\ntime.sleep(3600)\n")
    with subprocess.Popen([Path(sys.executable).with_name("fairens"), "run"]) as command:
        while command.poll() is None and not list(Path().glob("pid-*")):
            time.sleep(0.05)
        command.send_signal(signal.SIGTERM)
    assert command.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.kill(int(next(Path().glob("pid-*")).name[4:]), 0)


def test_a_false_claim_is_published_and_fails_only_a_strict_run(capsys):
    SCRIPT.write_text(
        f"{TINY}for claim, holds in {{'Pigs fly.': loud, 'Birds fly.': True}}.items():\n"
        "    display(claim, metadata={'fairens': {'claim': claim, 'holds': holds}})\n"
    )
    assert main(["run", "--strict"]) == main(["run", "-p", "loud", "no"]) == 0
    assert capsys.readouterr().err == "Not so in 01_tiny: Pigs fly.\n"
    assert main(["run", "--strict", "-p", "loud", "no", "--out", "out"]) == 1
    assert "Pigs fly." in ("out" / NOTEBOOK).read_text()


def test_help_lists_the_parameters_with_their_comments(capsys):
    edit(SCRIPT, "loud = True", "loud = True  # whether to shout")
    Path("notebooks/02_other.py").write_text(TINY.replace("loud = True", "rare = 1"))
    for line, has_other in {"run 01 --help": False, "run -h": True}.items():
        with pytest.raises(SystemExit, match="0"):
            main(line.split())
        printed = capsys.readouterr().out
        assert "--sweep" in printed and "loud = True  # whether to shout" in printed
        assert ("rare = 1" in printed) == has_other


def test_a_lab_runs_only_when_named_and_stays_out_of_the_sources():
    Path("notebooks/labs").mkdir()
    for name in ("lab1_tiny", "lab10_other"):
        Path(f"notebooks/labs/{name}.py").write_text(TINY)
    assert pairs.find(NOTEBOOK.parent) == [NOTEBOOK]
    assert len(pairs.find(NOTEBOOK.parent, ["labs"])) == 2
    assert main(["run", "lab1"]) == 0
    assert list(Path().rglob("*.ipynb")) == [Path("runs/quick/notebooks/labs/lab1_tiny.ipynb")]


def test_a_notebook_with_no_parameters_says_why(capsys):
    edit(SCRIPT, ' tags=["parameters"]', "")
    assert main(["run", "-p", "loud", "no"]) == 2
    assert 'no cell tagged "parameters" has any' in capsys.readouterr().err


def test_sync_gives_the_labs_their_notebooks_too():
    Path("notebooks/labs").mkdir()
    Path("notebooks/labs/lab1_try.py").write_text("# %%\nanswer = 1\n")
    assert main(["sync"]) == 0
    assert pairs.read(Path("notebooks/labs/lab1_try.ipynb")).cells[0].source == "answer = 1"
