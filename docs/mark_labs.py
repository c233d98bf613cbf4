"""Mark a folder of submitted labs with nbgrader. THIS RUNS THE STUDENTS' CODE, with your rights.

Each check that the lab tags "marks:N" becomes one of nbgrader's tests, in place of the student's
packed copy (the last, if there are several). nbgrader runs the notebooks and gives the marks.
"""

import os
import re
import sys
import sysconfig
from argparse import ArgumentParser
from collections import defaultdict
from copy import deepcopy
from pathlib import Path

import pandas as pd
from jinja2 import Template
from nbformat import NotebookNode, v4
from nbgrader.apps import NbGraderAPI
from traitlets.config import Config

from fairens import pairs
from fairens.command.run import student
from fairens.errors import InputError
from fairens.files import safe_name, write_csv

# nbgrader gives no marks to a cell that fails, or that writes to stderr.
TEST = """\
from IPython.utils.capture import capture_output
from fairens.lesson import exercises

def feedback(answer, is_right, hint, *, shape=None, within=None, then=None):
    verdict, advice = exercises.mark(answer, is_right, hint, shape, within)
    assert verdict == exercises.RIGHT, f"{{verdict}} {{advice}}"

with capture_output():
    exec({check!r})"""

ANSWERS = """\
<!doctype html><html lang="en"><meta charset="utf-8"><title>Written answers</title>
<style>body { font: 16px/1.4 sans-serif; max-width: 50em; margin: auto }
p { white-space: pre-wrap }</style>
{% for task, texts in answers.groupby("task") %}<h1>{{ task }}</h1>
{% for name, its in texts.groupby("submission") %}<h2>{{ name }}</h2>
{% for text in its["text"] %}<p>{{ text }}</p>{% endfor %}{% endfor %}{% endfor %}</html>
"""


def mark(lab: Path, submitted: Path, out: Path, timeout: int) -> pd.DataFrame:
    """Write ``marks.csv`` and ``answers.html``, and nbgrader's course folder, into ``out``."""
    files = [path for path in sorted(submitted.rglob("*")) if path.is_file()]
    names = [path.relative_to(submitted).as_posix() for path in files]
    if not (names := [name for name in names if not re.search(r"(^|/)\.", name)]):
        raise InputError(f"There are no submissions in {submitted}.")
    if out.exists():
        raise InputError(f"{out} exists, and may hold marks of yours. Choose another --out.")
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"  # or a kernel of your own would run them
    os.environ["PATH"] += os.pathsep + sysconfig.get_path("scripts")  # nbgrader runs alembic
    source = pairs.read(lab)
    tests, handout = _tests(source), student.blanked(source, is_lab=True)
    course = (out / "nbgrader").resolve()
    settings = {part: {"root": str(course)} for part in ("CourseDirectory", "Exchange")}
    patience = {"timeout": timeout, "iopub_timeout": 30}
    grader = NbGraderAPI(config=Config(settings | {"Execute": patience}))
    pairs.save(v4.new_notebook(cells=list(tests.values())), course / "source/lab/lab.ipynb")
    if not (made := grader.generate_assignment("lab"))["success"]:
        raise InputError(f"nbgrader refused {lab}:\n{made['log']}")

    rows, answers, title = {}, [], handout.cells[0].source.splitlines()[0].strip("# ")
    for name in names:
        print(f"Marking {name}", flush=True)
        try:
            notebook = pairs.read_file(submitted / name)
            text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type)
        except (InputError, AttributeError, TypeError):
            rows[name] = {"note": "not a notebook"}
            continue
        if title not in text:
            rows[name] = {"note": f"lacks the title: {title}"}
            continue
        answers += [(name, *written) for written in _written(notebook, handout)]
        rows[name] = _graded(grader, safe_name(name), notebook, tests)

    columns = [test.metadata.nbgrader.grade_id for test in tests.values()]
    marks = pd.DataFrame(rows.values(), pd.Index(rows, name="submission"), [*columns, "note"])
    marks.insert(len(columns), "total", marks[columns].sum(axis=1, min_count=1))
    write_csv(marks, out / "marks.csv")
    table = pd.DataFrame(answers, columns=["submission", "task", "text"])
    page = Template(ANSWERS, autoescape=True).render(answers=table)
    (out / "answers.html").write_text(page, encoding="utf-8")
    return marks


def _tests(lab: NotebookNode) -> dict[int, NotebookNode]:
    """nbgrader's cell for each check, by the number that it has in the students' copy."""
    tests = {}
    for number, check in enumerate(filter(student.is_check, lab.cells), 1):
        marks = sum(int(tag[6:]) for tag in check.metadata.get("tags", []) if tag[:6] == "marks:")
        about = {"grade_id": f"check_{number}_max_{marks}", "points": marks, "schema_version": 3}
        about |= {"grade": True, "locked": True, "solution": False}
        code = TEST.format(check=check.source)
        tests[number] = v4.new_code_cell(code, metadata={"nbgrader": about})
    return tests


def _graded(
    grader: NbGraderAPI, name: str, notebook: NotebookNode, tests: dict[int, NotebookNode]
) -> dict[str, object]:
    """One row of the table. A mark is left blank if nbgrader could not run that check."""
    course, cells, copies = Path(grader.coursedir.root), [], defaultdict(list)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        label = re.match(r"# Check (\d+)\.", cell.source)
        if label and int(label[1]) in tests:
            copies[int(label[1])].append(len(cells))
        cells.append(v4.new_code_cell(cell.source))
    if not copies:
        return {"note": "has none of this lab's checks"}
    for number, (*earlier, last) in copies.items():
        cells[last] = deepcopy(tests[number])  # the last attempt is the one that counts
        for place in earlier:
            cells[place].source = ""
    pairs.save(v4.new_notebook(cells=cells), course / "submitted" / name / "lab/lab.ipynb")
    if not grader.autograde("lab", name)["success"]:
        return {"note": "could not be run to its end"}

    with grader.gradebook as book:
        grades = book.find_submission_notebook("lab", "lab", name).grades
        row: dict[str, object] = {grade.name: grade.auto_score for grade in grades}
    ran = pairs.read(course / "autograded" / name / "lab/lab.ipynb").cells
    outputs = (output for cell in ran if "nbgrader" not in cell.metadata for output in cell.outputs)
    errors = dict.fromkeys(output.ename for output in outputs if output.output_type == "error")
    deleted = [f"check {number} was deleted" for number in tests if number not in copies]
    repeated = [f"the last copy of check {n} was marked" for n in copies if len(copies[n]) > 1]
    notes = [*errors, *deleted, *repeated]
    return row | {"note": ", ".join(notes)}


def _written(notebook: NotebookNode, handout: NotebookNode) -> list[tuple[str, str]]:
    """All prose that is not the handout's, each with the handout's heading above it."""
    given = [cell.source for cell in handout.cells]
    task, written = "", []
    for cell in (cell for cell in notebook.cells if cell.cell_type == "markdown"):
        for heading in re.findall(r"(?m)^##? (.+)", cell.source):
            task = heading if any(f"# {heading}\n" in f"{text}\n" for text in given) else task
        if cell.source.strip() not in ("", *given):
            written.append((task, cell.source))
    return written


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("lab", help="such as lab1")
    parser.add_argument("submitted", type=Path, help="a folder of .ipynb files, at any depth")
    parser.add_argument("--out", type=Path, help="default: marks/LAB")
    parser.add_argument("--timeout", type=int, default=600, help="seconds for each cell: 600")
    asked = parser.parse_args()
    try:
        lab = pairs.find(pairs.source_folder(), [asked.lab])[0]
        out = asked.out or Path("marks", asked.lab)
        print(mark(lab, asked.submitted, out, asked.timeout).to_string())
        print(f"Wrote {out / 'marks.csv'} and {out / 'answers.html'}.")
    except InputError as error:
        sys.exit(str(error))
