"""The students' copy of the notebooks and labs: the same source, without solutions or outputs.

It can carry a wheel of this very copy of fairens. A build tool would need the clone and a network,
and would pack the solutions too.
"""

import base64
import hashlib
import os
import re
import shutil
import tomllib
from collections.abc import Mapping
from importlib.metadata import distribution
from itertools import count, takewhile
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import jupytext
from jupytext.config import load_jupytext_configuration_file
from nbformat import NotebookNode, v4

import fairens
from fairens import pairs
from fairens.errors import InputError
from fairens.files import atomic
from fairens.lesson.exercises import packed
from fairens.paths import bundled

_LINK = re.compile(r"!?\[([^\[\]]+)\]\(([^()\s:#]+)(#\S*?)?\)")  # to a file, in Markdown

_FIRST_CELL = """\
# Run this first. It installs fairens where it is missing, as on Colab.
import importlib.metadata, importlib.util, os, pathlib, subprocess, sys

package = {package!r}
nearby = [pathlib.Path(folder).resolve() for folder in (".", "..", "../..")]
if not importlib.util.find_spec("fairens"):
{locate}    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", package], check=True)
    importlib.invalidate_caches()
for name in {{"numpy", "pandas", "matplotlib"}} & set(sys.modules):  # Colab has loaded its own
    if sys.modules[name].__version__ != importlib.metadata.version(name):
        raise SystemExit(f"{{name}} was upgraded. Restart the kernel, and run this cell again.")
for folder in nearby:  # networks that were trained for you
    if (folder / "fairens-cache").is_dir():
        os.environ.setdefault("FAIRENS_CACHE", str(folder / "fairens-cache"))"""

_LOCATE = """\
    wheels = [folder / package for folder in nearby if (folder / package).is_file()]
    if not wheels:
        raise SystemExit(f"Put {package} beside this notebook. On Colab, upload it to Files.")
    package = wheels[0]
"""

_CHECK = '''\
# Check {number}. Run this cell to check your answer. It is packed, so as to give nothing away.
from fairens.lesson import check_answer

check_answer(globals(), """
{check}""")'''

_README = """\
Open a notebook of notebooks/ in Jupyter, and run its first cell. That installs fairens if it is
missing, which needs a network. After that, everything works offline.

With no Jupyter yet, run these in this folder, with Python 3.11 or newer:

    python -m pip install -r requirements.txt
    python -m jupyterlab

If the folder has trained networks, use the minor version of Python that your teacher names, such
as 3.12. Under another version the notebooks work, but train their networks again.
"""

_BUNDLED = "fairens/_bundled"
_WHEEL = "Wheel-Version: 1.0\nGenerator: fairens\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_copy(out: Path, install: bool = False, package: str | None = None) -> dict[Path, bool]:
    """Write each notebook under ``out/notebooks``, and say for each path whether it was written.

    A notebook that is already there may hold a student's work, so it is never replaced. With
    ``install``, each opens with a cell that installs ``package``, or a wheel of this very copy.
    """
    source, folder = pairs.source_folder(), out / "notebooks"
    if folder.resolve() == source.resolve():
        raise InputError(
            f"{folder} holds the notebooks with their solutions. Choose another --out."
        )
    copies = _blanked_folder(source)
    first = [_make_installable(out, package)] if install or package else []
    written = {}
    for name, notebook in copies.items():
        path = folder / name
        written[path] = not (os.path.lexists(path) or path.with_suffix(".py").exists())
        if written[path]:
            notebook.cells[:0] = first
            pairs.save(notebook, path)
    _copy_manual(out / "docs")
    return written


def is_check(cell: NotebookNode) -> bool:
    """Whether a cell marks an exercise, and so holds its answer or its hint."""
    return cell.cell_type == "code" and bool(re.search(r"(?m)^[^#\n]*\bfeedback\(", cell.source))


def blanked(notebook: NotebookNode, is_lab: bool = False) -> NotebookNode:
    """Drop all outputs and the cells tagged "marking", blank the solutions and pack the checks.

    Prose tagged "solution" is an explanation, and goes too. In a lab it is the student's to write.
    """
    cells, numbers = [], count(1)
    for cell in notebook.cells:
        tags, is_code = cell.metadata.get("tags", []), cell.cell_type == "code"
        if "marking" in tags:
            continue
        if "solution" not in tags and is_check(cell):
            code = _CHECK.format(number=next(numbers), check=packed(cell.source))
            cells.append(v4.new_code_cell(code, metadata={"jupyter": {"source_hidden": True}}))
        elif "solution" not in tags:
            cells.append(v4.new_code_cell(cell.source, metadata=cell.metadata) if is_code else cell)
        elif is_code:
            cells.append(v4.new_code_cell(_prompt(cell.source)))
        elif is_lab:
            cells.append(v4.new_markdown_cell("*Write your answer here.*"))
    return v4.new_notebook(cells=cells, metadata={"kernelspec": pairs.KERNELSPEC})


def _prompt(code: str) -> str:
    """A solution's opening comments, and a blank for each `name` in them that it defines."""
    comments = list(takewhile(lambda line: line.startswith("#"), code.splitlines()))
    asked = dict.fromkeys([*re.findall(r"`(\w+)[`(]", " ".join(comments)), "answer"])
    defines = r"(?m)^(def {0}\(|class {0}\b|(\w+, )*{0}(, \w+)*(: .*)? = )"
    names = [name for name in asked if re.search(defines.format(name), code)]
    names = ["answer"] if "answer" in names else names
    return "\n".join([*comments, *([f"{name} = ..." for name in names] or ["# Your code here."])])


def _blanked_folder(folder: Path) -> dict[Path, NotebookNode]:
    labs = pairs.within(folder / pairs.LABS)
    return {
        path.relative_to(folder): blanked(pairs.read(path), path in labs)
        for path in [*pairs.within(folder), *labs]
    }


def _copy_manual(folder: Path) -> None:
    """Copy the docs, which the notebooks point to. A link to what the copy lacks becomes text."""
    pages = {page.name: page for page in bundled("docs").glob("*.md") if page.stem != "teaching"}

    def mended(link: re.Match) -> str:
        return link[0] if link[2] in pages or (folder / link[2]).is_file() else link[1]

    for name, page in pages.items():
        if not (folder / name).exists():
            text = _LINK.sub(mended, page.read_text("utf-8"))
            with atomic(folder / name) as scratch:
                scratch.write_text(text, encoding="utf-8")


def _make_installable(out: Path, package: str | None) -> NotebookNode:
    """Put in ``out`` what installing needs, and return the cell that does it."""
    is_file = not package or os.path.isfile(package)
    if not package:
        package = write_wheel(out, _blanked_folder(bundled("notebooks"))).name
    elif is_file:
        with atomic(out / Path(package).name) as scratch:
            shutil.copyfile(package, scratch)
        package = Path(package).name
    elif package.endswith(".whl") and "://" not in package:
        raise InputError(f"There is no file {package}.")
    requirement = f"./{package}" if is_file else package
    out.mkdir(parents=True, exist_ok=True)
    for name, text in {"README.txt": _README, "requirements.txt": f"{requirement}\n"}.items():
        if not (out / name).exists():
            (out / name).write_text(text, encoding="utf-8")
    return v4.new_code_cell(_FIRST_CELL.format(package=package, locate=_LOCATE if is_file else ""))


def write_wheel(folder: Path, notebooks: Mapping[Path, NotebookNode]) -> Path:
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
