"""The report in Chromium: on a phone, and on A4."""

import re

import numpy as np
import pandas as pd
import pytest
from browser import CHROMIUM, NO_CHROMIUM, open_page

from fairens.command.cli import main

pytestmark = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason=NO_CHROMIUM)]

A4_TEXT_WIDTH = round((210 - 2 * 16) / 25.4 * 96)  # in CSS pixels, within the page's margins
PAST_THE_EDGE = """selector => [...document.querySelectorAll(selector)]
    .filter(part => part.getBoundingClientRect().right > document.documentElement.clientWidth + 1)
    .map(part => part.outerHTML.slice(0, 200))"""


@pytest.fixture(scope="module", params=[2, 6], ids=["two classes", "six classes"])
def report(request, tmp_path_factory):
    """A report on simulated scores, with long names, twelve groups and a warning."""
    folder, rng, n = tmp_path_factory.mktemp("page"), np.random.default_rng(0), 6000
    classes = [f"a_long_class_name_{letter}" for letter in "abcdef"[: request.param]]
    groups = [f"Native Hawaiian or Other Pacific Islander {i}" for i in range(11)] + ["x" * 70]
    truth = rng.integers(len(classes), size=n)
    table = pd.DataFrame({"outcome": np.array(classes)[truth], "origin": rng.choice(groups, n)})
    table["sex"] = rng.choice(["female", "male"], n)
    lean = np.outer(table["sex"] == "male", np.eye(len(classes))[1])
    for member in range(4):
        odds = np.exp(np.eye(len(classes))[truth] + lean + rng.normal(size=(n, len(classes))))
        table[[f"m{member}_{name}" for name in classes]] = odds / odds.sum(axis=1, keepdims=True)
    table.loc[0, "origin"] = None
    table.to_csv(folder / "in.csv", index=False)
    line = "--label outcome --group sex --group origin --members m* --drop-missing --resamples 50"
    line += " --criterion demographic_parity" + f" --positive {classes[1]}" * (len(classes) == 2)
    assert main(["audit", str(folder / "in.csv"), f"--out={folder / 'out'}", *line.split()]) == 0
    return (folder / "out" / "report.html").as_uri()


def test_a_phone_never_scrolls_sideways_and_opens_on_the_whole_table(report):
    with open_page() as page:
        page.set_viewport_size({"width": 390, "height": 844})
        page.goto(report)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert page.evaluate(PAST_THE_EDGE, "p, pre, h3, li, .verdicts td, .table, .figure") == []
        assert not re.search("SPD|EOD|AOD|bootstrap", page.locator("header").inner_text())
        for part in (".verdicts", "pre"):
            box = page.locator(part).first.bounding_box()
            assert box["y"] + box["height"] < 844
        page.get_by_role("link", name="origin").click()
        assert -1 < page.get_by_role("heading", name="By origin").bounding_box()["y"] < 100
        assert page.refused == []


def test_a_figure_fits_until_it_is_tapped_and_a_table_keeps_its_first_column(report):
    with open_page() as page:
        page.set_viewport_size({"width": 390, "height": 844})
        page.goto(report)
        assert page.evaluate(PAST_THE_EDGE, "img") == []
        page.locator("img").first.click()
        assert page.locator("img").first.bounding_box()["width"] > 500
        table = page.locator(".table", has_text="Randomized").first
        assert table.evaluate("t => { t.scrollLeft = 999; return t.scrollLeft }") > 0
        assert table.locator("td").first.bounding_box()["x"] > 0


def test_a4_cuts_no_table_or_figure(report):
    with open_page() as page:
        page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 1000})
        page.emulate_media(media="print")
        page.goto(report)
        assert page.locator("table").count() > 4
        assert page.evaluate(PAST_THE_EDGE, "table, img, p") == []
        sizes = re.findall(rb"/MediaBox \[0 0 (\d+)\S* (\d+)", page.pdf(prefer_css_page_size=True))
        assert np.array(sizes, dtype=int) == pytest.approx(
            np.tile([595, 842], (len(sizes), 1)), abs=1
        )
        assert len(sizes) > 2
