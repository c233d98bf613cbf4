"""Keeping a .py and an .ipynb in step, as each kind of editor leaves them."""

import json
import os
import shutil
from pathlib import Path

import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jupytext import TextFileContentsManager
from nbformat import v4

from fairens.command.run import pairs
from fairens.errors import InputError, Note

SCRIPT, NOTEBOOK = Path("10_pair.py"), Path("10_pair.ipynb")
LOSSY = [
    v4.new_code_cell("for i in range(2):\n    print(i)\n    "),
    v4.new_code_cell("a = 1\n# %%\nb = 2"),
    v4.new_markdown_cell("A magic:\n%% is one"),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, root):
    monkeypatch.chdir(tmp_path)
    shutil.copy(root / "notebooks/jupytext.toml", tmp_path)


def start(*cells, **metadata):
    cells = [v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    SCRIPT.unlink(missing_ok=True)
    nbformat.write(v4.new_notebook(cells=cells, metadata=metadata), NOTEBOOK)
    assert pairs.sync(NOTEBOOK) == "ipynb"


def edit(path, old, new):
    text, latest = path.read_text(), max(p.stat().st_mtime for p in (SCRIPT, NOTEBOOK))
    assert old in text
    path.write_text(text.replace(old, new))
    os.utime(path, (latest + 1, latest + 1))


def save_in_jupyterlab(old, new):
    manager = TextFileContentsManager(root_dir=str(Path.cwd()))
    model = json.loads(json.dumps(manager.get(NOTEBOOK.name), default=str).replace(old, new))
    manager.save(model, NOTEBOOK.name)
    assert new in SCRIPT.read_text() and new in NOTEBOOK.read_text()


def sources():
    return [cell.source for cell in pairs.read(NOTEBOOK).cells]


@pytest.mark.parametrize("cell", LOSSY)
@pytest.mark.parametrize("edited", [SCRIPT, NOTEBOOK])
def test_a_cell_that_the_script_cannot_hold_is_no_edit_and_stays_whole(cell, edited):
    start(cell, "total = 1")
    assert pairs.edited_side(NOTEBOOK) is None
    edit(edited, "total = 1", "total = 2")
    assert pairs.sync(NOTEBOOK) == edited.suffix[1:]
    assert sources() == [cell.source, "total = 2"]
    assert "total = 2" in SCRIPT.read_text()


def test_what_lives_only_in_the_ipynb_survives_editing_and_moving_in_the_script():
    def picture(text, data):
        source = f"{text} ![](attachment:image.png)"
        return v4.new_markdown_cell(source, attachments={"image.png": {"image/png": data}})

    slide = v4.new_code_cell("x = 1", metadata={"slideshow": {"slide_type": "slide"}})
    start(picture("The sketch", "AAAA"), picture("My dog", "BBBB"), slide, authors=[{"name": "A"}])
    sketch, dog, code = SCRIPT.read_text().strip().split("\n\n")
    SCRIPT.write_text("\n\n".join([dog, code, sketch.replace("sketch", "new sketch")]))
    assert pairs.sync(NOTEBOOK) == "py"
    notebook = pairs.read(NOTEBOOK)
    dog, code, sketch = notebook.cells
    assert [c.attachments["image.png"]["image/png"] for c in (dog, sketch)] == ["BBBB", "AAAA"]
    assert code.metadata == slide.metadata and notebook.metadata.authors == [{"name": "A"}]


def test_an_edit_to_another_cell_of_the_script_after_jupyterlab_saved_is_taken():
    start("a = 1", "b = 1")
    save_in_jupyterlab("a = 1", "a = 2")
    edit(SCRIPT, "b = 1", "b = 2")
    os.utime(SCRIPT, (0, 0))
    assert pairs.sync(NOTEBOOK) == "py"
    assert sources() == ["a = 2", "b = 2"]


def test_an_edit_to_the_same_cell_is_taken_too_and_the_ipynb_is_kept_in_case():
    start("a = 1")
    save_in_jupyterlab("a = 1", "a = 2")
    edit(SCRIPT, "a = 2", "a = 3")
    with pytest.warns(Note, match="10_pair.old.ipynb"):
        assert pairs.sync(NOTEBOOK) == "py"
    assert sources() == ["a = 3"]
    assert "a = 2" in Path("10_pair.old.ipynb").read_text()


def test_an_edit_to_the_ipynb_alone_after_jupyterlab_saved_is_not_overwritten():
    start("a = 1", "b = 1")
    save_in_jupyterlab("a = 1", "a = 2")
    edit(NOTEBOOK, "b = 1", "b = 2")
    assert pairs.edited_side(NOTEBOOK) == "ipynb"
    edit(NOTEBOOK, "a = 2", "a = 3")
    with pytest.raises(InputError, match="both may hold edits"):
        pairs.sync(NOTEBOOK)


@given(st.lists(st.tuples(*[st.sampled_from(["old", "one", "two", None])] * 2), max_size=3))
def test_a_sync_keeps_every_edit_of_both_sides_or_refuses(changes):
    start("end", *(f"old_{i}" for i in range(len(changes))))
    notebook = pairs.read(NOTEBOOK)
    in_py, in_ipynb = (
        ["end", *(f"{pair[side]}_{i}" for i, pair in enumerate(changes) if pair[side])]
        for side in (0, 1)
    )
    SCRIPT.write_text("".join(f"# %%\n{text}\n\n" for text in in_py).strip())
    notebook.cells = [v4.new_code_cell(text) for text in in_ipynb]
    nbformat.write(notebook, NOTEBOOK)
    try:
        pairs.sync(NOTEBOOK)
    except InputError:
        assert sources() == in_ipynb
        assert all(any(pair[side] != "old" for pair in changes) for side in (0, 1))
    else:
        assert {text for text in in_py + in_ipynb if "old" not in text} <= set(sources())


@pytest.mark.parametrize("edited", [SCRIPT, NOTEBOOK])
def test_a_fingerprint_of_version_1_still_tells_the_edited_side(edited):
    SCRIPT.write_text("# %%\na = 1\n")
    record = {"version": 1, "cells": "a93b5cf13a4acd23"}  # as the release wrote it
    cells = [v4.new_code_cell("a = 1")]
    nbformat.write(v4.new_notebook(cells=cells, metadata={"fairens": record}), NOTEBOOK)
    edit(edited, "a = 1", "a = 2")
    assert pairs.sync(NOTEBOOK) == edited.suffix[1:]
    assert sources() == ["a = 2"] and "a = 2" in SCRIPT.read_text()


def test_a_sync_leaves_the_picture_of_a_past_kernels_sliders():
    start("explore()")
    notebook, view = pairs.read(NOTEBOOK), {"model_id": "gone", "version_major": 2}
    data = {"application/vnd.jupyter.widget-view+json": view, "image/png": "AAAA"}
    notebook.cells[0].outputs = [v4.new_output("display_data", data)]
    nbformat.write(notebook, NOTEBOOK)
    assert pairs.sync(NOTEBOOK) is None
    assert "AAAA" in NOTEBOOK.read_text() and "gone" not in NOTEBOOK.read_text()
