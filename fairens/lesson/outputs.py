"""What a cell shows: sentences, tables, pictures, and the verdicts on claims and exercises."""

import base64
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from IPython.display import display

from fairens.latex import has_index
from fairens.lesson.exercises import RIGHT, mark
from fairens.plots import saving


def say(*paragraphs: str, lead: str = "") -> None:
    """Show computed sentences as prose, after a bold ``lead``. Nothing in them acts as markup."""
    text = "\n\n".join(filter(None, paragraphs))
    if text or lead:
        display(_prose(text, lead), raw=True)


def show(result: Any, description: str = "figure") -> None:
    """Show a table, a figure or a PNG without saving it."""
    if isinstance(result, pd.DataFrame):
        display(_table_bundle(result), raw=True)
    else:
        picture = result if isinstance(result, bytes) else saving.render(result)
        bundle = picture_bundle(picture, description)
        display(bundle, metadata={"image/png": {"alt": description}}, raw=True)


def png(figure: Any) -> bytes:
    """Render a figure, with nothing in the file that changes from run to run."""
    return saving.render(figure)


def picture_bundle(picture: bytes, description: str) -> dict[str, str]:
    """A PNG in the form that a notebook displays."""
    return {"image/png": base64.b64encode(picture).decode(), "text/plain": description}


def feedback(
    answer: Any,
    is_right: Callable[[Any], Any],
    hint: str,
    *,
    shape: tuple[int | None, ...] | None = None,
    within: tuple[float, float] | None = None,
    then: Callable[[], object] | None = None,
) -> None:
    """Mark an exercise. An answer still left as ``...`` is neither right nor wrong.

    Args:
        answer: What the reader wrote.
        is_right: The check of the idea.
        hint: What to say if that check fails.
        shape: The shape of a numeric answer: ``()`` for one number, and None for any length.
        within: The lowest and highest that each number may be, such as (0, 1) for probabilities.
        then: What to go on and do, only after a right answer.
    """
    lead, advice = mark(answer, is_right, hint, shape, within)
    say(advice, lead=lead)
    if then and lead == RIGHT:
        then()


def claim(sentence: str, holds: Any) -> None:
    """Show whether a conclusion holds. `fairens run --strict` fails on one that does not."""
    parts = np.ravel(holds)
    holds = bool(parts.size and pd.notna(parts).all() and parts.all())
    prose = _prose(sentence, "✓ Checked:" if holds else "✗ Not so in this run:")
    display(prose, metadata={"fairens": {"claim": sentence, "holds": holds}}, raw=True)


def _table_bundle(table: pd.DataFrame) -> dict[str, str]:
    options = {"float_format": "{:.3f}".format, "na_rep": "–", "index": has_index(table)}
    html = table.to_html(classes="mathjax_ignore tex2jax_ignore", border=0, **options)
    return {"text/html": html, "text/plain": table.to_string(**options)}


def _prose(text: str, lead: str) -> dict[str, str]:
    markdown = f"**{_literal(lead)}** {_literal(text)}" if lead else _literal(text)
    return {"text/markdown": markdown, "text/plain": f"{lead} {text}".strip()}


def _literal(text: str) -> str:
    text = re.sub(r"[&<>\\`*_\[\]#|~]", lambda mark: f"&#{ord(mark[0])};", text)
    return text.replace("$", "<span>&#36;</span>")  # the span keeps MathJax from pairing them
