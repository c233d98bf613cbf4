import numpy as np
import pytest
from scipy.special import softmax


@pytest.fixture(scope="session")
def draw():
    """Simulate (scores, labels, groups). Groups differ in base rates and in signal."""

    def draw(n=2000, classes=2, groups=2, seed=0):
        rng = np.random.default_rng(seed)
        group = rng.integers(groups, size=n)
        prior = np.log(1 + (np.arange(classes) == group[:, None] % classes))
        labels = (prior + rng.gumbel(size=(n, classes))).argmax(axis=1)
        signal = np.linspace(1.0, 1.8, groups)[group, None]
        evidence = rng.normal(size=(n, classes)) + signal * np.eye(classes)[labels]
        scores = softmax(signal * evidence + prior, axis=1)
        return scores[:, 1] if classes == 2 else scores, labels, np.array(list("abcdefgh"))[group]

    return draw
