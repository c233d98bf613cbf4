"""What a cell shows: sentences, tables, pictures, sliders, and verdicts on claims and exercises."""

import base64
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from IPython.core.getipython import get_ipython
from IPython.display import display

from fairens.lesson.exercises import RIGHT, mark
from fairens.plots import style
from fairens.plots.style import render
from fairens.publication import has_index

# Under a new kernel, JupyterLab puts an error where saved sliders were. This hides that line.
_HIDE_DEAD = "<style>.jp-OutputArea-output.jupyter-widgets:not(:has(*)) { display: none }</style>"
# A page that was reloaded no longer knows which output to update, but its widgets still work. So
# there, one of them shows the picture, and hides the output below it.
_AFTER_RELOAD = (
    "<style>.jp-OutputArea-child:has(.fairens-live) + * {{ display: none }}</style>"
    '<img class="fairens-live" style="max-width: 100%" alt="{}" src="data:image/png;base64,{}">'
)
# What a page shows in place of sliders that it cannot reach, as when it is reloaded during a run.
_NO_SLIDERS = "To get the sliders back, wait for any running cells, and then run this cell again."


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
        picture = result if isinstance(result, bytes) else style.render(result)
        bundle = picture_bundle(picture, description)
        display(bundle, metadata={"image/png": {"alt": description}}, raw=True)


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


def explore(draw: Callable[..., Any], **sliders: tuple[float, float, float, float]) -> None:
    """Redraw a figure as sliders move. Each slider is (lowest, highest, step, start).

    The picture is an ordinary output, so it is saved with the notebook. Run headless, this leaves
    the figure at the sliders' starting values.
    """
    first = render(draw(**{name: start for name, (*_, start) in sliders.items()}))
    if not (page := _readers_page()):
        show(first, "the figure at the sliders' starting values")
        return
    import ipywidgets

    controls: dict[str, Any] = {}
    description, spare = "the figure at the sliders' values", ipywidgets.HTML()

    def redraw(_: object) -> None:
        figure = draw(**{name: control.value for name, control in controls.items()})
        bundle = picture_bundle(render(figure), description)
        handle.update(bundle, raw=True)
        if _request()["header"]["session"] != page:
            spare.value = _AFTER_RELOAD.format(description, bundle["image/png"])

    for name, (low, high, step, start) in sliders.items():
        kind = ipywidgets.IntSlider if isinstance(step, int) else ipywidgets.FloatSlider
        controls[name] = kind(
            value=start, min=low, max=high, step=step, continuous_update=False,
            description=name.replace("_", " "), style={"description_width": "initial"},
        )  # fmt: skip
        controls[name].observe(redraw, "value")
    display({"text/html": _HIDE_DEAD}, raw=True)
    box = ipywidgets.VBox([*controls.values(), spare])
    view = {"version_major": 2, "version_minor": 0, "model_id": box.model_id}
    display({"application/vnd.jupyter.widget-view+json": view, "text/plain": _NO_SLIDERS}, raw=True)
    handle = display(picture_bundle(first, description), raw=True, display_id=True)


def _readers_page() -> str | None:
    # JupyterLab offers the kernel a keyboard; papermill and nbconvert do not.
    request = _request()
    return request["header"]["session"] if request.get("content", {}).get("allow_stdin") else None


def _request() -> dict[str, Any]:
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel.get_parent() if kernel else {}
