"""A cell means the same whenever it is run, and needs nothing that a reader cannot see.

The names that cells pass to one another are checked in every run of the tests. Set FAIRENS_TWICE=1
to run each notebook too, and then each of its cells again, from the last to the first.
"""

import ast
import builtins
import os
import symtable
from collections import Counter

import nbclient
import pytest
from nbformat import v4

from fairens import pairs
from fairens.command.run import student
from fairens.paths import bundled

SCRIPTS = sorted([*bundled("notebooks").glob("*.py"), *bundled("notebooks").glob("labs/*.py")])
each_notebook = pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
GROWING = {"append", "extend", "insert", "pop", "remove"}
RUN_AT_ONCE = {"lambda", "genexpr", "listcomp", "dictcomp", "setcomp"}


def code_cells(script):
    return [cell for cell in pairs.read(script).cells if cell.cell_type == "code"]


def is_solution(cell):
    return "solution" in cell.metadata.get("tags", [])


def is_parameters(cell):
    return "parameters" in cell.metadata.get("tags", [])


def globals_in(scope, only_functions):
    """The notebook's names that the scopes within this one read."""
    found = set()
    for inner in scope.get_children():
        if inner.get_name() not in RUN_AT_ONCE or not only_functions:
            found |= {symbol.get_name() for symbol in inner.get_symbols() if symbol.is_global()}
            found |= globals_in(inner, False)
    return found


def statements(body):
    """In order, with each ``if`` taken apart."""
    for statement in body:
        if isinstance(statement, ast.If):
            yield ast.Expr(statement.test)
            yield from statements(statement.body + statement.orelse)
        else:
            yield statement


def names(code):
    """What a cell sets, what it takes from other cells, and what its functions read when called."""
    sets, takes, later = set(), set(), set()
    for statement in statements(ast.parse(code).body):
        scope = symtable.symtable(ast.unparse(statement), "cell", "exec")
        parts = list(ast.walk(statement))
        loops = [part.target for part in parts if isinstance(part, ast.comprehension)]
        own = {n.id for loop in loops for n in ast.walk(loop) if isinstance(n, ast.Name)}
        bound = {s.get_name() for s in scope.get_symbols() if s.is_local()} - own
        read = {s.get_name() for s in scope.get_symbols() if s.is_referenced()} - own
        read |= globals_in(scope, False)
        if isinstance(statement, ast.AugAssign):
            read |= bound
        elif not isinstance(statement, ast.Assign):
            read -= bound
        for part in parts if not isinstance(statement, ast.FunctionDef) else ():
            match part:
                case ast.Call(ast.Attribute(ast.Name(name), method)) if method in GROWING:
                    bound |= {name} - {"np"}
                    read |= {name}
        takes |= read - sets
        later |= globals_in(scope, True)
        sets |= bound
    return sets, takes - set(dir(builtins)), later


def unsteady(sources):
    """The names whose values in some cell depend on which cells were run last."""
    found = list(map(names, sources))
    setters = Counter(name for sets, _, _ in found for name in sets)
    passed_on = {name for _, takes, later in found for name in takes | later}
    return {name for name in passed_on if setters[name] > 1}


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (["rule = 1", "print(rule)", "rule = 2"], {"rule"}),
        (["x = 1", "x = x / 2"], {"x"}),
        (["rows = []", "rows.append(1)"], {"rows"}),
        (["n = 1\ndef f(): return n", "for n in (1, 2): pass"], {"n"}),
        (["ax = 1\nprint(ax)", "for ax in (1, 2): print(ax)", "[ax for ax in (1, 2)]"], set()),
    ],
)
def test_the_ways_in_which_cells_interfere_are_found(sources, expected):
    assert unsteady(sources) == expected


@each_notebook
def test_a_name_that_passes_between_cells_is_set_in_one_of_them(script):
    assert unsteady(cell.source for cell in code_cells(script)) - {"answer"} == set()


@each_notebook
def test_a_lesson_opens_with_a_few_parameters_and_one_call(script):
    settings, opening, *rest = code_cells(script)
    assert is_parameters(settings) and not any(map(is_parameters, rest))
    assert len(names(settings.source)[0]) <= 8
    assert "lesson = start(" in opening.source
    assert not [cell.source for cell in [opening, *rest] if "smoke" in cell.source]


@each_notebook
def test_a_visible_cell_uses_nothing_that_a_folded_one_defines(script):
    folded, used = set(), set()
    for cell in code_cells(script):
        sets, takes, later = names(cell.source)
        if cell.metadata.get("jupyter", {}).get("source_hidden"):
            folded |= sets
        else:
            used |= (takes | later - sets) & folded
            folded -= sets
    assert used == set()


@each_notebook
def test_the_students_cells_need_nothing_that_they_cannot_see(script):
    cells, seen = code_cells(script), set()
    secret = [names(c.source)[0] for c in cells if is_solution(c) or student.is_check(c)]
    for cell in (cell for cell in cells if not is_solution(cell)):
        sets, takes, _ = names(cell.source)
        hidden = set().union(*secret) - seen
        if student.is_check(cell):
            assert (takes - sets) & hidden == {"answer"}, cell.source
        else:
            assert not (takes - sets) & hidden, cell.source
            seen |= sets


@each_notebook
def test_a_solution_does_not_start_from_the_last_exercises_answer(script):
    assert not [
        c.source for c in code_cells(script) if is_solution(c) and "answer" in names(c.source)[1]
    ]


def shown(cell):
    """Warnings and progress are left out, since they come only the first time."""
    return [
        output.get("data") or output.text
        for output in cell.outputs
        if output.get("name") != "stderr"
    ]


@pytest.mark.skipif(not os.environ.get("FAIRENS_TWICE"), reason="slow: set FAIRENS_TWICE=1")
@each_notebook
def test_every_cell_shows_the_same_when_it_is_run_again(script, tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRENS_FIGURES", str(tmp_path))
    cells = code_cells(script)
    cells[0].source = cells[0].source.replace('"quick"', '"smoke"')
    again = []
    for n, cell in reversed(list(enumerate(cells))):
        if not (student.is_check(cell) or is_parameters(cell)):
            is_checked = n + 1 < len(cells) and student.is_check(cells[n + 1])
            again += [n, n + 1] if is_checked else [n]
    notebook = v4.new_notebook(cells=[*cells, *(v4.new_code_cell(cells[n].source) for n in again)])
    ran = nbclient.execute(notebook).cells
    second = zip(again, ran[len(cells) :], strict=True)
    assert [cell.source[:70] for n, cell in second if shown(cell) != shown(ran[n])] == []
