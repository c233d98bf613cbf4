"""An executed notebook as one page of HTML, with no code, no scripts and nothing to fetch."""

import html
import re
import shutil
from pathlib import Path

import jinja2
import mistune
from nbformat import NotebookNode

LEFT_OUT = "not-in-report"  # the tag of cells that speak to the notebook's reader
_FLAG = re.compile(r"(?<=[ (])--[a-z-]{2,20}\b")
_markdown = mistune.create_markdown(escape=False, plugins=["table"])


def write(notebook: NotebookNode, title: str, folder: Path) -> None:
    """Write a notebook's prose, sentences, tables and figures, and a guide to the folder.

    A cell's tags are its classes. Users' text reaches the outputs through ``fairens.lesson``,
    which has escaped it.
    """
    parts = []
    for cell in notebook.cells:
        tags = cell.metadata.get("tags", [])
        shown = [_output(output.get("data", {})) for output in cell.get("outputs", [])]
        content = _markdown(cell.source) if cell.cell_type == "markdown" else "".join(shown)
        if content and LEFT_OUT not in tags:
            classes = html.escape(" ".join(tags))
            parts.append(f'<div class="{classes}">{content}</div>' if tags else str(content))
    opening, *rest = re.split("<h2>(.*?)</h2>", "\n".join(parts))
    sections, here = list(zip(rest[::2], rest[1::2], strict=True)), Path(__file__).parent
    page = jinja2.Environment(loader=jinja2.FileSystemLoader(here)).get_template("page.html")
    text = page.render(title=title, opening=opening, sections=sections)
    (folder / "report.html").write_text(text, encoding="utf-8")
    shutil.copyfile(here / "start.txt", folder / "00_START_HERE.txt")


def _output(data: dict[str, str]) -> str:
    if picture := data.get("image/png", "").strip():  # a tap ticks the box, which enlarges it
        return (
            f'<label class="figure"><input type="checkbox" aria-label="Enlarge"><img alt="'
            f'{html.escape(data["text/plain"])}" src="data:image/png;base64,{picture}"></label>'
        )
    if "text/html" in data:
        return f'<div class="table">{data["text/html"]}</div>'
    prose = _FLAG.sub(r'<code class="flag">\g<0></code>', data.get("text/markdown", ""))
    lone_lead = re.fullmatch(r"\*\*([^*]+)\*\*\s*", prose)
    return f"<h3>{lone_lead[1]}</h3>" if lone_lead else str(_markdown(prose))
