"""Costs, budgets, ratios, floors, weights and blindness, against a program written apart."""

import re
import subprocess
import sys
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

from fairens import (
    InputError,
    LabelPostProcessor,
    Note,
    ScorePostProcessor,
    frontier,
    load_rule,
    plot_frontier,
)
from fairens.postprocess import criteria, program

pytestmark = pytest.mark.filterwarnings("ignore:The rule (flags|gives)")

WISHES = [
    dict(criterion="equal_opportunity", tolerance=0.03, costs=[[0, 1], [4, 0]]),
    dict(criterion="demographic_parity", tolerance=0.02, budget=0.3),
    dict(criterion="demographic_parity", min_ratio=0.8),
    dict(criterion="equalized_odds", min_ratio=0.9),
    dict(criterion="equal_opportunity", tolerance=0.05, min_recall=0.9),
    dict(criterion="demographic_parity", tolerance=0.1, no_harm=True),
    dict(criterion="predictive_equality", tolerance=0.01),
    dict(
        criterion="demographic_parity",
        min_ratio=0.8,
        costs=[[0, 1], [9, 0]],
        budget=0.75,
        min_recall=0.8,
        no_harm=True,
    ),
]
MANY_CLASSES = [
    dict(criterion="demographic_parity", min_ratio=0.8, costs=[[0, 1, 4], [1, 0, 1], [9, 2, 0]]),
    dict(criterion="equal_opportunity", tolerance=0.1, min_recall=0.4),
    dict(criterion="predictive_equality", tolerance=0.02),
    dict(criterion="term_by_term", tolerance=0.5, no_harm=True),
]


def compared(y, criterion):
    """(rows, decision) for each rate that a criterion compares."""
    classes = np.unique(y)
    judged = classes[1:] if len(classes) == 2 else classes
    return {
        "demographic_parity": [(y >= 0, c) for c in judged],
        "equal_opportunity": [(y == c, c) for c in judged],
        "predictive_equality": [(y != c, c) for c in judged],
        "equalized_odds": [(rows, c) for c in judged for rows in (y == c, y != c)],
        "term_by_term": [(y == true, c) for c in judged for true in classes],
    }[criterion]


def promises(y, g, w, own, wish):
    """Each promise as (A, b), for sum(A * chances[row, decision]) <= b."""
    decide = np.eye(y.max() + 1)

    def rate(rows, decision):
        return np.outer(w * rows / (w @ rows), decide[decision])

    for (rows, c), (a, b) in product(compared(y, wish["criterion"]), permutations(set(g), 2)):
        high, low = rate(rows & (g == a), c), rate(rows & (g == b), c)
        yield wish.get("min_ratio", 1) * high - low, wish.get("tolerance", 0)
    if "budget" in wish:
        yield rate(y >= 0, 1), wish["budget"]
    for (rows, c), a in product(compared(y, "equal_opportunity"), set(g)):
        recall = rate(rows & (g == a), c)
        yield -recall, -wish.get("min_recall", 0)
        if wish.get("no_harm"):
            yield -recall, -(recall * decide[own]).sum()


def row_costs(y, w, wish):
    return np.array(wish.get("costs", 1 - np.eye(y.max() + 1)))[y] * (w / w.sum())[:, None]


def least_cost(x, y, g, w, own, wish, parts, ordered):
    """The optimum, with unknowns for every distinct prediction in every part."""
    keys, cell = np.unique(np.column_stack([parts, x]), axis=0, return_inverse=True)
    member, n_classes = np.eye(len(keys))[cell.ravel()].T, y.max() + 1
    lines = [((member @ A).ravel(), b) for A, b in promises(y, g, w, own, wish)]
    for i in np.flatnonzero(np.diff(keys[:, 0]) == 0) if ordered else []:
        rises = np.zeros((len(keys), 2))
        rises[[i, i + 1], 1] = 1, -1
        lines.append((rises.ravel(), 0))
    sums = np.kron(np.eye(len(keys)), np.ones(n_classes))
    cost = (member @ row_costs(y, w, wish)).ravel()
    return linprog(cost, *zip(*lines, strict=True), sums, np.ones(len(keys))).fun


def case(draw, kind, weighted, n=1500):
    scores, y, names = draw(n, 3 if "classes" in kind else 2, groups=3)
    g, rng = np.unique(names, return_inverse=True)[1], np.random.default_rng(1)
    w = rng.gamma(2, size=n) * (1 + y) if weighted else np.ones(n)
    own = scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0.5) * 1
    x, options, hint = own, {}, None
    if "scores" in kind:
        x = scores
    if "points" in kind:  # on a scale of their own
        x, options = np.round(40 * scores) * 10 - 100, {"threshold": 75}
        own = (x > 75) * 1
    if "blind" in kind:
        options["blind"] = True
    if "proxy" in kind:
        hint = np.where(rng.random(n) < 0.8, g, rng.integers(3, size=n))
    rule = LabelPostProcessor if "labels" in kind else ScorePostProcessor
    return (lambda wish: rule(**wish, **options)), x, y, g, w, own, hint


def cases(binary, many):
    return [*product(binary, WISHES), *product(many, MANY_CLASSES)]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("kind", "wish"),
    cases(
        ["labels", "points", "blind labels", "blind proxy labels"],
        ["labels classes", "blind proxy labels classes"],
    ),
)
def test_each_optimum_matches_an_independent_program(draw, kind, wish, weighted):
    make, x, y, g, w, own, hint = case(draw, kind, weighted)
    parts = g if "blind" not in kind else 0 * g if hint is None else hint
    best = least_cost(x, y, g, w, own, wish, parts, ordered=kind == "points")
    given = dict(sensitive_features=g, proxy=hint)
    if best is None:
        with pytest.raises(InputError, match="nearest"):
            make(wish).fit(x, y, sample_weight=w, **given)
        return
    rule = make(wish).set_params(as_is=True)
    chances = rule.fit(x, y, sample_weight=w, **given).predict_proba(x, **given)
    assert (chances * row_costs(y, w, wish)).sum() == pytest.approx(best, abs=1e-6)
    assert all((A * chances).sum() <= b + 1e-7 for A, b in promises(y, g, w, own, wish))


@pytest.mark.parametrize(
    ("kind", "wish"),
    cases(["scores", "blind proxy scores"], ["scores classes", "blind proxy scores classes"]),
)
def test_sampled_decisions_keep_each_promise(draw, kind, wish):
    make, x, y, g, w, own, hint = case(draw, kind, weighted=True)
    rule = make(wish).set_params(random_state=0)
    rule.fit(x, y, sensitive_features=g, sample_weight=w, proxy=hint)
    given = dict(sensitive_features=g) if hint is None else dict(proxy=hint)
    many = {name: np.concatenate([values] * 100) for name, values in given.items()}
    decided = rule.predict(np.concatenate([x] * 100), **many).reshape(100, -1)
    drawn = np.eye(y.max() + 1)[decided]
    for A, b in promises(y, g, w, own, wish):
        values = (A * drawn).sum(axis=(1, 2))
        assert values.mean() <= b + 4 * values.std() / 10 + 1e-7


def test_whole_weights_act_as_repeated_rows(draw):
    scores, y, g = draw(500)
    w = np.random.default_rng(0).integers(4, size=500)
    weighted = ScorePostProcessor().fit(scores, y, sensitive_features=g, sample_weight=w)
    repeated = ScorePostProcessor().fit(
        scores.repeat(w), y.repeat(w), sensitive_features=g.repeat(w)
    )
    assert np.allclose(weighted.explain().people, repeated.explain().people)


def test_costs_follow_the_sorted_classes_or_their_names(draw, tmp_path):
    scores, y, g = draw(600)
    named = np.where(y, "ill", "well")  # the positive class sorts first
    plain = ScorePostProcessor(costs=[[0, 1], [9, 0]]).fit(scores, y, sensitive_features=g)
    table = pd.DataFrame([[0, 1], [9, 0]], ["well", "ill"], ["well", "ill"])
    for costs in ([[0, 9], [1, 0]], {"fn": 9}, {("ill", "well"): 9}, table):
        rule = ScorePostProcessor(costs=costs, pos_label="ill")
        rule.fit(scores, named, sensitive_features=g)
        assert rule.explain().summary.equals(plain.explain().summary)
    rule.save(tmp_path / "rule.json")
    assert load_rule(tmp_path / "rule.json").costs == [[0, 9], [1, 0]]


def test_a_conflict_worked_by_hand():
    # Four in ten are positive and the model is perfect, so a recall of 0.9 takes 36% of the places.
    counts = np.array([[[60, 0], [0, 40]]] * 2)
    with pytest.raises(InputError) as caught:
        program.solve(counts, budget=0.2, min_recall=0.9)
    assert str(caught.value) == (
        "These constraints conflict: budget=0.2 and min_recall=0.9. The nearest that can be met is "
        "budget=0.36, or min_recall=0.5."
    )


@pytest.mark.parametrize("confidence", [None, 0.9])
def test_each_nearest_value_can_be_met_and_no_nearer_one(draw, monkeypatch, confidence):
    monkeypatch.setattr(criteria, "STEPS", 1000)  # as fine as the step that is tried below
    scores, y, g = draw(3000)
    wish = dict(min_ratio=0.9, budget=0.65, min_recall=0.85, confidence=confidence)

    def fit(**changes):
        rule = LabelPostProcessor("demographic_parity", **wish | changes)
        rule.fit(scores > 0.5, y, sensitive_features=g)

    with pytest.raises(InputError, match=r"conflict: budget=0.65 and min_recall=0.85\.") as caught:
        fit()
    ways = re.findall(r"(\w+)=(0\.\d+)", str(caught.value).split("nearest")[1].split("Without")[0])
    assert len(ways) == 2
    for name, value in ways:
        fit(**{name: float(value)})
        with pytest.raises(InputError):
            fit(**{name: float(value) + 0.001 * np.sign(wish[name] - float(value))})


@pytest.mark.parametrize("classes", [2, 3])
def test_a_proxy_wins_back_most_of_what_blindness_costs(draw, classes):
    def accuracy(proxy, blind=True):
        found = []
        for seed in (0, 1):
            scores, y, g = draw(8000, classes, seed=seed)
            hint = (g == "b") + np.random.default_rng(seed + 5).normal(0, 0.25, 8000)
            found.append(((scores, y), dict(sensitive_features=g, proxy=hint if proxy else None)))
        rule = ScorePostProcessor("demographic_parity", 0.02, blind=blind)
        told = rule.fit(*found[0][0], **found[0][1]).explain(*found[1][0], **found[1][1])
        assert told.summary.gap_after < told.summary.gap_before / 4
        return told.summary.accuracy_after

    aware, with_proxy, without = accuracy(False, blind=False), accuracy(True), accuracy(False)
    assert aware - with_proxy < (aware - without) / 4


@pytest.mark.parametrize("classes", [2, 3])
def test_a_blind_rule_needs_its_proxy_and_never_the_group(draw, tmp_path, classes):
    scores, y, g = draw(1500, classes)
    noise = np.random.default_rng(3).normal(size=(2, 1500))
    proxy = pd.DataFrame({"one": (g == "a") + noise[0], "two": noise[1]})
    rule = ScorePostProcessor("demographic_parity", 0.05, blind=True)
    expected = rule.fit(scores, y, sensitive_features=g, proxy=proxy).predict_proba(
        scores, proxy=proxy
    )
    rule.save(tmp_path / "rule.json")
    loaded = load_rule(tmp_path / "rule.json")
    given = dict(sensitive_features=["unheard of"] * 1500, proxy=proxy[["two", "one"]])
    assert np.array_equal(loaded.predict_proba(scores, **given), expected)
    assert loaded.explain().cells.equals(rule.explain().cells)
    rule.fit(scores[::-1], y[::-1], sensitive_features=g[::-1], proxy=proxy[::-1])
    assert np.array_equal(rule.predict_proba(scores, proxy=proxy), expected)
    with pytest.raises(InputError, match="needs the same proxy"):
        loaded.predict(scores)


def test_the_frontier_takes_every_option(draw):
    scores, y, g = draw()
    w, hint = 1.0 + y, (g == "a") + np.random.default_rng(3).normal(0, 0.3, len(y))
    given = dict(sample_weight=w, proxy=hint)
    wish = dict(costs={"fn": 2}, budget=0.6, min_recall=0.8, blind=True)
    rule = ScorePostProcessor("demographic_parity", min_ratio=0.7, **wish)
    options = dict(tolerances=[0, 0.3], held_out=(scores, y, g, given))
    with pytest.warns(Note, match=r"leaves out the tolerances .*: 0.0"):
        table = frontier(rule, scores, y, sensitive_features=g, **options, **given)
    alone = rule.fit(scores, y, sensitive_features=g, **given).explain().summary
    assert plot_frontier(table).axes[0].get_ylabel() == "Expected cost"
    assert np.allclose(
        table[["min_ratio", "ratio", "cost"]], [0.7, *alone[["ratio_after", "cost_after"]]]
    )


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        (dict(loss=np.eye(2)), {}, "as costs="),
        (dict(costs=[1, 9]), {}, "a row and a column"),
        (dict(costs=[[0, 1], [2]]), {}, "a row and a column"),
        (dict(costs={"miss": 9}), {}, "'fn'"),
        (dict(costs=[[0, np.nan], [1, 0]]), {}, "NaN"),
        (dict(costs=np.ones((2, 2))), {}, "no decision is better"),
        (dict(budget=200), {}, "from 0 to 1"),
        (dict(min_ratio=0.8, criterion="average_odds"), {}, "no ratio"),
        (dict(min_ratio=1, confidence=0.9), {}, "below 1"),
        (dict(no_harm="no"), {}, "True or False"),
        (dict(threshold="high"), {}, "must be a number"),
        (dict(favourable="paid"), {}, "favourable"),
        (dict(min_ratio=0.8, budget=0.5, confidence=0.9, bound="distribution_free"), {}, "budget"),
        ({}, dict(sample_weight=[1, -1, 1, 1]), "from 0 up"),
        ({}, dict(sample_weight=[1, 1, 0, 0]), "Group 'v' has no row"),
        ({}, dict(proxy=[0, 0, 1, 1]), "blind=True"),
        (dict(blind=True), dict(proxy=list("ppqq")), "proxy must be numbers"),
    ],
)
def test_bad_options_are_named(options, given, message):
    rows = [0.1, 0.9, 0.2, 0.8], [0, 1, 0, 1]
    with pytest.raises(InputError, match=message):
        ScorePostProcessor(**options).fit(*rows, sensitive_features=list("uuvv"), **given)


def test_a_rule_fitted_on_probabilities_refuses_another_scale(draw):
    scores, y, g = draw(300)
    rule = ScorePostProcessor(threshold=0.15).fit(scores, y, sensitive_features=g)
    with pytest.raises(InputError, match="from 0 to 1"):
        rule.predict(100 * scores, sensitive_features=g)


def test_the_criteria_load_without_a_solver():
    script = (
        "import sys, fairens.postprocess.criteria; print({'cvxpy', 'sklearn'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
