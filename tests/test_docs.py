"""The docs' examples run, and their maps are true of the code and the figures."""

import ast
import re
import tomllib
from fnmatch import fnmatch
from itertools import pairwise

import pytest

import fairens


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


def imports(path):
    """(module, name) for each import in a file."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from ((getattr(node, "module", a.name), a.name) for a in node.names)


def test_the_map_of_the_package_is_that_of_the_linter(root):
    project = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))
    layers = project["tool"]["importlinter"]["contracts"][0]["layers"]
    level = {name: -i for i, layer in enumerate(layers) for name in layer.split(" : ")}
    mapped = [re.findall(r"`(\w+)/?`", row[0]) for row in rows(root / "docs" / "extending.md")]
    assert sorted(name for names in mapped for name in names) == sorted(level)
    for above, below in pairwise(mapped):
        assert max(map(level.get, above)) < min(map(level.get, below))


def test_only_the_code_for_networks_imports_torch(root):
    users = {
        path.relative_to(root / "fairens").as_posix()
        for path in (root / "fairens").rglob("*.py")
        if any(module.startswith("torch") for module, _ in imports(path))
    }
    assert {path for path in users if not path.startswith("training/")} == {"intake/networks.py"}


def test_the_notebooks_import_just_the_listed_names(root):
    listed = {
        (module, name)
        for modules, names, *_ in rows(root / "docs" / "api.md")
        for module in re.findall(r"`(fairens\..+?)`", modules)
        for name in re.findall(r"`(.+?)`", names)
    }
    used = {pair for path in (root / "notebooks").rglob("*.py") for pair in imports(path)}
    used = {(module, name) for module, name in used if module.startswith("fairens.")}
    assert used <= listed
    assert {name for _, name in used} == {name for _, name in listed}


def test_every_public_name_is_listed(root):
    firsts = " ".join(row[0] for row in rows(root / "docs" / "api.md"))
    assert set(re.findall(r"`(\w+)`", firsts)) == set(fairens.__all__)


def test_links_between_the_pages_lead_somewhere(root):
    broken = []
    for page in [root / "README.md", *(root / "docs").glob("*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if target.exists() and anchor:
                headings = re.findall(r"(?m)^#+ (.+)", target.read_text("utf-8").lower())
                if anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]:
                    continue
            if anchor or not target.exists():
                broken.append(f"{page.name}: {link}")
    assert broken == []
