import numpy as np
import pytest
from sklearn.calibration import calibration_curve

import fairens


def test_errors_that_cancel_when_pooled_show_in_each_group(build):
    """Both members say 0.65. It comes true for 80 of one group's 100, and 50 of the other's."""
    labels = np.r_[np.arange(100) < 80, np.arange(100) < 50].astype(int)
    rows = build(np.full((1, 2, 200), 0.65), labels, np.repeat(["a", "b"], 100))
    report = fairens.audit(rows, as_is=True)
    assert report.calibration["ece"].tolist() == pytest.approx([0, 0])
    table = report.calibration_by_group
    assert np.allclose(table[["member", "ensemble", "change"]], [0.15, 0.15, 0])


@pytest.mark.parametrize("classes", [2, 4])
def test_it_agrees_with_scikit_learn_and_weights_count_as_copies(simulate, classes):
    weights = np.random.default_rng(0).integers(1, 4, 900)
    rows = simulate(runs=2, classes=classes, weights=weights)

    def error(p, group):
        at = np.repeat(np.arange(900), weights * (rows.groups("group")[0] == group))
        score, hit = p[at].max(axis=1), p[at].argmax(axis=1) == rows.labels[at]
        score, hit = (p[at, 1], rows.labels[at]) if classes == 2 else (score, hit)
        observed, predicted = calibration_curve(hit, score, n_bins=10)
        sizes = np.histogram(score, np.linspace(0, 1, 11))[0]
        return np.average(np.abs(observed - predicted), weights=sizes[sizes > 0])

    for row in fairens.audit(rows).calibration_by_group.itertuples():
        members = [error(p, row.group) for run in rows.probabilities for p in run]
        assert row.member == pytest.approx(np.mean(members))
        assert row.ensemble == pytest.approx(
            np.mean([error(p, row.group) for p in rows.ensemble()])
        )


def test_noise_is_the_error_that_calibrated_scores_show(build):
    rng = np.random.default_rng(0)
    scores, groups = rng.random(30_000), np.arange(30_000) % 100
    rows = build(scores[None, None], (rng.random(30_000) < scores).astype(int), groups)
    table = fairens.audit(rows).calibration_by_group
    assert table["noise"].mean() == pytest.approx(table["ensemble"].mean(), rel=0.08)


def test_votes_have_no_calibration(build):
    rows = build([[[0, 1, 1, 0] * 20]], [0, 1, 0, 1] * 20, list("aabb") * 20)
    with pytest.raises(fairens.InputError, match="needs scores"):
        _ = fairens.audit(rows).calibration_by_group
