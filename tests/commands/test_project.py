"""The real notebooks, and the two lists of packages."""

import re
import shutil
import tomllib
from pathlib import Path

import pages
import pytest
import yaml
from click.testing import CliRunner
from jupytext.cli import jupytext
from papermill.cli import papermill as papermill_command

from fairens import pairs
from fairens.command.run import parameters
from fairens.paths import bundled

SCRIPTS = sorted(bundled("notebooks").glob("*.py"))
LABS = sorted(bundled("notebooks", pairs.LABS).glob("*.py"))
each_notebook = pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)


# test_eigenfaces.py runs these in kernels, to follow an edit through them.
ON_NOTEBOOK_01 = ("01_", "02_", "04_", "10_")
OTHERS = [script for script in SCRIPTS if not script.name.startswith(ON_NOTEBOOK_01)]


@pytest.mark.filterwarnings("ignore::fairens.Note")
@pytest.mark.parametrize("script", OTHERS, ids=lambda path: path.stem)
def test_the_notebook_runs_under_the_smoke_profile(script, tmp_path):
    _, shown = pages.run(script, tmp_path)
    assert any("image/png" in bundle for bundle in shown)
    figures = list(tmp_path.rglob("*.png"))
    assert figures
    assert [figure.name for figure in figures if not figure.with_suffix(".csv").exists()] == []


@pytest.mark.filterwarnings("ignore::fairens.Note")
@pytest.mark.parametrize("lab", LABS, ids=lambda path: path.stem)
def test_a_labs_worked_solution_runs(lab, tmp_path):
    _, shown = pages.run(lab, tmp_path)
    said = " ".join(bundle["text/plain"] for bundle in shown)
    assert said.count("✓ Right") >= 2
    assert "Check the form" not in said


@each_notebook
def test_the_pair_is_in_sync_and_executed(script):
    def written(cells):
        return [(cell.cell_type, cell.source, cell.metadata.get("tags", [])) for cell in cells]

    cells = pairs.read_file(script.with_suffix(".ipynb")).cells
    assert written(cells) == written(pairs.read_file(script).cells)
    assert all(cell.execution_count for cell in cells if cell.cell_type == "code" and cell.source)


@pytest.mark.filterwarnings("error")
@each_notebook
def test_stock_jupytext_finds_nothing_to_change(script, tmp_path, capsys):
    originals = [script, script.with_suffix(".ipynb"), script.with_name("jupytext.toml")]
    for original in originals:
        shutil.copy(original, tmp_path)
    for newer in originals[:2]:
        (tmp_path / newer.name).touch()
        assert jupytext(["--sync", newer.name]) == 0
    assert jupytext(["--to", "py:percent", originals[1].name]) == 0
    assert [p.name for p in originals if p.read_bytes() != (tmp_path / p.name).read_bytes()] == []
    assert not capsys.readouterr().err


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("script", SCRIPTS + LABS, ids=lambda path: path.stem)
def test_stock_papermill_lists_and_sets_every_parameter(script, caplog):
    notebook, values = pairs.read_file(script), {}
    [cell] = [cell for cell in notebook.cells if "parameters" in str(cell.metadata.get("tags"))]
    exec(cell.source, {}, values)
    assert parameters.defaults(notebook) == values
    assert values.get("profile", "quick") == "quick" and len(values) <= 8

    assert jupytext(["--to", "ipynb", str(script), "--output", "in.ipynb"]) == 0
    listed = CliRunner().invoke(papermill_command, ["in.ipynb", "--help-notebook"]).output
    assert re.findall(r"(?m)^  (\w+): ", listed) == list(values)
    line = ["in.ipynb", "out.ipynb", "--prepare-only"]
    line += [word for name in values for word in ("-p", name, "7")]
    assert CliRunner().invoke(papermill_command, line, catch_exceptions=False).exit_code == 0
    injected = Path("out.ipynb").read_text("utf-8")
    assert [name for name in values if f'"{name} = 7' not in injected] == []
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


def test_conda_and_pip_get_the_same_packages(root):
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    for_pip = set(project["dependencies"]).union(*project["optional-dependencies"].values())
    *for_conda, rest = yaml.safe_load((root / "environment.yml").read_text())["dependencies"]
    names = {"matplotlib-base": "matplotlib", "pytorch-cpu": "torch"}
    renamed = {re.sub(r"^[\w-]+", lambda m: names.get(m[0], m[0]), name) for name in for_conda}
    tools = {"python=3.12", "pip", "editables"}
    assert renamed.union(rest["pip"]) - tools == for_pip
