"""Turning ``-p NAME VALUE`` into values of the type that each notebook expects."""

import ast
import json
import textwrap
from collections.abc import Mapping
from typing import Any

from nbformat import NotebookNode
from papermill.translators import PythonTranslator

from fairens.errors import InputError, unknown

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", dict: "a dictionary"}


def holds_parameters(cell: NotebookNode) -> bool:
    """Whether a cell has the tag by which papermill finds the parameters."""
    return "parameters" in cell.metadata.get("tags", [])


def without_injected(cells: list[NotebookNode]) -> list[NotebookNode]:
    """Leave out the cell in which papermill sets the parameters of one run."""
    return [cell for cell in cells if "injected-parameters" not in cell.metadata.get("tags", [])]


def defaults(notebook: NotebookNode) -> dict[str, Any]:
    """The parameters that papermill finds in a notebook, with their values."""
    cell = next(filter(holds_parameters, notebook.cells), None)
    declared = PythonTranslator.inspect(cell) if cell else []
    return {parameter.name: _literal(parameter.default) for parameter in declared}


def described(name: str, notebook: NotebookNode) -> str:
    """A notebook's parameters for ``--help``: its own lines and comments."""
    lines = next((cell.source for cell in notebook.cells if holds_parameters(cell)), "none")
    return f"parameters of {name}:\n{textwrap.indent(lines, '  ')}"


def assign(
    notebooks: Mapping[str, NotebookNode], given: Mapping[str, str], profile: str | None = None
) -> dict[str, dict[str, Any]]:
    """For each notebook, those of the values that it takes and that differ from its defaults."""
    known = {name: defaults(notebook) for name, notebook in notebooks.items()}
    names = sorted(set().union(*known.values()))
    for name in given:
        if not names:
            raise InputError(
                f'There is no parameter {name!r}: no cell tagged "parameters" has any.'
            )
        if name not in names:
            raise unknown("parameter", name, names)
    texts = {"profile": profile, **given} if profile else given
    return {
        notebook: {
            name: value
            for name, text in texts.items()
            if name in own and (value := coerce(name, text, own[name])) != own[name]
        }
        for notebook, own in known.items()
    }


def coerce(name: str, text: str, default: Any) -> Any:
    """Read text as the type of ``default``. A list may be written as ``a,b`` or as in Python."""
    if isinstance(default, str):
        return text
    word, literal = text.strip().casefold(), _literal(text)
    if word in ("none", "null") and not isinstance(default, bool):
        return None
    match default:
        case None:
            return {"true": True, "false": False}.get(word, literal)
        case bool() if word in _TRUTH:
            return _TRUTH[word]
        case int() | dict() if type(literal) is type(default):
            return literal
        case float() if type(literal) in (int, float):
            return float(literal)
        case list():
            if word.startswith(("[", "(")) and isinstance(literal, list):
                return literal
            parts = [part.strip() for part in text.strip("[] ").split(",") if part.strip()]
            return [coerce(name, part, default[0] if default else "") for part in parts]
    kind = _KINDS[type(default)]
    raise InputError(f"The parameter {name} must be {kind}, like {default!r}, but is {text!r}.")


def _literal(text: str) -> Any:
    """A Python literal's value, or else the text. Tuples become lists, which papermill can set."""
    try:
        return json.loads(json.dumps(ast.literal_eval(text.strip())))
    except (ValueError, SyntaxError, TypeError):
        return text
