"""A wheel of this very copy of fairens, for students.

A build tool would need the clone and a network, and would pack the solutions too.
"""

import base64
import hashlib
from collections.abc import Mapping
from importlib.metadata import distribution
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import fairens
from fairens.files import atomic
from fairens.paths import bundled

_WHEEL = "Wheel-Version: 1.0\nGenerator: fairens\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def own_files() -> dict[str, Path]:
    """The package's code and data, but no notebook, by their places in a wheel."""
    package, root = Path(fairens.__file__).parent, bundled()
    code = {f"fairens/{path.relative_to(package).as_posix()}": path for path in package.rglob("*")}
    code = {name: path for name, path in code.items() if not name.startswith("fairens/_bundled")}
    carried = [*root.glob("data/**/*"), *root.glob("figures/faces*/*.csv")]
    data = {f"fairens/_bundled/{path.relative_to(root).as_posix()}": path for path in carried}
    found = sorted((code | data).items())
    return {name: path for name, path in found if path.is_file() and "__pycache__" not in name}


def write(folder: Path, scripts: Mapping[Path, str]) -> Path:
    """Write the wheel into a folder, with these scripts as its notebooks."""
    name, installed = f"fairens-{fairens.__version__}", distribution("fairens")
    info, notebooks = f"{name}.dist-info", "fairens/_bundled/notebooks"
    texts = {f"{notebooks}/{path.as_posix()}": text for path, text in scripts.items()}
    texts[f"{info}/WHEEL"] = _WHEEL
    for file in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        texts[f"{info}/{file}"] = installed.read_text(file) or ""
    files = own_files() | {f"{notebooks}/jupytext.toml": bundled("notebooks", "jupytext.toml")}
    contents = {place: path.read_bytes() for place, path in files.items()}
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
