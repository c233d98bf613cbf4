"""The tables beyond the paper's, against scikit-learn, fairlearn and the summary."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from fairlearn.metrics import demographic_parity_ratio
from sklearn.metrics import precision_score, roc_auc_score

from fairens import audit
from fairens.measure.scores import auroc

pytestmark = pytest.mark.filterwarnings("ignore::fairens.errors.Note")


@pytest.mark.parametrize("classes", [2, 3])
def test_precision_and_auroc_agree_with_scikit_learn(simulate, classes):
    rows = simulate(classes=classes, weights=np.random.default_rng(0).lognormal(size=900))
    rows = replace(rows, probabilities=rows.probabilities.round(1))  # with ties
    report, ensemble = audit(rows, resamples=20), rows.ensemble()[0]
    decided = ensemble[:, 1] > 0.5 if classes == 2 else ensemble.argmax(axis=-1)
    for precision, area in zip(
        *(t.to_dict("records") for t in (report.precision, report.auroc)), strict=True
    ):
        c, own = area["class"], np.asarray(rows.attributes["group"] == area["group"])
        truth, weights = rows.labels[own] == c, {"sample_weight": rows.weights[own]}
        members = [roc_auc_score(truth, m[own, c], **weights) for m in rows.probabilities[0]]
        assert area["member"] == pytest.approx(np.mean(members))
        assert area["ensemble"] == pytest.approx(roc_auc_score(truth, ensemble[own, c], **weights))
        expected = precision_score(truth, decided[own] == c, **weights)
        assert precision["ensemble"] == pytest.approx(expected)


def test_new_intervals_match_a_row_by_row_bootstrap(simulate):
    rows, rng, draws = simulate(n=1500), np.random.default_rng(0), []
    score, first = rows.ensemble()[0, :, 1], np.asarray(rows.attributes["group"] == 0)
    for drawn in rng.integers(1500, size=(400, 1500)):
        own, other = drawn[first[drawn]], drawn[~first[drawn]]
        truth, flagged = rows.labels[own] == 1, score[own] > 0.5
        area = np.mean(score[own][truth, None] > score[own][~truth])
        draws.append([area, truth[flagged].mean(), flagged.mean() / (score[other] > 0.5).mean()])
    report = audit(rows)
    tables = [report.auroc, report.precision, report.ratios]
    widths = [table.eval("ensemble_high - ensemble_low")[0] for table in tables]
    critical = np.array([2.24, 2.24, 1.96])  # the first two hold for both groups at once
    np.testing.assert_allclose(widths, 2 * critical * np.std(draws, axis=0), rtol=0.12)


def test_the_least_ratio_is_fairlearns(simulate):
    rows = simulate(noise=(1, 1, 1))
    decided, groups = rows.ensemble()[0, :, 1] > 0.5, rows.attributes["group"]
    least = audit(rows, favourable=0).ratios.groupby("class")["ensemble"].min()
    for c, selected in ((1, decided), (0, ~decided)):
        theirs = demographic_parity_ratio(rows.labels, selected, sensitive_features=groups)
        assert least[c] == pytest.approx(theirs)


@pytest.mark.parametrize("combine", ["mean", "logit", "vote"])
def test_each_threshold_gives_what_an_audit_there_would(simulate, combine):
    weights = np.random.default_rng(0).lognormal(size=900)
    rows = simulate(runs=2, noise=(0.5, 1, 2), weights=weights, combine=combine, threshold=0.33)
    curves = audit(rows).threshold_curves
    assert curves.query("chosen")["threshold"].unique().tolist() == [0.33]
    for threshold in (0.2, 0.33, 0.8):
        here, summary = (
            curves.query("threshold == @threshold"),
            audit(rows, threshold=threshold).summary[1:],
        )
        assert here["advantaged"].tolist() == summary["advantaged"].tolist()
        np.testing.assert_allclose(here[["member", "ensemble"]], summary[["member", "ensemble"]])
        widths = [table.eval("high - low")[:2] for table in (here, summary)]
        np.testing.assert_allclose(*widths, rtol=0.2)


def test_an_odd_member_shows(simulate):
    rows = simulate(members=5, member_names=tuple("abcde"))
    rows.probabilities[0, 3] = rows.probabilities[0, 3, :, ::-1].copy()
    table = audit(rows).members.set_index("name")
    assert table["accuracy"].idxmin() == table["disagreement"].idxmax() == "d"
    decided = rows.probabilities[0, :, :, 1] > 0.5
    np.testing.assert_allclose(table["accuracy"], (decided == rows.labels).mean(axis=1))
    differs = decided != (rows.ensemble()[0, :, 1] > 0.5)
    np.testing.assert_allclose(table["disagreement"], differs.mean(axis=1))


def test_the_widest_gaps_are_the_ensembles_own(simulate):
    report = audit(simulate(noise=(0.5, 1, 2)))
    spans = report.rates.groupby("rate")["ensemble"].agg(np.ptp)[["pr", "tpr", "fpr"]]
    np.testing.assert_allclose(report.widest["ensemble"], spans)


@pytest.mark.parametrize("seed", range(12))
def test_auroc_is_exact_for_scores_that_tie_or_differ_in_their_last_bit(seed):
    rng = np.random.default_rng(seed)
    truth, weights = rng.random(500) < 0.4, rng.random(500)
    levels = rng.normal(size=[3, 50, 5000][seed % 3])
    scores = rng.choice(levels, 500) * (1 + rng.integers(3, size=500) * 2.0**-52)
    scores = scores.astype([np.float64, np.float32][seed % 2])
    wins = np.sign(scores[truth, None] - scores[~truth]) / 2 + 0.5
    expected = np.average(wins, weights=np.outer(weights[truth], weights[~truth]))
    assert auroc(scores, truth, weights) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("runs", "classes"), [(1, 2), (2, 3), (4, 2)])
def test_instability_is_the_mean_over_every_pair(simulate, runs, classes):
    weights = np.random.default_rng(0).random(900)
    rows = simulate(runs=runs, classes=classes, weights=weights)
    table = audit(rows, resamples=50).instability
    members = rows.probabilities.argmax(axis=-1)
    ensembles = rows.probabilities.mean(axis=1).argmax(axis=-1)
    pairs = {
        "members": [a != b for run in members for a, b in combinations(run, 2)],
        "ensembles": [a != b for a, b in combinations(ensembles, 2)] or [np.full(900, np.nan)],
    }
    for name, differ in pairs.items():
        groups = [weights * (rows.attributes["group"] == group) for group in (0, 1)]
        expected = [np.average(np.mean(differ, axis=0), weights=group) for group in groups]
        np.testing.assert_allclose(table[name], expected)
        is_within = table[name].between(table[f"{name}_low"], table[f"{name}_high"], "neither")
        assert is_within.all() or table[[name, f"{name}_low"]].isna().all(axis=None)


def test_instabilitys_intervals_cover_a_known_truth(build):
    def draw(rng, runs, n):
        """Members with noise of their own, in runs that each tilt all their scores."""
        tilts = 0.2 * rng.normal(size=(runs, 1, 1))
        return rng.normal(size=n) + tilts + rng.normal(size=(runs, 3, n))

    rng = np.random.default_rng(0)
    large = np.concatenate([draw(rng, 2, 100)[None] for _ in range(4000)])
    true = {
        "members": np.mean((large[:, :, 0] > 0) != (large[:, :, 1] > 0)),
        "ensembles": np.mean((large[:, 0].mean(1) > 0) != (large[:, 1].mean(1) > 0)),
    }
    samples = (build(draw(rng, 4, 400), [0, 1] * 200, [0, 0, 1, 1] * 100) for _ in range(60))
    tables = [audit(rows, threshold=0, resamples=50).instability for rows in samples]
    for name, value in true.items():
        covered = [(t[f"{name}_low"].le(value) & t[f"{name}_high"].ge(value)).all() for t in tables]
        assert np.mean(covered) >= 0.88
        assert np.mean([t[f"{name}_high"] - t[f"{name}_low"] for t in tables]) < 0.25


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("types", [["f8"], ["f4"], ["f4", "f8"]], ids=str)
def test_a_score_on_the_edge_of_a_bin_is_in_the_bin_below(classes, types):
    """Trees and neighbours give tenths. Their means are binned here in whole numbers."""
    rng = np.random.default_rng(0)
    truth, group = rng.integers(0, classes, 900), rng.integers(0, 2, 900)
    likely = 0.4 / classes + 0.6 * np.eye(classes)[truth]
    tenths = rng.multinomial(10, likely, (2, 900))
    scores = tenths / 10
    for kind in types:
        scores = scores.astype(kind)
    report = audit(scores, truth, sensitive_features=group, resamples=20)

    twentieths = tenths.sum(axis=0)
    judged = twentieths[:, 1] if classes == 2 else twentieths.max(axis=1)
    rows = np.bincount(np.maximum((judged + 1) // 2, 1))
    assert report.reliability.query("model == 'ensemble'")["n"].tolist() == rows[rows > 0].tolist()
