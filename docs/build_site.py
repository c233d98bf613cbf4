"""Build the README, the docs, the reference and the executed notebooks into site/: `make site`.

Nothing is executed or fetched, and any warning, such as a broken link, fails the build.
Usage: python docs/build_site.py [PROJECT_FOLDER]
"""

import ast
import re
import shutil
import sys
import tempfile
import textwrap
from argparse import HelpFormatter
from functools import partial
from importlib.resources import files
from itertools import groupby
from pathlib import Path

import nbformat
from docutils import nodes
from nbformat import NotebookNode, v4
from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace, patch_docutils

from fairens import pairs
from fairens.command import cli
from fairens.command.run import parameters, student
from fairens.errors import InputError

SETTINGS = {
    "project": "fairens",
    "root_doc": "README",
    "extensions": [
        "myst_nb",
        "sphinx.ext.autodoc",
        "sphinx.ext.autosummary",
        "sphinx.ext.napoleon",
    ],
    "include_patterns": [
        *["README.md", "docs/*.md", "docs/reference/*.rst"],
        *["data/**.md", "notebooks/**.ipynb"],
    ],
    "exclude_patterns": ["**.*.ipynb", "**/.*"],
    "default_role": "py:obj",  # so that `name` in a docstring is a link
    "autodoc_typehints": "none",  # most are Any, and the docstrings say what each argument takes
    "autodoc_member_order": "bysource",
    "autosummary_generate": False,
    "toc_object_entries_show_parents": "hide",
    "myst_enable_extensions": ["dollarmath", "amsmath"],
    "myst_dmath_double_inline": True,
    "myst_heading_anchors": 4,
    "highlight_language": "text",
    "smartquotes": False,  # which would turn --out into –out
    "nb_execution_mode": "off",
    "nb_merge_streams": True,
    "nb_code_prompt_show": "Show the code",
    "nb_code_prompt_hide": "Hide the code",
    # A slider needs a kernel, so show the picture that is saved beside it.
    "nb_mime_priority_overrides": [("html", "application/vnd.jupyter.widget-view+json", None)],
    "nb_ipywidgets_js": {},
    "html_theme": "furo",
    "html_title": "fairens",
    "html_show_copyright": False,
    "html_copy_source": False,
    "html_static_path": [str(Path(__file__).with_name(name)) for name in ("site.css", "site.js")],
    "html_css_files": ["site.css"],
    "html_js_files": ["site.js"],
    "mathjax_path": "mathjax/MathJax.js?config=TeX-AMS-MML_HTMLorMML-full",
    "mathjax2_config": {
        "tex2jax": {"processClass": "math"},
        "HTML-CSS": {"availableFonts": [], "webFont": "STIX-Web", "imageFont": None},
        "showMathMenu": False,
        "messageStyle": "none",
    },
}
REFERENCE = ["measuring", "postprocessors", "choosing", "ensembles", "errors", "flags"]
# Code, links, headings and mathematics are matched first, so that a mention within them is left.
MENTION = re.compile(
    r"```.*?```|`[^`]*`|\[[^\]]*\]\([^)]*\)|^#[^\n]*|\$[^$]*\$"
    r"|(?P<notebooks>\b[Nn]otebooks?\s\d\d[a-z]?\b(?:(?:,|\sand|\sor|\sto)\s\d\d[a-z]?\b)*)"
    r"|\b[Ll]ab\s(?P<lab>\d)\b|(?P<page>\bdocs/[\w-]+\.md)",
    re.DOTALL | re.MULTILINE,
)


def build(root: Path) -> int:
    """Replace ``root/site`` if the build is clean. Return Sphinx's exit status."""
    notebooks, labs = (pairs.within(root / "notebooks" / folder) for folder in ("", pairs.LABS))
    for path in notebooks:
        executed(path)
    for path in labs:
        pairs.save_pair(pairs.read(path), path)
    pages = {"Notebooks": notebooks, "Labs": labs}
    with tempfile.TemporaryDirectory() as scratch, patch_docutils(), docutils_namespace():
        html = Path(scratch) / "html"
        app = Sphinx(
            root, None, html, Path(scratch) / "trees", "html", dict(SETTINGS),
            status=None, warning=sys.stderr, warningiserror=True,
        )  # fmt: skip
        app.connect("source-read", lambda _, name, text: _adapt(root, pages, name, text))
        app.connect("doctree-read", _keep_out_of_search)
        app.connect("doctree-read", _describe_pictures)
        app.build()
        if app.statuscode == 0:
            shutil.copy(html / "README.html", html / "index.html")
            copy_mathjax(html / "_static" / "mathjax")
            for path in notebooks + labs:  # each beside its page
                copy = student.blanked(pairs.read(path), is_lab=path in labs)
                pairs.save(copy, html / path.relative_to(root))
            shutil.rmtree(root / "site", ignore_errors=True)
            shutil.move(html, root / "site")
            print(f"Open {root / 'site' / 'index.html'}")
    return app.statuscode


def executed(path: Path) -> NotebookNode:
    """A notebook whose outputs are those of its source."""
    if path.exists() and pairs.checksum(pairs.read(path)) == pairs.checksum(pairs.read_file(path)):
        notebook = pairs.read_file(path)
        if all(c.execution_count for c in notebook.cells if c.cell_type == "code" and c.source):
            return notebook
    raise InputError(f"{path} has not been run since it last changed. Run `make` first.")


def copy_mathjax(folder: Path) -> None:
    unused = shutil.ignore_patterns("a11y", "localization", "eot", "otf")
    shutil.copytree(str(files("jupyter_server_mathjax") / "static"), folder, ignore=unused)


def _adapt(root: Path, pages: dict[str, list[Path]], name: str, text: list[str]) -> None:
    """Turn a page that is written for a code host into one for Sphinx, in memory."""
    if name.startswith("notebooks/"):
        path = root / f"{name}.ipynb"
        notebook = nbformat.reads(text[0], as_version=4)
        notebook.cells = _with_secrets_kept(notebook.cells, is_lab=path in pages["Labs"])
        for cell in notebook.cells:
            _adapt_cell(cell, root, path)
        _offer_download(notebook.cells[0], root, path)
        text[0] = nbformat.writes(notebook)
        return
    if name.startswith("docs/reference/"):
        text[0] += _flags() if name.endswith("/flags") else ""
        return
    text[0] = _linked(text[0], root, root / f"{name}.md")
    if name == "docs/api":
        text[0] = _leading_to_the_reference(text[0])
    if name == "docs/teaching":  # `make site` puts them there
        text[0] = text[0].replace(
            "The slides come", '<a href="../slides/index.html">The slides</a> come'
        )
    if name == "README":
        first = pages["Notebooks"][0].relative_to(root).as_posix()
        start = f"**New here? [Start with notebook 01]({first}).** There is nothing to install."
        title, _, rest = text[0].partition("\n\n")
        text[0] = f"{title}\n\n{start}\n\n{rest}"
        manual = sorted(root.glob("docs/*.md"), key=lambda page: _place(page, text[0]))
        pages = pages | {"Manual": manual, "Data": sorted(root.glob("data/**/*.md"))}
        for caption, paths in pages.items():
            names = "\n".join(path.relative_to(root).with_suffix("").as_posix() for path in paths)
            text[0] += f"\n\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{names}\n```\n"


def _leading_to_the_reference(overview: str) -> str:
    """Link the names in docs/api.md to their entries, and put the reference's pages under it."""
    public, heading, rest = overview.partition("## What the notebooks import")
    public = re.sub(r"`([\w.]+)`(?=[^|\n]*\|[^|\n]+\|$)", _to_entry, public, flags=re.MULTILINE)
    pages = "\n".join(f"reference/{page}" for page in REFERENCE)
    return f"{public}```{{toctree}}\n:maxdepth: 1\n\n{pages}\n```\n\n{heading}{rest}"


def _to_entry(name: re.Match) -> str:
    return f"{{py:obj}}`{name[1]} <fairens.{name[1]}>`"


def _flags() -> str:
    """Each command's help, as a section of reStructuredText."""
    sections = []
    for command in cli.parser().get_default("commands").values():
        command.formatter_class = partial(HelpFormatter, width=96, max_help_position=28)
        command.color = False
        text = textwrap.indent(command.format_help(), "   ")
        sections.append(f"\n{command.prog}\n{'-' * len(command.prog)}\n\n::\n\n{text}")
    return "".join(sections)


def _adapt_cell(cell: NotebookNode, root: Path, page: Path) -> None:
    if cell.cell_type == "markdown":
        cell.source = _linked(cell.source, root, page)
        return
    tags = cell.metadata.setdefault("tags", [])
    if cell.metadata.get("jupyter", {}).get("source_hidden"):
        tags.append("hide-input")
    if parameters.holds_parameters(cell):
        tags.append("unsearched")


def _offer_download(opening: NotebookNode, root: Path, path: Path) -> None:
    link = f'<a href="{path.name}" download>Download this notebook</a>'
    installing = "../" * len(path.parent.relative_to(root).parts) + "docs/installing.html"
    offer = (
        f'<p class="download no-search">{link}, without its solutions. To run it, get a copy of '
        f'the fairens repository, and <a href="{installing}">install it</a> with '
        f"<code>pip install .</code> in that folder. Then open the notebook with "
        f"<code>jupyter lab {path.name}</code>.</p>"
    )
    title, _, rest = opening.source.partition("\n")
    opening.source = f"{title}\n\n{_unsearched(offer)}\n{rest}"


def _with_secrets_kept(cells: list[NotebookNode], is_lab: bool) -> list[NotebookNode]:
    """Fold each exercise's hint and solution away. A lab is marked, so it loses its solution."""

    def is_secret(cell: NotebookNode) -> bool:
        tags = cell.metadata.get("tags", [])
        return "solution" in tags or "marking" in tags or student.is_check(cell)

    kept = []
    for secret, group in groupby(cells, is_secret):
        stretch = list(group)
        if not secret:
            kept += stretch
            continue
        for hint in (hint for cell in stretch for hint in _hints(cell)):
            folded = f"<details><summary>Show a hint</summary>\n\n{hint}\n\n</details>"
            kept.append(v4.new_markdown_cell(_unsearched(folded)))
        if not is_lab:
            opening = '<details class="no-search"><summary>Show the solution</summary>'
            kept.append(v4.new_markdown_cell(opening))
            kept += map(_in_a_solution, stretch)
            kept.append(v4.new_markdown_cell("</details>"))
    for cell in kept if is_lab else ():
        cell.get("outputs", []).clear()
    return kept


def _in_a_solution(cell: NotebookNode) -> NotebookNode:
    if cell.cell_type == "markdown":
        return v4.new_markdown_cell(_unsearched(cell.source))
    tags = ["unsearched"]
    if student.is_check(cell):  # its first output only says that our solution is right
        cell.outputs = cell.outputs[1:]
        tags.append("remove-input" if cell.outputs else "remove-cell")
    cell.metadata.tags = tags
    return cell


def _hints(cell: NotebookNode) -> list[str]:
    """The hint of a check: the text that it calls ``hint``, or else `feedback`'s third argument."""
    found = []
    for node in ast.walk(ast.parse(cell.source)) if student.is_check(cell) else ():
        match node:
            case (
                ast.Assign([ast.Name("hint")], ast.Constant(str(text)))
                | ast.keyword("hint", ast.Constant(str(text)))
                | ast.Call(ast.Name("feedback"), [_, _, ast.Constant(str(text))])
            ):
                found.append(text)
    return found


def _unsearched(markdown: str) -> str:
    return f"````{{container}} no-search\n{markdown}\n````\n"


def _keep_out_of_search(_: Sphinx, tree: nodes.document) -> None:
    """Sphinx leaves the class no-search out of its index, and site.js out of the excerpts."""
    for cell in tree.findall(nodes.container):
        if "tag_unsearched" in cell["classes"]:
            cell["classes"].append("no-search")
        elif "tag_hide-input" in cell["classes"]:
            cell[0]["classes"].append("no-search")


def _describe_pictures(_: Sphinx, tree: nodes.document) -> None:
    """A picture's description is the plain text that its notebook keeps beside it."""
    for output in tree.findall(nodes.container):
        forms = {
            form.get("mime_type"): form for form in output if isinstance(form, nodes.container)
        }
        if {"image/png", "text/plain"} <= forms.keys():
            forms["image/png"][0]["alt"] = forms["text/plain"].astext()


def _place(page: Path, readme: str) -> int:
    """Where the README last links to a page, which is in its table of the docs."""
    return readme.rfind(f"docs/{page.name}")


def _linked(markdown: str, root: Path, page: Path) -> str:
    """Link each mention of a notebook, lab or page, and mend the links meant for a code host."""

    def link(text: str, pattern: str) -> str:
        target = next(root.glob(pattern), page)
        return text if target == page else f"[{text}](/{target.relative_to(root).as_posix()})"

    def to_notebook(number: re.Match) -> str:
        return link(number[0], f"notebooks/{number[1]}_*.ipynb")

    def mention(found: re.Match) -> str:
        if found["notebooks"]:
            return re.sub(r"(?:^\w+\s)?(\d\d[a-z]?)", to_notebook, found[0])
        if found["lab"]:
            return link(found[0], f"notebooks/labs/lab{found['lab']}_*.ipynb")
        return link(found[0], found[0]) if found["page"] else found[0]

    def mended(found: re.Match) -> str:
        """A static site cannot list a folder, and a lab's script holds its solution."""
        if (page.parent / found[2]).is_dir():
            return found[1]
        return re.sub(r"(labs/\w+)\.py\)", r"\1.ipynb)", found[0])

    return MENTION.sub(mention, re.sub(r"\[([^\[\]]+)\]\(([^()\s:]+)\)", mended, markdown))


if __name__ == "__main__":
    try:
        sys.exit(build(Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1]).resolve()))
    except InputError as error:
        sys.exit(str(error))
