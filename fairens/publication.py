"""Tables for a paper: any table as LaTeX, and an audit's summary in the ensembles paper's layout.

The LaTeX compiles whatever text a table holds, given the package booktabs.
"""

import re
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd

from fairens.errors import unknown
from fairens.files import atomic

_MACROS = {
    **{mark: rf"\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[*"},  # bare, they would be options of the line break above
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "−": "$-$",
    "×": r"$\times$",
    "†": r"$\dagger$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "²": "$^2$",
    "τ": r"$\tau$",
    "Δ": r"$\Delta$",
    "✓": r"$\surd$",
}
# What pdfLaTeX can set with no package: most of Western and Central European text.
_NATIVE = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĆćČčĚěĞğİıŁłŃńŐőŒœŘřŚśŞşŠšŰűŹ-ž–—‘’“”…£€°→]")
_OTHER = r"""% XeLaTeX and LuaLaTeX set any character that the font has. pdfLaTeX shows its number.
\providecommand{\fairenschar}[2]{\ifdefined\Umathchar#1\else{[U+#2]}\fi}%
"""

TITLES = {name.lower(): name for name in ("Adult", "FairFace", "UTKFace", "CheXpert")}
TITLES["fashion_mnist"] = "FashionMNIST"
_TABLE = r"""% Needs the packages booktabs and graphicx.
\begin{table}
\centering
\caption{CAPTION}
\smallskip
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%
BODY}
\end{table}
"""
_SUBJECTS = {
    "change": "The ensemble minus its average member",
    "ensemble": "The ensemble",
    "member": "The average member",
}


def write_tex(table: pd.DataFrame, path: Path) -> None:
    """Write a table's `tabular` to a file."""
    with atomic(path) as scratch:
        scratch.write_text(tabular(table), encoding="utf-8")


def tabular(table: pd.DataFrame) -> str:
    """A table as a ``tabular``, with floats to three places."""
    titled = table.rename_axis(index=_title, columns=_title)
    styler = titled.style.format(_cell, na_rep="--")
    for axis in (0, 1):
        styler.format_index(_text, axis=axis)
    styler = styler if has_index(table) else styler.hide()
    latex = styler.to_latex(hrules=True, multirow_align="naive")
    return (_OTHER if r"\fairenschar" in latex else "") + latex


def has_index(table: pd.DataFrame) -> bool:
    """Whether the index says more than the rows' numbers."""
    return any(table.index.names) or not pd.api.types.is_integer_dtype(table.index)


def _title(name: object) -> str | None:
    return None if name is None else _text(name)


def _cell(value: object) -> str:
    return f"{value:.3f}" if pd.api.types.is_float(value) else _text(value)


def _text(value: object) -> str:
    text = "" if value is None else unicodedata.normalize("NFC", str(value))
    return "".join(map(_character, re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text)))


def _character(mark: str) -> str:
    if mark in _MACROS:
        return _MACROS[mark]
    return mark if _NATIVE.match(mark) else rf"\fairenschar{{{mark}}}{{{ord(mark):04X}}}"


def title(test_set: object) -> str:
    """A test set's name as its makers write it."""
    return TITLES.get(str(test_set), str(test_set))


def task_names(table: pd.DataFrame) -> pd.Series:
    """Name each row's task, leaving out the test set and target where all rows share them."""
    names = "by " + table["attribute"].astype(str)
    if table["target"].nunique() > 1 or table["test_set"].nunique() > 1:
        names = table["target"].astype(str) + " " + names
    if table["test_set"].nunique() > 1:
        names = table["test_set"].map(title) + ": " + names
    return names.rename("task")


def signed(value: float, decimals: int = 3) -> str:
    """Write a change, always with its sign."""
    return f"{round(value, 9) + 0:+.{decimals}f}".replace("-", "−")


def paper_table(summary: pd.DataFrame, column: str) -> pd.DataFrame:
    """Lay out "change", "ensemble" or "member" like the paper's Table 1, 2 or 3: mean ± sd.

    A change gets * if it passes the paper's t-test over runs, and † if it is ``significant``.
    """
    cells = summary[column].map(signed if column == "change" else "{:.3f}".format)
    cells += summary[f"{column}_std"].map(" ± {:.3f}".format, na_action="ignore").fillna("")
    if column == "change":
        cells += np.where(summary["p_seeds"] < 0.05, " *", "")
        cells += np.where(summary["significant"], " †", "")
    metrics = summary["metric"].map(metric_name)
    table = pd.DataFrame({"task": task_names(summary), "metric": metrics, "cell": cells})
    wide = table.pivot(index="task", columns="metric", values="cell").rename_axis(columns=None)
    return wide.loc[table["task"].unique(), metrics.unique()]


def metric_name(metric: str) -> str:
    return metric if metric == "accuracy" else metric.upper()


def paper_latex(summary: pd.DataFrame, column: str) -> str:
    """`paper_table` as a LaTeX table, with a caption that says what its entries and marks are."""
    if column not in _SUBJECTS:
        raise unknown("table", column, _SUBJECTS)
    caption = f"{_SUBJECTS[column]}, in each measure."
    has_runs = summary[f"{column}_std"].notna().any()
    if has_runs:
        caption += r" Entries are means $\pm$ standard deviations over runs."
    if column == "change" and has_runs:
        caption += r" A * marks $p < 0.05$ in a $t$-test over runs."
    if column == "change":
        caption += (
            r" A $\dagger$ marks $p < 0.05$ when the sampling of rows is allowed for, with Holm's "
            "correction over the gaps."
        )
    body = tabular(paper_table(summary, column).replace("^-", "−", regex=True).reset_index())
    return _TABLE.replace("CAPTION", caption).replace("BODY", body.rstrip())
