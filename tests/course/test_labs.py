"""The labs' checks turn down answers that have the right form and the wrong idea."""

import ast
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fairens
from fairens.paths import bundled


def functions_of(lab, **given):
    """A lab's functions, with ``given`` in place of all that it would train."""
    [script] = bundled("notebooks", "labs").glob(f"{lab}_*.py")
    tree = ast.parse(script.read_text("utf-8"))
    tree.body = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    names = dict(np=np, pd=pd, stats=stats, fairens=fairens, replace=replace, Callable=Callable)
    exec("from __future__ import annotations\n" + ast.unparse(tree), names := names | given)
    return names


@pytest.fixture
def predictions():
    labels = np.arange(4000) % 2
    groups, split = pd.DataFrame({"group": pd.Categorical(labels)}), pd.Categorical(["test"] * 4000)
    return fairens.Predictions(np.full((1, 2, 4000, 2), 0.5), labels, (0, 1), groups, split)


def test_lab_1(predictions):
    lab = functions_of("lab1", theirs=predictions)
    spd, passes = lab["answer"], lab["lets_members_decide"]
    assert passes(spd)
    assert not passes(lambda scores, is_man: spd(scores.mean(axis=0)[None], is_man))
    assert not passes(lambda scores, is_man: abs(spd(scores, is_man)))
    assert not passes(lambda scores, is_man: 5 / 12)
    assert lab["counts_the_pairs"](lab["disagreement"])
    assert not lab["counts_the_pairs"](lambda p: 2 * (p.probabilities[0] > 0.5).var(axis=0).mean())


def test_lab_2(predictions):
    lab = functions_of("lab2", untreated=predictions)
    gains, passes = lab["gains"], lab["allows_for_both"]

    def interval(*axes):
        def estimate(p):
            lead = gains(p)[:, 1] - gains(p)[:, 0]
            variance = sum(stats.sem(lead.mean(axis=axis)) ** 2 for axis in axes)
            return lead.mean() + np.array([0, -1.96, 1.96]) * variance**0.5

        return estimate

    assert lab["gives_the_gains"](gains) and not lab["gives_the_gains"](lambda p: gains(p)[:, ::-1])
    assert passes(lab["advantage"]) and passes(interval(0, 1))
    assert not passes(interval(0)) and not passes(interval(1))
    assert not passes(lambda p: [lab["advantage"](p)[0], -1, 1])


def test_lab_3():
    lab = functions_of("lab3", this_year=pd.DataFrame(index=range(9)))
    recognised, passes = lab["recognised"], lab["counts_the_qualified"]
    assert passes(recognised)
    assert not passes(lambda rows: recognised(rows.assign(qualified=True)))
    assert not passes(lambda rows: recognised(rows)[::-1])
