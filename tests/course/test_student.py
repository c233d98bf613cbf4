"""The students' copy of the notebooks."""

import os
import re
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from nbformat import v4

from fairens import pairs
from fairens.command.cli import main
from fairens.lesson import outputs
from fairens.paths import bundled, cache_dir

BLANK = "answer = ..."
COPY = Path("student/notebooks/01_lesson.ipynb")
CHECK = "from fairens.lesson import feedback\nfeedback(answer, lambda n: n == 7, 'A secret hint.')"


@pytest.fixture
def course(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    solution = {"tags": ["solution"], "jupyter": {"source_hidden": True}}
    shown = [v4.new_output("stream", text="secret output")]
    cells = [
        v4.new_code_cell("profile = 'quick'", metadata={"tags": ["parameters"]}),
        v4.new_markdown_cell("### Exercise 1"),
        v4.new_code_cell("# How many?\nanswer = secret()\n# secret", metadata=solution),
        v4.new_code_cell(CHECK, outputs=shown, execution_count=3),
        v4.new_markdown_cell("The secret reason.", metadata=solution),
    ]
    pairs.save(v4.new_notebook(cells=cells), Path("notebooks/01_lesson.ipynb"))


def test_solutions_and_outputs_are_gone_and_the_rest_is_kept(course):
    assert main(["student"]) == 0
    assert "secret" not in COPY.read_text()
    *cells, _ = pairs.read(COPY).cells
    assert [(cell.source, cell.metadata) for cell in cells] == [
        ("profile = 'quick'", {"tags": ["parameters"]}),
        ("### Exercise 1", {}),
        ("# How many?\nanswer = ...", {}),
    ]


@pytest.mark.parametrize(("answer", "said"), [(..., "To do"), (6, "secret hint"), (7, "Right")])
def test_a_packed_check_gives_the_same_feedback(course, monkeypatch, answer, said):
    shown = []
    monkeypatch.setattr(outputs, "display", lambda bundle, **_: shown.append(bundle["text/plain"]))
    main(["student"])
    check = pairs.read(COPY).cells[-1].source
    assert "== 7" not in check
    exec(check, {"answer": answer})
    assert len(shown) == 1 and said in shown[0]


def test_the_first_cell_asks_for_a_restart_if_it_upgraded_what_was_loaded(course, monkeypatch):
    main(["student", "--package", "fairens"])
    monkeypatch.setattr("pandas.__version__", "2.2.2")
    with pytest.raises(SystemExit, match=r"pandas was upgraded\. Restart"):
        exec(pairs.read(COPY).cells[0].source, {})


def test_a_students_work_is_never_replaced(course, capsys):
    main(["student"])
    COPY.write_text(work := COPY.read_text().replace(BLANK, "answer = 7"))
    assert main(["student"]) == 0
    assert COPY.read_text() == work
    assert f"Kept {COPY}" in capsys.readouterr().out


def test_the_copy_cannot_go_where_the_originals_are(course, capsys):
    assert main(["student", "--out", "."]) == 2
    assert "Choose another --out" in capsys.readouterr().err


LAB = """\
# %% tags=["solution"]
# Write `fit(X, y)`, and set `epochs`.
epochs = 10
def fit(X, y):
    return secret

# %% [markdown] tags=["solution"]
# The secret recommendation.

# %% [markdown] tags=["marking"]
# Five marks for the secret.

# %% tags=["solution"]
# Draw it.
secret()
"""


def test_a_lab_loses_its_solutions_and_its_marking_guide(course):
    Path("notebooks/labs").mkdir()
    Path("notebooks/labs/lab1_vanish.py").write_text(LAB)
    assert main(["student", "class"]) == 0
    cells = pairs.read(Path("class/notebooks/labs/lab1_vanish.ipynb")).cells
    assert [cell.source for cell in cells] == [
        "# Write `fit(X, y)`, and set `epochs`.\nfit = ...\nepochs = ...",
        "*Write your answer here.*",
        "# Draw it.\n# Your code here.",
    ]


def test_an_address_is_used_as_given(course):
    address = "git+https://example.org/it's {mine}"
    assert main(["student", "--install", "--package", address]) == 0
    first = {}
    exec(pairs.read(COPY).cells[0].source, first)  # fairens is here, so this installs nothing
    assert first["package"] == address
    assert Path("student/requirements.txt").read_text() == f"{address}\n"
    assert not list(Path("student").glob("*.whl"))
    assert main(["student", "other", "--package", "missing.whl"]) == 2


def test_the_first_cell_installs_the_folders_own_wheel_which_holds_no_solution(course, tmp_path):
    assert main(["student", "--install"]) == 0
    Path("student/fairens-cache").mkdir()
    venv.create("env", symlinks=os.name == "posix")
    folders = sysconfig.get_paths("venv", vars={"base": tmp_path / "env"})
    # Borrow pip and the dependencies, to stay offline, but not the clone's editable install.
    Path(folders["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_IGNORE_INSTALLED": "1"}
    clean = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "FAIRENS_CACHE")}
    after = "\nfrom fairens.paths import *\nprint(bundled(), cache_dir(), sep='\\n')"
    command = [Path(folders["scripts"], "python"), "-c", pairs.read(COPY).cells[0].source + after]

    lost = subprocess.run(command, env=clean | offline, capture_output=True, text=True)
    assert "upload it" in lost.stderr
    printed = subprocess.check_output(command, cwd=COPY.parent, env=clean | offline, text=True)
    carried, cache = map(Path, printed.splitlines()[-2:])
    assert carried.is_relative_to(tmp_path / "env")
    assert cache == tmp_path / "student/fairens-cache"
    adult = Path("data/adult/adult.data.gz")
    assert (carried / adult).read_bytes() == bundled(adult).read_bytes()
    scripts = [path.read_text(encoding="utf-8") for path in carried.glob("notebooks/**/*.py")]
    assert any(BLANK in text for text in scripts)
    assert not any('"solution"' in text or '"marking"' in text for text in scripts)

    # Notebook 10b needs stored results from the wheel.
    line = [command[0], "-c", "from fairens.command.cli import main; raise SystemExit(main())"]
    line += ["run", "10b", "--profile", "smoke"]
    Path("empty").mkdir()
    subprocess.run(line, cwd="empty", env=clean | {"FAIRENS_CACHE": str(cache_dir())}, check=True)


def test_the_real_notebooks_leave_a_blank_for_each_exercise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["student", "--out", "class"]) == 0
    for original in pairs.find(bundled("notebooks")):
        cells = pairs.read(Path("class/notebooks", original.name)).cells
        exercises = sum(cell.source.count("### Exercise ") for cell in cells)
        blanks = sum(cell.source.endswith((" = ...", "# Your code here.")) for cell in cells)
        assert blanks >= exercises, original.name

    for path in Path("class").rglob("*.ipynb"):
        text = "\n".join(cell.source for cell in pairs.read(path).cells)
        assert not re.search(r"feedback\(|hint ?=", text), path
        assert all(Path("class", page).exists() for page in re.findall(r"docs/[\w-]+\.md", text))
    for page in Path("class/docs").iterdir():
        links = re.findall(r"\]\(([^():#]+)[#)]", page.read_text("utf-8"))
        assert [link for link in links if not (page.parent / link).is_file()] == []
