"""What the README and the practitioner's pages show is what fairens, and fairlearn, really give."""

import re
import shlex

import numpy as np
import pytest

from fairens.command.cli import main


@pytest.fixture(autouse=True)
def beside_the_data(root, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(root / "data")
    monkeypatch.chdir(tmp_path)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def run_examples(page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    return names


def test_the_readme_shows_the_table_that_its_audit_prints(root, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    page = (root / "README.md").read_text("utf-8")
    (command,) = [block for block in blocks(page, "sh") if block.startswith("fairens audit")]
    (table,) = blocks(page, "text")
    assert not main(shlex.split(command.replace("\\\n", ""))[1:])
    assert f"\n\n{table}\n" in capsys.readouterr().out


def test_the_columns_for_fairlearn_and_fairens_agree(root):
    pytest.importorskip("fairlearn")
    page = (root / "docs" / "from-fairlearn.md").read_text("utf-8")
    names = run_examples(page)
    for heading, tolerance in {"Equal results": 1e-12, "Expected value": 0.002}.items():
        rows = page.split(f"| {heading} |")[1].split("\n\n")[0].splitlines()[2:]
        assert rows
        for row in rows:
            theirs, ours = (eval(cell, names) for cell in re.findall(r"`(.+?)`", row))
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, err_msg=row)
    assert abs(names["ours"] - names["y_pred"]).mean() > 0.02  # the rules had work to do


def test_the_example_of_a_recommendation_narrows_the_gap(root):
    advice = run_examples((root / "docs" / "recommendation.md").read_text("utf-8"))["advice"]
    assert advice.after.value < advice.before.value
