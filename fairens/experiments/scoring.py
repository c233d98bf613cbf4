"""The multiclass paper's ways to score a rule, and its Table 2. See notebook 06.

Confusion arrays have the axes (..., group, true class, decision), as in `fairens.measure`.
"""

import numpy as np
import pandas as pd

from fairens.core.counts import accuracy, given_class, mean_tdr, rates
from fairens.datasets import published
from fairens.errors import unknown

PAPER_CRITERIA = ("term_by_term", "equalized_odds", "equal_opportunity", "demographic_parity")


def mean_gap(confusion: np.ndarray, criterion: str = "term_by_term") -> np.ndarray:
    """The paper's disparity: the *mean* absolute difference, for the pair where it is widest.

    Classwise odds is measured by Youden's J, so it can be 0 while both of its rates differ.
    """
    if criterion not in PAPER_CRITERIA:
        raise unknown("criterion of the multiclass paper", criterion, PAPER_CRITERIA)
    share, tdr, fdr = rates(confusion)
    terms = {
        "term_by_term": given_class(confusion).reshape(*tdr.shape[:-1], -1),
        "equalized_odds": tdr - fdr,
        "equal_opportunity": tdr,
        "demographic_parity": share,
    }[criterion]
    differences = terms[..., :, None, :] - terms[..., None, :, :]
    return np.abs(differences).mean(axis=-1).max(axis=(-2, -1))


def summary(confusion: np.ndarray) -> dict[str, float]:
    """The three measures of the paper's Table 2."""
    measures = {"accuracy": accuracy, "mean_tdr": mean_tdr, "mean_gap": mean_gap}
    return {name: float(measure(confusion)) for name, measure in measures.items()}


def describe(counts: np.ndarray) -> dict[str, float]:
    """How much data there is, the accuracy to beat, and the `summary`."""
    sizes = counts.sum(axis=-1)
    return {
        "rows": sizes.sum(),
        "rarest case": sizes.min(),
        "commonest class": sizes.sum(axis=0).max() / sizes.sum(),
        **summary(counts),
    }


def brier(counts: np.ndarray, rule: np.ndarray) -> float:
    """The mean over rows of the squared distance from ``rule[group, predicted]`` to the truth."""
    truth = np.eye(rule.shape[-1])[None, :, None, :]
    return float(np.average(((rule[:, None] - truth) ** 2).sum(axis=-1), weights=counts))


def count_table(counts: np.ndarray, groups: list[str], classes: list[str]) -> pd.DataFrame:
    """Lay out counts for reading: a row for each group and true class."""
    index = pd.MultiIndex.from_product([groups, classes], names=["group", "true class"])
    return pd.DataFrame(counts.reshape(len(index), -1), index, pd.Index(classes, name="predicted"))


def matrix_table(
    counts: np.ndarray, rule: np.ndarray, groups: list[str], classes: list[str]
) -> pd.DataFrame:
    """Every entry of each group's Z, P and W, as a tidy table."""
    values = np.stack([given_class(counts), rule, given_class(counts @ rule)])
    axes = {"matrix": ["Z", "P", "W"], "group": groups, "row": classes, "column": classes}
    index = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
    return pd.DataFrame({"probability": values.ravel()}, index).reset_index()


def published_results() -> pd.DataFrame:
    """The paper's Table 2: a row for each data set, before, in sample and in five folds."""
    table = published.table("multiclass_table2")
    rows = {}
    for row in table.to_dict("records"):
        for stage, when in {"before": "before", row["evaluation"]: "after"}.items():
            rows[row["dataset"], stage.replace("_", " ")] = {
                name: row[f"{name}_{when}"] for name in ("accuracy", "mean_tdr", "mean_gap")
            }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["data set", "stage"])
