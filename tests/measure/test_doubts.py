"""What an audit says when its numbers could mislead, and what it refuses."""

import warnings

import numpy as np
import pytest

from fairens import InputError, Note, audit


def test_an_ordinary_ensemble_raises_no_doubt(simulate):
    with warnings.catch_warnings(action="error"):
        assert audit(simulate(runs=2), resamples=20).tables()


@pytest.mark.parametrize(("threshold", "who"), [(1, "Nobody"), (0, "Everybody")])
def test_a_threshold_that_divides_nobody(simulate, threshold, who):
    with pytest.raises(InputError, match=f"{who} is predicted"):
        audit(simulate(), threshold=threshold, resamples=20)
    report = audit(simulate(), threshold=threshold, resamples=20, as_is=True)
    assert (report.summary["ensemble"][1:] == 0).all()
    assert report.threshold_curves["ensemble"].max() > 0.05


def test_a_screening_model_cut_at_one_half(simulate, build):
    rows = simulate()
    low = build(rows.probabilities[..., 1] * 0.55, rows.labels, rows.attributes["group"])
    with pytest.warns(Note, match="Only .* predicted positive"):
        audit(low)


def test_ten_odd_rows_neither_decide_nor_drown_a_gap(simulate, build):
    rows = simulate(n=6000, noise=(0.1, 2))
    groups = np.where(np.arange(6000) < 10, "?", rows.attributes["group"].astype(str))
    scores = np.where(groups == "?", 0, rows.probabilities[..., 1])
    with pytest.warns(Note, match=r"left out of the gaps that need that rate: '\?'"):
        report = audit(build(scores, rows.labels, groups))
    clean = audit(rows.take(np.arange(10, 6000))).summary[1:]
    summary = report.summary[1:]
    assert {*summary["advantaged"], *summary["other"], *report.widest["lower"]} == {"0", "1"}
    assert summary["significant"].any()
    np.testing.assert_allclose(summary["change"], clean["change"])
    np.testing.assert_allclose(summary.eval("high - low"), clean.eval("high - low"), rtol=0.1)


def test_a_group_without_positives_counts_only_for_selection(build):
    labels = np.r_[[1, 0] * 80, [0] * 40]
    decided = np.r_[[1, 0] * 40, [1, 0, 0, 0] * 20, [1] * 40]
    with pytest.warns(Note) as notes:
        summary = audit(build([[decided]], labels, np.repeat(list("aabbc"), 40))).summary
    [message] = [str(note.message) for note in notes]
    assert "'c' has no row of class 1" in message and "left out" in message
    gaps = summary[["advantaged", "other", "ensemble"]][1:].to_numpy().tolist()
    assert gaps == [["c", "b", 0.75], ["a", "b", 0.5], ["a", "b", 0.25]]


def test_a_large_group_is_not_called_small_for_want_of_a_rival():
    sizes = {"a": [100, 100, 100], "b": [100, 100, 10]}
    labels = np.concatenate([np.repeat(["x", "y", "rare"], each) for each in sizes.values()])
    groups = np.repeat(list(sizes), [sum(each) for each in sizes.values()])
    scores = np.random.default_rng(0).dirichlet([1] * 3, (4, len(labels)))
    with pytest.warns(Note) as caught:
        audit(scores, labels, sensitive_features=groups, resamples=20)
    notes = " ".join(str(note.message) for note in caught)
    assert "left out of the gaps that need that rate: 'b'." in notes
    assert "large enough to compare: 'rare'." in notes


def test_a_product_of_sizes_is_refused_before_the_work(build):
    rows = np.arange(200)
    members = np.broadcast_to(np.full(100, 0.01), (1, 1000, 200, 100))
    with pytest.raises(InputError, match="Models × groups × classes²"):
        audit(build(members, rows % 100, rows // 2))
    with pytest.raises(InputError, match="at most 2,500 resamples"):
        audit(build(members[:, :1], rows % 100, rows // 2), resamples=5000)
