"""Notebooks that run together train on one set of workers."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

NOTEBOOK = """\
# %%
import os, pathlib, time
import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
import fairens

X = np.random.default_rng({number}).normal(size=(100, 3))

def fit(X, y):
    pathlib.Path(f"{number}-{{os.getpid()}}.pid").touch()
    {deed}
    return ExtraTreesClassifier(2, max_depth=2).fit(X, y)

trained = fairens.train(fit, X, X[:, 0] > 0, sensitive_features=X[:, 1] > 0, members=3)
np.save("{number}.npy", trained.probabilities)
"""


def run(*deeds, names=(), cache="cache"):
    """Run a notebook for each deed. This returns once no process is left to hold the pipe."""
    Path("notebooks").mkdir(exist_ok=True)
    for number, deed in enumerate(deeds, 1):
        Path(f"notebooks/0{number}_fit.py").write_text(NOTEBOOK.format(number=number, deed=deed))
    variables = {"FAIRENS_CACHE": cache, "FAIRENS_WORKERS": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [Path(sys.executable).with_name("fairens"), "run", *names, "--jobs", "2"]
    return subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=600
    )


def workers(number):
    return {int(path.stem.partition("-")[2]) for path in Path().glob(f"{number}-*.pid")}


def test_two_notebooks_use_one_worker_and_get_the_members_that_each_gets_alone():
    done = run("print('from a fit')", "pass")
    assert done.returncode == 0
    assert done.stderr.splitlines() == ["from a fit"] * 3
    assert len(workers(1)) == 1 and workers(1) == workers(2)
    together = np.load("2.npy")
    assert run(names=["02"], cache="another").returncode == 0
    np.testing.assert_array_equal(np.load("2.npy"), together)


@pytest.mark.parametrize(
    ("deed", "message"), [("1 / 0", "ZeroDivisionError"), ("os._exit(9)", "process died")]
)
def test_a_fit_that_fails_ends_the_run_and_leaves_no_worker(deed, message):
    done = run(deed, "time.sleep(0.5)")
    assert done.returncode == 1
    assert message in done.stderr and "leaked" not in done.stderr
    assert workers(1) and not any(map(psutil.pid_exists, workers(1)))
