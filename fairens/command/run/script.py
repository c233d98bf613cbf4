"""A notebook's trip to its .py and back, and what has to be rescued from that trip."""

import hashlib
import json
from difflib import SequenceMatcher
from urllib.parse import unquote

import jupytext
from jupytext.combine import combine_inputs_with_outputs
from nbformat import NotebookNode, from_dict, v4

_NO_HEADER = {"jupytext": {"notebook_metadata_filter": "-all"}}
_KEPT = {"cell_metadata_filter": "tags,jupyter,title,-all"}


def fingerprint(cells: list[NotebookNode]) -> str:
    """A checksum of what an author writes: each cell's type, source and tags."""
    written = [
        (cell.cell_type, cell.source.strip("\n"), sorted(cell.metadata.get("tags", [])))
        for cell in cells
    ]
    return hashlib.sha256(json.dumps(written).encode()).hexdigest()[:16]


def marks(cells: list[NotebookNode]) -> list[str]:
    """A short checksum of each cell."""
    return [fingerprint([cell])[:8] for cell in cells]


def text(cells: list[NotebookNode], header: dict | None = None) -> str:
    """These cells in jupytext's percent format."""
    header = header or _NO_HEADER
    header = header | {"jupytext": header.get("jupytext", {}) | _KEPT}
    notebook = v4.new_notebook(metadata=from_dict(header))
    notebook.cells = cells
    return jupytext.writes(notebook, "py:percent")


def after_trip(cells: list[NotebookNode]) -> list[str]:
    """The marks that these cells have in a .py. A few cells change on the way, or split in two."""
    return marks(jupytext.reads(text(cells), fmt="py:percent").cells)


def merged(script: NotebookNode, old: NotebookNode) -> NotebookNode:
    """The script's cells, with all that lives only in the .ipynb: outputs, pictures, metadata."""
    if after_trip(old.cells) != marks(old.cells):
        for cell in old.cells:
            _put_back(cell, script.cells)
    script.metadata = from_dict(_NO_HEADER)
    old.metadata.jupytext = from_dict(_KEPT)
    new = combine_inputs_with_outputs(script, old)

    # jupytext loses track of a cell that was both edited and moved, so look for its pictures.
    pictures = [(cell, name) for cell in old.cells for name in cell.get("attachments", {})]
    for cell in (cell for cell in new.cells if cell.cell_type == "markdown"):
        named = [pair for pair in pictures if f"attachment:{pair[1]}" in unquote(cell.source)]
        named.sort(key=lambda pair: SequenceMatcher(None, pair[0].source, cell.source).ratio())
        if found := {name: owner.attachments[name] for owner, name in named}:
            cell.attachments = from_dict(found | cell.get("attachments", {}))
    return new


def _put_back(cell: NotebookNode, cells: list[NotebookNode]) -> None:
    """If the trip changed this cell, and nobody edited the result, put it back as it was."""
    pieces, present = after_trip([cell]), marks(cells)
    if pieces and pieces != marks([cell]):
        for start in range(len(cells)):
            if present[start : start + len(pieces)] == pieces:
                cells[start : start + len(pieces)] = [cell]
                return
