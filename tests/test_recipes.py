"""Every block of docs/recipes.md runs as it is written, except that notebooks run under smoke."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs" / "recipes.md").read_text("utf-8")
RECIPES = {part.partition("\n")[0]: part for part in PAGE.split("\n## ")[1:]}
PRETRAINED = "From a pretrained model to a report"
LEAVES = {
    "Audit a file": ["report/report.html", "report/rule_sex.json"],
    "Train my own members": [],
    PRETRAINED: ["tuned/members.json", "tuned-report/report.html"],
    "Sweep": ["ratios/sweep/deployment/ledger.csv"],
    "Deploy and check a rule": ["lending/report.html", "decisions.csv"],
    "Teach a class": ["class.zip", "class/fairens-cache/members", "solutions/notebooks/labs"],
}


@pytest.mark.parametrize("title", RECIPES)
def test_the_recipe_runs(title, root, tmp_path, monkeypatch, request):
    if title == PRETRAINED:
        request.getfixturevalue("resnet")
    shutil.copytree(root / "data" / "example", tmp_path / "data" / "example")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", RECIPES[title], re.DOTALL))
    Path("recipe.py").write_text(blocks.get("python", ""), "utf-8")
    code = "python recipe.py\n" + blocks.get("sh", "")
    code = code.replace("fairens run ", "fairens run --profile smoke ")
    done = subprocess.run(["sh", "-ec", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout
    assert [name for name in LEAVES[title] if not Path(name).exists()] == []
