import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from fairens import ScorePostProcessor, load_rule
from fairens.api.check import check
from fairens.command.cli import main

REFERENCE = Path(__file__).parent / "reference"


@pytest.fixture(scope="module")
def simulation(root):
    return runpy.run_path(str(root / "tests" / "benchmarks" / "simulate_promises.py"))


def lowered(scores, g):
    return np.where(g == "a", scores**2, scores)


def verdicts(found, test):
    return found.tests.query("test == @test")["verdict"].tolist()


@pytest.mark.parametrize("name", ["equalized odds", "all, weighted"])
def test_false_alarms_are_rare_at_any_size_of_batch(simulation, name):
    found = simulation["false_alarms"](*simulation["ALARMS"][name], n=1000, repeats=25)
    assert found.pop("rules") > 20 and max(found.values()) <= binom.ppf(0.95, 25, 0.05)


@pytest.mark.parametrize(
    ("options", "judged_without_labels"),
    [
        (dict(criterion="demographic_parity", tolerance=0.02), True),
        (dict(criterion="demographic_parity", min_ratio=0.8), True),
        (dict(criterion="equal_opportunity", tolerance=0.02), False),
        (dict(tolerance=1, min_recall=0.8), False),
        (dict(tolerance=1, no_harm=True, costs={"fp": 3}), False),
    ],
)
def test_a_shift_in_one_group_raises_the_alarm(draw, options, judged_without_labels):
    (scores, y, g), (new, new_y, new_g) = draw(6000), draw(6000, seed=1)
    rule = ScorePostProcessor(**options).fit(scores, y, sensitive_features=g)
    wish = rule.rule_.goal.wishes[-1]
    assert check(rule, new, new_y, sensitive_features=new_g).passed
    assert check(rule, new, sensitive_features=new_g).passed
    labelled = check(rule, lowered(new, new_g), new_y, sensitive_features=new_g)
    # A rule that keeps the model's own cut does no harm, wherever the scores go.
    assert labelled.passed == (wish == "no_harm") == (verdicts(labelled, wish) != ["broken"])
    bare = check(rule, lowered(new, new_g), sensitive_features=new_g)
    assert verdicts(bare, wish) == ["broken" if judged_without_labels else "not judged"]
    assert verdicts(bare, "scores") == ["drifted", "steady"] and not bare.passed


def test_the_values_shown_are_the_batch_s_own(draw):
    (scores, y, g), (new, new_y, new_g) = draw(), draw(seed=1)
    rule = ScorePostProcessor("demographic_parity", 0.05, budget=0.3)
    rule.fit(scores, y, sensitive_features=g)
    chance = pd.Series(rule.predict_proba(new, sensitive_features=new_g)[:, 1])
    shown = check(rule, new, new_y, sensitive_features=new_g).tests["batch"]
    assert shown[:2].tolist() == pytest.approx(
        [np.ptp(chance.groupby(new_g).mean()), chance.mean()]
    )


def test_new_group_shares_alone_are_reported_and_pass(draw):
    (scores, y, g), (new, _, new_g) = draw(4000), draw(4000, seed=1)
    rule = ScorePostProcessor("equal_opportunity", 0.02).fit(scores, y, sensitive_features=g)
    kept = (new_g == "a") | (np.arange(4000) < 1500)
    found = check(rule, new[kept], sensitive_features=new_g[kept])
    assert found.passed and verdicts(found, "group share") == ["drifted"] * 2


def test_a_batch_that_lacks_a_group_does_not_hold(draw):
    scores, y, g = draw()
    rule = ScorePostProcessor().fit(scores, y, sensitive_features=g)
    found = check(rule, scores[g == "a"], y[g == "a"], sensitive_features=g[g == "a"])
    assert verdicts(found, "tolerance") == ["not judged"]


def test_a_blind_rule_is_checked_without_groups(draw):
    scores, y, g = draw(3000)
    proxy = (g == "a") + np.random.default_rng(4).normal(0, 0.5, 3000)
    rule = ScorePostProcessor("demographic_parity", 0.05, blind=True, budget=0.3)
    rule.fit(scores, y, sensitive_features=g, proxy=proxy)
    found = check(rule, scores, proxy=proxy)
    assert found.passed and found.tests["verdict"].tolist() == ["not judged", "holds", "steady"]
    assert verdicts(check(rule, scores, proxy=proxy + 1), "budget") == ["broken"]


def test_copies_of_a_person_are_no_evidence(draw):
    (scores, y, g), (new, _, new_g) = draw(4000), draw(60, seed=2)
    rule = ScorePostProcessor().fit(scores, y, sensitive_features=g)
    copies = dict(predictions=new.repeat(100), sensitive_features=new_g.repeat(100))
    assert not check(rule, **copies).passed
    assert check(rule, **copies, clusters=np.arange(60).repeat(100)).passed


def test_the_command_exits_with_3_on_an_alarm(draw, tmp_path, capsys):
    (scores, y, g), (new, new_y, new_g) = draw(4000), draw(4000, seed=1)
    rule = ScorePostProcessor("equal_opportunity", 0.02).fit(scores, y, sensitive_features=g)
    rule.save(tmp_path / "rule.json", reading={"members": ["score"], "groups": ["group"]})
    for given, status in ((new, 0), (lowered(new, new_g), 3)):
        table = pd.DataFrame({"score": given, "group": new_g, "truth": new_y})
        table.to_csv(tmp_path / "batch.csv", index=False)
        command = ["check", str(tmp_path / "rule.json"), str(tmp_path / "batch.csv")]
        assert main(command) == main([*command, "--label", "truth"]) == status
    assert "ALARM: the promise is broken" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["labels", "ranges", "tilts"])
def test_a_version_1_rule_is_checked_as_far_as_it_can_be(draw, kind):
    scores, y, g = draw(3000, 2 if kind == "ranges" else 3)
    given = scores.argmax(axis=1) if kind == "labels" else scores
    given[g == "a"] = given[g == "b"][0]
    found = check(load_rule(REFERENCE / f"rule_v1_{kind}.json"), given, y, sensitive_features=g)
    assert not found.passed and "version 1" in found.words[-1]
