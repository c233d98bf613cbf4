"""Notebook 01's ensemble, for the notebooks that go on from it. Its page is the one definition."""

import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager

from fairens import pairs
from fairens.errors import InputError
from fairens.paths import bundled

NAME = "01_disparate_benefits"
_TIMING = re.compile(r"(?m)^%%?time\b *")  # would run its code among the other notebook's names


def run(**parameters: Any) -> SimpleNamespace:
    """Run notebook 01 with these parameters, as far as its cell tagged "ensemble".

    Every cell on the way runs, so that one which a reader has added counts too. Only those tagged
    "illustration" are left out.
    """
    path = _find()
    names: dict[str, Any] = {"__name__": "__main__"}
    for number, cell in enumerate(_cells(path), start=1):
        tags = cell.metadata.get("tags", [])
        if cell.cell_type != "code" or {"illustration", "injected-parameters"} & set(tags):
            continue
        source = TransformerManager().transform_cell(_TIMING.sub("", cell.source))
        exec(compile(source, f"<{NAME}, cell {number}>", "exec"), names)
        if "parameters" in tags:
            names |= parameters | {"options": {}}
    return SimpleNamespace(**names)


def _find() -> Path:
    """The copy that lies beside the running notebook, or else the one that came with fairens."""
    for folder in (Path(), Path("notebooks"), Path("..")):
        if any((folder / NAME).with_suffix(suffix).exists() for suffix in (".py", ".ipynb")):
            return folder / NAME
    return bundled("notebooks", NAME)


def _cells(path: Path) -> list[Any]:
    cells = pairs.read(path).cells
    ends = [n for n, cell in enumerate(cells) if "ensemble" in cell.metadata.get("tags", [])]
    if not ends:
        raise InputError(
            f'No cell of {path} is tagged "ensemble". Give that tag to the one that sets of_age.'
        )
    return cells[: ends[-1] + 1]
