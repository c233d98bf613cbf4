from contextlib import nullcontext

import numpy as np
import pytest

from fairens.files import sha256
from fairens.training import pool
from fairens.training.plan import Examples, Network, Plan, Recipe

MLP = Network("mlp", hidden=(16,))
CNN = Network("cnn", (8,), ((4, 4, 2), (8, 2, 2)), normalise=True)


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    """An empty cache, with progress logged to ``progress.txt`` beside it."""
    monkeypatch.setenv("FAIRENS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FAIRENS_PROGRESS", str(tmp_path / "progress.txt"))
    monkeypatch.setenv("FAIRENS_WORKERS", "2")
    return tmp_path / "cache"


@pytest.fixture
def in_process(monkeypatch):
    """Return a function that has later tasks run here, which saves starting workers."""

    def run(task, calls):
        return enumerate(task(*arguments) for arguments in calls)

    here = nullcontext(pool.Workers(1, run))
    return lambda: monkeypatch.setattr(pool, "connect", lambda *_, **__: here)


@pytest.fixture
def toy(tmp_path):
    """Make a plan for an easy problem: 256 rows to train on, 64 to validate and 64 to test."""

    def make(kind="table", network=None, **recipe):
        random = np.random.default_rng(0)
        labels = random.integers(2, size=384)
        if kind == "table":
            inputs = random.normal(size=(384, 6)).astype(np.float32)
            inputs[:, 0] += 4 * labels - 2
        else:  # the class says which half is the brighter
            inputs = random.integers(200, size=(384, 8, 8, 1), dtype=np.uint8)
            inputs[labels == 0, :4] += 50
            inputs[labels == 1, 4:] += 50
        path = tmp_path / f"{kind}.npy"
        if not path.exists():
            np.save(path, inputs)
        training, validation, test = (
            Examples(path, sha256(path), rows, labels[rows])
            for rows in np.split(np.arange(384), [256, 320])
        )
        network = network or (MLP if kind == "table" else CNN)
        recipe = Recipe(**{"epochs": 3, "batch_size": 32, "learning_rate": 0.01, **recipe})
        return Plan("the toy", network, recipe, 2, training, validation, (test,))

    return make
