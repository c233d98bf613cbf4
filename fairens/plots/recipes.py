"""What notebooks 10 and 10b show: how far each recipe moves accuracy and the gaps."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fairens.plots import style

HOW_TO_READ = (
    "Against one member picked at random, with 95% intervals. To the right, a gap is wider."
)


def draw_moves(axes: Sequence[Axes], table: pd.DataFrame, averaged: Sequence[str]) -> None:
    """A panel for each metric, with a point and an interval for each recipe.

    ``averaged`` names the recipes that average several answers. The others end in one model.
    """
    for ax, (metric, part) in zip(axes, table.groupby("metric", sort=False), strict=True):
        is_average = part["recipe"].isin(averaged)
        colours = np.where(is_average, style.ENSEMBLE, style.CONTRAST)
        ax.hlines(part["recipe"], part["low"], part["high"], colors=colours.tolist())
        for kind, marker, label in [(True, "o", "averaged answers"), (False, "D", "one model")]:
            rows = is_average == kind
            marks = {"color": colours[rows][0], "marker": marker, "label": label}
            ax.plot(part["change"][rows], part["recipe"][rows], linestyle="", **marks)
        ax.axvline(0, color=style.MEMBER, linestyle="--")
        ax.set(title=f"Change in {style.NAMES[str(metric)].replace('Acc', 'acc')}")
        ax.set_ylim(len(part) - 0.5, -0.5)
        ax.locator_params(axis="x", nbins=4)


def levels(table: pd.DataFrame, *index: str) -> pd.DataFrame:
    """Each metric before and after a recipe, under a heading that says which is which."""
    arrows = table.assign(arrow=table.apply("{0.member:.3f} → {0.result:.3f}".format, axis=1))
    wide = arrows.pivot_table("arrow", list(index), "metric", aggfunc="first", sort=False)
    return wide.rename(columns=style.NAMES).rename_axis(columns="one member → result")
