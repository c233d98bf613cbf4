"""A wheel of this very copy of fairens, for students.

A build tool would need the clone and a network, and would pack the solutions too.
"""

import base64
import hashlib
import tomllib
from collections.abc import Mapping
from importlib.metadata import distribution
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import jupytext
from jupytext.config import load_jupytext_configuration_file
from nbformat import NotebookNode

import fairens
from fairens.files import atomic
from fairens.paths import bundled

_BUNDLED = "fairens/_bundled"
_WHEEL = "Wheel-Version: 1.0\nGenerator: fairens\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write(folder: Path, notebooks: Mapping[Path, NotebookNode]) -> Path:
    """Write the wheel into a folder, with these notebooks in place of the packaged ones."""
    name, installed = f"fairens-{fairens.__version__}", distribution("fairens")
    info, home = f"{name}.dist-info", f"{_BUNDLED}/notebooks"
    config = load_jupytext_configuration_file(str(bundled("notebooks", "jupytext.toml")))
    texts = {f"{info}/WHEEL": _WHEEL}
    for file in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        texts[f"{info}/{file}"] = installed.read_text(file) or ""
    for path, notebook in notebooks.items():
        place = f"{home}/{path.with_suffix('.py').as_posix()}"
        texts[place] = jupytext.writes(notebook, "py:percent", config=config)
    contents = {
        place: file.read_bytes()
        for place, file in _packaged_files().items()
        if not (place.startswith(home) and place.endswith(".py"))
    }
    contents |= {place: text.encode() for place, text in texts.items()}

    record = []
    path = folder / f"{name}-py3-none-any.whl"
    with atomic(path) as scratch, ZipFile(scratch, "w", ZIP_DEFLATED) as archive:
        for place, content in contents.items():
            archive.writestr(place, content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode()
            record.append(f"{place},sha256={digest.rstrip('=')},{len(content)}\n")
        archive.writestr(f"{info}/RECORD", "".join([*record, f"{info}/RECORD,,\n"]))
    return path


def _packaged_files() -> dict[str, Path]:
    """All that pyproject.toml puts in a wheel, by its place there."""
    package, root = Path(fairens.__file__).resolve().parent, bundled()
    paths = list(package.rglob("*"))  # an installed copy holds everything
    if root == package.parent:
        settings = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))
        patterns = settings["tool"]["hatch"]["build"]["targets"]["wheel"]["include"]
        matches = [match for pattern in patterns for match in root.glob(pattern.lstrip("/"))]
        paths = [path for match in matches for path in [match, *match.rglob("*")]]
    files = {}
    for path in sorted(paths):
        if path.is_file() and "__pycache__" not in path.parts:
            place = path.relative_to(package.parent).as_posix()
            files[place if path.is_relative_to(package) else f"{_BUNDLED}/{place}"] = path
    return files
