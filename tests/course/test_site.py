"""The static site, built from a small project of the same shape as ours."""

import base64
import runpy

import browser
import miniatures
import pytest
from nbformat import v4
from PIL import Image

from fairens import InputError
from fairens.command.run import pairs


@pytest.fixture
def build(root):
    return runpy.run_path(str(root / "docs" / "build_site.py"))["build"]


@pytest.fixture
def project(tmp_path):
    pages = {
        "README.md": b"# Home\n\n[Terms](docs/data.md#the-terms), [all](docs/), [code](tool.py).",
        "docs/data.md": b"# Data\n\n## The terms\n\nSee [the lesson](../notebooks/01_a.ipynb).",
        "tool.py": b"",
    }
    miniatures.write(tmp_path, pages)
    slider = {
        "application/vnd.jupyter.widget-view+json": {"model_id": "0"},
        "image/png": base64.b64encode(miniatures.picture(0, kind="PNG")).decode(),
    }
    table = {"text/html": r"<table><tr><td>\(from $5 to $6\)</td></tr></table>"}
    outputs = [v4.new_output("display_data", data) for data in (slider, table)]
    maths = r"$\hat Y$ and" + "\n\n" + r"$$\begin{aligned} \mathbb{E}[x] &= \frac12 \end{aligned}$$"
    cells = [
        v4.new_markdown_cell(f"# A lesson\n\n{maths}"),
        v4.new_code_cell("explore()", outputs=outputs, execution_count=1),
        v4.new_code_cell("answer = 42", metadata={"tags": ["solution"]}, execution_count=2),
        v4.new_markdown_cell("Because *it is*.", metadata={"tags": ["solution"]}),
    ]
    pairs.save(v4.new_notebook(cells=cells), tmp_path / "notebooks" / "01_a.ipynb")
    return tmp_path


def test_a_broken_link_fails_the_build_and_keeps_the_last_site(build, project, capsys):
    assert build(project) == 0
    home = (project / "site" / "index.html").read_text(encoding="utf-8")
    assert 'href="docs/data.html#the-terms"' in home
    (project / "README.md").write_text("# Home\n\n[Gone](docs/gone.md)")
    assert build(project) != 0
    assert "gone" in capsys.readouterr().err
    assert (project / "site" / "index.html").read_text(encoding="utf-8") == home


def test_a_notebook_that_changed_since_it_ran_is_refused(build, project):
    (project / "notebooks" / "01_a.py").write_text("# %%\nnew = 1\n")
    with pytest.raises(InputError, match=r"01_a\.ipynb has not been run"):
        build(project)


@pytest.mark.browser
@pytest.mark.skipif(not browser.CHROMIUM, reason=browser.NO_CHROMIUM)
def test_maths_figures_and_folded_solutions_work_offline(build, project):
    assert build(project) == 0
    with browser.open_page() as page:
        page.goto((project / "site" / "index.html").as_uri())
        page.locator(".sidebar-tree").get_by_text("A lesson").click()
        page.locator("div.math .MathJax .mfrac").wait_for()
        assert page.locator(".MathJax").count() == 2
        assert page.get_by_text(r"\(from $5 to $6\)").is_visible()
        assert page.locator(".cell_output img").evaluate("image => image.naturalWidth") == 24
        assert not page.get_by_text("42").is_visible()
        assert not page.get_by_text("Because").is_visible()
        page.get_by_text("Show why").click()
        assert page.locator("details em").inner_text() == "it is"
        assert page.refused == []


@pytest.mark.browser
@pytest.mark.skipif(not browser.CHROMIUM, reason=browser.NO_CHROMIUM)
def test_a_phone_can_navigate_and_search_and_only_wide_things_scroll(build, project):
    wide = " | ".join(["unbreakable"] * 12)
    page_of_wide_things = [
        "# Wide",
        f"| {wide} |\n|{'---|' * 12}\n| {wide} |",
        "$$" + " + ".join(["x_1"] * 60) + "$$",
        f"`{'a_long_name' * 9}` and $\\frac{{{'abcdefgh' * 9}}}{{2}}$",
        "![A figure](wide.png)",
    ]
    (project / "docs" / "wide.md").write_text("\n\n".join(page_of_wide_things))
    Image.new("L", (1200, 300)).save(project / "docs" / "wide.png")
    assert build(project) == 0
    with browser.open_page() as page:
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto((project / "site" / "index.html").as_uri())
        page.locator(".mobile-header .nav-overlay-icon").click()
        page.locator(".sidebar-tree").get_by_text("Wide").click()
        page.locator("div.math .MathJax").wait_for()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.locator("article img").bounding_box()["width"] > 390

        page.locator(".mobile-header .nav-overlay-icon").click()
        page.locator(".sidebar-search").fill("unbreakable")
        page.keyboard.press("Enter")
        page.locator("#search-results li a").first.wait_for()
        assert page.locator("#search-results li > a").all_inner_texts() == ["Wide"]
