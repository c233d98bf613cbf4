"""An audit's summary, laid out as the ensembles paper has it."""

import numpy as np
import pandas as pd

from fairens.errors import unknown
from fairens.latex import tabular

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
