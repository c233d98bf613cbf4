"""The static site, built from a small project of the same shape as ours."""

import base64
import inspect
import re
import runpy
import shutil
from pathlib import Path

import browser
import miniatures
import pytest
from nbformat import v4
from PIL import Image

from fairens import InputError, audit, pairs
from fairens.command.run import student

SEARCHES = {  # and the page that each should find first
    "changelog": "changelog",
    "threshold optimizer": "from-fairlearn",
    "MetricFrame": "from-fairlearn",
    "randomized": "postprocessing",
    "disparate impact": "report",
}
LAB = b"""# %% [markdown]
# # A lab

# %% tags=["solution"]
answer = "okapi"

# %% [markdown] tags=["marking"]
# Five marks for an okapi.
"""


@pytest.fixture
def build(root):
    return runpy.run_path(str(root / "docs" / "build_site.py"))["build"]


@pytest.fixture
def project(tmp_path):
    pages = {
        "README.md": b"# Home\n\n[Terms](docs/data.md#the-terms), [all](docs/), [code](tool.py).",
        "docs/labs.md": b"# Labs\n\nNotebooks\n01 and 77, [it](../notebooks/labs/lab1_b.py).",
        "docs/data.md": b"# Data\n\n## The terms\n\nSee [the lesson](../notebooks/01_a.ipynb).",
        "tool.py": b"",
        "notebooks/labs/lab1_b.py": LAB,
    }
    miniatures.write(tmp_path, pages)
    slider = {
        "application/vnd.jupyter.widget-view+json": {"model_id": "0"},
        "image/png": base64.b64encode(miniatures.picture(0, kind="PNG")).decode(),
    }
    table = {"text/html": r"<table><tr><td>\(from $5 to $6\)</td></tr></table>"}
    picture = {"image/png": slider["image/png"], "text/plain": "A grey square"}
    outputs = [v4.new_output("display_data", data) for data in (slider, picture, table)]
    maths = r"$\hat Y$ and" + "\n\n" + r"$$\begin{aligned} \mathbb{E}[x] &= \frac12 \end{aligned}$$"
    check = "feedback(answer, lambda n: n == 6 * 7, 'Think of towels.')"
    right = v4.new_output("display_data", {"text/markdown": "**Right.**"})
    cells = [
        v4.new_markdown_cell(f"# A lesson\n\n{maths}"),
        v4.new_code_cell("giraffe = 1", metadata={"tags": ["parameters"]}, execution_count=1),
        v4.new_code_cell("explore()", outputs=outputs, execution_count=1),
        v4.new_code_cell("answer = 42", metadata={"tags": ["solution"]}, execution_count=2),
        v4.new_code_cell(check, outputs=[right], execution_count=3),
        v4.new_markdown_cell("Because *it is*.", metadata={"tags": ["solution"]}),
        v4.new_markdown_cell("Finally, see lab 1, docs/data.md, notebook 01 and `lab 1`."),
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


def test_pages_are_linked_described_and_offered_and_give_nothing_away(build, project):
    assert build(project) == 0
    home, labs, lesson, lab, index, download = (
        (project / "site" / name).read_text("utf-8")
        for name in [
            *["index.html", "docs/labs.html", "notebooks/01_a.html", "notebooks/labs/lab1_b.html"],
            *["searchindex.js", "notebooks/01_a.ipynb"],
        ]
    )

    def links(page):
        return re.findall(r'href="([^"#]+)"', page.split("<article")[1].split("</article")[0])

    assert links(home)[0] == "notebooks/01_a.html"
    assert links(labs) == ["../notebooks/01_a.html", "../notebooks/labs/lab1_b.html"]
    assert links(lesson) == [
        "01_a.ipynb",
        "../docs/installing.html",
        "labs/lab1_b.html",
        "../docs/data.html",
    ]
    assert links(lab) == ["lab1_b.ipynb", "../../docs/installing.html"]
    assert "pip install ." in lesson and "jupyter lab 01_a.ipynb" in lesson
    assert 'alt="A grey square"' in lesson
    assert '"final"' in index and not re.search('okapi|towel|giraff|becaus|"42"', index)
    assert "answer = ..." in download and not re.search("towel|Because|= 42", download)
    assert "okapi" not in lab + (project / "site/notebooks/labs/lab1_b.ipynb").read_text()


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
        assert page.locator(".cell_output img").first.evaluate("image => image.naturalWidth") == 24
        assert not re.search("42|Because|towels|Right", page.locator("article").inner_text())
        assert page.get_by_text("Finally").is_visible()
        page.get_by_text("Show a hint").click()
        assert page.get_by_text("towels").is_visible() and not page.get_by_text("42").is_visible()
        page.get_by_text("Show the solution").click()
        assert page.locator("details em").inner_text() == "it is"
        assert page.get_by_text("42").is_visible()

        page.goto((project / "site" / "search.html").as_uri())
        lesson = (project / "site/notebooks/01_a.html").read_text("utf-8")
        quoted = page.evaluate("html => Search.htmlToText(html)", lesson)
        assert "Finally" in quoted and not re.search("42|Because|towels|giraffe", quoted)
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
        *(f"```\n{'x' * length}\n```" for length in range(30, 60)),  # some only just too wide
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
        assert 300 < page.locator("article a > img").bounding_box()["width"] <= 390
        frame = page.locator(".table-wrapper.scrolls")
        frame.evaluate("frame => frame.scrollBy(300, 0)")
        first, second = (frame.locator("td").nth(n).bounding_box()["x"] for n in (0, 1))
        assert second < 0 <= first
        signs = """async () => {
            const counts = [];
            while (counts.length < 20) {
                await new Promise(requestAnimationFrame);
                counts.push(document.querySelectorAll("pre.scrolls").length);
            }
            return counts.slice(10);
        }"""
        [steady] = set(page.evaluate(signs))
        assert 0 < steady < 30

        page.locator(".mobile-header .nav-overlay-icon").click()
        page.locator(".sidebar-search").fill("unbreakable")
        page.keyboard.press("Enter")
        page.locator("#search-results li a").first.wait_for()
        assert page.locator("#search-results li > a").all_inner_texts() == ["Wide"]


@pytest.mark.browser
@pytest.mark.skipif(not browser.CHROMIUM, reason=browser.NO_CHROMIUM)
def test_the_real_site_has_a_reference_and_finds_the_fields_words(build, root, tmp_path):
    for folder in ("docs", "data", "figures", "notebooks", "tests/benchmarks"):
        shutil.copytree(root / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.ipynb"))
    for path in filter(Path.is_file, root.iterdir()):
        shutil.copy(path, tmp_path)
    for script in (tmp_path / "notebooks").glob("*.py"):  # as if run, with nothing to show
        notebook = pairs.read(script)
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.execution_count = 1
        pairs.save_pair(notebook, script.with_suffix(".ipynb"))
    assert build(tmp_path) == 0
    site, firsts = (tmp_path / "site").as_uri(), {}
    with browser.open_page() as page:
        page.goto(f"{site}/docs/api.html")
        page.locator("article").get_by_role("link", name="audit", exact=True).click()
        entry = page.locator("dl.function:has([id='fairens.audit'])")
        assert "resamples=1000" in entry.locator("dt").first.inner_text()
        arguments = entry.locator(".field-list li strong").all_inner_texts()
        assert sorted(arguments) == sorted(inspect.signature(audit).parameters)
        page.goto(f"{site}/docs/reference/flags.html")
        assert "--min-ratio" in page.locator("#fairens-audit").inner_text()
        for words in SEARCHES:
            page.goto(f"{site}/search.html?q={words}")
            first = page.locator("#search-results li > a").first.get_attribute("href")
            firsts[words] = Path(first.partition("#")[0]).stem
    assert firsts == SEARCHES


def test_each_real_check_has_a_hint_that_the_site_can_find(root):
    hints = runpy.run_path(str(root / "docs" / "build_site.py"))["_hints"]
    for script in (root / "notebooks").rglob("*.py"):
        for check in filter(student.is_check, pairs.read(script).cells):
            assert len(hints(check)) == 1, check.source
