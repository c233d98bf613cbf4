"""The recommendation, on populations whose true gaps are known."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import t

import fairens
from fairens import LabelPostProcessor, ScorePostProcessor, recommend

pytestmark = pytest.mark.filterwarnings("ignore::fairens.Note")


def people(n, shifts, seed=0, base=-0.5, shares=None):
    """A calibrated model's scores, the true classes and the groups."""
    rng = np.random.default_rng(seed)
    group = rng.choice(len(shifts), n, p=shares)
    scores = expit(rng.normal(base + np.array(shifts)[group], 1.5))
    return scores, rng.binomial(1, scores), group


def advise(rows, kind=ScorePostProcessor, given=None, **options):
    return recommend(kind(**options), *rows[:2], sensitive_features=rows[2], **given or {})


def truly(advice, *population, **how):
    scores, y, group = people(100_000, *population, seed=99, **how)
    return advice.rule.explain(scores, y, sensitive_features=group).summary


def test_the_interval_matches_one_worked_by_hand():
    group, decided = np.repeat([0, 1], 100), np.r_[np.arange(100) < 70, np.arange(100) < 40] * 1
    rows, options = (decided, decided, group), dict(criterion="demographic_parity")
    margin = t.ppf(0.975, 99) * np.sqrt((0.7 * 0.3 + 0.4 * 0.6) / 99 + 2 / 100**2)
    expected = pytest.approx((0.3, 0.3 - margin, 0.3 + margin))
    assert advise(rows, LabelPostProcessor, **options).gap == expected
    # Neither copies of a person, nor the unit of the weights, are evidence.
    given = dict(clusters=np.arange(200).repeat(5), sample_weight=np.full(1000, 7.0))
    copies = [column.repeat(5) for column in rows]
    assert advise(copies, LabelPostProcessor, given, **options).gap == expected


@pytest.mark.parametrize("seed", range(5))
def test_a_fair_model_keeps_its_decisions_even_with_a_small_group(seed):
    scores, _, group = rows = people(3000, [0, 0, 0], seed, shares=[0.6, 0.38, 0.02])
    advice = advise(rows)
    assert advice.outcome == "too few rows"
    assert advice.rows_needed > 3000
    assert (advice.rule.predict(scores, sensitive_features=group) == (scores > 0.5)).all()


def test_no_change_is_saved_and_watched_against_the_tolerance(tmp_path):
    advice = advise(people(30_000, [0, 0]))
    assert (advice.outcome, advice.rows_needed) == ("no change", None)
    advice.rule.save(tmp_path / "rule.json")
    rule, (scores, y, group) = fairens.load_rule(tmp_path / "rule.json"), people(5000, [0, 1], 1)
    table = fairens.check(rule, scores, y, sensitive_features=group).tests
    assert table.set_index("test").loc["tolerance", "verdict"] == "violated"


def test_a_rule_that_holds_does_so_in_the_population():
    advice = advise(people(40_000, [0, 1]))
    assert (advice.outcome, advice.rule.confidence) == ("holds", 0.95)
    assert truly(advice, [0, 1])["gap_after"] <= 0.05


def test_a_rule_that_only_narrows_claims_the_gap_that_it_can_show():
    advice = advise(people(1500, [0, 1.5]))
    assert (advice.outcome, advice.rule.confidence) == ("narrows", None)
    assert advice.rule.tolerance == pytest.approx(advice.after.high, abs=0.001)
    true = truly(advice, [0, 1.5])
    assert true["gap_after"] <= advice.rule.tolerance < true["gap_before"]


def test_the_held_out_rows_do_not_choose_the_rule():
    scores, y, group = people(4000, [0, 1.5])
    given, other = {"fit_rows": np.arange(4000) < 2000}, people(4000, [0, 1.5], seed=1)
    mixed = [np.r_[a[:2000], b[2000:]] for a, b in zip((scores, y, group), other, strict=True)]
    first, second = (advise(rows, given=given) for rows in [(scores, y, group), mixed])
    assert (first.held_out == ~given["fit_rows"]).all()
    chances = (
        each.rule.predict_proba(scores, sensitive_features=group) for each in (first, second)
    )
    np.testing.assert_allclose(*chances)


def test_a_threshold_implies_costs_so_a_rare_class_is_still_found():
    scores, y, group = rows = people(30_000, [0, 1], base=-5)
    advice = advise(rows, threshold=0.04)
    assert advice.rule.costs == {"fn": pytest.approx(24)}
    recall = advice.rule.predict_proba(scores, sensitive_features=group)[y == 1, 1].mean()
    assert recall > 0.75 * (scores[y == 1] > 0.04).mean()


def test_no_rule_is_given_that_would_flag_nobody():
    scores, y, group = people(30_000, [0, 1], base=-5)
    advice = advise((expit(np.log(scores) + 3.5), y, group))  # as from training with class weights
    assert (advice.outcome, advice.rule, advice.after) == ("no useful rule", None, None)
    assert "costs" in advice.reason


@pytest.mark.parametrize("seed", range(4))
def test_a_deterministic_rule_never_widens_the_gap_for_a_tiny_group(seed):
    shifts, shares = [0, 1, 0.5], [0.55, 0.44, 0.01]
    advice = advise(people(4000, shifts, seed, shares=shares), chance=False)
    if advice.rule is not None:
        true = truly(advice, shifts, shares=shares)
        assert true["gap_after"] <= true["gap_before"]
        assert true["randomised"] == 0


def test_a_group_that_lacks_a_class_is_named():
    scores, y, group = people(6000, [0, 1.5])
    group[np.flatnonzero(y == 0)[:40]] = 2
    advice = advise((scores, y, group))
    assert (advice.outcome, advice.gap.high) == ("no useful rule", 1)
    assert "Group 2 has no row" in advice.reason


def test_of_two_rules_as_good_the_deterministic_one_wins():
    advice = advise(people(6000, [0, 1]), criterion="demographic_parity")
    assert advice.outcome in ("holds", "narrows")
    assert advice.rule.explain().summary["randomised"] == 0


@pytest.mark.parametrize("option", [{"blind": True}, {"shrink": True}, {"confidence": 0.99}])
def test_the_kind_of_rule_is_the_users(option):
    advice = advise(people(10_000, [0, 0.8]), criterion="equal_opportunity", **option)
    if advice.rule is None:  # one threshold cannot serve both groups
        assert option == {"blind": True}
    else:
        assert option.items() <= advice.rule.get_params().items()


def test_a_fair_model_gets_one_threshold_that_meets_the_budget():
    scores, *_ = rows = people(30_000, [0, 0])
    advice = advise(rows, budget=0.2)
    decided = advice.rule.predict(scores)
    assert advice.outcome == "no change"
    assert decided[~advice.held_out].mean() == pytest.approx(0.2, abs=0.005)
    assert scores[decided == 1].min() > scores[decided == 0].max()


@pytest.mark.parametrize("options", [{}, {"criterion": "demographic_parity", "min_ratio": 0.8}])
def test_swapping_two_classes_keeps_the_outcome_and_nearly_every_decision(options):
    scores, y, group = people(6000, [0, 1.2])
    first = advise((scores, y, group), threshold=0.4, favourable=1, **options)
    second = advise((1 - scores, 1 - y, group), threshold=0.6, favourable=0, **options)
    assert first.outcome == second.outcome
    assert first.gap == pytest.approx(second.gap)
    one = first.rule.predict_proba(scores, sensitive_features=group)[:, 1]
    other = second.rule.predict_proba(1 - scores, sensitive_features=group)[:, 0]
    # Candidate thresholds are counted off from the lowest score, so they move a little.
    assert np.abs(one - other).mean() < 0.01


def test_renaming_many_classes_changes_nothing():
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=6000)
    scores = softmax(rng.normal(np.outer(group, [0, 1.5, 0]), 1.7), axis=1)
    y, said = rng.multinomial(1, scores).argmax(axis=1), scores.argmax(axis=1)
    first, second = (
        advise((names[said], names[y], group), LabelPostProcessor)
        for names in (np.arange(3), np.array(list("cab")))
    )
    assert first.outcome == second.outcome in ("holds", "narrows")
    assert first.after == pytest.approx(second.after, abs=1e-4)


def test_a_row_of_no_weight_keeps_its_place_and_a_bad_mask_is_refused():
    rows, weights = people(1000, [0, 0]), np.arange(1000) % 4
    held_out = advise(rows, given={"sample_weight": weights}).held_out
    assert len(held_out) == 1000
    assert not held_out[weights == 0].any()
    for mask in (np.arange(500), np.ones(1000, bool)):
        with pytest.raises(fairens.InputError, match="rows"):
            advise(rows, given={"fit_rows": mask})


def test_a_tiny_group_that_blocks_every_rule_is_named_and_can_be_merged():
    scores, y, group = people(8000, [0, 1.5])
    group[np.flatnonzero(y == 1)[:2]] = group[np.flatnonzero(y == 0)[:2]] = 2
    blocked = advise((scores, y, group))
    assert blocked.rule is None and "recoding the small groups (2)" in blocked.reason
    rest = advise((scores, y, group % 2))
    assert rest.after.value < rest.gap.value / 2
