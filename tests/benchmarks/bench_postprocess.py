"""How fast the post-processors fit, beside their peers on the same simulated rows.

error-parity pins NumPy 1, so the first run installs it in its own environment in the cache.
LinearPost is on no package index. It is stood in for by its formulation, written here: a linear
program with one unknown for each row and class, which treats the scores as true probabilities.

    python tests/benchmarks/bench_postprocess.py [fit] [frontier] [labels] [scores]
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import cvxpy as cp
import numpy as np
import pandas as pd
from fairlearn.postprocessing import ThresholdOptimizer
from peers import Passthrough
from scipy.special import softmax

import fairens
from fairens import paths
from fairens.core.counts import accuracy
from fairens.postprocess import program
from fairens.postprocess.criteria import gap

TOLERANCES = [*np.arange(20) / 100, *np.arange(2, 10) / 10]  # error-parity's default 28
ERROR_PARITY = """
import json, sys, time, types, numpy as np
from error_parity import RelaxedThresholdOptimizer
from error_parity.pareto_curve import compute_postprocessing_curve
rows = tuple(np.load(sys.argv[1]).values())
def fit():
    rule = RelaxedThresholdOptimizer(predictor=lambda x: x, constraint="equalized_odds")
    rule.fit(rows[0], rows[1], group=rows[2])
    return 1 - rule.cost(1.0, 1.0)
def frontier():
    model = types.SimpleNamespace(predict_proba=lambda x: x)
    table = compute_postprocessing_curve(model, rows[:3], rows[3:], bootstrap=False)
    return table["accuracy_fit-theoretical"].mean()
times = []
for _ in range(3):
    start = time.perf_counter()
    found = globals()[sys.argv[2]]()
    times.append(time.perf_counter() - start)
print(json.dumps([sorted(times)[1], found]))
"""


def draw(n, classes=2, groups=2, seed=0):
    """Calibrated scores, for groups that differ in base rates and in signal."""
    rng = np.random.default_rng(seed)
    group = rng.integers(groups, size=n)
    prior = np.log(1 + (np.arange(classes) == group[:, None] % classes))
    labels = (prior + rng.gumbel(size=(n, classes))).argmax(axis=1)
    signal = np.linspace(1.0, 1.5, groups)[group, None]
    evidence = rng.normal(size=(n, classes)) + signal * np.eye(classes)[labels]
    scores = softmax(signal * evidence + prior, axis=1)
    return scores[:, 1].copy() if classes == 2 else scores, labels, group


def timed(work, repeats=3):
    """The median time, and the result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return float(np.median(times)), result


def error_parity(task, rows):
    home = paths.cache_dir() / "peers" / "error-parity"
    python = home / "bin" / "python"
    try:
        if not any(home.glob("lib/*/site-packages/error_parity")):
            subprocess.run([sys.executable, "-m", "venv", home], check=True)
            subprocess.run(
                [python, "-m", "pip", "install", "-q", "error-parity==0.3.12"], check=True
            )
    except subprocess.CalledProcessError:
        print("error-parity could not be installed, so it is left out.", file=sys.stderr)
        return np.nan, np.nan
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, *rows)
        command = [python, "-c", ERROR_PARITY, file.name, task]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def line(task, ours, peer="", theirs=(np.nan, np.nan), target=""):
    return {
        "task": task,
        "seconds": ours[0],
        "peer": peer,
        "peer seconds": theirs[0],
        "speed-up": theirs[0] / ours[0],
        "target": target,
        "accuracy": ours[1],
        "peer accuracy": theirs[1],
    }


def fit():
    for n, target in ((10_000, "5×"), (1_000_000, "3×")):
        scores, y, g = rows = draw(n)
        rule = fairens.ScorePostProcessor("equalized_odds", 0)

        def ours(rule=rule, rows=rows):
            return accuracy(rule.fit(*rows[:2], sensitive_features=rows[2]).rule_.confusion())

        ours()
        program._program.cache_clear()
        yield line(f"binary fit, n = {n:,}, with compiling", timed(ours, 1))
        found = timed(ours)
        yield line(
            f"binary fit, n = {n:,}", found, "error-parity", error_parity("fit", rows), target
        )
    peer = ThresholdOptimizer(
        estimator=Passthrough(), constraints="equalized_odds", predict_method="predict"
    )
    seconds, _ = timed(lambda: peer.fit(scores[:, None], y, sensitive_features=g), 1)
    chances = peer._pmf_predict(scores[:, None], sensitive_features=g)
    theirs = seconds, chances[np.arange(n), y].mean()
    yield line(f"binary fit, n = {n:,}", found, "fairlearn", theirs, "50×")


def frontier():
    (scores, y, g), new = draw(10_000), draw(10_000, seed=1)

    def ours():
        rule = fairens.ScorePostProcessor("equalized_odds", 0)
        table = fairens.frontier(
            rule, scores, y, sensitive_features=g, tolerances=TOLERANCES, held_out=new
        )
        return table.query("split == 'in sample'")["accuracy"].mean()

    theirs = error_parity("frontier", (scores, y, g, *new))
    yield line("28-point frontier, n = 10,000", timed(ours), "error-parity", theirs, "20×")


def labels():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # to measure its memory alone
        found, gigabytes = pool.submit(_many_labels).result()
    task = f"labels, 10 classes × 20 groups, n = 10,000,000 ({gigabytes:.2f} GB)"
    yield line(task, found, target="10 s, 2 GB")


def _many_labels(n=10_000_000):
    rng = np.random.default_rng(0)
    y, g = rng.integers(10, size=n), rng.integers(20, size=n)
    predicted = np.where(rng.random(n) < 0.6 + g / 100, y, rng.integers(10, size=n))
    rule = fairens.LabelPostProcessor("term_by_term", 0)
    seconds, _ = timed(lambda: rule.fit(predicted, y, sensitive_features=g), 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (seconds, accuracy(rule.rule_.confusion())), peak / (
        1e9 if sys.platform == "darwin" else 1e6
    )


def scores():
    scores, y, g = draw(10_000, classes=5, groups=6)
    # The peer is fair only for the scores' own idea of the labels. Ours is given the gap that the
    # peer leaves on the true labels, so that the two accuracies can be compared.
    seconds, chances = timed(lambda: _per_row_program(scores, g, 0.05), 1)
    confusion = np.array([np.eye(5)[y[g == k]].T @ chances[g == k] for k in range(6)])
    reached = float(gap(confusion, "equalized_odds"))
    for criterion, tolerance in (
        ("equalized_odds", reached),
        ("equalized_odds", 0),
        ("term_by_term", 0),
    ):
        rule = fairens.ScorePostProcessor(criterion, tolerance)
        program._program.cache_clear()
        ours, _ = timed(lambda rule=rule: rule.fit(scores, y, sensitive_features=g), 1)
        task = f"scores, 5 classes × 6 groups, n = 10,000, {criterion} {tolerance:.3f}"
        peer = ("per-row program", (seconds, accuracy(confusion))) if tolerance else ()
        yield line(task, (ours, accuracy(rule.rule_.confusion())), *peer, target="3 s")


def _per_row_program(scores, g, tolerance):
    decide = cp.Variable(scores.shape, nonneg=True)
    floors = cp.Variable((2, scores.shape[1]))
    constraints = [cp.sum(decide, axis=1) == 1]
    for rows in (np.flatnonzero(g == group) for group in np.unique(g)):
        for floor, chance in zip(floors, (scores[rows], 1 - scores[rows]), strict=True):
            rate = cp.sum(cp.multiply(chance / chance.sum(axis=0), decide[rows]), axis=0)
            constraints += [floor <= rate, rate <= floor + tolerance]
    cp.Problem(cp.Maximize(cp.sum(cp.multiply(scores, decide))), constraints).solve(cp.HIGHS)
    return decide.value


if __name__ == "__main__":
    parts = {part.__name__: part for part in (fit, frontier, labels, scores)}
    table = pd.DataFrame([row for name in sys.argv[1:] or parts for row in parts[name]()])
    digits = {"seconds": 4, "peer seconds": 3, "speed-up": 1, "accuracy": 5, "peer accuracy": 5}
    print(table.round(digits).to_string(index=False, na_rep=""))
