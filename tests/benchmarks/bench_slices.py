"""The search for slices, beside a pandas loop that finds the same rates and no intervals.

The rows are simulated, with five attributes and ten members. Our time includes reading the arrays.
"""

import time
import warnings
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import expit

import fairens

SIZES = {"sex": 2, "age": 6, "race": 5, "state": 50, "schooling": 4}


def simulated(n):
    rng = np.random.default_rng(0)
    groups = pd.DataFrame(
        {
            name: pd.Categorical.from_codes(
                rng.choice(size, n, p=rng.dirichlet(np.full(size, 5))), range(size)
            )
            for name, size in SIZES.items()
        }
    )
    signal = rng.normal(0, 1.5, n)
    return expit(rng.normal(signal, 1, (10, n))), rng.logistic(signal) > 0, groups


def with_pandas(scores, y, groups):
    decided = scores.mean(axis=0) > 0.5
    rates = {
        "accuracy": decided == y,
        "tpr": np.where(y, decided, np.nan),
        "fpr": np.where(y, np.nan, decided),
        "gain": (decided == y) - ((scores > 0.5) == y).mean(axis=0),
    }
    table, searched = groups.assign(**rates), 0
    for names in (list(c) for size in (1, 2, 3) for c in combinations(groups, size)):
        tally = table.groupby(names, observed=True)[list(rates)].agg(["mean", "count"])
        searched += (tally.xs("count", axis=1, level=1) >= 30).to_numpy().sum()
    return searched


def with_fairens(scores, y, groups, **setting):
    return len(fairens.audit(scores, y, sensitive_features=groups, **setting).slices)


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore", fairens.Note)
    with_fairens(*simulated(1_000))  # the imports
    print(f"{'rows':>10}{'rates':>8}{'pandas, s':>11}{'fairens, s':>12}{'weights, clusters':>19}")
    for n in (10_000, 100_000, 1_000_000):
        rows, rng = simulated(n), np.random.default_rng(1)
        survey = {"sample_weight": rng.lognormal(size=n), "clusters": rng.integers(n // 3, size=n)}
        theirs, baseline = timed(with_pandas, *rows)
        ours, plain = timed(with_fairens, *rows)
        _, clustered = timed(with_fairens, *rows, **survey)
        assert abs(ours - theirs) <= 0.02 * theirs  # we list the same rows only once
        print(f"{n:>10,}{ours:>8,}{baseline:>11.2f}{plain:>12.2f}{clustered:>19.2f}", flush=True)
