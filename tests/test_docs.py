"""The docs' examples run, and their maps are true of the code and the figures."""

import ast
import re
from fnmatch import fnmatch

import pytest


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/figures.md"])
def test_python_examples_run(page, root, tmp_path, monkeypatch):
    for folder in ("data", "figures"):
        (tmp_path / folder).symlink_to(root / folder)
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (root / page).read_text("utf-8"), re.DOTALL)
    assert examples
    exec(compile("\n".join(examples), page, "exec"), {})


def test_the_map_of_the_ensembles_paper_names_real_results(root):
    page = (root / "docs" / "ensembles-paper.md").read_text("utf-8")
    section = page.split("## Figures and tables")[1].split("## ")[0]
    names = re.findall(r"`(?:fashion_mnist/)?([a-z_]+(?:<test set>)?)`", section)
    saved = {path.stem for path in (root / "figures").rglob("*.csv")}
    assert len(names) > 20
    assert {name.replace("<test set>", "fairface") for name in names} <= saved


def rows(page):
    """The cells of each table row that starts with a name in backticks."""
    lines = page.read_text("utf-8").splitlines()
    return [line.strip("| ").split(" | ") for line in lines if line.startswith("| `")]


def test_the_index_leads_from_every_figure_to_its_notebook(root):
    pictures, listed = {path.stem for path in (root / "figures").rglob("*.png")}, set()
    for names, notebooks, _ in rows(root / "docs" / "figures.md"):
        for pattern in re.findall(r"`(.+?)`", names):
            found = {picture for picture in pictures if fnmatch(picture, pattern)}
            assert found, pattern
            listed |= found
        for number in notebooks.split(", "):
            assert list((root / "notebooks").glob(f"{number}_*.py"))
    assert listed == pictures


def test_every_module_that_the_docs_name_exists(root):
    text = "".join(page.read_text("utf-8") for page in (root / "docs").glob("*.md"))
    named = set(re.findall(r"`(?:fairens/)?((?:[a-z]+/)+[a-z_]+\.py)`", text))
    assert len(named) > 5
    assert [n for n in named if not ((root / "fairens" / n).exists() or (root / n).exists())] == []


def test_imports_point_up_the_map_of_the_package(root):
    level = {
        name: position
        for position, (names, _) in enumerate(rows(root / "docs" / "extending.md"))
        for name in re.findall(r"`(\w+)/?`", names)
    }
    faults = []
    for path in (root / "fairens").rglob("*.py"):
        part = path.relative_to(root / "fairens").parts[0].removesuffix(".py")
        tree = ast.parse(path.read_text("utf-8"))
        for node in ast.walk(tree):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else []:
                dotted = f"{getattr(node, 'module', '')}.{alias.name}."
                top, used, *_ = dotted.lstrip(".").split(".")
                is_ours = top == "fairens" and used in level and node in tree.body
                points_down = is_ours and level[used] > level[part]
                if points_down or (top.startswith("torch") and part != "training"):
                    faults.append(f"{path.name} imports {top}.{used}")
    assert faults == []
