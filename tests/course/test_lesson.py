"""What notebooks show and save: claims are marked, and users' text stays text."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import seaborn
from matplotlib import pyplot
from matplotlib.colors import to_hex
from PIL import Image

from fairens.errors import InputError
from fairens.files import atomic, safe_name
from fairens.lesson import Lesson, feedback, findings, say, start
from fairens.lesson import outputs as module
from fairens.plots import benefits, style, thresholds

HOSTILE = ["<b>x</b>", "$a_$", "=1+1", "../x", "_x"]


@pytest.fixture
def shown(monkeypatch, tmp_path):
    outputs = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(module, "display", lambda bundle, **_: outputs.append(bundle))
    return outputs


@pytest.mark.parametrize("holds", [False, float("nan"), pd.NA, None, [True, False], []])
def test_a_claim_that_is_not_plainly_true_is_marked_and_never_raises(shown, holds):
    Lesson("adult").claim("Pigs fly.", holds)
    assert [output["text/plain"] for output in shown] == ["✗ Not so in this run: Pigs fly."]


@pytest.mark.parametrize("place", ["", "notebooks", "notebooks/labs"])
def test_a_page_saves_under_runs_and_says_so_once(shown, tmp_path, monkeypatch, place):
    (tmp_path / "notebooks/labs").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / place)
    lesson = start("adult")
    for name in ("gaps", "rates"):
        lesson.table(name, pd.DataFrame({"gap": [0.1]}), shown=False)
    [said] = shown
    named = Path(said["text/plain"].removeprefix("Results are saved in ")).resolve()
    assert named == tmp_path / "runs/quick/figures/adult"
    assert set(tmp_path.rglob("*.csv")) == {named / "gaps.csv", named / "rates.csv"}


@pytest.mark.parametrize(
    ("given", "size"),
    [
        ({}, {"runs": 5, "members": 10, "seed": 0}),
        ({"profile": "smoke", "seed": 3}, {"runs": 2, "members": 4, "seed": 3}),
        ({"profile": "smoke", "runs": [7], "members": 6}, {"runs": [7], "members": 6, "seed": 0}),
    ],
)
def test_the_parameters_override_the_size_that_a_page_asks_for(given, size):
    assert start("adult", **given).size(runs=5, members=10) == size


def test_users_text_stays_text(shown, tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRENS_FORMATS", "pdf,tex")
    table = pd.DataFrame({"group": HOSTILE, "gap": -0.25})
    figure, [[ax]] = style.panels()
    for name in HOSTILE:
        ax.plot([0, 1], label=style.legend_label(name))
    monkeypatch.setenv("FAIRENS_FIGURES", str(tmp_path / "figures"))
    lesson = Lesson("../x")
    lesson.figure("../y", style.finish(figure, legend=ax), table)
    lesson.table("gaps", table)
    say(*HOSTILE)

    assert [text.get_text().strip() for text in figure.axes[-1].get_legend().texts] == HOSTILE
    assert lesson.folder.parent == tmp_path / "figures"
    assert {path.suffix for path in lesson.folder.iterdir()} == {".png", ".pdf", ".csv", ".tex"}
    assert "'=1+1,-0.25" in (lesson.folder / "gaps.csv").read_text()
    assert r"\$a\_\$" in (lesson.folder / "gaps.tex").read_text()
    assert "<b>" not in shown[1]["text/html"]
    assert not any(mark in shown[2]["text/markdown"] for mark in ("<b>", "$", "_"))


def test_different_names_get_different_files():
    names = ["a b", "a_b", "A B", "a/b", "", "..", "é"]
    assert len({safe_name(name).casefold() for name in names}) == len(names)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "kept.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), atomic(path) as scratch:
        scratch.write_text("half")
        raise OSError("disk full")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("kept.txt", "old")]


def is_a_third(answer):
    return np.isclose(answer, 1 / 3)


def anything(answer):
    return True


@pytest.mark.parametrize(
    ("answer", "is_right", "form", "said"),
    [
        (1 / 3, is_a_third, {}, "✓ Right."),
        (0.5, is_a_third, {}, "✗ Not yet. Count again."),
        (..., is_a_third, {}, "To do"),
        ([0.5, ...], anything, {}, "To do"),
        ("1/3", is_a_third, {}, "'1/3' is text"),
        ("a third", is_a_third, {}, "could not use that answer"),
        ([1 / 3, 1 / 3], is_a_third, {}, "Give one value"),
        ([], lambda answer: all(answer), {}, "empty"),
        (0, lambda four: np.allclose(four, [0] * 4), {"shape": (4,)}, "a list of 4 numbers."),
        ([[1, 2], [3]], anything, {"shape": (2, None)}, "unequal lengths"),
        ([[1, 2, 3]] * 2, anything, {"shape": (3, 2)}, "is a list of 2 lists of 3 numbers"),
        ([[9, 0.2], [0.2, 9]], anything, {"within": (0, 1)}, "from 0 to 1, and 9 is not"),
        (float("nan"), anything, {"within": (0, 1)}, "nan is not"),
        (None, anything, {"shape": ()}, "only numbers"),
        (pd.Series([0.0, 1.0]), anything, {"shape": (None,), "within": (0, 1)}, "✓ Right."),
        (np.array([True, False]), anything, {"shape": (2,), "within": (0, 1)}, "✓ Right."),
        ({"parity"}, lambda names: names == {"parity"}, {}, "✓ Right."),
        (pd.DataFrame, anything, {}, "✓ Right."),
    ],
)
def test_feedback_checks_the_form_and_then_the_idea(shown, answer, is_right, form, said):
    went_on = []
    feedback(answer, is_right, "Count again.", **form, then=lambda: went_on.append(True))
    [output] = shown
    assert said in output["text/plain"]
    assert bool(went_on) == (said == "✓ Right.")


def test_a_figure_of_pyplot_or_seaborn_is_shown_once_in_the_shared_look(shown, monkeypatch):
    monkeypatch.setenv("FAIRENS_FIGURES", ".")
    table = pd.DataFrame({"x": [1, 2], "y": [3, 4], "group": ["a", "b"]})
    ax = seaborn.lineplot(table, x="x", y="y", hue="group")
    Lesson("adult").figure("axes", ax, table)
    Lesson("adult").figure("grid", seaborn.relplot(table, x="x", y="y", hue="group"), table)
    assert [output["text/plain"] for output in shown] == ["Chart of y."] * 2
    assert pyplot.get_fignums() == []
    assert to_hex(ax.lines[0].get_color()).upper() == style.GROUP_COLOURS[0]


def test_a_readers_colours_font_and_title_reach_a_figure_of_the_package(shown, root):
    curves = pd.read_csv(root / "figures/adult/growth.csv")
    try:
        style.recolour(ensemble="crimson")
        seaborn.set_palette(["lime"])
        pyplot.rcParams["font.family"] = "serif"
        figure = benefits.growth(curves)
        figure.suptitle("Mine")
        Lesson("adult").figure("restyled", figure, curves)
        assert to_hex(style.group_styles("a")["a"]["color"]) == "#00ff00"
    finally:
        style.use()
    pixels = np.asarray(Image.open(Lesson("adult").folder / "restyled.png").convert("RGB"))
    crimson, blue = ((pixels == rgb).all(axis=2).sum() for rgb in [(220, 20, 60), (0, 114, 178)])
    assert crimson > 500 and blue == 0
    assert figure.axes[0].title.get_fontfamily() == ["serif"]
    assert figure.get_suptitle() == "Mine"
    with pytest.raises(InputError, match="Did you mean 'ensemble'"):
        style.recolour(ensembles="red")


def test_one_setting_gives_the_saved_figure_its_width(shown, monkeypatch):
    monkeypatch.setenv("FAIRENS_FORMATS", "pdf")
    monkeypatch.setenv("FAIRENS_FIGURE_WIDTH", "3.25")
    lesson = start("adult")
    lesson.figure("wide", style.panels(1, 4)[0], pd.DataFrame({"x": [1]}))
    assert Image.open(lesson.folder / "wide.png").width == 3.25 * 300
    assert b"/MediaBox [ 0 0 234 " in (lesson.folder / "wide.pdf").read_bytes()


@pytest.mark.parametrize("setting", [("FAIRENS_FORMATS", "pdf"), ("FAIRENS_FIGURE_WIDTH", "3.25")])
def test_for_a_paper_the_caption_is_saved_beside_the_figure(shown, monkeypatch, setting):
    monkeypatch.setenv(*setting)
    lesson, table = start("adult"), pd.DataFrame({"x": [1]})
    lesson.figure("bare", style.panels()[0], table)
    lesson.figure("captioned", style.finish(style.panels()[0], "Dashed: the limit."), table)
    bare, captioned = (Image.open(lesson.folder / f"{name}.png") for name in ("bare", "captioned"))
    np.testing.assert_array_equal(bare, captioned)
    assert (lesson.folder / "captioned.caption.txt").read_text() == "Dashed: the limit.\n"
    assert not (lesson.folder / "bare.caption.txt").exists()
    assert shown[-1]["image/png"] != shown[-2]["image/png"]  # the page still has the caption


def test_a_tables_key_is_shown_and_saved_beside_its_latex(shown, monkeypatch):
    monkeypatch.setenv("FAIRENS_FORMATS", "tex")
    lesson = start("adult")
    lesson.table("pairs", pd.DataFrame({"x": ["1 / 2"]}), key="Accuracy / gap.")
    assert shown[-1]["text/plain"] == "Accuracy / gap."
    assert (lesson.folder / "pairs.key.txt").read_text() == "Accuracy / gap.\n"


@pytest.mark.parametrize("width", [85, 0, "wide", True])
def test_a_width_that_is_not_in_inches_is_refused(width):
    with pytest.raises(InputError, match="inches"):
        style.checked_width(width)


def test_a_threshold_curve_breaks_where_the_other_group_takes_the_lead():
    turns = {"threshold": [0.2, 0.4, 0.6], "advantaged": list("aab"), "other": list("bba")}
    numbers = dict.fromkeys(
        ["ensemble", "ensemble_low", "ensemble_high", "change", "low", "high"], 1
    )
    task = {"test_set": "test", "target": "y", "attribute": "g"}
    curves = pd.concat(pd.DataFrame(task | turns | numbers | {"metric": m}) for m in ["eod", "aod"])
    lines = thresholds.gaps(curves.reset_index(drop=True), at=0.4).axes[1].lines
    drawn = {line.get_label(): line.get_xdata() for line in lines}
    np.testing.assert_array_equal(drawn["EOD"], [0.2, 0.4, np.nan, 0.6])
    np.testing.assert_array_equal(drawn["AOD"], [0.2, 0.4, 0.6])


def test_a_handful_of_people_is_compared_only_where_no_groups_are_larger():
    task = {"test_set": "test", "target": "y", "attribute": "region"}
    cells = pd.DataFrame({**task, "class": [0, 1] * 3, "n": [400, 90, 30, 29, 7, 0]})
    assert findings.large_enough(cells)["n"].tolist() == [400, 30]
    assert findings.large_enough(cells[3:])["n"].tolist() == [29, 7]


def test_a_check_that_is_run_again_does_not_mark_a_later_exercises_answer(shown):
    first, second = 1 / 3, [0.5, 0.5]
    feedback(first, is_a_third, "First hint.")
    feedback(second, anything, "Second hint.")
    feedback(second, is_a_third, "First hint.")
    feedback(0.75, is_a_third, "First hint.")
    said = [output["text/plain"] for output in shown]
    assert "another exercise" in said[2] and said[3] == "✗ Not yet. First hint."
