"""The audit's tables, against plain loops, SciPy, statsmodels and simulations with known truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests

from fairens import InputError, audit, group_rates
from fairens.wording import verdict

pytestmark = pytest.mark.filterwarnings("ignore::fairens.errors.Note")


def simulate(seed, n=600, runs=1, members=5, noise=(1.0, 1.0)):
    """Members that see the truth through shared noise, and through their own, set by group."""
    rng = np.random.default_rng(seed)
    g, y = rng.integers(len(noise), size=n), rng.integers(2, size=n)
    own = np.array(noise)[g] * rng.normal(size=(runs, members, n))
    return expit(2 * y - 1 + rng.normal(size=n) + own), y, g


def summary(scores, y, g, **options):
    options = {"resamples": 200} | options
    return audit(scores, y, sensitive_features=g, **options).summary.set_index("metric")


def tpr_gap(decided, y, g):
    return decided[..., (y == 1) & (g == 1)].mean(-1) - decided[..., (y == 1) & (g == 0)].mean(-1)


def test_a_case_worked_by_hand():
    # Each member misses a different positive of group a, and the same positive of group b.
    scores = [
        [0.3, 0.8, 0.8, 0.2, 0.3, 0.8, 0.8, 0.2],
        [0.8, 0.3, 0.8, 0.2, 0.3, 0.8, 0.8, 0.2],
        [0.8, 0.8, 0.3, 0.2, 0.3, 0.8, 0.8, 0.2],
    ]
    table = summary(scores, [1, 1, 1, 0] * 2, list("aaaabbbb"))
    np.testing.assert_allclose(table["member"], [6 / 8, 0, 0, 0], atol=1e-12)
    np.testing.assert_allclose(table["ensemble"], [7 / 8, 1 / 4, 1 / 3, 1 / 6])
    assert not table["significant"].any()


def test_gaps_are_oriented_once_and_not_taken_absolutely():
    scores, y, g = simulate(0, runs=4)
    gaps = tpr_gap(scores > 0.5, y, g)
    assert gaps.min() < 0 < gaps.max()
    row = summary(scores, y, g).loc["eod"]
    assert row["member"] == pytest.approx(abs(gaps.mean()))
    assert row["advantaged"] == int(gaps.mean() > 0)


def test_the_tests_agree_with_scipy_and_statsmodels():
    scores, y, g = simulate(1, runs=5, noise=(0.3, 2))
    changes = tpr_gap(scores.mean(1) > 0.5, y, g) - tpr_gap(scores > 0.5, y, g).mean(1)
    table = summary(scores, y, g)
    assert table.loc["eod", "p_seeds"] == pytest.approx(stats.ttest_1samp(changes, 0).pvalue)
    gaps = table.drop("accuracy")
    np.testing.assert_allclose(gaps["p_adjusted"], multipletests(gaps["p_value"], method="holm")[1])


def test_the_interval_matches_a_row_by_row_bootstrap():
    scores, y, g = simulate(2, n=1500, noise=(0.5, 1.5))
    rng, draws = np.random.default_rng(0), []
    ensemble, members = scores.mean(1) > 0.5, scores > 0.5
    for _ in range(1500):
        rows = rng.integers(len(y), size=len(y))
        gaps = [tpr_gap(d[..., rows], y[rows], g[rows]) for d in (ensemble, members)]
        draws.append(gaps[0] - gaps[1].mean())
    row = summary(scores, y, g, resamples=1500).loc["eod"]
    assert row["high"] - row["low"] == pytest.approx(2 * 1.96 * np.std(draws), rel=0.08)


def test_six_equal_groups_are_rarely_flagged():
    tables = [summary(*simulate(seed, n=1200, noise=[1] * 6)) for seed in range(60)]
    gaps = pd.concat(tables).drop("accuracy")
    allowed = stats.binom.ppf(0.99, 60, 0.05)
    assert (gaps["p_value"] < 0.05).groupby("metric").sum().max() <= allowed
    assert sum(table["significant"].iloc[1:].any() for table in tables) <= allowed


def test_a_real_disparity_is_found_and_put_in_words():
    scores, y, g = simulate(3, n=6000, noise=(0.1, 2))
    report = audit(scores, y, sensitive_features=np.array(["calm", "noisy"])[g])
    assert report.summary.set_index("metric").loc["eod", "significant"]
    headline, details = verdict(report, report.tasks[0])
    assert "rate for “1” is higher in “calm” than in “noisy” (EOD)" in headline
    assert "widened" not in headline
    assert details[1].index("for “noisy”") < details[1].index("for “calm”")


def test_two_rows_give_a_wide_interval():
    decided = np.r_[1, 0, [1, 0] * 50]
    y, g = np.r_[1, 0, [1] * 50, [0] * 50], ["few"] * 2 + ["many"] * 100
    report = audit(decided, y, sensitive_features=g)
    row = report.summary.set_index("metric").loc["spd"]
    assert row["ensemble"] == 0
    assert row["ensemble_low"] < -0.5 and row["ensemble_high"] > 0.5
    assert report.groups.query("too_small")["group"].unique().tolist() == ["few"]


@settings(max_examples=8)
@given(st.integers(0, 999))
def test_the_order_of_rows_and_members_does_not_matter(seed):
    scores, y, g = simulate(seed, n=200, noise=(1, 1, 2))
    rng = np.random.default_rng(seed)
    rows, members = rng.permutation(200), rng.permutation(5)
    first = audit(scores, y, sensitive_features=g, resamples=50)
    shuffled = audit(scores[:, members][..., rows], y[rows], sensitive_features=g[rows])
    pd.testing.assert_frame_equal(first.curves, shuffled.curves)
    reordered = audit(scores[..., rows], y[rows], sensitive_features=g[rows], resamples=50)
    pd.testing.assert_frame_equal(first.summary, reordered.summary)


def test_curves_run_from_the_average_member_to_the_ensemble():
    scores, y, g = simulate(4, runs=2, members=25)
    report = audit(scores, y, sensitive_features=g, resamples=20)
    ends = report.curves.pivot_table("mean", "metric", "size", sort=False)[[1, 25]]
    np.testing.assert_allclose(ends, report.summary[["member", "ensemble"]], atol=1e-12)


def test_diversity_follows_its_definition_and_reports_clipping():
    scores, y, g = simulate(5)
    truth = np.where(y, scores[0], 1 - scores[0])
    rows = np.log(truth.mean(0)) - np.log(truth).mean(0)
    table = audit(scores, y, sensitive_features=g).diversity
    np.testing.assert_allclose(table["mean"], pd.Series(rows).groupby([g, y]).mean())
    scores[0, 0, y.argmax()] = 0
    table = audit(scores, y, sensitive_features=g).diversity
    assert table["clipped"].sum() == 1
    assert np.isfinite(table["mean"]).all()


def test_calibration_error_worked_by_hand():
    scores = [0.15] * 4 + [0.95] * 6  # these come true 1 time in 4, and 3 times in 6
    report = audit(scores, [1, 0, 0, 0, 1, 1, 1, 0, 0, 0], sensitive_features=list("ab") * 5)
    np.testing.assert_allclose(report.calibration["ece"], 0.4 * 0.10 + 0.6 * 0.45)


def test_averaging_keeps_the_calibration_error_of_scores_that_are_too_low_in_every_bin():
    scores = [[0.15] * 4 + [0.55] * 4, [0.35] * 4 + [0.75] * 4]  # their mean is 0.45
    report = audit(scores, [1, 1, 0, 0, 1, 1, 1, 1], sensitive_features=list("ab") * 4)
    ece = report.calibration.set_index("model")["ece"]
    np.testing.assert_allclose(ece[["member", "ensemble"]], 0.75 - 0.45)


def test_auroc_agrees_with_scikit_learn():
    scores, y, g = simulate(6, members=3)
    scores = scores.round(1)  # with ties
    predictions = audit(scores, y, sensitive_features=g).tasks[0].predictions
    report = audit(replace(predictions, performance="auroc"))
    row = report.summary.iloc[0]
    assert row["member"] == pytest.approx(np.mean([roc_auc_score(y, s) for s in scores[0]]))
    assert row["ensemble"] == pytest.approx(roc_auc_score(y, scores[0].mean(0)))
    assert 0 < row["low"] < row["change"] < row["high"]
    assert report.curves.query("metric == 'auroc'")["mean"].iloc[-1] == pytest.approx(
        row["ensemble"]
    )


def test_multiclass_rates_agree_with_group_rates():
    rng = np.random.default_rng(7)
    scores, y, g = rng.dirichlet([1] * 3, (4, 300)), rng.integers(3, size=300), np.arange(300) % 2
    report = audit(scores, y, sensitive_features=g, resamples=50)
    expected = group_rates(y, scores.mean(0).argmax(-1), sensitive_features=g)
    np.testing.assert_allclose(report.rates.query("rate == 'tpr'")["ensemble"], expected["tpr"])


def test_every_form_of_input_gives_the_same_table():
    import torch

    [scores], y, g = simulate(8)
    expected = summary(scores, y, g)
    frame = pd.DataFrame(scores.T).add_prefix("model_").assign(target=y, group=g)
    both = np.stack([1 - scores, scores], axis=-1)
    for found in (
        summary(scores.T, y, g),
        summary(list(scores), y.tolist(), {"group": g}),
        summary(both, y, g),
        summary(both.swapaxes(0, 1), y, g),
        summary(torch.tensor(scores, requires_grad=True), torch.tensor(y), torch.tensor(g)),
        summary(logit(scores), y, g, logits=True),
        summary(frame, "target", "group", members="model_*"),
        summary(frame, "target", ["group"]),
    ):
        pd.testing.assert_frame_equal(found, expected)
    worded = summary(scores, np.where(y, "high", "low"), g, pos_label="high")
    pd.testing.assert_frame_equal(worded.drop(columns="class"), expected.drop(columns="class"))


def test_fitted_models_are_asked_for_their_scores():
    [x], y, g = simulate(9)
    models = [LogisticRegression().fit(x.T[part::3], y[part::3]) for part in range(3)]
    scores = [model.predict_proba(x.T)[:, 1] for model in models]
    pd.testing.assert_frame_equal(summary(models, y, g, X=x.T), summary(scores, y, g))


def test_hard_votes_leave_out_what_needs_scores():
    [scores], y, g = simulate(10)
    votes = np.where(scores > 0.5, "yes", "no")
    report = audit(votes, np.where(y, "yes", "no"), sensitive_features=g, resamples=20)
    majority = (scores > 0.5).sum(0) >= 3
    assert report.summary["ensemble"].iloc[0] == pytest.approx(np.mean(majority == y))
    assert "diversity" not in report.tables()
    with pytest.raises(InputError, match="hard votes"):
        _ = report.calibration


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s: np.where(np.arange(600) == 7, np.nan, s), "NaN.* row 7"),
        (lambda s: 100 * s, "row 0.*percentages"),
        (logit, "logits"),
        (lambda s: s[..., 1:], "shape"),
        (lambda s: np.stack([s, s], axis=-1), "add up to 1"),
        (lambda s: [s[0, 0], s[0, 1, 1:]], "same shape"),
        (lambda s: [pd.Series(s[0, 0]), pd.Series(s[0, 1])[::-1]], "different pandas index"),
    ],
)
def test_bad_scores_name_their_cause(spoil, message):
    scores, y, g = simulate(11)
    with pytest.raises(InputError, match=message):
        audit(spoil(scores), y, sensitive_features=g)


def test_a_numeric_attribute_asks_for_ranges():
    scores, y, _ = simulate(12)
    with pytest.raises(InputError, match="70 groups"):
        audit(scores, y, sensitive_features=np.arange(600) % 70)


def test_the_reference_ensemble(shared):
    table = pd.read_csv(shared / "reference" / "fairface_age_members.csv")
    report = audit(table, "aged_30_plus", sensitive_features="gender", members="member_*")
    np.testing.assert_allclose(report.summary["change"], [0.018, 0.020, 0.011, 0.016], atol=6e-4)
    assert report.diversity.eval("n * mean").sum() == pytest.approx(332, abs=0.5)
