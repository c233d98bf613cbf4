"""Turning ``-p NAME VALUE`` into values of the type that each notebook expects."""

import ast
import re
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from itertools import groupby
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager
from nbformat import NotebookNode, v4
from papermill.translators import translate_parameters

from fairens.errors import InputError, unknown

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", dict: "a dictionary"}


def holds_parameters(cell: NotebookNode) -> bool:
    """Whether a cell sets parameters: those that most readers want, or those that few do."""
    return bool({"parameters", "more-parameters"} & set(cell.metadata.get("tags", [])))


def injected(notebook: NotebookNode, values: Mapping[str, Any]) -> NotebookNode:
    """A copy that sets these values after each stretch of parameter cells.

    Papermill would set them after the first such cell, and a later one would undo that.
    """
    copy = deepcopy(notebook)
    source = translate_parameters("python3", "python", values)
    cells, copy.cells = copy.cells, []
    for are_parameters, stretch in groupby(cells, holds_parameters):
        copy.cells += stretch
        if are_parameters and values:
            copy.cells.append(v4.new_code_cell(source, metadata={"tags": ["injected-parameters"]}))
    return copy


def defaults(notebook: NotebookNode) -> dict[str, Any]:
    """The names that the parameter cells set to literal values, with those values."""
    found = {}
    for cell in filter(holds_parameters, notebook.cells):
        with suppress(SyntaxError):  # running the cell will report it, with the cell's number
            for line in _statements(cell):
                match line:
                    case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                        ast.Name(name), _, ast.expr() as value
                    ):
                        with suppress(ValueError):
                            found[name] = ast.literal_eval(value)
    return found


def _statements(cell: NotebookNode) -> list[ast.stmt]:
    """A cell as Python. A magic such as %%time is dropped, since it would make the rest a text."""
    source = re.sub(r"\A\s*%%.*", "", cell.source)
    return ast.parse(TransformerManager().transform_cell(source)).body


def described(name: str, notebook: NotebookNode) -> str:
    """A notebook's parameters for ``--help``: its own lines and comments, the usual ones first."""
    cells = list(filter(holds_parameters, notebook.cells))
    cells.sort(key=lambda cell: "parameters" not in cell.metadata.tags)
    lines = "\n".join(cell.source.strip() for cell in cells)
    return f"parameters of {name}:\n{textwrap.indent(lines or 'none', '  ')}"


def assign(
    notebooks: Mapping[str, NotebookNode], given: Mapping[str, str], optional: Mapping[str, str]
) -> dict[str, dict[str, Any]]:
    """For each notebook, the values that differ from its defaults.

    A value goes to every notebook that has that parameter. A name in ``given`` that none has is
    refused; one in ``optional`` is not.
    """
    known = {name: defaults(notebook) for name, notebook in notebooks.items()}
    names = sorted(set().union(*known.values()))
    for name in given:
        if name not in names:
            raise _missing(name, names, notebooks)
    return {
        notebook: {
            name: value
            for name, text in {**optional, **given}.items()
            if name in own and (value := coerce(name, text, own[name])) != own[name]
        }
        for notebook, own in known.items()
    }


def _missing(name: str, names: list[str], notebooks: Mapping[str, NotebookNode]) -> InputError:
    for place, notebook in notebooks.items():
        for cell in filter(holds_parameters, notebook.cells):
            try:
                _statements(cell)
            except SyntaxError as error:
                line = (error.text or "").strip()
                return InputError(f"The parameters of {place} cannot be read: {error.msg}: {line}")
    if names:
        return unknown("parameter", name, names)
    return InputError(f'There is no parameter {name!r}: no cell tagged "parameters" sets any.')


def coerce(name: str, text: str, default: Any) -> Any:
    """Read text as the type of ``default``. A list may be written as ``a,b`` or as in Python."""
    if isinstance(default, str):
        return text
    word, literal = text.strip().casefold(), _literal(text)
    if word in ("none", "null") and not isinstance(default, bool):
        return None
    match default:
        case None:
            literal = list(literal) if isinstance(literal, tuple) else literal
            return {"true": True, "false": False}.get(word, literal)
        case bool() if word in _TRUTH:
            return _TRUTH[word]
        case int() | dict() if type(literal) is type(default):
            return literal
        case float() if type(literal) in (int, float):
            return float(literal)
        case list() | tuple():
            if word.startswith(("[", "(")) and isinstance(literal, list | tuple):
                return list(literal)
            parts = [part.strip() for part in text.strip("[] ").split(",") if part.strip()]
            return [coerce(name, part, default[0] if default else "") for part in parts]
    kind = _KINDS.get(type(default), f"a {type(default).__name__}")
    raise InputError(f"The parameter {name} must be {kind}, like {default!r}, but is {text!r}.")


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError):
        return text
