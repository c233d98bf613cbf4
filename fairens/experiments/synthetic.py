"""The chores of notebook 05: drawing its data sets, and tabulating its regression models."""

from typing import Any

import numpy as np
import pandas as pd

from fairens.datasets import published
from fairens.errors import InputError


def draw(populations: list[np.ndarray], rows: int, seed: int = 0) -> list[np.ndarray]:
    """Sample counts from each population, and again if a group lacks a class."""
    rarest = min(shares.sum(axis=2).min() for shares in populations)
    if rows * rarest < 1 - 1e-9:
        raise InputError(f"The rarest case is {rarest:.2%} of {rows} rows: under one. Add rows.")
    random, tables = np.random.default_rng(seed), []
    for shares in populations:
        counts = np.zeros(shares.shape, dtype=int)
        while not counts.sum(axis=2).all():
            counts = random.multinomial(rows, shares.ravel()).reshape(shares.shape)
        tables.append(counts)
    return tables


def coefficients(**fits: Any) -> pd.DataFrame:
    """Tabulate statsmodels fits, each under its keyword, with terms named as in the paper's."""
    tables = []
    for source, fit in fits.items():
        low, high = fit.conf_int().T.to_numpy()
        terms = fit.params.index.str.replace(r"\[T\.(.*)\]", r".\1", regex=True).str.lower()
        columns = {"estimate": fit.params.to_numpy(), "low": low, "high": high}
        tables.append(pd.DataFrame({"source": source, "term": terms, **columns}))
    return pd.concat(tables, ignore_index=True)


def published_coefficients() -> pd.DataFrame:
    """The paper's Table 1, and its authors' two-group models, in the form of `coefficients`."""
    table = published.table("multiclass_table1")
    parts = [
        table[["groups", "term"]].assign(
            outcome=outcome,
            source="published",
            estimate=table[column],
            low=table[f"{column}_low"],
            high=table[f"{column}_high"],
        )
        for outcome, column in {"accuracy": "acc", "mean_tdr": "tdr"}.items()
    ]
    return pd.concat(parts, ignore_index=True)
