"""Each gap against the threshold, so that nobody concludes from a single one."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fairens.plots import style
from fairens.wording import task_names

_PANELS = {
    "The gap": ["ensemble", "ensemble_low", "ensemble_high"],
    "Its change through averaging": ["change", "low", "high"],
}


def gaps(curves: pd.DataFrame, at: float | None = None) -> Figure:
    """Draw an audit's ``threshold_curves``, and mark the threshold ``at``: by default, its own.

    Each task gets a row of panels, or half of one if there are many. A single model has no change
    to draw.
    """
    at = curves.loc[curves["chosen"], "threshold"].max() if at is None else at
    panels = list(_PANELS.items())[: 1 + curves["low"].notna().any()]
    tasks, looks = (
        curves.groupby(task_names(curves), sort=False),
        style.group_styles(curves["metric"]),
    )
    across = 2 if len(tasks) > 6 and len(tasks) % 2 == 0 else 1
    figure, axes = style.panels(len(tasks) // across, len(panels) * across, (3.1, 1.9), sharex=True)
    for row, (name, task) in zip(np.vstack(np.hsplit(axes, across)), tasks, strict=True):
        for ax, (title, columns) in zip(row, panels, strict=True):
            ax.axhline(0, color=style.MEMBER, lw=0.8)
            ax.axvline(at, color="black", ls=":", lw=1)
            for metric, curve in task.groupby("metric", sort=False):
                x, middle, low, high = _stretches(curve, ["threshold", *columns]).T
                ax.plot(x, middle, label=style.NAMES[metric], markersize=3, **looks[metric])
                ax.fill_between(x, low, high, color=looks[metric]["color"], alpha=0.15, lw=0)
            ax.set_title(title)
        style.name_row(row[0], name)
    for ax in axes[-1]:
        ax.set_xlabel("Threshold")
    note = f"Dotted: the threshold in use, {at:g}. Bands: simultaneous 95% intervals (not for AOD)."
    breaks = "A line breaks where the gap changes its direction, or its pair of groups."
    return style.finish(figure, note, breaks, style.GAPS_NOTE, legend=axes[0, 0])


def _stretches(curve: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """These columns, with a row of NaN wherever the gap changes its pair of groups."""
    pairs = curve[["advantaged", "other"]].to_numpy(str)
    if curve["metric"].iloc[0] == "aod":  # which has no direction
        pairs = np.sort(pairs)
    turns = 1 + np.flatnonzero((pairs[1:] != pairs[:-1]).any(axis=1))
    return np.insert(curve[columns].to_numpy(float), turns, np.nan, axis=0)
