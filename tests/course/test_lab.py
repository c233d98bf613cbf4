"""`make lab` in a real browser, on a notebook with a slider."""

import browser
import pytest

from fairens import pairs

pytestmark = [
    pytest.mark.browser,
    pytest.mark.skipif(not browser.CHROMIUM, reason=browser.NO_CHROMIUM),
]
EDIT = "# edited in the browser"
TEXT = """\
# %% tags=["parameters"]
profile = "quick"

# %%
import seaborn as sns

from fairens.lesson import explore

explore(lambda top: sns.lineplot(x=[0, 1], y=[0, top]), top=(1, 9, 1, 1))
"""


def test_a_slider_moves_an_edit_reaches_both_files_and_the_picture_outlives_the_kernel(tmp_path):
    script = browser.copy_project(tmp_path) / "01_slider.py"
    script.write_text(TEXT, encoding="utf-8")
    notebook = script.with_suffix(".ipynb")

    with browser.make_lab(tmp_path) as address, browser.open_page() as page:
        browser.run_all_cells(page, address(notebook.name))
        page.get_by_role("listitem").filter(has_text="jupytext.toml").wait_for()
        output, slider = page.locator(browser.WITH_SLIDERS), page.get_by_role("slider").first
        before = output.locator("img").get_attribute("src")
        browser.move_slider(page, output, slider, browser.inward_key(slider))
        assert (moved := output.locator("img").get_attribute("src")) != before

        page.locator(".jp-CodeCell .cm-line", has_text="import seaborn").click()
        page.keyboard.press("Home")
        page.keyboard.type(f"{EDIT}\n")
        page.keyboard.press("ControlOrMeta+s")
        browser.until(lambda: all(EDIT.encode() in p.read_bytes() for p in (script, notebook)))

        page.goto(address(notebook.name))  # as after a reload, with the same kernel
        browser.move_slider(page, output, slider, browser.inward_key(slider))
        assert output.locator("img:visible").get_attribute("src") not in (before, moved)

        page.get_by_role("menuitem", name="Kernel", exact=True).click()
        page.locator(".lm-Menu [data-command='kernelmenu:shutdown']").click()
        page.get_by_text("No Kernel").first.wait_for()
        page.goto(address(notebook.name))
        page.get_by_text("model not found").wait_for(state="attached")
        assert "model not found" not in page.locator(".jp-Notebook").inner_text()
        assert page.locator(".jp-OutputArea img").get_attribute("src") == moved
        assert page.refused == []

    assert script.read_text(encoding="utf-8").replace(f"{EDIT}\n", "").endswith(TEXT)
    assert pairs.checksum(pairs.read_file(notebook)) == pairs.checksum(pairs.read_file(script))
