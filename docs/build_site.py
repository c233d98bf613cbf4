"""Build the README, the docs and the executed notebooks into site/: `make site`.

Nothing is executed or fetched, and any warning, such as a broken link, fails the build.
Usage: python docs/build_site.py [PROJECT_FOLDER]
"""

import re
import shutil
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import nbformat
from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace, patch_docutils

from fairens.command.run import pairs
from fairens.errors import InputError

SETTINGS = {
    "project": "fairens",
    "root_doc": "README",
    "extensions": ["myst_nb"],
    "include_patterns": ["README.md", "docs/*.md", "data/**.md", "notebooks/*.ipynb"],
    "myst_enable_extensions": ["dollarmath", "amsmath"],
    "myst_dmath_double_inline": True,
    "myst_heading_anchors": 4,
    "highlight_language": "text",
    "smartquotes": False,  # which would turn --out into –out
    "nb_execution_mode": "off",
    "nb_merge_streams": True,
    "nb_code_prompt_show": "Show the solution",
    "nb_code_prompt_hide": "Hide the solution",
    # A slider needs a kernel, so show the picture that is saved beside it.
    "nb_mime_priority_overrides": [("html", "application/vnd.jupyter.widget-view+json", None)],
    "nb_ipywidgets_js": {},
    "html_theme": "furo",
    "html_title": "fairens",
    "html_show_copyright": False,
    "html_copy_source": False,
    "html_static_path": [str(Path(__file__).with_name("site.css"))],
    "html_css_files": ["site.css"],
    "mathjax_path": "mathjax/MathJax.js?config=TeX-AMS-MML_HTMLorMML-full",
    "mathjax2_config": {
        "tex2jax": {"processClass": "math"},
        "HTML-CSS": {"availableFonts": [], "webFont": "STIX-Web", "imageFont": None},
        "showMathMenu": False,
        "messageStyle": "none",
    },
}


def build(root: Path) -> int:
    """Replace ``root/site`` if the build is clean. Return Sphinx's exit status."""
    notebooks = pairs.find(root / "notebooks")
    for path in notebooks:
        if pairs.edited_side(path) == "py" or not _is_executed(path):
            raise InputError(f"{path} has not been run since it last changed. Run `make` first.")
    with tempfile.TemporaryDirectory() as scratch, patch_docutils(), docutils_namespace():
        html = Path(scratch) / "html"
        app = Sphinx(
            root, None, html, Path(scratch) / "trees", "html", dict(SETTINGS),
            status=None, warning=sys.stderr, warningiserror=True,
        )  # fmt: skip
        app.connect("source-read", lambda _, name, text: _adapt(root, notebooks, name, text))
        app.build()
        if app.statuscode == 0:
            shutil.copy(html / "README.html", html / "index.html")
            mathjax = str(files("jupyter_server_mathjax") / "static")
            unused = shutil.ignore_patterns("a11y", "localization", "eot", "otf")
            shutil.copytree(mathjax, html / "_static" / "mathjax", ignore=unused)
            shutil.rmtree(root / "site", ignore_errors=True)
            shutil.move(html, root / "site")
            print(f"Open {root / 'site' / 'index.html'}")
    return app.statuscode


def _is_executed(path: Path) -> bool:
    cells = pairs.read(path).cells
    return all(cell.execution_count for cell in cells if cell.cell_type == "code" and cell.source)


def _adapt(root: Path, notebooks: list[Path], name: str, text: list[str]) -> None:
    """Turn a page that is written for a code host into one for Sphinx, in memory."""
    folder = (root / name).parent
    if name.startswith("notebooks/"):
        notebook = nbformat.reads(text[0], as_version=4)
        for cell in notebook.cells:
            is_solution = "solution" in cell.metadata.get("tags", [])
            if cell.cell_type == "markdown":
                cell.source = _without_folder_links(cell.source, folder)
                if is_solution:
                    cell.source = _folded(cell.source)
            elif is_solution:
                cell.metadata.tags.append("hide-cell")
            elif cell.metadata.get("jupyter", {}).get("source_hidden"):
                cell.metadata.setdefault("tags", []).append("hide-input")
                prompts = {"code_prompt_show": "Show the code", "code_prompt_hide": "Hide the code"}
                cell.metadata.mystnb = prompts
        text[0] = nbformat.writes(notebook)
        return
    text[0] = _without_folder_links(text[0], folder)
    if name == "README":
        manual = sorted(root.glob("docs/*.md"), key=lambda page: _place(page, text[0]))
        data = sorted(root.glob("data/**/*.md"))
        for caption, pages in {"Notebooks": notebooks, "Manual": manual, "Data": data}.items():
            names = "\n".join(page.relative_to(root).with_suffix("").as_posix() for page in pages)
            text[0] += f"\n\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{names}\n```\n"


def _place(page: Path, readme: str) -> int:
    """Where the README last links to a page, which is in its table of the docs."""
    return readme.rfind(f"docs/{page.name}")


def _without_folder_links(markdown: str, folder: Path) -> str:
    """A code host can list a folder, and a static site cannot, so keep just the link's text."""
    link = r"\[([^\[\]]+)\]\(([^()\s:]+)\)"
    return re.sub(link, lambda m: m[1] if (folder / m[2]).is_dir() else m[0], markdown)


def _folded(markdown: str) -> str:
    return f'<details class="why"><summary>Show why</summary>\n\n{markdown}\n\n</details>'


if __name__ == "__main__":
    try:
        sys.exit(build(Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1]).resolve()))
    except InputError as error:
        sys.exit(str(error))
