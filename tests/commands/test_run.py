"""`fairens run` and `fairens sync`, on notebooks of a few lines."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest

from fairens.command.cli import main
from fairens.command.run import pairs, parameters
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
def project(in_an_empty_folder):
    SCRIPT.parent.mkdir()
    SCRIPT.write_text(TINY)


def edit(path, old, new):
    assert old in path.read_text()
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
    assert main(["run", "1"]) == 0
    assert snapshot() == first


def test_a_notebooks_notes_are_repeated_once_in_the_terminal(capsys):
    doubt = "import fairens.lesson; fairens.errors.note('All members agree.')"
    SCRIPT.write_text(f"# %%\n{doubt}\n\n# %%\n{doubt}\n")
    assert main(["run"]) == 0
    assert capsys.readouterr().err == "Note: 01_tiny: All members agree.\n"


def test_parameters_are_typed_and_go_only_to_notebooks_that_have_them():
    Path("notebooks/02_other.py").write_text("# %%\nassert 'loud' not in dir()\n")
    line = "run --profile smoke -p loud false -p tolerance 1 --format pdf --format tex"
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
        ("sync --take py", "name the notebooks"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(line, message, capsys):
    assert main(line.split()) == 2
    assert message in capsys.readouterr().err
    assert list(snapshot()) == [SCRIPT]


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
        ("0,0.5", (0.1,), [0.0, 0.5]),
    ],
)
def test_a_value_takes_the_type_of_the_default(text, default, value):
    assert repr(parameters.coerce("name", text, default)) == repr(value)


@pytest.mark.parametrize(("text", "default"), [("0.5", 10), ("True", 10), ("0,05", 0.05)])
def test_a_value_of_another_type_is_refused(text, default):
    with pytest.raises(InputError, match="must be a"):
        parameters.coerce("name", text, default)


@pytest.mark.parametrize("edited", [SCRIPT, NOTEBOOK])
def test_an_edit_wins_even_when_the_other_side_looks_newer(edited):
    pairs.sync(NOTEBOOK)
    edit(edited, "tolerance = 0.05", "tolerance = 0.25")
    os.utime(edited, (0, 0))
    assert main(["run", "--out", ".", "-p", "loud", "no"]) == 0
    assert FIGURE.read_text() == "('quick', False, 0.25, None)"
    assert SCRIPT.read_text() == TINY.replace("0.05", "0.25")
    assert pairs.edited_side(NOTEBOOK) is None
    assert "injected" not in NOTEBOOK.read_text()


def test_edits_to_both_sides_stop_the_run_until_one_is_chosen(capsys):
    pairs.sync(NOTEBOOK)
    edit(SCRIPT, "0.05", "0.11")
    edit(NOTEBOOK, "0.05", "0.22")
    before = snapshot()
    assert main(["run"]) == main(["sync"]) == 2
    assert "fairens sync 01_tiny --take py" in capsys.readouterr().err
    assert snapshot() == before
    assert main(["sync", "01_tiny", "--take", "ipynb"]) == 0
    assert "0.22" in SCRIPT.read_text()


def test_an_edit_saved_during_a_run_is_kept():
    edit_itself = (
        f"p = pathlib.Path('{NOTEBOOK.as_posix()}')\n"
        "p.write_text(p.read_text().replace('A t', 'My t'))"
    )
    SCRIPT.write_text(f"{TINY}{edit_itself}\n")
    pairs.sync(NOTEBOOK)
    assert main(["run"]) == 0
    assert "My tiny" in NOTEBOOK.read_text()
    assert NOTEBOOK.with_suffix(".new.ipynb").exists()
    assert pairs.find(NOTEBOOK.parent) == [NOTEBOOK]


def test_a_stored_kernel_that_is_not_installed_does_not_matter():
    SCRIPT.write_text(f"{TINY}assert sys.executable == {sys.executable!r}\n")
    pairs.sync(NOTEBOOK)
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
    Path("notebooks/02_endless.py").write_text("# %%\nimport time; time.sleep(3600)\n")
    pairs.sync(NOTEBOOK)
    FIGURE.parent.mkdir(parents=True)
    FIGURE.write_text("last good")
    before = snapshot()
    assert main(["run", "--jobs", "2", "--out", ".", "-p", "loud", "no"]) == status
    assert message in capsys.readouterr().err
    assert snapshot() == before


@pytest.mark.skipif(os.name != "posix", reason="Windows has no SIGTERM to catch")
def test_terminating_a_run_ends_its_kernel():
    SCRIPT.write_text("# %%\nimport os, time\nos.mkdir(f'pid-{os.getpid()}')\ntime.sleep(3600)\n")
    with subprocess.Popen([Path(sys.executable).with_name("fairens"), "run"]) as command:
        while command.poll() is None and not list(Path().glob("pid-*")):
            time.sleep(0.05)
        command.send_signal(signal.SIGTERM)
    assert command.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.kill(int(next(Path().glob("pid-*")).name[4:]), 0)


def test_a_false_claim_is_published_and_fails_only_a_strict_run(capsys):
    SCRIPT.write_text(
        '# %% tags=["more-parameters"]\nrare = 1\n\n# %% tags=["parameters"]\nusual = 2\n\n'
        "# %%\nfrom fairens.lesson import Lesson, say\nlesson = Lesson.of('study', globals())\n"
        "lesson.claim('Pigs fly.', rare == 1)\nlesson.claim('Birds fly.', True)\n"
        "from fairens.errors import note\nnote('A doubt.')\n"
        "say('✗ Not so in this run: mere text')\nprint('the end', rare, usual, lesson.defaults)\n",
        encoding="utf-8",
    )
    assert main(["run", "--strict"]) == 0
    assert "the end 1 2 True" in NOTEBOOK.read_text(encoding="utf-8")
    assert '"Note: A doubt.\\n"' in NOTEBOOK.read_text(encoding="utf-8")
    assert main(["run", "--strict", "-p", "rare", "5", "-p", "usual", "6"]) == 1
    assert capsys.readouterr().err.endswith("A doubt.\nNot so in 01_tiny: Pigs fly.\n")
    assert "the end 5 6 False" in ("runs/quick" / NOTEBOOK).read_text(encoding="utf-8")


def test_values_are_set_after_every_cell_of_parameters():
    SCRIPT.write_text(
        '# %% tags=["parameters"]\nwidth = 1\n\n# %%\nearly = width\n\n'
        '# %% tags=["parameters"]\ndepth = 2\n\n# %%\nprint("got", early, width, depth)\n'
    )
    assert main(["run", "-p", "width", "10", "-p", "depth", "20"]) == 0
    assert "got 10 10 20" in ("runs/quick" / NOTEBOOK).read_text()


def test_help_lists_the_parameters_with_their_comments(capsys):
    edit(SCRIPT, "loud = True", "loud = True  # whether to shout")
    Path("notebooks/02_other.py").write_text('# %% tags=["more-parameters"]\nrare = 1\n')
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


def test_a_pasted_picture_survives_a_run_of_the_edited_script():
    picture = {"sketch.png": {"image/png": "AAAA"}}
    cell = nbformat.v4.new_markdown_cell("![](attachment:sketch.png)", attachments=picture)
    SCRIPT.unlink()
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), NOTEBOOK)
    assert main(["sync"]) == 0
    SCRIPT.write_text(f"{SCRIPT.read_text()}\n# %%\nprint(6 * 7)\n")
    assert main(["run"]) == 0
    prose, code = pairs.read(NOTEBOOK).cells
    assert prose.attachments == picture and code.outputs[0].text == "42\n"


@pytest.mark.parametrize("magic", ["%%time", "%load_ext autoreload", "!echo hello"])
def test_a_magic_does_not_hide_the_parameters_of_its_cell(magic):
    edit(SCRIPT, 'profile = "quick"', f'# {magic}\nprofile = "quick"')
    notebook = pairs.read(SCRIPT)
    assert notebook.cells[1].source.startswith(magic)
    assert parameters.assign({"01": notebook}, {"loud": "no"}, {}) == {"01": {"loud": False}}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("loud = True", "loud = = True", "01_tiny cannot be read: invalid syntax: loud = = True"),
        (' tags=["parameters"]', "", 'no cell tagged "parameters" sets any'),
    ],
)
def test_a_notebook_with_no_readable_parameters_says_why(old, new, cause, capsys):
    edit(SCRIPT, old, new)
    assert main(["run", "-p", "loud", "no"]) == 2
    assert cause in capsys.readouterr().err


def test_sync_gives_the_labs_their_notebooks_too():
    Path("notebooks/labs").mkdir()
    Path("notebooks/labs/lab1_try.py").write_text("# %%\nanswer = 1\n")
    assert main(["sync"]) == 0
    assert pairs.read(Path("notebooks/labs/lab1_try.ipynb")).cells[0].source == "answer = 1"
