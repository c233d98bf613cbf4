"""Finding, reading and writing notebooks, each a .py and an .ipynb that jupytext pairs.

The newer file of a pair wins, as it does for jupytext. Each .ipynb that is written here holds a
checksum of its cells, whose only use is to tell whether a file that is about to be replaced was
edited since. If it was, a copy is kept.
"""

import hashlib
import re
import shutil
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import jupytext
import nbformat
from jupytext.combine import combine_inputs_with_outputs
from jupytext.config import load_jupytext_config
from nbformat import NotebookNode, v4

from fairens.errors import InputError, note, unknown
from fairens.files import atomic
from fairens.paths import bundled

KERNELSPEC = {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"}
LABS = "labs"  # the folder, within notebooks/, of those that run only when named
_LESSON = re.compile(rb"fairens\.lesson|from fairens import .*\blesson\b|FAIRENS_FIGURES")
_WIDGET = "application/vnd.jupyter.widget-view+json"


def source_folder(names: Sequence[str] = ()) -> Path:
    """./notebooks if it holds a lesson or one of these full names, else the packaged notebooks."""
    local = Path("notebooks")
    stems = {Path(name).stem for name in names}
    is_ours = any(is_lesson(path) or path.stem in stems for path in within(local))
    return local if is_ours else bundled("notebooks")


def is_lesson(path: Path) -> bool:
    """Whether a notebook was written for `fairens run`, and is not merely in its way."""
    return any(_LESSON.search(file.read_bytes()) for file in sides(path))


def within(folder: Path) -> list[Path]:
    """The .ipynb path of each notebook directly in a folder, whichever side of it exists."""
    scripts = [path for path in folder.glob("*.py") if re.search(rb"(?m)^# ?%%", path.read_bytes())]
    stems = {path.stem for path in [*scripts, *folder.glob("*.ipynb")]}
    names = sorted(stem for stem in stems if "." not in stem)  # not hidden, nor a spare copy
    return [folder / f"{name}.ipynb" for name in names]


def find(folder: Path, wanted: Sequence[str] = ()) -> list[Path]:
    """A folder's lessons, or the notebooks wanted by number or name, which may be labs.

    A number also finds its sequels: 01 finds 01b.
    """
    if not wanted:
        return [path for path in within(folder) if is_lesson(path)]
    labs = within(folder / LABS)
    everything, chosen = within(folder) + labs, set()
    for word in wanted:
        start = re.sub(r"^\d(?!\d)", r"0\g<0>", Path(word).stem)
        pattern = re.escape(start) + ("[a-z]?_" if start.isdecimal() else "_")
        exact = [path for path in everything if path.stem == Path(word).stem]
        numbered = [path for path in everything if re.match(pattern, f"{path.stem}_")]
        if not (matches := labs if word == LABS else exact or numbered):
            raise unknown("notebook", word, [path.stem for path in everything])
        chosen.update(matches)
    return sorted(chosen)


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
            config = load_jupytext_config(str(file.absolute()))
            return jupytext.reads(text, "py:percent", config=config)
        return v4.upgrade(nbformat.reads(text, as_version=4))
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise InputError(f"{file} cannot be read as a notebook: {error}") from error


def checksum(notebook: NotebookNode) -> str:
    """A checksum of the cells, which is the same for both files of a pair that agree."""
    filters = {"notebook_metadata_filter": "-all", "cell_metadata_filter": "tags,jupyter,-all"}
    cells_only = v4.new_notebook(metadata={"jupytext": filters})
    cells_only.cells = notebook.cells
    lines = jupytext.writes(cells_only, "py:percent").splitlines()
    return hashlib.sha256("\n".join(filter(str.strip, lines)).encode()).hexdigest()[:16]


def holds_other_edits(file: Path, notebook: NotebookNode) -> bool:
    """Whether a file holds what is neither in this notebook, nor as fairens last wrote it."""
    executed = file.with_suffix(".ipynb")
    try:
        old = read_file(file)
        record = read_file(executed).metadata.get("fairens", {}) if executed.exists() else {}
    except InputError:
        return True
    is_known = checksum(old) in (record.get("checksum"), checksum(notebook))
    return not (is_known and _pictures(old) <= _pictures(notebook))


def save(notebook: NotebookNode, path: Path) -> None:
    """Write an .ipynb, and keep a copy of any edit that this replaces."""
    if path.exists() and holds_other_edits(path, notebook):
        _keep_copy(path)
    _drop_dead_widgets(notebook)
    notebook.metadata.setdefault("kernelspec", KERNELSPEC)
    notebook.metadata.fairens = {"checksum": checksum(notebook)}
    _write(jupytext.writes(notebook, "ipynb"), path)


def save_pair(notebook: NotebookNode, path: Path) -> None:
    """Write an .ipynb, and its .py if it has one or jupytext is set to give it one."""
    script, config = path.with_suffix(".py"), load_jupytext_config(str(path.absolute()))
    if script.exists() and holds_other_edits(script, notebook):
        _keep_copy(script)
    if config:  # jupytext records its options in the .ipynb, and so will have nothing to change
        options: dict[str, object] = {}
        config.set_default_format_options(options)
        notebook.metadata.setdefault("jupytext", NotebookNode()).update(options)
    if script.exists() or config:
        notebook.metadata.setdefault("kernelspec", KERNELSPEC)
        _write(jupytext.writes(notebook, "py:percent", config=config), script)
    save(notebook, path)


def _write(text: str, file: Path) -> None:
    content = (text.removesuffix("\n") + "\n").encode()
    if not file.exists() or file.read_bytes() != content:
        with atomic(file) as scratch:
            scratch.write_bytes(content)


def _keep_copy(file: Path) -> None:
    spares = (file.parent / "replaced" / f"{file.stem}.{n}{file.suffix}" for n in count(1))
    spare = next(spare for spare in spares if not spare.exists())
    spare.parent.mkdir(exist_ok=True)
    shutil.copy2(file, spare)
    note(f"{file} may hold edits that its new version lacks, so it is kept as {spare}.")


def _pictures(notebook: NotebookNode) -> set[str]:
    """The pictures that were pasted into cells, which a .py cannot hold."""
    pasted = (cell.get("attachments", {}) for cell in notebook.cells)
    return {str(picture) for attachments in pasted for picture in attachments.values()}


def _drop_dead_widgets(notebook: NotebookNode) -> None:
    """Remove the sliders of a past kernel, which would hide the picture saved with them."""
    if "widgets" in notebook.metadata:
        return
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        if output.get("data", {}).pop(_WIDGET, None):
            output.data["text/plain"] = "Run this cell to get its sliders."
