"""A notebook's two files, the .py and the .ipynb, which jupytext pairs."""

from pathlib import Path

import jupytext
import nbformat
from jupytext.combine import combine_inputs_with_outputs
from nbformat import NotebookNode

from fairens.errors import InputError


def sides(path: Path) -> list[Path]:
    """Those of a notebook's two files that exist, the newer first. In a tie, that is the .py."""
    stem = path.with_suffix("") if path.suffix in (".py", ".ipynb") else path
    files = filter(Path.is_file, (Path(f"{stem}.py"), Path(f"{stem}.ipynb")))
    return sorted(files, key=lambda file: -file.stat().st_mtime)


def read(path: Path) -> NotebookNode:
    """A notebook as `jupytext --sync` sees it: the newer file's cells, with the .ipynb's outputs.

    The path may have either suffix, or none. Nothing is written.
    """
    if not (files := sides(path)):
        raise InputError(f"There is no notebook {path}.")
    notebook = read_file(files[0])
    if files[0].suffix == ".py" and len(files) == 2:
        return combine_inputs_with_outputs(notebook, read_file(files[1]))
    return notebook


def read_file(file: Path) -> NotebookNode:
    """One side of a pair, whatever the other holds."""
    try:
        text = file.read_text(encoding="utf-8-sig")
        if file.suffix == ".py":
            return jupytext.reads(text, fmt="py:percent")
        return nbformat.reads(text, as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise InputError(f"{file} cannot be read as a notebook: {error}") from error
