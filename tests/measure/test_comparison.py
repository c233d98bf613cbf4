"""`compare`, against the audit, McNemar's paired variance and sampled decisions."""

from dataclasses import replace

import numpy as np
import pytest

from fairens import InputError, audit, compare, fairness_gaps

pytestmark = pytest.mark.filterwarnings("ignore::fairens.errors.Note")


def test_each_side_is_what_its_own_audit_finds(simulate):
    first = simulate(runs=3, noise=(0.5, 1, 2))
    second = replace(first, probabilities=first.probabilities[:1], combine="vote", threshold=0.3)
    table = compare(first, audit(second)).set_index("metric")
    for side, rows in {"first": first, "second": second}.items():
        assert table[side]["accuracy"] == pytest.approx(audit(rows).summary["ensemble"][0])
    widest = audit(second).widest["ensemble"]
    np.testing.assert_allclose(table["second_widest"][["spd", "eod"]], widest[:2])
    np.testing.assert_allclose(table["change"], table["second"] - table["first"])


def test_the_interval_is_paired(simulate):
    first = simulate(n=5000)
    second = replace(first, threshold=0.45)
    right = [(first.ensemble()[0, :, 1] > cut) == first.labels for cut in (0.5, 0.45)]
    error = np.std(right[1] * 1.0 - right[0]) / np.sqrt(5000)
    row = compare(first, second).iloc[0]
    assert row["high"] - row["low"] == pytest.approx(2 * 1.96 * error, rel=0.08)


def test_an_ensemble_does_not_differ_from_itself(simulate):
    table = compare(simulate(runs=2), simulate(runs=2))
    assert (table["change"] == 0).all()
    assert not table["significant"].any()


def test_a_random_rule_is_measured_by_its_expected_decisions(simulate):
    rows = simulate(n=300, performance="auroc")
    rule = replace(rows, probabilities=rows.ensemble()[:, None], randomised=True)
    drawn = np.random.default_rng(0).random((500, 300)) < rule.probabilities[0, 0, :, 1]
    truth, groups = np.tile(rows.labels, 500), np.tile(rows.attributes["group"], 500)
    table = compare(rows, rule).set_index("metric")
    assert table["second"]["accuracy"] == pytest.approx(np.mean(drawn.ravel() == truth), abs=0.005)
    sampled = fairness_gaps(truth, drawn.ravel(), sensitive_features=groups, as_is=True)
    np.testing.assert_allclose(table["second_widest"][1:], sampled, atol=0.01)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: p.take(np.arange(899)), "number of rows"),
        (lambda p: p.take(np.arange(900)[::-1]), "true labels"),
        (lambda p: replace(p, attributes=p.attributes[::-1].reset_index(drop=True)), "groups"),
        (lambda p: replace(p, weights=np.arange(900)), "weights"),
        (lambda p: replace(p, clusters=np.arange(900) // 2), "clusters"),
        (lambda p: replace(p, probabilities=p.probabilities[:2]), "3 and 2"),
        (lambda p: p.probabilities, "fairens.audit first"),
    ],
)
def test_different_rows_are_refused(simulate, spoil, message):
    rows = simulate(runs=3)
    with pytest.raises(InputError, match=message):
        compare(rows, spoil(rows))
