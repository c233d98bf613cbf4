"""The paper's tables in LaTeX."""

import shutil
import subprocess

import pytest

from fairens import InputError, audit

pytestmark = pytest.mark.filterwarnings("ignore::fairens.errors.Note")


def test_table_1_of_a_case_worked_by_hand():
    # Each member misses a different positive of group a, and the same positive of group b.
    scores = [[0.3, 0.8, 0.8, 0.2], [0.8, 0.3, 0.8, 0.2], [0.8, 0.8, 0.3, 0.2]]
    scores = [[*own, 0.3, 0.8, 0.8, 0.2] for own in scores]
    report = audit(scores, [1, 1, 1, 0] * 2, sensitive_features={"a_&_b": list("aaaabbbb")})
    text = report.to_latex("change")
    assert r"by a\_\&\_b & +0.125 & +0.250 & +0.333 & +0.167 \\" in text
    assert "over runs" not in text
    assert r"& 0.750 & 0.000 & 0.000 & 0.000 \\" in report.to_latex("member")
    with pytest.raises(InputError, match="Did you mean 'change'"):
        report.to_latex("changes")


def test_the_tables_compile_as_they_are_pasted(simulate, tmp_path):
    if not shutil.which("pdflatex") or subprocess.run(["kpsewhich", "booktabs.sty"]).returncode:
        pytest.skip("needs pdflatex and the package booktabs")
    report = audit([simulate(runs=3, target=name) for name in ("<50K %", "中")], resamples=50)
    tables = "".join(map(report.to_latex, ["change", "ensemble", "member"]))
    assert tables.count("standard deviations over runs") == 3
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{tables}\\end{{document}}\n", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1500:]
