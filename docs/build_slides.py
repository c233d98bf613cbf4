"""Build the 90-minute class into slides/, from the executed notebooks: `make slides`.

docs/class.toml says which paragraphs and outputs go on each slide. Nothing is executed or fetched.
Usage: python docs/build_slides.py [PROJECT_FOLDER]
"""

import html
import shutil
import sys
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any

from build_site import copy_mathjax, executed
from jinja2 import Template
from nbconvert.filters import markdown2html_mistune
from nbformat import NotebookNode

from fairens import pairs
from fairens.errors import InputError

HERE = Path(__file__).parent
REVEAL = Path(str(files("sphinx_revealjs")), "_static", "revealjs")
PLAN = tomllib.loads((HERE / "class.toml").read_text("utf-8"))["part"]


def build(root: Path) -> None:
    """Replace ``root/slides``."""
    parts, minute = [], 0
    for part in PLAN:
        notebook = executed(pairs.find(root / "notebooks", [part["notebook"]])[0])
        start, slides = minute, []
        for slide in part["slides"]:
            columns = [slide[side] for side in ("show", "beside") if side in slide]
            columns = [[piece(notebook, words) for words in column] for column in columns]
            if "intro" in slide:
                columns[0].insert(0, markdown2html_mistune(slide["intro"]))
            slides.append(slide | {"columns": columns, "minute": minute})
            minute += slide["minutes"]
        parts.append(part | {"slides": slides, "start": start, "end": minute})
    page = Template((HERE / "slides.html").read_text("utf-8"), autoescape=True).render(parts=parts)

    out = root / "slides"
    shutil.rmtree(out, ignore_errors=True)
    copy_mathjax(out / "mathjax")
    for name in ("LICENSE", "dist/reveal.js", "dist/reveal.css"):
        shutil.copyfile(REVEAL / name, out / Path(name).name)
    (out / "index.html").write_text(page, encoding="utf-8")
    print(f"Open {out / 'index.html'}")


def piece(notebook: NotebookNode, words: str) -> str:
    """The one paragraph that holds these words, or the outputs of the one code cell, as HTML."""
    found = []
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            paragraphs = cell.source.split("\n\n")
            found += [markdown2html_mistune(p) for p in paragraphs if words in " ".join(p.split())]
        elif words in cell.source:
            found.append("".join(_output(output) for output in cell.outputs if "data" in output))
    if len(found) != 1:
        raise InputError(f"docs/class.toml asks for {words!r}, which is in {len(found)} places.")
    return found[0]


def _output(output: Any) -> str:
    data, in_words = output.data, html.escape(output.data.get("text/plain", ""))
    if "image/png" in data:
        return f'<img alt="{in_words}" src="data:image/png;base64,{data["image/png"]}">'
    if "text/markdown" in data:
        return markdown2html_mistune(data["text/markdown"])
    return data.get("text/html", f"<pre>{in_words}</pre>")


if __name__ == "__main__":
    try:
        build(Path(sys.argv[1] if sys.argv[1:] else HERE.parent).resolve())
    except InputError as error:
        sys.exit(str(error))
