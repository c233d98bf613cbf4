"""cvxpy sums uninitialised memory to learn a shape. What that memory holds must raise no alarm."""

import subprocess
import sys

# Each number of groups compiles a new program. fairens.lesson sets a filter, so it comes last.
SCRIPT = """
import warnings
import cvxpy as cp
import numpy as np
import fairens

LEFTOVERS = [[np.inf, -np.inf], [1e308]]

def dirty(shape, *options, empty=np.empty, **named):
    array = empty(shape, *options, **named)
    if array.dtype == float:
        array.flat = leftovers
    return array

np.empty = dirty
warnings.simplefilter("error", RuntimeWarning)

rng = np.random.default_rng(0)
for n_groups, leftovers in enumerate(LEFTOVERS, start=2):
    truth, guess = rng.integers(2, size=(2, 4000))
    for options in ({}, {"confidence": 0.9}, {"no_harm": True}):
        rule = fairens.LabelPostProcessor("demographic_parity", tolerance=0.2, **options)
        rule.fit(guess, truth, sensitive_features=np.arange(4000) % n_groups)

import fairens.lesson
for leftovers in LEFTOVERS:
    cp.sum(cp.Variable((3, 2)), axis=1)
"""


def test_leftover_memory_raises_no_warning_in_a_fit_or_on_a_page():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
