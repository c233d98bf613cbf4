"""The multiclass paper's 117 simulated classifiers, and its regression models. See notebook 05.

Factors and levels are named as in ``data/published/multiclass_table1.csv``.
"""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from fairens.datasets import published
from fairens.errors import InputError

FACTORS = ("loss", "criterion", "group_balance", "class_balance", "pred_bias")

Levels = dict[str, tuple[float, ...]]

GROUP_SHARES: dict[int, Levels] = {
    2: {"no_minority": (0.5, 0.5), "slight_minority": (0.7, 0.3), "strong_minority": (0.9, 0.1)},
    3: {
        "no_minority": (0.33, 0.33, 0.34),
        "one_slight_minority": (0.4, 0.4, 0.2),
        "one_strong_minority": (0.45, 0.45, 0.1),
        "two_slight_minorities": (0.6, 0.2, 0.2),
        "two_strong_minorities": (0.8, 0.1, 0.1),
    },
}
CLASS_SHARES: Levels = {
    "balanced": (1 / 3, 1 / 3, 1 / 3),
    "one_rare": (0.1, 0.5, 0.4),
    "two_rare": (0.1, 0.8, 0.1),
}
_WORSE = {"low": 0.8, "medium": 0.7, "high": 0.5}
DETECTION_RATES: dict[int, Levels] = {
    2: {bias: (0.9, rate) for bias, rate in _WORSE.items()},
    3: {
        **{f"{bias}_one": (0.9, 0.9, rate) for bias, rate in _WORSE.items()},
        **{f"{bias}_two": (0.9, rate, rate) for bias, rate in _WORSE.items()},
    },
}


def designs() -> pd.DataFrame:
    """A row for each data set: its number of groups, and the level of each factor."""
    rows = [
        (groups, *levels)
        for groups in (2, 3)
        for levels in product(GROUP_SHARES[groups], CLASS_SHARES, DETECTION_RATES[groups])
    ]
    columns = ["groups", "group_balance", "class_balance", "pred_bias"]
    return pd.DataFrame(rows, columns=columns).rename_axis("data_set")


def population(groups: int, group_balance: str, class_balance: str, pred_bias: str) -> np.ndarray:
    """The probability of each (group, true class, predicted class). Errors split evenly."""
    right = np.array(DETECTION_RATES[groups][pred_bias])[:, None, None]
    confusion = np.where(np.eye(3, dtype=bool), right, (1 - right) / 2)
    shares = np.outer(GROUP_SHARES[groups][group_balance], CLASS_SHARES[class_balance])
    return shares[:, :, None] * confusion


def draw(
    rows: int = 1000, seed: int = 0, populations: list[np.ndarray] | None = None
) -> list[np.ndarray]:
    """Sample counts from each population, and again if a group lacks a class."""
    populations = populations or [population(*design) for design in designs().to_numpy()]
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


def with_reference_levels(results: pd.DataFrame) -> pd.DataFrame:
    """Make each factor categorical, with the paper's reference level first."""
    references = {"unweighted", "equalized_odds", "no_minority", "balanced", "low", "low_one"}
    levels = {f: sorted(results[f].unique(), key=lambda v: v not in references) for f in FACTORS}
    return results.assign(**{f: pd.Categorical(results[f], levels[f]) for f in FACTORS})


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
