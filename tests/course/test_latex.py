"""LaTeX tables, read back and given to a real TeX."""

import shutil
import subprocess

import pandas as pd
import pytest

from fairens.publication import write_tex

TEXTS = ["[0, 30)", "* all", "<50K", ">50K", "a\n\nb", "$_^&%#{}~\\|", "Zürich", "中文", "Ωμέγα 🙂"]


def test_signs_keep_their_meaning(tmp_path):
    table = pd.DataFrame({"age": ["[0, 30)", "<50 ± 2", "中"], "gap": [0.12345, None, -1], "n": 7})
    write_tex(table, tmp_path / "table.tex")
    assert (tmp_path / "table.tex").read_text(encoding="utf-8").splitlines()[6:9] == [
        r"{[}0, 30) & 0.123 & 7 \\",
        r"\textless{}50 $\pm$ 2 & -- & 7 \\",
        r"\fairenschar{中}{4E2D} & -1.000 & 7 \\",
    ]


@pytest.mark.parametrize("engine", ["pdflatex", "lualatex", "xelatex"])
def test_any_text_compiles_in_cells_headers_and_index(engine, tmp_path):
    if not shutil.which(engine) or subprocess.run(["kpsewhich", "booktabs.sty"]).returncode:
        pytest.skip(f"needs {engine} and the package booktabs")
    everything = "".join(map(chr, [*range(0x250), *range(0x2000, 0x2300)]))
    texts = [*TEXTS, *(everything[i : i + 40] for i in range(0, len(everything), 40))]
    flat = pd.DataFrame({"[a]": texts, "<b>\n": texts, "ages": pd.Interval(0, 30, "left")})
    nested = pd.concat({"[x": flat, "*y": flat}, names=["[n"]).set_index("[a]", append=True)
    tables = [flat, flat.set_index("[a]"), nested, nested.head(3).T, flat.head(0)]
    for number, table in enumerate(tables):
        write_tex(table, tmp_path / f"{number}.tex")
    body = "\n\n".join(rf"\input{{{number}}}" for number in range(len(tables)))
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{body}\n\\end{{document}}\n")
    command = [engine, "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1500:]
