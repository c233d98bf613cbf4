"""The chores of notebook 04, against the slow and obvious way of doing each."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from fairens import InputError, Note, Predictions, ScorePostProcessor, fairness_gaps
from fairens.experiments import mitigation, weighting
from fairens.measure.curves import threshold_sweep
from fairens.measure.scores import temperature_scaled
from fairens.measure.task import Task

N = 6000


@pytest.fixture(scope="module")
def study():
    """Simulated members whose logits are about three times too large."""
    rng = np.random.default_rng(0)
    g = rng.integers(2, size=N)
    logits = rng.normal(g - 0.5, 1.5)
    scores = expit(3 * (logits + 0.2 * rng.normal(size=(2, 3, N))))
    return Predictions(
        np.stack([1 - scores, scores], axis=-1),
        (rng.random(N) < expit(logits)).astype(int),
        ("no", "yes"),
        pd.DataFrame({"side": pd.Categorical.from_codes(g, ["west", "east"])}),  # not sorted
        pd.Categorical(np.repeat(["validation", "fairness", "test"], N // 3)),
    )


def test_temperature_scaling_recovers_the_factor_and_keeps_decisions(study):
    before, after = study.probabilities, temperature_scaled(study).probabilities
    factor = np.log(before[..., 1] / before[..., 0]) / np.log(after[..., 1] / after[..., 0])
    np.testing.assert_allclose(factor, 3, rtol=0.12)


def test_the_threshold_sweep_counts_scores_above_the_threshold(study):
    task = Task(study.only("validation"), "side")
    scores = task.predictions.ensemble().round(2)
    sweep = threshold_sweep(task, {"ensemble": scores}).set_index(["group", "threshold"])
    right = (scores[..., 1] > 0.3) == task.predictions.labels
    assert sweep.loc[("east", 0.3), "mean"] == pytest.approx(right[:, task.groups == 1].mean())


@pytest.mark.parametrize("combine", ["mean", "logit", "vote"])
def test_weighted_confusions_match_a_plain_weighted_average(study, combine):
    task = Task(replace(study, threshold=0.2, combine=combine).only("test"), "side")
    weights = np.random.default_rng(1).dirichlet([1] * 3, 20)
    scores = task.predictions.probabilities[1, :, :, 1]
    decisions = {
        "mean": weights @ scores > 0.2,
        "logit": expit(weights @ logit(scores)) > 0.2,
        "vote": weights @ (scores > 0.2) > 0.5,
    }[combine]
    found = weighting.weighted_confusions(task, 1, weights)
    np.testing.assert_array_equal(found, task.confusion(decisions.astype(int)))


def test_a_tied_weighted_vote_counts_half(study):
    two = replace(study, probabilities=study.probabilities[:, :2], combine="vote").only("test")
    [found] = weighting.weighted_confusions(Task(two, "side"), 0, np.array([[0.5, 0.5]]))
    votes = two.probabilities[0, :, :, 1] > 0.5
    assert (votes[0] != votes[1]).any()
    assert found[..., 1].sum() == votes.sum() / 2


def tables(target):
    one_run = replace(target, probabilities=target.probabilities[:1])
    weights = np.random.default_rng(0).dirichlet([1] * 3, 20)
    found = [mitigation.repair_table([one_run], 0.05), weighting.table([one_run], weights)]
    return pd.concat(found)[["performance", "gap"]].to_numpy()


def test_a_weight_counts_as_so_many_copies_of_its_row(study):
    copies = np.random.default_rng(3).integers(1, 4, N)
    repeated = study.take(np.repeat(np.arange(N), copies))
    np.testing.assert_allclose(tables(replace(study, weights=copies)), tables(repeated), atol=1e-6)
    assert np.abs(tables(repeated) - tables(study)).max() > 1e-3


def test_the_unrepaired_rows_are_at_the_users_threshold(study):
    table = mitigation.repair_table([replace(study, threshold=0.1)], 0.05)
    before = table.query("metric == 'spd' and rule == 'none'").set_index("model")["performance"]
    test = study.only("test")
    scores = test.probabilities[..., 1]
    assert before["member"] == pytest.approx(((scores > 0.1) == test.labels).mean())
    assert before["ensemble"] == pytest.approx(((scores.mean(1) > 0.1) == test.labels).mean())


def test_rescaling_deciles_changes_no_decision_even_on_the_threshold(study):
    deciles = np.ceil(10 * study.probabilities[..., 1])
    given = replace(study, probabilities=np.stack([1 - deciles, deciles], axis=-1), threshold=4)
    with pytest.warns(Note, match="from 1 to 10 are rescaled"):
        rescaled = mitigation.ready(given)
    assert rescaled.has_probabilities and (deciles.sum(axis=1) == 12).any()
    assert np.array_equal(rescaled.member_decisions()[..., 1], deciles > 4)
    assert np.array_equal(rescaled.ensemble_decisions()[..., 1], deciles.sum(axis=1) > 12)


def test_no_person_is_both_fitted_on_and_tested_on(study):
    people = np.arange(N) // 3
    found = mitigation.ready(replace(study, split=pd.Categorical(["test"] * N), clusters=people))
    assert set(found.split) == {"validation", "fairness", "test"}
    assert (pd.Series(found.split).groupby(people).nunique() == 1).all()


def test_a_group_without_both_classes_is_left_out_and_named(study):
    side = study.attributes["side"].cat.add_categories("isle")
    side[np.flatnonzero(study.labels == 0)[::500]] = "isle"
    with pytest.warns(Note, match=f"'isle' has too few .* {(side == 'isle').sum()} rows are left"):
        found = mitigation.ready(replace(study, attributes=side.to_frame()))
    assert found.groups("side")[1] == ["west", "east"]


def test_of_many_classes_any_can_be_set_against_the_rest(study):
    thirds = np.random.default_rng(0).dirichlet([1, 1, 1], study.probabilities.shape[:3])
    labels = np.array([0, 1, 1, 2])[np.arange(N) % 4]
    three = replace(study, probabilities=thirds, labels=labels, classes=("low", "mid", "high"))
    with pytest.warns(Note, match="against the rest"):
        usual, chosen = mitigation.ready(three), mitigation.ready(three, against_rest="high")
    assert (usual.classes[1], chosen.classes[1]) == ("mid", "high")
    assert np.array_equal(chosen.labels, labels == 2)
    assert np.allclose(chosen.probabilities[..., 1], thirds[..., 2])
    with pytest.raises(InputError, match="Did you mean 'high'"):
        mitigation.ready(three, against_rest="hihg")


def test_a_doubt_about_many_rules_is_given_once(study):
    rare = replace(study, labels=(np.arange(N) % 50 == 0).astype(int))
    with pytest.warns(Note) as heard:
        mitigation.repair_table([rare], 0.05)
    said = [str(each.message) for each in heard if "flags nobody" in str(each.message)]
    assert len(said) == 1 and "more notes like this" in said[0]


def test_predictions_without_true_classes_are_refused(study):
    with pytest.raises(InputError, match="fitted to the true classes"):
        mitigation.ready(replace(study, has_labels=False))


def test_chosen_weights_never_widen_the_validation_gap(study):
    weights = np.random.default_rng(2).dirichlet([1] * 3, 200)
    table = weighting.table([study], weights)
    gaps = table.pivot(index="metric", columns="weights", values="validation_gap")
    assert (gaps["best draw"] < gaps["equal"]).all()
    assert (gaps["Eq. 17"] <= gaps["equal"]).all()


def test_each_member_is_repaired_by_its_own_rule(study):
    table = mitigation.repair_table([study], 0.05).set_index(["metric", "model", "rule"])
    validation, test = study.only("validation"), study.only("test")
    east, gaps = test.attributes["side"] == "east", []
    for member in np.ndindex(2, 3):
        rule = ScorePostProcessor("demographic_parity", 0.05).fit(
            validation.probabilities[member],
            validation.labels,
            sensitive_features=validation.attributes,
        )
        chance = rule.predict_proba(test.probabilities[member], sensitive_features=test.attributes)
        gaps.append(chance[east, 1].mean() - chance[~east, 1].mean())
    assert table.loc[("spd", "member", "tolerance"), "gap"] == pytest.approx(np.mean(gaps))
    before = [
        fairness_gaps(test.labels, run[:, 1] > 0.5, sensitive_features=test.attributes)["eod"]
        for run in test.ensemble()
    ]
    assert table.loc[("eod", "ensemble", "none"), "gap"] == pytest.approx(np.mean(before))
