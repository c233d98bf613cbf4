"""The 90-minute class."""

import importlib
import re
import shutil

import browser
import pytest

from fairens import pairs


@pytest.fixture
def slides(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "docs")
    return importlib.import_module("build_slides")


def test_each_slide_finds_its_cells_and_the_lecturers_plan_has_its_times(slides, root):
    minute, times = 0, []
    for part in slides.PLAN:
        path = pairs.find(root / "notebooks", [part["notebook"]])[0]
        notebook, start = pairs.read_file(path.with_suffix(".py")), minute
        for slide in part["slides"]:
            minute += slide["minutes"]
            for words in slide["show"] + slide.get("beside", []):
                slides.piece(notebook, words)
        times.append((str(start), str(minute), part["title"]))
    plan = (root / "docs" / "teaching.md").read_text("utf-8")
    assert re.findall(r"(?m)^\| (\d+) to (\d+) \| (.+?) \|", plan) == times
    assert minute == 90


@pytest.mark.browser
@pytest.mark.skipif(not browser.CHROMIUM, reason=browser.NO_CHROMIUM)
def test_every_slide_fits_and_works_offline(slides, root, tmp_path):
    shutil.copytree(root / "notebooks", tmp_path / "notebooks")
    slides.build(tmp_path)
    with browser.open_page() as page:
        page.goto((tmp_path / "slides" / "index.html").as_uri())
        page.evaluate("new Promise(done => MathJax.Hub.Queue(done))")
        assert page.locator(".MathJax .mfrac").count()
        assert not page.locator(".column:empty").count()
        cut_off = page.locator(".column").evaluate_all(
            """columns => columns
                .filter(c => c.scrollHeight > c.clientHeight + 8 || c.scrollWidth > c.clientWidth)
                .map(c => c.closest("section").querySelector("h2").textContent)"""
        )
        assert cut_off == []
        assert page.refused == []
