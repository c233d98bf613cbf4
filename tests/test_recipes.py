"""Every block of docs/recipes.md runs as it is written, except that notebooks run under smoke."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import miniatures
import numpy as np
import pandas as pd
import pytest

from fairens.intake import reader

PAGE = (Path(__file__).parents[1] / "docs" / "recipes.md").read_text("utf-8")
RECIPES = {part.partition("\n")[0]: part for part in PAGE.split("\n## ")[1:]}
PRETRAINED = "From a pretrained model to a report"
SAMPLED = "From a language model's answers to a report"
LEAVES = {
    "Audit a file": ["report/report.html", "report/rule_sex.json"],
    "Train my own members": [],
    "Study my own table": ["mine.npz"],
    "Study my own images": ["mine.npz"],
    PRETRAINED: ["tuned/members.json", "tuned-report/report.html"],
    SAMPLED: ["votes-report/report.html"],
    "Sweep": ["ratios/sweep/deployment/ledger.csv"],
    "Deploy and check a rule": ["lending/report.html", "decisions.csv"],
    "Teach a class": ["class.zip", "class/fairens-cache/members", "solutions/notebooks/labs"],
}


def write_own_data():
    """A table with blanks and a folder of pictures, in which the class can be learnt."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"age": random.integers(18, 80, 2000), "income": random.normal(size=2000)})
    table["job"], table["sex"] = random.choice(["A", "B"], 2000), random.choice(["f", "m"], 2000)
    table["repaid"] = np.where(table["income"] + random.normal(0, 0.5, 2000) > 0, "yes", "no")
    table.mask(random.random(table.shape) < 0.02).to_csv("loans.csv", index=False)

    photos = table[:200].rename(columns={"repaid": "smiling"})
    photos = photos.assign(file=photos.index.map("{}.png".format), person=photos.index // 2)
    shades = (128 + 30 * photos["income"]).astype(int)
    pictures = [miniatures.picture((shade, 90, 90), kind="PNG") for shade in shades]
    miniatures.write(Path("photos"), dict(zip(photos["file"], pictures, strict=True)))
    photos.to_csv("photos/labels.csv", index=False)


def write_answers():
    """Five replies to each question, less a few lost ones. Return the share that is right."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"question": range(400), "language": np.resize(["en", "no"], 400)})
    table["truth"] = random.choice(["yes", "no"], 400)
    table = table.merge(pd.Series(range(5), name="sample"), "cross").sample(
        frac=0.98, random_state=0
    )
    is_right, is_clear = random.random((2, len(table))) < [[0.75], [0.85]]
    said = np.where((table["truth"] == "yes") == is_right, "Yes, it is.", '"No."\nIt is not.')
    evasions = random.choice(["", "No idea.", "I cannot say yes or no."], len(table))
    table.assign(reply=np.where(is_clear, said, evasions)).to_csv("answers.csv", index=False)
    return (is_right & is_clear).sum() / 2000


@pytest.mark.parametrize("title", RECIPES)
def test_the_recipe_runs(title, root, tmp_path, monkeypatch, request):
    if title == PRETRAINED:
        request.getfixturevalue("resnet")
    shutil.copytree(root / "data" / "example", tmp_path / "data" / "example")
    monkeypatch.chdir(tmp_path)
    if is_own := "mine.npz" in LEAVES[title]:
        write_own_data()
    if title == SAMPLED:
        right = write_answers()
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", RECIPES[title], re.DOTALL))
    Path("recipe.py").write_text(blocks.get("python", ""), "utf-8")
    code = "python recipe.py\n" + blocks.get("sh", "")
    if title == "Study my own images":  # its last step is that of the recipe for a table
        assert blocks["sh"] in RECIPES["Study my own table"]
        code = "python recipe.py; ls mine.npz"
    code = code.replace("fairens run ", "fairens run --profile smoke ")
    done = subprocess.run(["sh", "-ec", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout
    assert [name for name in LEAVES[title] if not Path(name).exists()] == []
    if is_own:
        mine = reader.load("mine.npz")
        assert (mine.ensemble().argmax(axis=2) == mine.labels).mean() > 0.7
    if title == SAMPLED:
        accuracy = pd.read_csv("votes-report/summary.csv").iloc[0]
        assert accuracy["member"] == pytest.approx(right)
        assert accuracy["change"] > 0.1
