"""Every table of an audit, from predictions in memory, on simulated scores of ten members.

The baseline is NumPy sorting each member's scores once. Each case runs in a process of its own,
whose peak memory includes the predictions. Name cases to run only those.
"""

import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import fairens


def two_classes(rows, people=None):
    rng = np.random.default_rng(0)
    sex, race = rng.integers(2, size=rows), rng.choice(4, rows, p=[0.6, 0.2, 0.15, 0.05])
    logit = rng.normal(0.5 * sex - 0.2 * race, 1.5)
    probabilities = np.empty((1, 10, rows, 2))
    for member in probabilities[0]:
        member[:, 1] = expit(rng.normal(logit, 0.6 + 0.4 * sex))
        member[:, 0] = 1 - member[:, 1]
    survey = {"weights": rng.lognormal(size=rows), "clusters": rng.integers(people or 1, size=rows)}
    labels = (rng.logistic(logit) > 0).astype(int)
    return predictions(probabilities, labels, {"sex": sex, "race": race}, survey if people else {})


def many_groups(rows=12_000, groups=100, classes=12):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=rows)
    logits = 2 * np.eye(classes)[labels] + rng.normal(size=(1, 10, rows, classes))
    return predictions(softmax(logits, axis=-1), labels, {"group": np.arange(rows) % groups}, {})


def predictions(probabilities, labels, groups, setting):
    split = pd.Categorical.from_codes(np.zeros(len(labels), dtype=int), ["test"])
    classes, attributes = tuple(range(probabilities.shape[-1])), pd.DataFrame(groups)
    return fairens.Predictions(
        probabilities, labels, classes, attributes.astype("category"), split, **setting
    )


CASES = {
    "100,000 rows": lambda: two_classes(100_000),
    "1,000,000 rows": lambda: two_classes(1_000_000),
    "1,000,000 rows, weights and clusters": lambda: two_classes(1_000_000, people=400_000),
    "12,000 rows, 100 groups, 12 classes": many_groups,
}


def measure(name):
    warnings.simplefilter("ignore", fairens.Note)
    rows, audit = CASES[name](), fairens.audit
    start = time.perf_counter()
    for member in rows.probabilities[0]:
        member[:, 1].argsort()
    middle = time.perf_counter()
    audit(rows).tables()
    seconds = time.perf_counter() - middle
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"{name:<40}{middle - start:>10.2f}{seconds:>10.2f}{gigabytes:>7.2f}", flush=True)


if __name__ == "__main__":
    print(f"{'':<40}{'sort, s':>10}{'audit, s':>10}{'GB':>7}", flush=True)
    for case in sys.argv[1:] or CASES:
        with ProcessPoolExecutor(1) as pool:
            pool.submit(measure, case).result()
