"""Figures that a reader can turn in JupyterLab."""

from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display
from matplotlib import pyplot
from matplotlib.figure import Figure

from fairens.lesson.outputs import picture_bundle, png, show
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
    first = draw(**{name: slider[3] for name, slider in sliders.items()}).figure
    if not (page := _readers_page()):
        show(first, "the figure at the sliders' starting values")
        return
    import ipywidgets

    controls: dict[str, Any] = {}
    description, spare = "the figure at the sliders' values", ipywidgets.HTML()

    def redraw(_: object) -> None:
        figure = draw(**{name: control.value for name, control in controls.items()}).figure
        picture = render(figure) if laid_out_like(first, figure) else png(figure)
        handle.update(bundle := picture_bundle(picture, description), raw=True)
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
    handle = display(picture_bundle(png(first), description), raw=True, display_id=True)


def laid_out_like(first: Figure, figure: Figure) -> bool:
    """Put the panels where the first figure's are, so they hold still and need no layout pass.

    Says whether it could: not if the first had to be mended, or has more than its panels.
    """
    pyplot.close(figure)
    is_alike = (len(figure.axes), figure.get_figheight()) == (
        len(first.axes),
        first.get_figheight(),
    )
    is_linear = all(ax.get_xscale() == ax.get_yscale() == "linear" for ax in figure.axes)
    if not (is_alike and is_linear) or figure.legends or figure.texts:
        return False
    figure.set_layout_engine(None)
    for ax, model in zip(figure.axes, first.axes, strict=True):
        ax.set_position(model.get_position(original=True))
    return True


def _readers_page() -> str | None:
    # JupyterLab offers the kernel a keyboard; papermill and nbconvert do not.
    request = _request()
    return request["header"]["session"] if request.get("content", {}).get("allow_stdin") else None


def _request() -> dict[str, Any]:
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel.get_parent() if kernel else {}
