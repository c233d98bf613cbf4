"""What `shrink` gains when the model is right about a small group, and costs when it is wrong.

    python tests/benchmarks/simulate_shrinking.py

The model's scores are true probabilities for a large group of 20,000 fitted rows. In the small
group, the true log-odds are a multiple of the model's, plus a shift. Each rule is for equalized
odds within 0.02, and is measured on 100,000 fresh rows of each group, by their true probabilities.
"""

import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

from fairens import ScorePostProcessor
from fairens.core.counts import accuracy
from fairens.postprocess.criteria import gap

MODELS = {"right": (1, 0), "too high": (1, -1), "overconfident": (0.5, 0), "uninformed": (0, 0)}
FITS, LARGE, SMALL = 30, 20_000, (200, 2_000)


def people(sizes, slope, shift, rng):
    """Scores, true probabilities and groups."""
    group = np.repeat([0, 1], sizes)
    log_odds = rng.normal(np.where(group, -1, 0), 2)
    return expit(log_odds), expit(np.where(group, slope * log_odds + shift, log_odds)), group


def outcomes(rng):
    for (model, fault), small in product(MODELS.items(), SMALL):
        new, true, whose = people([100_000] * 2, *fault, rng)
        weights = np.array([1 - true, true]) * np.where(whose, small, LARGE)
        for _ in range(FITS):
            scores, chances, group = people([LARGE, small], *fault, rng)
            labels = rng.random(len(scores)) < chances
            for shrink in (False, True):
                rule = ScorePostProcessor("equalized_odds", 0.02, shrink=shrink, as_is=True)
                rule.fit(scores, labels, sensitive_features=group)
                decided = rule.predict_proba(new, sensitive_features=whose)
                confusion = np.array([weights * (whose == g) @ decided for g in (0, 1)])
                found = {"gap": gap(confusion, "equalized_odds"), "accuracy": accuracy(confusion)}
                yield {"model": model, "small group": small, "shrink": shrink} | found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    table = pd.DataFrame(outcomes(np.random.default_rng(0))).astype(
        {"gap": float, "accuracy": float}
    )
    means = table.pivot_table(["gap", "accuracy"], ["model", "small group"], "shrink", sort=False)
    print(f"Simulated: true values, as means of {FITS} fits.\n{means.round(3)}")
