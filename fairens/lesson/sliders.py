"""Figures that a reader can turn in JupyterLab."""

from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from fairens.lesson.outputs import picture_bundle, show
from fairens.plots.saving import render

# Under a new kernel, JupyterLab puts an error where saved sliders were. This hides that line.
_HIDE_DEAD = "<style>.jp-OutputArea-output.jupyter-widgets:not(:has(*)) { display: none }</style>"
# A page that was reloaded no longer knows which output to update, but its widgets still work. So
# there, one of them shows the picture, and hides the output below it.
_AFTER_RELOAD = (
    "<style>.jp-OutputArea-child:has(.fairens-live) + * {{ display: none }}</style>"
    '<img class="fairens-live" style="max-width: 100%" alt="{}" src="data:image/png;base64,{}">'
)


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
    display(ipywidgets.VBox([*controls.values(), spare]))
    handle = display(picture_bundle(first, description), raw=True, display_id=True)


def _readers_page() -> str | None:
    # JupyterLab offers the kernel a keyboard; papermill and nbconvert do not.
    request = _request()
    return request["header"]["session"] if request.get("content", {}).get("allow_stdin") else None


def _request() -> dict[str, Any]:
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel.get_parent() if kernel else {}
