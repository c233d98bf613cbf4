"""Figures at a journal's width, and with many long names, judged by their labels' boxes."""

import io
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import seaborn
from matplotlib import pyplot
from PIL import Image

from fairens.plots import benefits, diversity, style

NAMES = [f"Native Hawaiian or other islander {n}" for n in range(10)] + ["$a_$ to $5", "_other"]
TASK = {"test_set": "test", "target": "income", "attribute": "origin"}


@pytest.fixture(autouse=True)
def usual_look(monkeypatch):
    style.use()
    yield
    monkeypatch.delenv("FAIRENS_FIGURE_WIDTH", raising=False)
    style.use()


def legend_for_each_row():
    rows = [
        {"group": name, "rate": rate, "size": size, "mean": size * n / 1000}
        for n, name in enumerate(NAMES)
        for rate in ("pr", "tpr", "fpr")
        for size in (1, 2, 3)
    ]
    return benefits.rates(pd.DataFrame(rows).assign(**TASK, std=np.nan, **{"class": "yes"}))


def names_down_the_side():
    table = pd.DataFrame({"name": NAMES}).merge(pd.Series(["spd", "eod"], name="metric"), "cross")
    numbers = {"change": 0.01, "low": -0.005, "high": 0.025, "significant": False}
    return benefits.changes(table.assign(**TASK, **numbers), rows="name")


def names_along_the_bottom():
    table = pd.DataFrame({"class": NAMES}).merge(pd.Series(list("abc"), name="group"), "cross")
    return diversity.by_group(table.assign(**TASK, mean=0.1, std=np.nan))


def legend_under_a_readers_title():
    figure, [[ax]] = style.panels()
    for name in NAMES:
        ax.plot([1, 1000], [1, 2], label=style.legend_label(name))
    ax.set(xscale="log")
    style.name_panel(ax, " and ".join(NAMES[:3]))
    style.finish(figure, style.GAPS_NOTE, legend=ax).suptitle("Mine")
    return figure


def drawn_texts(figure, monkeypatch):
    """Every text that reaches the saved picture, with its box as a share of the figure."""
    texts, draw = {}, pyplot.Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            box = text.get_window_extent(renderer).padded(-0.5)
            texts[text] = box.transformed(figure.transFigure.inverted())

    monkeypatch.setattr(pyplot.Text, "draw", record)
    style.render(figure)
    return texts


@pytest.mark.parametrize("width", ["", "3.25"])
@pytest.mark.parametrize(
    "draw",
    [
        legend_for_each_row,
        names_down_the_side,
        names_along_the_bottom,
        legend_under_a_readers_title,
    ],
)
def test_no_label_overlaps_another_or_leaves_the_figure(draw, width, monkeypatch):
    monkeypatch.setenv("FAIRENS_FIGURE_WIDTH", width)
    figure = draw()
    texts = drawn_texts(figure, monkeypatch)
    assert [text for text, box in texts.items() if box.min.min() < 0 or box.max.max() > 1] == []
    upright = [text for text in texts if text.get_rotation() != 45]  # a slanted box is too large
    assert [(a, b) for a, b in combinations(upright, 2) if texts[a].overlaps(texts[b])] == []
    words = {" ".join(text.get_text().split()) for text in texts}
    assert set(NAMES) <= words and not any("mathdefault" in text for text in words)
    assert min(text.get_fontsize() for text in texts) >= 7
    assert figure.axes[0].bbox.size.min() / figure.dpi > 0.6
    if width:
        assert figure.get_figwidth() == 3.25
        assert max(text.get_fontsize() for text in texts) <= 8


def test_a_row_that_is_too_wide_wraps_and_still_shares_its_axis(monkeypatch):
    monkeypatch.setenv("FAIRENS_FIGURE_WIDTH", "3.25")
    figure, axes = style.panels(2, 4, (2.2, 2), sharey="row")
    axes[1, 0].set_ylim(3, 7)
    style.render(figure)
    first, second, third, _ = axes[1]
    assert third.bbox.x0 == pytest.approx(first.bbox.x0) and third.bbox.y1 < first.bbox.y0
    assert third.get_ylim() == (3, 7) != axes[0, 2].get_ylim()
    assert third.get_yticklabels() and not second.get_yticklabels()


def test_a_readers_layout_stands():
    figure, (left, right) = pyplot.subplots(1, 2)
    figure.subplots_adjust(left=0.3, wspace=0)
    left.set_xticks(range(12), NAMES)
    right.plot([0, 1], label=NAMES[0])
    legend = right.legend(loc="lower left")
    style.render(left)
    assert left.get_position().x0 == 0.3 and left.get_position().x1 == right.get_position().x0
    assert [label.get_text() for label in left.get_xticklabels()] == NAMES
    assert right.get_legend() is legend and pyplot.get_fignums() == []


def test_nothing_is_cut_from_a_figure_that_has_no_layout():
    ax = seaborn.barplot(x=range(len(NAMES)), y=NAMES)
    pixels = np.asarray(Image.open(io.BytesIO(style.render(ax))).convert("L"))
    assert pixels[:, 0].min() == pixels[:, -1].min() == 255 > pixels.min()


def test_wide_letters_are_given_twice_the_room():
    assert style.wrapped("abcdefgh", 0.6) == "abcdefgh"
    assert style.wrapped("一二三四五六七八", 0.6) == "一二三四\n五六七八"
