"""No rule leaves a fit unless it keeps its promises, and a conflict's advice can be followed."""

import re
from ast import literal_eval

import cvxpy as cp
import numpy as np
import pytest

from fairens import InputError, LabelPostProcessor, ScorePostProcessor
from fairens.postprocess import program
from fairens.postprocess.goal import CRITERION

pytestmark = pytest.mark.filterwarnings("ignore::fairens.Note")


def assert_kept(rule, x, y, g):
    """Every promise, from each row's chance of a positive decision."""
    chance = rule.predict_proba(x, sensitive_features=g)[:, 1]

    def rates(values, rows):
        return np.array([values[rows & (g == name)].mean() for name in np.unique(g)])

    named = dict(pr=rates(chance, y >= 0), tpr=rates(chance, y == 1), fpr=rates(chance, y == 0))
    compared = np.array([named[name] for name in CRITERION[rule.criterion].rates])
    gaps = np.abs(compared[..., None] - compared[:, None])
    if rule.min_ratio is not None:
        assert (compared.min(axis=1) >= rule.min_ratio * compared.max(axis=1) - 1e-6).all()
    else:
        gaps = gaps.mean(axis=0) if rule.criterion == "average_odds" else gaps
        assert gaps.max() <= rule.tolerance + 1e-6
    assert rule.budget is None or chance.mean() <= rule.budget + 1e-6
    assert named["tpr"].min() >= (rule.min_recall or 0) - 1e-6
    assert (named["tpr"] >= rates(x > 0.5, y == 1) * rule.no_harm - 1e-6).all()


def follow(make, wish, x, y, g, depth=0):
    """Fit, or else follow each piece of advice. Return how many pieces there were."""
    try:
        rule = make(**wish).fit(x, y, sensitive_features=g)
    except InputError as error:
        advice, _, without = str(error).split("can be met is ")[1].partition("Without")
        ways = [{k: literal_eval(v)} for k, v in re.findall(r"(\w+)=([\d.]*\d|False)", advice)]
        assert ways and depth < 5
        if "loosening too" in advice:
            return sum(1 + follow(make, wish | way, x, y, g, depth + 1) for way in ways[:1])
        ways += [{name: getattr(make, name)} for name in re.findall(r"(\w+)=", without)]
        for way in ways:
            assert_kept(make(**wish | way).fit(x, y, sensitive_features=g), x, y, g)
        return len(ways)
    assert_kept(rule, x, y, g)
    return 0


def random_case(draw, seed):
    rng = np.random.default_rng(seed)
    scores, y, g = draw(int(rng.choice([150, 400, 1500])), groups=rng.integers(2, 4), seed=seed)
    wish = dict(criterion=str(rng.choice([*CRITERION])), tolerance=rng.choice([0.02, 0.1, 0.3]))
    others = dict(budget=rng.uniform(0.2, 0.7), min_recall=rng.uniform(0.6, 1), no_harm=True)
    others |= dict(confidence=0.95, chance=False, blind=True, costs={"fp": 4})
    if wish["criterion"] != "average_odds":
        others["min_ratio"] = rng.uniform(0.7, 0.99)
    shares = dict(budget=0.7, no_harm=0.6, blind=0.15)
    wish |= {name: v for name, v in others.items() if rng.random() < shares.get(name, 0.35)}
    wish["as_is"] = True  # however poor the rule
    if rng.random() < 0.5 and wish.get("chance", True):
        return LabelPostProcessor, wish, (scores > 0.5) * 1, y, g
    return ScorePostProcessor, wish, scores, y, g


def test_every_conflicts_advice_gives_a_rule_that_keeps_its_promises(draw):
    assert sum(follow(*random_case(draw, seed)) for seed in range(10)) >= 8


@pytest.mark.parametrize(
    ("counts", "wish"),
    [
        (
            [[[38, 0], [13, 28]], [[50, 17], [21, 31]], [[49, 13], [0, 40]]],
            dict(criterion="equal_opportunity", tolerance=0.05, loss="balanced"),
        ),
        (
            [[[18, 7], [1, 27]], [[20, 10], [39, 88]], [[32, 1], [8, 49]]],
            dict(criterion="average_odds", tolerance=0.3),
        ),
    ],
)
def test_a_solver_that_stops_at_its_limit_is_not_believed(counts, wish):
    g, y, x = np.repeat(list(np.ndindex(3, 2, 2)), np.ravel(counts), axis=0).T
    assert follow(LabelPostProcessor, wish | dict(confidence=0.95, no_harm=True), x, y, g)


@pytest.mark.parametrize("options", [{}, {"confidence": 0.9}, {"shrink": True}, {"chance": False}])
def test_a_solver_that_lies_is_not_believed(draw, monkeypatch, options):
    def refuse_everybody(stated, *_, **__):
        return np.broadcast_to([1.0, 0.0], stated.rule.shape)

    monkeypatch.setattr(program, "execute", refuse_everybody)
    scores, y, g = draw()
    rule = LabelPostProcessor(tolerance=0.5, min_recall=0.95, budget=0.99, **options)
    with pytest.raises(InputError, match=r"min_recall=0\.95"):
        rule.fit(scores > 0.5, y, sensitive_features=g)


def test_a_solver_that_fails_gives_a_clear_error(draw, monkeypatch):
    def fail(*_, **__):
        raise ValueError("Cannot unpack invalid solution")

    monkeypatch.setattr(cp.Problem, "solve", fail)
    scores, y, g = draw(200)
    with pytest.raises(InputError, match="solver gave no rule"):
        ScorePostProcessor().fit(scores, y, sensitive_features=g)
