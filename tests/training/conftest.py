from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

from fairens.datasets.dataset import Dataset
from fairens.files import sha256
from fairens.studies import Problem
from fairens.training import pool
from fairens.training.recipes import Recipe


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    """An empty cache, with progress logged to ``progress.txt`` beside it."""
    monkeypatch.setenv("FAIRENS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FAIRENS_PROGRESS", str(tmp_path / "progress.txt"))
    monkeypatch.setenv("FAIRENS_WORKERS", "2")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("FAIRENS_SCHEDULER", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def in_process(monkeypatch):
    """Return a function that has later tasks run here, where a test can watch and patch them."""

    def run(task, shared, calls):
        return (task(shared, *call) for call in calls)

    def start():
        monkeypatch.setattr(pool, "connect", lambda *_: nullcontext(pool.Workers(1, run)))
        monkeypatch.setattr("gc.collect", lambda: 0)  # slow among the objects of a whole test run

    return start


@pytest.fixture
def toy(tmp_path):
    """Make an easy problem, with 256 rows to train on and 64 to test."""

    def make(kind="table", validation=False, **recipe):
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
        split = np.repeat(["train", "validation" if validation else None, "test"], [256, 64, 64])
        table = pd.DataFrame({"y": labels, "group": list("ab") * 192, "split": split})
        dataset = Dataset("toy", path, table.astype("category"), sha256(path))
        recipe = Recipe(**{"epochs": 3, "batch_size": 32, "learning_rate": 0.01, **recipe})
        return Problem("y", ["group"], [dataset], recipe)

    return make
