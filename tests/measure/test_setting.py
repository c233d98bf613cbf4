"""The user's own threshold, way of combining, weights and clusters, in every table."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate
from pandas.testing import assert_frame_equal
from scipy.special import expit, logit

from fairens import InputError, Note, audit, fairness_gaps, group_rates

pytestmark = pytest.mark.filterwarnings("ignore::fairens.errors.Note")
ESTIMATES = ["member", "ensemble", "change", "mean", "ece", "base_rate", "gain", "forecast"]
ESTIMATES += ["observed", "selected", "disagreement", "accuracy", "spd", "eod", "aod"]


def same_estimates(first, second):
    for name, table in first.tables().items():
        columns = table.select_dtypes("number").columns.intersection(ESTIMATES)
        columns = ["rate", "ratio"] if name == "adverse_impact" else columns  # it counts rows too
        np.testing.assert_allclose(
            table[columns], getattr(second, name)[columns], atol=1e-9, err_msg=name
        )


@pytest.mark.parametrize("combine", ["mean", "logit", "vote"])
def test_the_ensemble_decides_as_it_is_told_to(simulate, combine):
    rows = simulate()
    scores, groups = rows.probabilities[0, :, :, 1], rows.attributes["group"]

    def positive(members):
        votes = (members > 0.3).mean(axis=0)
        return {
            "mean": members.mean(axis=0) > 0.3,
            "logit": expit(logit(members).mean(axis=0)) > 0.3,
            "vote": (votes > 0.5) + (votes == 0.5) / 2,
        }[combine]

    report = audit(rows, threshold=0.3, combine=combine, resamples=20)
    expected = pd.Series(positive(scores)).groupby(groups, observed=True).mean()
    np.testing.assert_allclose(report.rates.query("rate == 'pr'")["ensemble"], expected)
    # Of four members, the subsets of three are the four ways to leave one out.
    threes = np.mean([positive(np.delete(scores, m, axis=0)) for m in range(4)], axis=0)
    curve = report.rate_curves.query("rate == 'pr' and size == 3")["mean"]
    np.testing.assert_allclose(curve, pd.Series(threes).groupby(groups, observed=True).mean())


def test_the_scale_of_the_scores_does_not_matter(simulate, build):
    rows = simulate(threshold=0.3)
    points = 300 + 500 * rows.probabilities[..., 1]
    report = audit(build(points, rows.labels, rows.attributes["group"]), threshold=450)
    for name in ("summary", "rates", "curves", "ratios", "precision", "members", "forecast"):
        assert_frame_equal(getattr(report, name), getattr(audit(rows), name))
    assert {"auroc", "threshold_curves"} <= set(report.available)
    with pytest.raises(InputError, match="from 0 to 1"):
        _ = report.calibration
    with pytest.raises(InputError, match="needs probabilities"):
        audit(report.tasks[0].predictions, combine="logit")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_score_on_the_threshold_is_not_above_it(build, dtype):
    scores = np.tile(np.array([0.1, 0.3, 0.1, 0.1], dtype), (1, 3, 1))
    summary = audit(build(scores, [0, 1, 0, 1], list("aabb")), threshold=0.1).summary
    assert summary["member"].tolist() == summary["ensemble"].tolist() == [0.75, 0.5, 1, 0.5]


@pytest.mark.parametrize("classes", [2, 3])
def test_tied_votes_favour_no_class(simulate, classes):
    rows = simulate(classes=classes)
    hard = replace(rows, probabilities=np.eye(classes)[rows.probabilities.argmax(axis=-1)])
    votes = np.sort(hard.probabilities[0].sum(axis=0))
    with pytest.warns(Note, match=f"tie on {(votes[:, -1] == votes[:, -2]).sum()} of 900 rows"):
        report = audit(hard, resamples=50)
    assert_frame_equal(report.summary, audit(rows, combine="vote", resamples=50).summary)
    turned = replace(
        hard, probabilities=hard.probabilities[..., ::-1], labels=classes - 1 - hard.labels
    )
    other = audit(turned, resamples=50)
    np.testing.assert_allclose(report.summary["change"][:2], other.summary["change"][:2])
    # Two voters who split their ties do just as well as one.
    curve = report.curves.query("metric == 'accuracy'")["mean"].to_numpy()
    assert curve[1] == pytest.approx(curve[0])


@pytest.mark.parametrize("classes", [2, 3])
def test_a_weight_counts_as_so_many_rows(simulate, classes):
    rows = simulate(runs=2, members=2 * classes - 2, classes=classes, combine="vote")
    rows = replace(rows, probabilities=rows.probabilities[:, :4].round(2))
    weights = np.random.default_rng(0).integers(1, 4, size=900)
    repeated = rows.take(np.repeat(np.arange(900), weights))
    same_estimates(audit(rows, sample_weight=weights, resamples=20), audit(repeated, resamples=20))


def test_the_unit_of_the_weights_does_not_matter(simulate):
    rows, weights = simulate(), np.random.default_rng(0).lognormal(size=900)
    first, second = (audit(rows, sample_weight=weights * unit).summary for unit in (1, 1000))
    assert_frame_equal(first, second)


def test_weighted_rates_agree_with_fairlearn():
    rng = np.random.default_rng(0)
    (y, decided, g), weights = rng.integers(2, size=(3, 200)), rng.random(200)
    theirs = MetricFrame(
        metrics=false_positive_rate, y_true=y, y_pred=decided, sensitive_features=g,
        sample_params={"sample_weight": weights},
    )  # fmt: skip
    ours = group_rates(y, decided, sensitive_features=g, sample_weight=weights)
    np.testing.assert_allclose(ours["fpr"], theirs.by_group)
    assert ours["n"].sum() == 200
    gaps = fairness_gaps(y, decided, sensitive_features=g, sample_weight=weights)
    assert gaps["spd"] == pytest.approx(np.ptp(ours["pr"]))


def test_five_copies_of_each_person_give_the_intervals_of_one(simulate):
    rows = simulate(n=300, runs=2)
    person = np.random.default_rng(0).permutation(np.repeat(np.arange(300), 5))
    one, five = audit(rows), audit(rows.take(person), clusters=[f"id {p}" for p in person])
    for name in ("summary", "rates", "widest", "ratios", "precision"):
        assert_frame_equal(getattr(five, name), getattr(one, name), rtol=1e-4)


def test_tuning_rows_keep_clusters_whole(simulate):
    rows = simulate(clusters=np.arange(900) % 200).with_tuning_rows(fairness=True)
    splits = pd.Series(rows.split).groupby(rows.clusters)
    assert (splits.nunique() == 1).all()
    assert splits.first().value_counts().to_dict() == {
        "test": 100,
        "fairness": 50,
        "validation": 50,
    }


def test_decisions_without_labels(build):
    hired = np.r_[[1] * 60, [0] * 40, [1] * 30, [0] * 70]
    rows = build([[hired]], [0] * 200, ["m"] * 100 + ["f"] * 100, has_labels=False)
    with warnings.catch_warnings(action="error"):
        tables = audit(rows).tables()
    assert tables["summary"][["metric", "ensemble"]].to_numpy().tolist() == [["spd", 0.3]]
    assert tables["rates"][["rate", "ensemble"]].to_numpy().tolist() == [["pr", 0.3], ["pr", 0.6]]
    assert tables["ratios"]["ensemble"].item() == pytest.approx(0.5)
    assert tables["groups"]["base_rate"].isna().all()
    assert not tables["groups"]["too_small"].any()
    assert not {"precision", "auroc", "calibration"} & set(tables)


def test_missing_groups_in_ready_predictions(simulate):
    rows = simulate(noise=(1, 1, 1))
    with pytest.raises(InputError, match="drop_missing"):
        audit(rows, missing=2)
    with pytest.warns(Note, match="Left out"):
        dropped = audit(rows, missing=["2"], drop_missing=True)
    assert_frame_equal(dropped.summary, audit(rows.take(rows.attributes["group"] != 2)).summary)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": "0.3"}, "must be a number"),
        ({"combine": "median"}, "median"),
        ({"sample_weight": np.arange(900) - 1}, "row 0 has -1"),
        ({"sample_weight": np.zeros(900)}, "weight above 0"),
        ({"sample_weight": [1, 2]}, "900 rows"),
        ({"clusters": [None] * 900}, "Row 0 has no cluster"),
        ({"clusters": ["one"] * 900}, "same cluster"),
        ({"favourable": "yes"}, "favourable"),
    ],
)
def test_a_bad_option_names_its_cause(simulate, options, message):
    with pytest.raises(InputError, match=message):
        audit(simulate(), **options)


def test_no_option_is_silently_ignored(simulate):
    rows = simulate(members=3)
    with pytest.raises(InputError, match="needs two classes"):
        audit(simulate(classes=3), threshold=0.3)
    with pytest.raises(InputError, match="leave out 'logits'"):
        audit(rows, logits=True)
    assert audit(replace(rows, threshold=0.2)).tasks[0].predictions.threshold == 0.2
    assert audit(replace(rows, threshold=0.2), threshold=0.5).summary.equals(audit(rows).summary)


def test_a_threshold_on_hard_votes_is_refused_with_advice_that_works():
    rng = np.random.default_rng(0)
    truth, group = rng.integers(0, 2, (2, 400))
    votes = (rng.random((5, 400)) < 0.2 + 0.5 * truth).astype(int)
    given = dict(sensitive_features=group, threshold=0.3, resamples=20)
    with pytest.raises(InputError, match=r"hard votes.*members' mean"):
        audit(votes, truth, **given)
    summary = audit(votes.mean(axis=0)[None], truth, **given).summary
    assert summary["ensemble"][0] == pytest.approx(np.mean((votes.sum(axis=0) >= 2) == truth))
