"""A criterion and a wish are each one record, from which everything else is read."""

from argparse import ArgumentParser
from dataclasses import replace

import numpy as np
import pytest

import fairens
from fairens.postprocess import explanation
from fairens.postprocess.goal import CONSTRAINT, CRITERION, Criterion, Goal

NEW = Criterion(
    among=lambda decision, every: [{min(every)}],
    rates=("fpr",),
    meaning="what becomes of the lowest class",
    of_two="the fate of the truly {no}",
)


@pytest.mark.parametrize("options", [{}, {"confidence": 0.9}])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_new_criterion_is_one_record(draw, monkeypatch, tmp_path, classes, options):
    monkeypatch.setitem(CRITERION, "lowest_class", NEW)
    scores, y, g = draw(6000, classes)
    rule = fairens.ScorePostProcessor("lowest_class", 0.05, **options)
    rule.fit(scores, y, sensitive_features=g).save(tmp_path / "rule.json")
    rule = fairens.load_rule(tmp_path / "rule.json")
    chances = rule.predict_proba(scores, sensitive_features=g)
    a, b = (chances[(y == 0) & (g == name)].mean(axis=0) for name in "ab")
    gap = rule.explain(scores, y, sensitive_features=g).summary.gap_after
    assert np.abs(a - b).max() == pytest.approx(gap)
    assert gap <= 0.05 + 1e-9

    checked = fairens.check(rule, scores, y, sensitive_features=g)
    own = "the fate of the truly 0" if classes == 2 else NEW.meaning
    others = [
        explanation.describe_rates(name, range(classes))
        for name in CRITERION
        if name != "lowest_class"
    ]
    for text in map(" ".join, (rule.explain().words, checked.words)):
        assert own in text and not any(f"0.05 in {phrase}" in text for phrase in others)


@pytest.mark.parametrize("part", ["among", "rates", "meaning", "of_two"])
def test_a_criterion_cannot_leave_out_its_terms_or_its_words(part):
    with pytest.raises(TypeError, match=part):
        Criterion(**{name: value for name, value in vars(NEW).items() if name != part})


def test_a_wish_limits_what_its_record_says(draw, monkeypatch):
    changed = dict(words="{rates} is under {percent}", limits="predictive_equality", pooled=False)
    monkeypatch.setitem(CONSTRAINT, "budget", replace(CONSTRAINT["budget"], **changed))
    scores, y, g = draw()
    rule = fairens.ScorePostProcessor(tolerance=1, budget=0.05)
    told = rule.fit(scores, y, sensitive_features=g).explain()
    assert told.rates["fpr_after"].tolist() == pytest.approx([0.05, 0.05])
    assert "truly 0 cases that get 1) is under 5%" in told.words[0]


def test_flags_and_parameters_come_from_the_goal():
    Goal.add_flags(parser := ArgumentParser())
    given = Goal.from_flags(
        parser.parse_args(["--no-harm", "--min-recall", "0", "--loss", "balanced"])
    )
    assert given == dict(
        criterion="equalized_odds", tolerance=0.05, no_harm=True, min_recall=0, loss="balanced"
    )
    assert Goal(**given).constraints == ["tolerance", "min_recall", "no_harm"]
    assert all(f"--{name.replace('_', '-')}" in parser.format_help() for name in CONSTRAINT)
    for kind in (fairens.ScorePostProcessor, fairens.LabelPostProcessor):
        assert Goal.from_flags(parser.parse_args([])).items() < kind().get_params().items()
