"""How long each slider takes to answer in JupyterLab: from key press to new picture, in Chromium.

The target is 0.3 s. The baseline is a slider that draws an empty figure. The notebooks run with
their default parameters, so run `make` first to cache the members.
Usage: python tests/benchmarks/bench_widgets.py [01 04 ...]
"""

import statistics
import sys
import tempfile
from pathlib import Path

from nbformat import v4

from fairens import pairs

sys.path.insert(0, str(Path(__file__).parents[1]))
import browser

BASELINE = """from fairens.lesson import explore
from fairens.plots.style import panels
explore(lambda empty: panels(1, 1)[0].suptitle(empty).figure, empty=(0, 9, 1, 0))"""
MOVES = 10


def with_sliders(names):
    """Each notebook that has sliders, cut off after the last of them."""
    yield "baseline.ipynb", v4.new_notebook(cells=[v4.new_code_cell(BASELINE)])
    for path in pairs.find(browser.ROOT / "notebooks", names):
        notebook = pairs.read(path)
        code = [cell for cell in notebook.cells if cell.cell_type == "code"]
        if found := [i for i, cell in enumerate(code) if "explore(" in cell.source]:
            yield path.name, v4.new_notebook(cells=code[: found[-1] + 1])


def measure(page, name, widgets):
    page.locator(f"{browser.WITH_SLIDERS} img").nth(widgets - 1).wait_for()
    for widget in page.locator(browser.WITH_SLIDERS).all():
        for control in widget.locator(".widget-slider").all():
            slider = control.get_by_role("slider")
            keys = sorted(["ArrowLeft", "ArrowRight"], key=browser.inward_key(slider).__ne__)
            times = [browser.move_slider(page, widget, slider, key) for key in keys * (MOVES // 2)]
            label = control.locator(".widget-label").inner_text()
            print(f"{name:32}{label:24}{statistics.median(times):8.3f}{max(times):9.3f}")


def main():
    if not browser.CHROMIUM:
        return print(f"Skipped: {browser.NO_CHROMIUM}")
    print(f"{'notebook':32}{'slider':24}{'median s':>8}{'worst s':>9}")
    for name, notebook in with_sliders(sys.argv[1:]):
        with tempfile.TemporaryDirectory() as scratch:
            pairs.save(notebook, browser.copy_project(Path(scratch)) / name)
            with browser.make_lab(Path(scratch)) as address, browser.open_page() as page:
                browser.run_all_cells(page, address(name))
                widgets = sum(cell.source.count("explore(") for cell in notebook.cells)
                measure(page, Path(name).stem, widgets)


if __name__ == "__main__":
    main()
