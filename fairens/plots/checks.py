"""The chart of `fairens check`."""

import pandas as pd
from matplotlib.figure import Figure

from fairens.plots import style

_MARKS = {"broken": ("X", "broken"), "suspect": ("D", "broken, had it been the only batch")}


def over_time(history: pd.DataFrame, promises: dict[str, str]) -> Figure:
    """Each promise's worst comparison, in each batch alone and in all the batches up to it."""
    names = list(dict.fromkeys(history["name"]))
    figure, axes = style.panels(len(promises), size=(7, 2.1), sharex=True)
    for ax, (wish, clause) in zip(axes[:, 0], promises.items(), strict=True):
        tests = history[history["test"] == wish]
        tests = tests.assign(at=tests["name"].map(names.index))
        alone, so_far = tests[tests["scope"] == "alone"], tests.drop_duplicates("at", keep="last")
        ax.plot(alone["at"], alone["batch"], "o", color=style.MEMBER, label="each batch")
        ax.plot(so_far["at"], so_far["batch"], color=style.ENSEMBLE, label="all so far")
        ax.axhline(tests["limit"].max(), color="black", ls="--", lw=1, label="limit")
        for verdict, (marker, label) in _MARKS.items():
            marked = tests[tests["verdict"] == verdict]
            face = style.CONTRAST if verdict == "broken" else "none"
            look = dict(color=style.CONTRAST, markerfacecolor=face, markersize=7, label=label)
            ax.plot(marked["at"], marked["batch"], marker, **look)
        for at in alone.loc[alone["verdict"] == "not judged", "at"]:
            where = dict(transform=ax.get_xaxis_transform(), ha="center", va="center", rotation=90)
            ax.text(at, 0.5, "not judged", color=style.MEMBER, **where)
        ax.set_title(f"Promise: {clause}", wrap=True)
        ax.set(ylabel=wish.replace("_", " ").capitalize(), xlim=(-0.5, len(names) - 0.5))
    ticks = range(0, len(names), 1 + len(names) // 25)
    labels = [style.legend_label(names[at]) for at in ticks]
    axes[-1, 0].set_xticks(ticks, labels, rotation=45, ha="right", rotation_mode="anchor")
    note = "Each value is the worst groups'. One past the limit but unmarked may be noise."
    return style.finish(figure, note, legend=axes[0, 0])
