"""Run a notebook's cells in the test's own process, which spares a kernel and its workers."""

from pathlib import Path
from unittest import mock

from fairens import pairs
from fairens.lesson import outputs


def run(script, figures, **parameters):
    """The notebook's names and all that it shows, under the smoke profile."""
    names, shown = {"__name__": "__main__"}, []
    with (
        mock.patch.dict("os.environ", FAIRENS_FIGURES=str(figures)),
        mock.patch.object(outputs, "display", lambda bundle, **_: shown.append(bundle)),
    ):
        for cell in pairs.read_file(Path(script)).cells:
            if cell.cell_type == "code":
                exec(cell.source, names)
            if "parameters" in cell.metadata.get("tags", []):
                names |= {"profile": "smoke", **parameters}
    return names, shown
