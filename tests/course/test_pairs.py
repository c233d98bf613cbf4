"""A notebook's .py and .ipynb, as fairens, jupytext and JupyterLab each leave them."""

import json
import os
import shutil
from pathlib import Path

import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jupytext import TextFileContentsManager
from jupytext.cli import jupytext
from nbformat import v4

from fairens import pairs
from fairens.errors import InputError, Note

SCRIPT, NOTEBOOK, REPLACED = Path("10_pair.py"), Path("10_pair.ipynb"), Path("replaced")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, root):
    monkeypatch.chdir(tmp_path)
    shutil.copy(root / "notebooks/jupytext.toml", tmp_path)


def start(*cells, **metadata):
    cells = [v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    SCRIPT.unlink(missing_ok=True)
    nbformat.write(v4.new_notebook(cells=cells, metadata=metadata), NOTEBOOK)
    sync()


def sync():
    pairs.save_pair(pairs.read(NOTEBOOK), NOTEBOOK)


def edit(path, old, new):
    """Edit one file of the pair, a while after anything else was saved."""
    assert old in path.read_text()
    for file in pairs.sides(path):
        os.utime(file, (file.stat().st_mtime - 10,) * 2)
    path.write_text(path.read_text().replace(old, new))


def sources(notebook):
    return [cell.source for cell in notebook.cells]


@pytest.mark.parametrize("edited", [SCRIPT, NOTEBOOK])
@pytest.mark.parametrize("asked", [SCRIPT, NOTEBOOK, Path("10_pair")])
def test_the_newer_file_is_read_as_jupytext_would_and_nothing_is_written(edited, asked):
    start(v4.new_code_cell("a = 1", outputs=[v4.new_output("stream", text="shown")]))
    edit(edited, "a = 1", "a = 2")
    before = SCRIPT.read_bytes(), NOTEBOOK.read_bytes()
    ours = pairs.read(asked)
    assert (SCRIPT.read_bytes(), NOTEBOOK.read_bytes()) == before
    jupytext(["--sync", str(NOTEBOOK)])
    assert ours.cells == nbformat.read(NOTEBOOK, 4).cells
    assert sources(ours) == ["a = 2"] and ours.cells[0].outputs[0].text == "shown"


def test_a_missing_or_torn_notebook_is_named():
    with pytest.raises(InputError, match="There is no notebook 10_pair"):
        pairs.read(NOTEBOOK)
    NOTEBOOK.write_text("<<<<<<< HEAD")
    with pytest.raises(InputError, match=r"10_pair\.ipynb cannot be read"):
        pairs.read(NOTEBOOK)


@pytest.mark.parametrize("edited", [SCRIPT, NOTEBOOK])
@pytest.mark.parametrize("awkward", ["for i in ():\n    i\n    ", "a\n# %%\nb", "%%time\na"])
def test_an_edit_to_one_side_needs_no_copy(edited, awkward):
    start(awkward, "total = 1")
    edit(edited, "total = 1", "total = 2")
    sync()
    assert "total = 2" in SCRIPT.read_text() and "total = 2" in NOTEBOOK.read_text()
    assert not REPLACED.exists()


@pytest.mark.parametrize(("first", "last"), [(SCRIPT, NOTEBOOK), (NOTEBOOK, SCRIPT)])
def test_of_edits_to_both_sides_the_later_wins_and_the_other_is_kept(first, last):
    start("a = 1")
    edit(first, "a = 1", "a = 2")
    edit(last, "a = 1", "a = 3")
    with pytest.warns(Note, match=rf"kept as replaced.10_pair\.1\{first.suffix}"):
        sync()
    assert sources(pairs.read_file(first)) == ["a = 3"]
    assert [sources(pairs.read_file(file)) for file in REPLACED.iterdir()] == [["a = 2"]]


@pytest.mark.filterwarnings("ignore::fairens.errors.Note")
@given(st.lists(st.sampled_from([SCRIPT, NOTEBOOK, sync]), max_size=5))
def test_no_order_of_edits_and_syncs_loses_an_edit(steps):
    shutil.rmtree(REPLACED, ignore_errors=True)
    start("end")
    edits = []
    for step in [*steps, sync]:
        if step is sync:
            sync()
        else:
            edits.append(f"edit_{len(edits)}")
            edit(step, "end", f"{edits[-1]}, end")
    everything = "".join(file.read_text() for file in [NOTEBOOK, *REPLACED.glob("*")])
    assert [word for word in edits if word not in everything] == []


def test_jupyterlab_opens_the_pair_and_its_save_needs_no_copy():
    start("a = 1")
    edit(NOTEBOOK, "a = 1", "a = 1")  # newer than its .py, as after a run
    manager = TextFileContentsManager(root_dir=str(Path.cwd()))
    model = json.dumps(manager.get(NOTEBOOK.name), default=str)
    manager.save(json.loads(model.replace("a = 1", "a = 2")), NOTEBOOK.name)
    sync()
    assert sources(pairs.read_file(SCRIPT)) == ["a = 2"] and not REPLACED.exists()


def test_what_lives_only_in_the_ipynb_survives_an_edit_of_the_script():
    picture = {"image.png": {"image/png": "AAAA"}}
    prose = v4.new_markdown_cell("A dog ![](attachment:image.png)", attachments=picture)
    slide = v4.new_code_cell("x = 1", metadata={"slideshow": {"slide_type": "slide"}})
    start(prose, slide, authors=[{"name": "A"}])
    edit(SCRIPT, "A dog", "My dog")
    sync()
    notebook = pairs.read_file(NOTEBOOK)
    assert notebook.cells[0].attachments == picture and notebook.cells[1].metadata == slide.metadata
    assert notebook.metadata.authors == [{"name": "A"}] and not REPLACED.exists()

    edit(SCRIPT, "# %% [markdown]\n# My dog ![](attachment:image.png)\n\n", "")
    with pytest.warns(Note, match="kept as"):
        sync()
    assert "AAAA" in (REPLACED / "10_pair.1.ipynb").read_text()


def test_a_sync_leaves_the_picture_of_a_past_kernels_sliders():
    view = {"model_id": "gone", "version_major": 2}
    data = {"application/vnd.jupyter.widget-view+json": view, "image/png": "AAAA"}
    start(v4.new_code_cell("explore()", outputs=[v4.new_output("display_data", data)]))
    assert "AAAA" in NOTEBOOK.read_text() and "gone" not in NOTEBOOK.read_text()
