"""An executed notebook as one page of HTML, with no code, no scripts and nothing to fetch."""

import base64
import html
import io
import re
from pathlib import Path

import mistune
from nbformat import NotebookNode
from PIL import Image

LEFT_OUT = "not-in-report"  # the tag of cells that speak to the notebook's reader
_LEAST_SCALE = 0.58  # of a figure. Any smaller and its type is illegible, so it scrolls instead.
_FLAG = re.compile(r"(?<=[ (])--[a-z-]{2,20}\b")
_markdown = mistune.create_markdown(escape=False, plugins=["table"])

_PAGE = """<!doctype html>
<html lang="en-GB">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{style}</style>
</head>
<body>
<main>
<h1>Fairness audit</h1>
{body}
</main>
</body>
</html>
"""  # noqa: E501


def render(notebook: NotebookNode, title: str) -> str:
    """The notebook's prose, computed sentences, tables and figures. A cell's tags are its classes.

    Users' text reaches the outputs through ``fairens.lesson``, which has escaped it.
    """
    parts = []
    for cell in notebook.cells:
        tags = cell.metadata.get("tags", [])
        shown = [_output(output.get("data", {})) for output in cell.get("outputs", [])]
        content = _markdown(cell.source) if cell.cell_type == "markdown" else "".join(shown)
        if content and LEFT_OUT not in tags:
            parts.append(
                f'<div class="{html.escape(" ".join(tags))}">{content}</div>'
                if tags
                else str(content)
            )
    style = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
    return _PAGE.format(title=html.escape(title), style=style, body="\n".join(parts))


def _output(data: dict[str, str]) -> str:
    if picture := data.get("image/png", "").strip():
        least = round(_LEAST_SCALE * Image.open(io.BytesIO(base64.b64decode(picture))).width)
        return (
            f'<div class="figure"><img alt="{html.escape(data["text/plain"])}" '
            f'style="--least: {least}px" src="data:image/png;base64,{picture}"></div>'
        )
    if "text/html" in data:
        return f'<div class="table">{data["text/html"]}</div>'
    prose = _FLAG.sub(r'<code class="flag">\g<0></code>', data.get("text/markdown", ""))
    lone_lead = re.fullmatch(r"\*\*([^*]+)\*\*\s*", prose)
    return f"<h3>{lone_lead[1]}</h3>" if lone_lead else str(_markdown(prose))
