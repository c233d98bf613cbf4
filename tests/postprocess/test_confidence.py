import re
import runpy
import warnings

import numpy as np
import pytest
from scipy.stats import binom, norm

from fairens import LabelPostProcessor, ScorePostProcessor, load_rule
from fairens.postprocess.confidence import SmallSampleWarning
from fairens.postprocess.criteria import gap
from fairens.postprocess.goal import CRITERION


@pytest.fixture(scope="module")
def simulation(root):
    return runpy.run_path(str(root / "tests" / "benchmarks" / "simulate_coverage.py"))


@pytest.mark.parametrize(
    ("classes", "takes", "criterion", "shares"),
    [
        (2, "scores", "equalized_odds", [0.5, 0.5]),
        (2, "labels", "average_odds", [0.98, 0.02]),
        (3, "labels", "term_by_term", [0.5, 0.5]),
        (3, "scores", "demographic_parity", [0.5, 0.5]),
    ],
)
def test_simulated_coverage(simulation, classes, takes, criterion, shares):
    population = simulation["synthetic"](2, classes, rows=2000)
    (found,) = simulation["simulate"](population, shares, 3000, takes, 60, 1, [criterion])
    assert found["held"] >= binom.ppf(0.01, 60, 0.95)
    assert found["mean_gap"] > 0.01  # a constant rule would hold too


def test_without_confidence_the_same_tolerance_often_breaks(simulation):
    scores, y, g = simulation["synthetic"](2, 2, rows=2000)
    held = []
    for rows in np.random.default_rng(1).integers(len(y), size=(40, 3000)):
        rule = ScorePostProcessor("equalized_odds", 0.05)
        rule.fit(scores[rows], y[rows], sensitive_features=g[rows])
        held.append(gap(rule.confusion(scores, y, sensitive_features=g), "equalized_odds") <= 0.05)
    assert np.mean(held) < 0.75


def test_the_margin_is_the_textbook_one():
    y = np.repeat([1, 0, 1, 0], [12000, 8000, 8000, 12000])
    g = np.repeat(["a", "b"], 20000)
    rule = LabelPostProcessor("demographic_parity", 0.05, confidence=0.95)
    chance = rule.fit(y, y, sensitive_features=g).predict_proba(y, sensitive_features=g)[:, 1]
    a, b = chance[:20000], chance[20000:]
    margin = norm.isf(0.025) * np.sqrt((a.var() + b.var()) / 20000)
    assert a.mean() - b.mean() + margin == pytest.approx(0.05, abs=1e-4)


def test_the_distribution_free_margin_is_hoeffdings():
    y = np.repeat([1, 0, 1, 0], [12000, 8000, 8000, 12000])
    g = np.repeat(["a", "b"], 20000)
    rule = LabelPostProcessor(
        "demographic_parity", 0.05, confidence=0.95, bound="distribution_free"
    )
    chance = rule.fit(y, y, sensitive_features=g).predict_proba(y, sensitive_features=g)[:, 1]
    a, b = chance[:20000], chance[20000:]
    margin = np.sqrt(np.log(2 / 0.025) / 40000) * (np.ptp(a) + np.ptp(b))
    assert a.mean() - b.mean() + margin == pytest.approx(0.05, abs=1e-4)


@pytest.mark.filterwarnings("ignore::fairens.postprocess.confidence.SmallSampleWarning")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("criterion", [*CRITERION][:5])  # these rows' FPRs are alike already
def test_more_caution_costs_accuracy_and_narrows_the_gap(draw, criterion, classes):
    scores, y, g = draw(6000, classes)
    found = []
    for options in ({}, {"confidence": 0.95}, {"confidence": 0.95, "bound": "distribution_free"}):
        rule = ScorePostProcessor(criterion, 0.05, **options).fit(scores, y, sensitive_features=g)
        found.append(rule.explain().summary)
    plain, normal, proved = found
    assert plain.accuracy_after > normal.accuracy_after > proved.accuracy_after
    assert plain.gap_after - 0.01 > max(normal.gap_after, proved.gap_after)


def test_a_rate_of_exactly_1_on_few_rows_is_not_trusted():
    y, g = np.tile([0, 1], 1010), np.repeat(["large", "small"], [2000, 20])
    rule = LabelPostProcessor("equal_opportunity", 0.05, confidence=0.95)
    with warnings.catch_warnings(action="ignore", category=SmallSampleWarning):
        rule.fit(y, y, sensitive_features=g)
    # Ten hits in ten would be no surprise at a true rate of 0.8.
    truth = np.array([[[1, 0], [0, 1]], [[1, 0], [0.2, 0.8]]])
    matrices = np.array(
        [rule.predict_proba([0, 1], sensitive_features=[a] * 2) for a in rule.groups_]
    )
    assert gap(truth @ matrices, "equal_opportunity") <= 0.05


def test_the_warning_names_the_limit_and_enough_rows(draw):
    scores, y, g = draw(3000)
    keep = (g == "a") | (y == 1) | (np.arange(3000) < 60)
    rows = scores[keep], y[keep], g[keep]
    rule = ScorePostProcessor("equalized_odds", 0.05, confidence=0.95)
    scarce = np.sum((rows[2] == "b") & (rows[1] == 0))
    with pytest.warns(
        SmallSampleWarning, match=f"group 'b'.* {scarce} of them of class 0"
    ) as caught:
        rule.fit(*rows[:2], sensitive_features=rows[2])
    needed = int(
        re.search(r"About ([\d,]+) effective rows", str(caught[0].message))[1].replace(",", "")
    )
    scores, y, g = (np.repeat(column, needed // keep.sum()) for column in rows)
    with warnings.catch_warnings(action="error", category=SmallSampleWarning):
        summary = rule.fit(scores, y, sensitive_features=g).explain().summary
    assert summary.accuracy_after > summary.accuracy_before - 0.1


def test_what_confidence_costs_on_fairface(shared, root):
    script = runpy.run_path(str(root / "tests" / "benchmarks" / "fairface_costs.py"))
    *by_gender, four_groups = script["confidence"](shared / "reference", most=60)
    costs = [found["plain accuracy"] - found["95% accuracy"] for found in by_gender]
    assert np.less_equal(costs, [0.025, 0.006, 0.006]).all()
    assert four_groups["95% accuracy"] > 0.674


@pytest.mark.parametrize("name", ["all, weighted", "blind"])
def test_every_promise_holds_together(root, name):
    simulation = runpy.run_path(str(root / "tests" / "benchmarks" / "simulate_promises.py"))
    options, shape = simulation["CONFIDENCE"][name]
    found = simulation["coverage"](options | {"confidence": 0.95}, shape, 2000, 25)
    assert found["fits"] > 20 and found["held"] >= binom.ppf(0.01, found["fits"], 0.95)


def test_the_margin_of_weighted_rows_is_the_sandwich_one():
    y = np.repeat([1, 0, 1, 0], [12000, 8000, 8000, 12000])
    g, w = np.repeat(["a", "b"], 20000), np.tile([1, 9], 20000) * np.where(y, 1.5, 1)
    rule = LabelPostProcessor("demographic_parity", 0.05, confidence=0.95)
    rule.fit(y, y, sensitive_features=g, sample_weight=w)
    chance, w = rule.predict_proba(y, sensitive_features=g)[:, 1].reshape(2, -1), w.reshape(2, -1)
    means = np.average(chance, axis=1, weights=w)
    variance = ((w * (chance - means[:, None]) / w.sum(axis=1, keepdims=True)) ** 2).sum()
    assert np.ptp(means) + norm.isf(0.025) * np.sqrt(variance) == pytest.approx(0.05, abs=1e-4)


@pytest.mark.parametrize("chance", [True, False])
def test_ten_copies_of_each_person_count_as_one(draw, tmp_path, chance):
    scores, y, g = draw(3000)
    rule = ScorePostProcessor(
        "demographic_parity", 0.1, confidence=0.95, budget=0.45, chance=chance
    )
    once = rule.fit(scores, y, sensitive_features=g).explain().summary
    ids = np.arange(3000).repeat(10)
    careless = rule.fit(scores[ids], y[ids], sensitive_features=g[ids]).explain().summary
    rule.fit(scores[ids], y[ids], sensitive_features=g[ids], clusters=ids).save(tmp_path / "r.json")
    told = load_rule(tmp_path / "r.json").explain()
    assert rule.explain().summary.tolist() == pytest.approx(once.tolist(), abs=1e-3)
    assert careless.gap_after > once.gap_after + 0.015 and "clusters of rows" in told.words[0]


def test_the_margin_without_chance_is_the_textbook_one(draw):
    scores, y, g = draw(40_000)
    rule = ScorePostProcessor("demographic_parity", 0.05, confidence=0.95, chance=False)
    decided = rule.fit(scores, y, sensitive_features=g).predict(scores, sensitive_features=g)
    a, b = decided[g == "a"], decided[g == "b"]
    margin = norm.isf(0.025) * np.sqrt(a.var() / len(a) + b.var() / len(b))
    assert 0.047 < abs(a.mean() - b.mean()) + margin <= 0.05
