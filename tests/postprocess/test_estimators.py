import pickle

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from fairens import InputError, LabelPostProcessor, ScorePostProcessor
from fairens.postprocess.criteria import gap
from fairens.postprocess.goal import CRITERION
from fairens.postprocess.grid import Ranges


@pytest.fixture(params=[LabelPostProcessor, ScorePostProcessor])
def case(request, draw):
    scores, y, g = draw(600)
    return request.param, scores if request.param.takes == "scores" else (scores > 0.5) * 1, y, g


def chances(rule, x, y, g):
    return rule.fit(x, y, sensitive_features=g).predict_proba(x, sensitive_features=g)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("criterion", CRITERION)
def test_sampled_decisions_meet_the_constraint(draw, criterion, classes):
    scores, y, g = draw(1500, classes, groups=3)
    rule = ScorePostProcessor(criterion, 0.02, random_state=0).fit(scores, y, sensitive_features=g)
    scores, y, g = (np.repeat(column, 40, axis=0) for column in (scores, y, g))
    decided = rule.predict(scores, sensitive_features=g)
    sampled = np.zeros((3, classes, classes))
    np.add.at(sampled, (np.unique(g, return_inverse=True)[1], y, decided), 1)
    error = np.sqrt(0.5 / sampled.sum(axis=2).min())
    assert gap(rule.rule_.confusion_before(), criterion) > 0.02 + 3 * error
    assert gap(sampled, criterion) <= 0.02 + 3 * error


def test_fairlearn_agrees_that_the_decisions_are_fair(case):
    kind, *rows = case
    rule = kind("equalized_odds", 0, random_state=0).fit(*rows[:2], sensitive_features=rows[2])
    x, y, g = (np.repeat(column, 30) for column in rows)
    decided = rule.predict(x, sensitive_features=g)
    assert metrics.equalized_odds_difference(y, decided, sensitive_features=g) < 0.025


@pytest.mark.parametrize("confidence", [None, 0.9])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_rule_does_not_depend_on_row_order(draw, classes, confidence):
    scores, y, g = draw(900, classes)
    rules = [
        ScorePostProcessor("equalized_odds", 0.15, confidence=confidence).fit(
            scores[rows], y[rows], sensitive_features=g[rows]
        )
        for rows in (np.arange(900), np.random.default_rng(0).permutation(900))
    ]
    assert np.array_equal(*(rule.predict_proba(scores, sensitive_features=g) for rule in rules))


def test_equal_rules_agree_and_each_call_moves_on(case):
    kind, x, y, g = case
    one, two = (kind(random_state=0).fit(x, y, sensitive_features=g) for _ in range(2))
    first = one.predict(x, sensitive_features=g)
    pieces = [two.predict(x[s], sensitive_features=g[s]) for s in (slice(7), slice(7, None))]
    assert np.array_equal(first, np.concatenate(pieces))
    assert not np.array_equal(first, one.predict(x, sensitive_features=g))


def test_one_row_at_a_time_gives_the_right_rate():
    y = [1, 1, 0, 1, 0]
    rule = LabelPostProcessor("demographic_parity", 0, random_state=0)
    rule.fit(y, y, sensitive_features=list("aaabb"))
    assert rule.predict_proba([0], sensitive_features=["b"])[0, 1] == pytest.approx(1 / 3)
    decided = [rule.predict([0], sensitive_features=["b"])[0] for _ in range(300)]
    assert np.mean(decided) == pytest.approx(1 / 3, abs=0.08)


def test_two_group_columns_equal_joined_labels(draw):
    scores, y, g = draw(600, groups=3)
    columns = pd.DataFrame(
        {"one": np.where(g == "c", "b", "a"), "two": np.where(g == "b", "y", "x")}
    )
    joined = chances(ScorePostProcessor(), scores, y, g)
    assert np.array_equal(chances(ScorePostProcessor(), scores, y, columns), joined)


@pytest.mark.parametrize(
    ("negative", "positive", "dtype", "pos_label"),
    [
        ("no", "yes", object, None),
        ("no", "yes", "category", None),
        ("no", "yes", "string[pyarrow]", None),
        (False, True, bool, None),
        (-1, 1, int, None),
        ("low", "high", object, "high"),
    ],
)
def test_other_labels_act_as_0_and_1(case, negative, positive, dtype, pos_label):
    kind, x, y, g = case

    def spell(values):
        return pd.Series([positive if value else negative for value in values], dtype=dtype)

    plain = kind("equal_opportunity").fit(x, y, sensitive_features=g)
    given = x if kind.takes == "scores" else spell(x)
    rule = kind("equal_opportunity", pos_label=pos_label).fit(given, spell(y), sensitive_features=g)
    assert rule.classes_.tolist() == sorted([negative, positive])
    column = rule.predict_proba(given, sensitive_features=g)[:, rule.classes_ == positive]
    assert np.array_equal(column[:, 0], plain.predict_proba(x, sensitive_features=g)[:, 1])
    expected = spell(plain.predict(x, sensitive_features=g, keys=range(600)))
    assert rule.predict(given, sensitive_features=g, keys=range(600)).tolist() == expected.tolist()


def test_two_columns_of_scores_follow_sorted_classes_or_their_names(draw):
    scores, y, g = draw(600)
    expected = chances(ScorePostProcessor("equal_opportunity"), scores, y, g)[:, ::-1]
    named = np.where(y, "high", "low")
    for given in (
        np.column_stack([scores, 1 - scores]),
        pd.DataFrame({"low": 1 - scores, "high": scores}),
    ):
        rule = ScorePostProcessor("equal_opportunity", pos_label="high")
        assert np.array_equal(chances(rule, given, named, g), expected)


def test_a_perfect_predictor_is_left_alone(case):
    y = np.array([1, 1, 1, 0, 1, 0, 0, 0])
    assert np.array_equal(chances(case[0]("equalized_odds"), y, y, list("aaaabbbb"))[:, 1], y)


def test_a_label_never_predicted_for_a_group_is_kept():
    rule = LabelPostProcessor("demographic_parity")
    rule.fit([0, 1, 2, 0, 1, 1], [0, 1, 2, 0, 1, 2], sensitive_features=list("aaabbb"))
    assert rule.predict_proba([2], sensitive_features=["b"]).tolist() == [[0, 0, 1]]


def test_a_group_without_positives_stops_only_the_fits_that_need_them(case):
    kind, x, y, g = case
    y = np.where(g == "b", 0, y)
    kind("demographic_parity").fit(x, y, sensitive_features=g)
    for rule in (kind("equal_opportunity"), kind("demographic_parity", loss="weighted")):
        with pytest.raises(InputError, match="Group 'b' has no row of class 1"):
            rule.fit(x, y, sensitive_features=g)


def test_edges_lie_midway_and_a_score_on_one_belongs_below():
    cells = Ranges.of_roc_hull(np.array([0.125, 0.25, 0.5, 0.75]), np.array([0, 0, 1, 1]))
    assert cells.edges.tolist() == [0.375, 0.5]
    assert cells.locate(np.array([0.375, 0.376, 0.5, 0.501])).tolist() == [0, 1, 1, 2]
    neighbours = np.array([np.nextafter(0.75, 0), 0.75])
    assert np.diff(Ranges.of_roc_hull(neighbours, np.array([0, 1])).locate(neighbours)) == 1


@pytest.mark.parametrize("confidence", [None, 0.9])
@pytest.mark.parametrize("score", [0.0, 0.5, 1.0])
def test_constant_scores_give_the_commoner_class(score, confidence):
    rule = ScorePostProcessor("equalized_odds", 0.01, confidence=confidence, as_is=True)
    assert chances(rule, [score] * 12, [1, 1, 0] * 4, list("ab") * 6)[:, 1].min() > 0.999


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"g": ["u", None, "v", "v"]}, "missing in row 1"),
        ({"g": list("uuuu")}, "two groups are needed"),
        ({"x": [0.1, 0.9, np.nan, 0.8]}, "NaN.* row 2"),
        ({"x": [-2.0, 3.0, 0.1, 0.8]}, "row 0.*logits"),
        ({"x": [0.5, 90, 20, 80]}, "row 1.*percentages"),
        ({"x": np.full((4, 2), 0.9)}, "do not add up"),
        ({"x": np.full((4, 2, 2), 0.5)}, "shape"),
        ({"x": [0.1, 0.9]}, "same number of rows"),
        ({"y": [0, 1, 2, 1]}, "a column for each of the 3 classes"),
        ({"y": [1, 1, 1, 1]}, "Two classes are needed"),
        ({"y": ["low", "high", "low", "high"]}, "pos_label"),
        ({"x": pd.Series([0.1, 0.9, 0.2, 0.8]), "y": pd.Series([0, 1, 0, 1])[::-1]}, "indexes"),
        ({"criterion": "equalised_odds"}, "Did you mean 'equalized_odds'"),
        ({"loss": "hinge"}, "no loss 'hinge'"),
        ({"tolerance": -0.1}, "from 0 to 1"),
        ({"tolerance": np.nan}, "from 0 to 1"),
        ({"tolerance": "0.05"}, "from 0 to 1"),
        ({"confidence": 0.95, "tolerance": 0}, "tolerance above 0"),
        ({"confidence": 95, "tolerance": 0.1}, "like 0.95"),
        ({"random_state": -1}, "seed"),
    ],
)
def test_bad_input_is_named(change, message):
    given = {"x": [0.1, 0.9, 0.2, 0.8], "y": [0, 1, 0, 1], "g": list("uuvv")} | change
    x, y, g = (given.pop(name) for name in "xyg")
    with pytest.raises(InputError, match=message):
        ScorePostProcessor(**given).fit(x, y, sensitive_features=g)


def test_an_unseen_group_or_label_is_named(case):
    kind, x, y, g = case
    with pytest.raises(InputError, match="group 'z', in row 1"):
        kind().fit(x, y, sensitive_features=g).predict(x[:2], sensitive_features=["a", "z"])
    with pytest.raises(InputError, match="class 7"):
        LabelPostProcessor().fit(y, y, sensitive_features=g).predict([7], sensitive_features=["a"])


def test_scikit_learn_conventions(case):
    kind, x, y, g = case
    rule = kind("average_odds", 0.1, random_state=3)
    assert rule.fit(x, y, sensitive_features=g) is rule
    twin, thawed = clone(rule), pickle.loads(pickle.dumps(rule))
    assert twin.get_params() == rule.get_params()
    assert np.array_equal(*(r.predict(x, sensitive_features=g) for r in (rule, thawed)))
    with pytest.raises(NotFittedError):
        twin.predict(x, sensitive_features=g)


def test_explanation_of_a_case_worked_by_hand():
    y, g = [1, 1, 0, 1, 0], list("aaabb")
    rule = LabelPostProcessor("demographic_parity", 0).fit(y, y, sensitive_features=g)
    told = rule.explain()
    # Group b must rise from 1/2 to 2/3, so its one negative turns positive a third of the time.
    assert told.cells.loc[("b", "predicted 0"), 1] == pytest.approx(1 / 3)
    assert told.summary.tolist() == pytest.approx([1, 14 / 15, 1 / 6, 0, 1 / 15, 1 / 5])
    assert told.rates.loc["b", ["pr_before", "pr_after"]].tolist() == pytest.approx([1 / 2, 2 / 3])
    assert "6.7% changed, 20.0% randomized" in str(told)
    others = rule.explain([0, 0], [0, 0], sensitive_features=["a", "b"])
    assert others.summary["gap_after"] == pytest.approx(1 / 3)
