"""cvxpy sums uninitialised memory to learn a shape. What that memory holds must raise no alarm."""

import subprocess
import sys

import pytest

DIRTY_MEMORY = """
import warnings
import cvxpy as cp
import numpy as np
import fairens

def dirty(shape, *options, empty=np.empty, **named):
    array = empty(shape, *options, **named)
    if array.dtype == float:
        array.flat = {leftovers}
    return array

np.empty = dirty
warnings.simplefilter("error", RuntimeWarning)
"""
FIT = """
truth, guess, group = np.random.default_rng(0).integers(2, size=(3, 4000))
for options in ({}, {"confidence": 0.9}, {"no_harm": True}):
    rule = fairens.LabelPostProcessor("demographic_parity", tolerance=0.2, **options)
    rule.fit(guess, truth, sensitive_features=group)
"""
PAGE = """
import fairens.lesson
cp.sum(cp.Variable((3, 2)), axis=1)
"""


@pytest.mark.parametrize("leftovers", ["[np.inf, -np.inf]", "[1e308]"])
@pytest.mark.parametrize("code", [FIT, PAGE], ids=["fit", "page"])
def test_leftover_memory_raises_no_warning(code, leftovers):
    script = DIRTY_MEMORY.format(leftovers=leftovers) + code
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
