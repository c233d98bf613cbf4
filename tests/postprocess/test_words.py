"""The rule in words, and the notes that a fit gives."""

import json
import re
from itertools import product

import numpy as np
import pandas as pd
import pytest

from fairens import InputError, LabelPostProcessor, Note, ScorePostProcessor, SmallSampleWarning

# Group a scores higher, and the model is right about everybody: 6 of 10 against 2 of 10.
SCORES = np.array([2, 3, 3, 4, 6, 6, 7, 8, 9, 10, 1, 1, 1, 2, 2, 3, 3, 4, 6, 8]).repeat(10)
TRUTH, GROUP = (SCORES > 5) * 1, np.repeat(["a", "b"], 100)


def test_words_and_counts_of_a_case_worked_by_hand(tmp_path):
    rule = ScorePostProcessor("demographic_parity", 0, threshold=5, no_harm=True, favourable=1)
    told = rule.fit(SCORES, TRUTH, sensitive_features=GROUP).explain()
    # Nobody may lose, so b rises from 20 to 60 people: half of its 80 negatives.
    assert told.people.loc["a"].tolist() == [100, 0, 0, 0, 0, 0, 0, 0, 0]
    assert told.people.loc["b"].tolist() == pytest.approx([100, 80, 40, 0, 0, 40, 0.8, -0.4, 0.4])
    text = " ".join(told.words)
    assert "Group 'a': 1 for a score above 5, or else 0." in text
    assert "Group 'b': 1 with a probability of 50% for a score up to 5; 1 above that." in text
    assert "Of 200 people, 80 get a randomized decision." in text
    assert "in group 'b', 40 gain the decision 1 and 0 lose it" in text
    assert "the net loss of accuracy is largest in 'b' (40.0%)." in text
    precision = told.rates[["precision_before", "precision_after"]]
    assert precision.to_numpy().ravel() == pytest.approx([1, 1, 1, 20 / 60])
    # No cut gives b 60 people, but 70 in each group can be had: 10 + 50 mistakes.
    assert told.without_chance["keeps_promise"].tolist() == [True, False, True]
    assert told.without_chance.loc["refitted", "accuracy"] == pytest.approx(0.7)
    rule.save(tmp_path / "rule.json")
    document = json.loads((tmp_path / "rule.json").read_text("utf-8"))
    assert document["version"] == 4 and document["words"] == told.words[:4]


def test_losses_are_ranked_by_share_and_a_wholly_randomized_group_is_named():
    # The budget is 20%. Of 1,000 in a, 100 lose their place; of 20 in b, all tied, 16 do.
    said = np.repeat([1, 0, 1], [300, 700, 20])
    groups = np.repeat(["a", "b"], [1000, 20])
    rule = LabelPostProcessor("demographic_parity", 0, budget=0.2)
    told = rule.fit(said, said, sensitive_features=groups).explain()
    assert told.people["net_loss"].to_dict() == pytest.approx({"b": 0.8, "a": 0.1})
    text = " ".join(told.words)
    assert "the decision 1 is largest in 'b' (80.0%), 'a' (10.0%)." in text
    assert "Every decision is randomized in group 'b'." in text


def test_an_unwelcome_decision_is_a_loss():
    rule = ScorePostProcessor("demographic_parity", 0, threshold=5, min_recall=1, favourable=0)
    people = rule.fit(SCORES, TRUTH, sensitive_features=GROUP).explain().people
    assert people.loc["b", ["gain", "lose"]].tolist() == pytest.approx([0, 40])


def test_the_rule_without_chance_is_the_best_pair_of_cuts(draw):
    scores, y, g = draw(1000)
    deciles = np.ceil(10 * scores)
    rule = ScorePostProcessor("demographic_parity", 0.05, threshold=5.5)
    table = rule.fit(deciles, y, sensitive_features=g).explain().without_chance
    decisions = [deciles > np.where(g == "a", *cuts) for cuts in product(range(11), repeat=2)]
    fair = [d for d in decisions if abs(d[g == "a"].mean() - d[g == "b"].mean()) <= 0.05]
    assert table.loc["refitted", "accuracy"] == pytest.approx(max((d == y).mean() for d in fair))


def test_counts_of_many_classes_agree_with_each_row(draw):
    scores, y, g = draw(600, classes=3)
    rule = ScorePostProcessor().fit(scores, y, sensitive_features=g)
    right = rule.predict_proba(scores, sensitive_features=g)[range(600), y]
    was_right = scores.argmax(axis=1) == y
    rows = pd.DataFrame({"gain": right * ~was_right, "lose": (1 - right) * was_right})
    assert np.allclose(rule.explain().people[["gain", "lose"]], rows.groupby(g).sum())


def test_a_rule_that_flags_nobody_is_refused_and_costs_are_a_way_out():
    rng = np.random.default_rng(0)
    g = rng.integers(2, size=4000)
    risk = rng.uniform(0, 0.06 + 0.08 * g)
    ill = (rng.random(4000) < risk) * 1
    message = rf"flags (almost )?nobody.*always answering 0 has {1 - ill.mean():.3f}.*costs"
    with pytest.raises(InputError, match=message):
        ScorePostProcessor("equalized_odds", 0.05).fit(risk, ill, sensitive_features=g)
    rule = ScorePostProcessor("equalized_odds", 0.05, costs={"fn": 19})
    assert rule.fit(risk, ill, sensitive_features=g).explain().rates["tpr_after"].min() > 0.3


def test_backward_scores_are_named(draw):
    scores, y, g = draw(900, groups=3)
    with pytest.warns(Note, match="backwards in group 'b':"):
        rule = ScorePostProcessor("equal_opportunity", 0.5)
        rule.fit(np.where(g == "b", 1 - scores, scores), y, sensitive_features=g)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"budget": 0.01}])
def test_a_sound_fit_gives_no_note(draw, options):
    scores, y, g = draw()
    ScorePostProcessor("demographic_parity", **options).fit(scores, y, sensitive_features=g)
    assert issubclass(SmallSampleWarning, Note)


def test_explaining_other_rows_needs_their_labels():
    rule = LabelPostProcessor().fit(TRUTH, TRUTH, sensitive_features=GROUP)
    with pytest.raises(InputError, match="y_true is missing"):
        rule.explain(TRUTH, sensitive_features=GROUP)


@pytest.mark.parametrize("options", [{}, {"confidence": 0.9}, {"chance": False}])
def test_a_reader_gets_the_rules_own_chances_from_its_words(draw, options):
    scores, y, g = draw(400, groups=3)
    rule = ScorePostProcessor("equalized_odds", 0.2, **options).fit(scores, y, sensitive_features=g)
    read = np.full(len(y), np.nan)
    for name, text in re.findall(r"(?m)^Group '(\w)': (.*)\.$", "\n".join(rule.explain().words)):
        text = re.sub(r"1 for a score above (\S+), or else 0", r"0 up to \1; 1 above that", text)
        for step in reversed(text.split("; ")):
            top, odds = re.search(r"up to (\S+)", step), re.search(r"([\d.]+)%", step)
            below = scores <= float(top[1] if top else "inf")
            read[(g == name) & below] = float(odds[1]) / 100 if odds else int(step[0])
    chances = rule.predict_proba(scores, sensitive_features=g)[:, 1]
    assert read == pytest.approx(chances, abs=6e-4)
