"""Keeping a notebook's .py and .ipynb in step, without ever losing an edit.

Modification times mean nothing in a fresh clone. So each .ipynb that fairens writes carries a
fingerprint of its own cells, and the side of a pair that no longer matches it is the edited one.
Version 1 of that record has ``cells``, a checksum of them all. Version 2 adds ``script``, a
checksum of each cell as it stands in the .py.
"""

import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, count
from pathlib import Path

import jupytext
import nbformat
from nbformat import NotebookNode

from fairens.command.run import script
from fairens.command.run.script import after_trip, fingerprint, marks
from fairens.errors import InputError, note, unknown
from fairens.files import atomic
from fairens.paths import bundled

KERNELSPEC = {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"}
LABS = "labs"  # the folder, within notebooks/, of those that run only when named
_WIDGET = "application/vnd.jupyter.widget-view+json"


def source_folder() -> Path:
    """./notebooks if there is one, else the copies that ship with fairens."""
    return Path("notebooks") if Path("notebooks").is_dir() else bundled("notebooks")


def within(folder: Path) -> list[Path]:
    """The .ipynb path of each notebook directly in a folder, whichever side of it exists."""
    scripts = [p for p in folder.glob("*.py") if re.search(rb"(?m)^# ?%%", p.read_bytes())]
    stems = {path.stem for path in [*scripts, *folder.glob("*.ipynb")]}
    names = sorted(stem for stem in stems if "." not in stem)  # not hidden, nor a spare copy
    return [folder / f"{name}.ipynb" for name in names]


def find(folder: Path, wanted: Sequence[str] = ()) -> list[Path]:
    """A folder's notebooks, or those wanted by number or name. Labs are found only by name.

    A number also finds its sequels: 01 finds 01b.
    """
    lessons, labs = within(folder), within(folder / LABS)
    if not (lessons or (wanted and labs)):
        raise InputError(f"There are no notebooks in {folder}.")
    chosen = set() if wanted else set(lessons)
    for word in wanted:
        start = re.sub(r"^\d(?!\d)", r"0\g<0>", Path(word).stem)
        pattern = re.escape(start) + ("[a-z]?_" if start.isdecimal() else "_")
        matches = [path for path in lessons + labs if re.match(pattern, f"{path.stem}_")]
        exact = [path for path in lessons + labs if path.stem == Path(word).stem]
        if not (found := labs if word == LABS else exact or matches):
            raise unknown("notebook", word, [path.stem for path in lessons + labs])
        chosen.update(found)
    return sorted(chosen)


def read(path: Path) -> NotebookNode:
    """Read either side of a pair."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix == ".py":
            return jupytext.reads(text, fmt="py:percent")
        return nbformat.reads(text, as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise InputError(f"{path} cannot be read as a notebook: {error}") from error


def without_injected(cells: list[NotebookNode]) -> list[NotebookNode]:
    """Leave out the cell in which papermill sets the parameters of one run."""
    return [cell for cell in cells if "injected-parameters" not in cell.metadata.get("tags", [])]


def is_as_written(notebook: NotebookNode) -> bool:
    """Whether an .ipynb still has the cells that fairens last wrote to it."""
    own = (fingerprint(notebook.cells), fingerprint(without_injected(notebook.cells)))
    return notebook.metadata.get("fairens", {}).get("cells") in own


def edited_side(path: Path) -> str | None:
    """The side of a pair that holds the newer source: "py", "ipynb", or None if they agree."""
    return _compare(path)[0]


def _compare(path: Path) -> tuple[str | None, bool]:
    """The edited side, and whether the cells themselves prove it."""
    py = path.with_suffix(".py")
    if not (py.exists() and path.exists()):
        return "py" if py.exists() else "ipynb", True
    notebook, py_cells = read(path), read(py).cells
    cells, record = without_injected(notebook.cells), notebook.metadata.get("fairens", {})
    in_py = marks(py_cells)
    if in_py == marks(cells) or in_py == (in_notebook := after_trip(cells)):
        return None, True
    if is_as_written(notebook):
        return "py", True
    if record.get("cells") == fingerprint(py_cells):
        return "ipynb", True
    if "script" in record:
        base = record["script"].split()
        if _has_the_edits(in_notebook, in_py, base):
            return "ipynb", True
        if _has_the_edits(in_py, in_notebook, base):
            return "py", True
    # JupyterLab leaves jupytext's settings in an .ipynb when it saves both sides alike.
    if "jupytext" in notebook.metadata and record and py.stat().st_mtime > path.stat().st_mtime:
        return "py", False
    raise InputError(
        f"{py} and {path} differ, and both may hold edits. Neither was changed. Choose one "
        f"with `fairens sync {path.stem} --take py` or `fairens sync {path.stem} --take ipynb`."
    )


def _has_the_edits(side: list[str], other: list[str], base: list[str]) -> bool:
    """Whether one side has every cell that the other added, none that it removed, and its order."""
    ours, theirs, before = Counter(side), Counter(other), Counter(base)
    same_order = [mark for mark in side if mark in theirs] == [m for m in other if m in ours]
    changed = (theirs - before) + (before - theirs)
    return other == base or (same_order and all(ours[mark] == theirs[mark] for mark in changed))


def source(path: Path, take: str | None = None) -> NotebookNode:
    """The notebook with the cells of the edited side, or of the one named. Nothing is written."""
    if not path.exists():
        return read(path.with_suffix(".py"))
    notebook = read(path)
    notebook.cells = without_injected(notebook.cells)
    if (take or edited_side(path)) == "py":
        return script.merged(read(path.with_suffix(".py")), notebook)
    return notebook


def sync(path: Path, take: str | None = None) -> str | None:
    """Copy the edited side, or the one named, to the other. Return the side that was taken."""
    py = path.with_suffix(".py")
    side, is_proven = (take, True) if take else _compare(path)
    if side and not path.with_suffix(f".{side}").exists():
        raise InputError(f"There is no {path.with_suffix(f'.{side}')} to take.")
    if not is_proven:
        spare = next(spare for spare in _spares(path, "old") if not spare.exists())
        shutil.copyfile(path, spare)
        note(f"{py.name} changed after JupyterLab saved it. The .ipynb before is {spare.name}.")
    notebook = source(path, side) if side else read(path)
    if side == "ipynb":
        text = script.text(notebook.cells, read(py).metadata if py.exists() else None)
        with atomic(py) as scratch:
            scratch.write_text(text, encoding="utf-8", newline="\n")
    is_current = is_as_written(notebook) and "script" in notebook.metadata.fairens
    if side or not is_current or "jupytext" in notebook.metadata or _drop_dead_widgets(notebook):
        save(notebook, path)
    return side


def save(notebook: NotebookNode, path: Path) -> None:
    """Write an .ipynb with its fingerprint, and with cell ids that keep diffs quiet."""
    seen: Counter[str] = Counter()
    for cell, mark in zip(notebook.cells, marks(notebook.cells), strict=True):
        cell.id = f"{mark}-{seen[mark]}"
        seen[mark] += 1
    _drop_dead_widgets(notebook)
    notebook.nbformat_minor = max(notebook.nbformat_minor, 5)
    notebook.metadata.pop("jupytext", None)
    notebook.metadata.kernelspec = KERNELSPEC
    notebook.metadata.fairens = {
        "version": 2,
        "cells": fingerprint(notebook.cells),
        "script": " ".join(after_trip(without_injected(notebook.cells))),
    }
    with atomic(path) as scratch:
        nbformat.write(notebook, scratch)


def _drop_dead_widgets(notebook: NotebookNode) -> bool:
    """Remove the sliders of a past kernel, which would hide the picture saved with them."""
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    bundles = [output.data for output in outputs if _WIDGET in output.get("data", {})]
    dead = [] if "widgets" in notebook.metadata else bundles
    for bundle in dead:
        del bundle[_WIDGET]
        bundle["text/plain"] = "Run this cell to get its sliders."
    return bool(dead)


def publish(notebook: NotebookNode, path: Path) -> Path:
    """Save an executed notebook. If ``path`` holds someone's edits, save it as NAME.new.ipynb."""
    free = next(p for p in chain([path], _spares(path, "new")) if _replaceable(p, notebook))
    if free != path:
        print(f"{path} has been edited, so it is kept. The new notebook is {free.name}.")
    save(notebook, free)
    return free


def _spares(path: Path, word: str) -> Iterator[Path]:
    return (path.with_suffix(f".{word}{n if n > 1 else ''}.ipynb") for n in count(1))


def _replaceable(path: Path, new: NotebookNode) -> bool:
    if not path.exists():
        return True
    try:
        old = read(path)
    except InputError:
        return False
    is_paired = path.with_suffix(".py").exists()
    cells = without_injected(old.cells) if is_paired else old.cells
    safe = (old.metadata.get("fairens", {}).get("cells"), fingerprint(new.cells))
    return fingerprint(cells) in safe or fingerprint(old.cells) in safe
