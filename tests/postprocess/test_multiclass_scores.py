import runpy

import numpy as np
import pandas as pd
import pytest

from fairens import LabelPostProcessor, ScorePostProcessor
from fairens.core.counts import accuracy
from fairens.postprocess.criteria import gap, objective
from fairens.postprocess.goal import CRITERION, LOSSES


def fitted(rule, x, y, g):
    return rule.fit(x, y, sensitive_features=g).confusion(x, y, sensitive_features=g)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("criterion", CRITERION)
def test_scores_are_exactly_fair_and_beat_labels(draw, criterion, loss):
    scores, y, g = draw(1500, classes=3, groups=3)
    labels = fitted(LabelPostProcessor(criterion, 0, loss), scores.argmax(axis=1), y, g)
    confusion = fitted(ScorePostProcessor(criterion, 0, loss), scores, y, g)
    assert gap(confusion, criterion) < 1e-8
    assert objective(confusion, loss) > objective(labels, loss) + 0.002


@pytest.mark.parametrize("kind", ["one-hot", "uniform", "wrong", "votes"])
def test_odd_scores_are_never_worse_than_labels(draw, kind):
    scores, y, g = draw(300, classes=3)
    votes = np.random.default_rng(0).multinomial(4, scores) / 4
    scores = {
        "one-hot": np.eye(3)[y],
        "uniform": np.full(scores.shape, 1 / 3),
        "wrong": np.roll(scores, 1, axis=1),
        "votes": votes,
    }[kind]
    labels = fitted(LabelPostProcessor(as_is=True), scores.argmax(axis=1), y, g)
    assert accuracy(fitted(ScorePostProcessor(as_is=True), scores, y, g)) >= accuracy(labels) - 2e-8


def test_named_columns_may_come_in_any_order_and_name_an_absent_class(draw):
    scores, y, g = draw(600, classes=3)
    scores, y, g = scores[y < 2], y[y < 2], g[y < 2]
    expected = fitted(ScorePostProcessor("demographic_parity"), scores, y, g)
    table = pd.DataFrame(scores, columns=list("pqr"))[list("rpq")]
    found = fitted(ScorePostProcessor("demographic_parity"), table, np.array(list("pq"))[y], g)
    assert expected.shape == (2, 3, 3) and np.array_equal(found, expected)


def test_on_fairface_scores_lose_at_most_half_of_what_labels_lose(shared, root):
    script = runpy.run_path(str(root / "tests" / "benchmarks" / "fairface_costs.py"))
    found = dict(script["age_bands"](shared / "reference"))
    assert found["unadjusted"] - found["scores"] <= (found["unadjusted"] - found["labels"]) / 2
