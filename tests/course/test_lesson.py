"""What notebooks show and save: claims bite, and users' text stays text."""

import pandas as pd
import pytest

from fairens.files import atomic, safe_name
from fairens.lesson import Lesson, feedback, say, sliders
from fairens.lesson import outputs as module
from fairens.plots import style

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


def test_only_the_default_run_writes_to_figures(shown, tmp_path, monkeypatch):
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    assert Lesson("adult").folder == tmp_path / "figures" / "adult"
    assert Lesson("adult", defaults=False).folder == tmp_path / "runs/quick/figures/adult"


def test_users_text_stays_text(shown, tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRENS_FORMATS", "pdf,tex")
    table = pd.DataFrame({"group": HOSTILE, "gap": -0.25})
    figure, [[ax]] = style.panels()
    for name in HOSTILE:
        ax.plot([0, 1], label=style.legend_label(name))
    lesson = Lesson("../x")
    lesson.figure("../y", style.finish(figure, legend=ax), table)
    lesson.table("gaps", table)
    say(*HOSTILE)

    assert [text.get_text().strip() for text in figure.legends[0].texts] == HOSTILE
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


def test_feedback_tells_right_from_wrong_from_unanswered(shown):
    for answer in (4, 5, ...):
        feedback(answer, lambda a: a == 4, "Count again.")
    right, wrong, blank = (output["text/plain"] for output in shown)
    assert (right, wrong) == ("✓ Right.", "✗ Not yet. Count again.")
    assert blank.startswith("To do")


def test_a_redrawn_figure_keeps_its_panel_where_the_first_had_it():
    def draw(top):
        figure, [[ax]] = style.panels()
        ax.plot([0, top])
        return figure

    first, alone, again = draw(1), draw(12345), draw(12345)
    module.png(first), module.png(alone), module.png(sliders.laid_out_like(first, again))
    first, alone, again = (figure.axes[0].get_position().bounds for figure in (first, alone, again))
    assert again == first != alone
