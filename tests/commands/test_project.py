"""The real notebooks, and the two lists of packages."""

import re
import tomllib

import papermill
import pytest
import yaml

from fairens.command.cli import main
from fairens.command.run import pairs, parameters
from fairens.paths import bundled

SCRIPTS = sorted(bundled("notebooks").glob("*.py"))
each_notebook = pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)


@each_notebook
def test_the_notebook_runs_under_the_smoke_profile(script, root, tmp_path, monkeypatch):
    monkeypatch.chdir(root)
    assert main(["run", script.stem, "--profile", "smoke", "--out", str(tmp_path)]) == 0
    executed = pairs.read(tmp_path / "notebooks" / f"{script.stem}.ipynb")
    outputs = [output for cell in executed.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    figures = list((tmp_path / "figures").rglob("*.png"))
    assert figures
    assert [figure.name for figure in figures if not figure.with_suffix(".csv").exists()] == []


@pytest.mark.parametrize("lab", ["lab1", "lab2", "lab3"])
def test_a_labs_worked_solution_runs(lab, root, tmp_path, monkeypatch):
    monkeypatch.chdir(root)
    assert main(["run", lab, "--profile", "smoke", "--out", str(tmp_path)]) == 0
    [executed] = tmp_path.glob("notebooks/labs/*.ipynb")
    shown = str([cell.get("outputs") for cell in pairs.read(executed).cells])
    assert shown.count("✓ Right") >= 2
    assert "Check the form" not in shown


@each_notebook
def test_the_pair_is_in_sync_and_executed(script):
    def written(cells):
        return [(cell.cell_type, cell.source, cell.metadata.get("tags", [])) for cell in cells]

    cells = pairs.read(script.with_suffix(".ipynb")).cells
    assert written(cells) == written(pairs.read(script).cells)
    assert all(cell.execution_count for cell in cells if cell.cell_type == "code" and cell.source)


@each_notebook
def test_one_cell_holds_the_parameters_and_they_are_literals(script):
    notebook = pairs.read(script)
    [cell] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    *earlier, last = filter(parameters.holds_parameters, notebook.cells)
    assert last is cell  # or papermill's values would be overwritten
    values, rare = {}, {}
    exec(cell.source, {}, values)
    exec("\n".join(other.source for other in earlier), {}, rare)
    assert parameters.defaults(notebook) == rare | values
    assert "figure_width" in rare
    assert values["profile"] == "quick"
    assert list(papermill.inspect_notebook(script.with_suffix(".ipynb"))) == list(values)


def test_conda_and_pip_get_the_same_packages(root):
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    for_pip = set(project["dependencies"]).union(*project["optional-dependencies"].values())
    *for_conda, rest = yaml.safe_load((root / "environment.yml").read_text())["dependencies"]
    names = {"matplotlib-base": "matplotlib", "pytorch-cpu": "torch"}
    renamed = {re.sub(r"^[\w-]+", lambda m: names.get(m[0], m[0]), name) for name in for_conda}
    tools = {"python=3.12", "pip", "editables"}
    assert renamed.union(rest["pip"]) - tools == for_pip
