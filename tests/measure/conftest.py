import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from fairens import Predictions


def build(scores, labels, groups, **setting):
    """Predictions from scores by (run, member, row), or by (run, member, row, class)."""
    scores = np.asarray(scores, dtype=getattr(scores, "dtype", float))
    probabilities = scores if scores.ndim == 4 else np.stack([1 - scores, scores], axis=-1)
    return Predictions(
        probabilities,
        np.asarray(labels),
        tuple(range(probabilities.shape[-1])),
        pd.DataFrame({"group": pd.Categorical(groups)}),
        pd.Categorical(["test"] * len(labels)),
        **setting,
    )


def simulate(seed=0, n=900, runs=1, members=4, classes=2, noise=(0.5, 1.5), **setting):
    """Members that see the truth through shared noise, and through their own, set by group."""
    rng = np.random.default_rng(seed)
    groups, labels = rng.integers(len(noise), size=n), rng.integers(classes, size=n)
    own = np.array(noise)[groups, None] * rng.normal(size=(runs, members, n, classes))
    logits = 1.5 * np.eye(classes)[labels] + rng.normal(size=(n, classes)) + own
    logits[..., 1] += 0.5 * groups
    return build(softmax(logits, axis=-1), labels, groups, **setting)


@pytest.fixture(scope="session", name="build")
def build_fixture():
    return build


@pytest.fixture(scope="session", name="simulate")
def simulate_fixture():
    return simulate
