"""Figures at a journal's width, and with many long names, judged by their labels' boxes."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import seaborn
from matplotlib import pyplot

from fairens.lesson import style
from fairens.plots import saving

NAMES = [f"Native Hawaiian or other islander {n}" for n in range(12)]
TABLE = pd.DataFrame(
    [
        (name, x, x * n / 1000, f"panel {x % 2}")
        for n, name in enumerate(NAMES)
        for x in range(1, 5)
    ],
    columns=["group", "x", "y", "panel"],
)


def legends_beside():
    figure, axes = style.panels(2, 3, sharey="row")
    for row in axes:
        for ax in row:
            for name, look in style.group_styles(NAMES).items():
                ax.plot("x", "y", "", data=TABLE[TABLE["group"] == name], label=name, **look)
            ax.set(title="Change in true positive rate", xlabel="Members")
        style.name_row(row[0], f"{NAMES[0]}: income")
        style.legend_beside(row[-1])
    return style.finish(figure, style.GAPS_NOTE)


def names_down_the_side():
    figure, [axes] = style.panels(1, 4, (2.3, 1.2), sharey=True)
    for ax in axes:
        seaborn.barplot(TABLE, x="y", y="group", errorbar=None, ax=ax).set(title="Accuracy")
    return figure


def names_along_the_bottom():
    return seaborn.barplot(TABLE, x="group", y="y", errorbar=None).figure


def legend_above():
    figure, [[ax]] = style.panels()
    for name in NAMES:
        ax.plot([1, 1000], [1, 2], label=name)
    ax.set(xscale="log", title=" and ".join(NAMES[:3]))
    return style.finish(figure, legend=ax)


def legend_inside():
    return seaborn.lineplot(TABLE, x="x", y="y", hue="group").figure


def seaborn_grid():
    return seaborn.relplot(TABLE, x="x", y="y", hue="group", col="panel", height=2.5).figure


def heat_map():
    figure, ax = pyplot.subplots()
    seaborn.heatmap(pd.DataFrame(np.eye(12), NAMES, NAMES), xticklabels=1, yticklabels=1, ax=ax)
    figure.tight_layout()
    return figure


def drawn(figure, width, monkeypatch):
    """The fitted figure, and every text that reaches the renderer, with its box."""
    texts, draw = {}, pyplot.Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text().strip():
            texts[text] = text.get_window_extent(renderer)
        draw(text, renderer)

    with saving.fitted(figure, width), monkeypatch.context() as patch:
        patch.setattr(pyplot.Text, "draw", record)
        figure.canvas.draw()
    return figure, texts


def faults(figure, texts):
    """The texts that leave the figure, and the pairs that overlap."""
    outside = [
        t for t, box in texts.items() if figure.bbox.padded(1).count_contains(box.corners()) < 4
    ]
    boxes = [(text, box.padded(-0.5)) for text, box in texts.items()]
    return outside + [
        (a, b) for (a, one), (b, other) in combinations(boxes, 2) if one.overlaps(other)
    ]


@pytest.mark.parametrize("width", [None, 3.25])
@pytest.mark.parametrize(
    "draw",
    [
        legends_beside,
        names_down_the_side,
        names_along_the_bottom,
        legend_above,
        legend_inside,
        seaborn_grid,
        heat_map,
    ],
)
def test_no_label_overlaps_another_or_leaves_the_figure(draw, width, monkeypatch):
    figure, texts = drawn(draw(), width, monkeypatch)
    assert faults(figure, texts) == []
    words = [" ".join(text.get_text().split()) for text in texts]
    assert set(NAMES) <= set(words) and not any("$" in text for text in words)
    assert min(text.get_fontsize() for text in texts) >= 7
    assert figure.axes[0].bbox.size.min() / figure.dpi > 0.6
    assert width in (None, figure.get_figwidth())


def test_a_panel_that_leaves_its_column_takes_the_columns_title_along():
    figure, axes = style.panels(2, 4, sharey=True)
    for ax, title in zip(axes[0], "abcd", strict=True):
        ax.set_title(title)
    with saving.fitted(figure, 3.25):
        assert [ax.get_title() for ax in axes[1]] == list("abcd")
        assert axes[1, 2].bbox.x0 == pytest.approx(axes[1, 0].bbox.x0)
        assert axes[1, 2].get_yticklabels()
