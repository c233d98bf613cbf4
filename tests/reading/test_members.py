"""Predictions that were saved."""

import json
from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fairens
from fairens import InputError
from fairens.command import recorded
from fairens.command.cli import main
from fairens.intake import Reading, reader

pytestmark = pytest.mark.filterwarnings("ignore::fairens.errors.Note")
RANDOM = np.random.default_rng(0)
G = RANDOM.integers(2, size=600)
X = RANDOM.normal(size=(600, 4)) + G[:, None] / 2
Y = (RANDOM.random(600) < expit(2 * X[:, 0] - X[:, 1])).astype(int)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    index = pd.Index([f"id {i}" for i in range(600)], name="id")
    groups = pd.DataFrame({"sex": np.array(["f", "m"])[G], "old": X[:, 3] > 0}, index)
    scores = np.where(np.arange(600) == 5, np.nan, expit(X.T))
    options = dict(threshold=0.4, combine="vote", favourable="no", drop_missing=True)
    rows = dict(sample_weight=1 + G, clusters=np.arange(600) // 2, sensitive_features=groups)
    found = fairens.audit(scores, np.array(["no", "yes"])[Y], **rows, **options)
    found.tasks[0].predictions.with_tuning_rows().save("p.npz")
    return found.tasks[0].predictions.with_tuning_rows()


def test_the_rows_keep_their_index(saved):
    assert saved.attributes.index.tolist() == [f"id {i}" for i in range(600) if i != 5]
    test = saved.only("test").attributes
    assert test["sex"].tolist() == [["f", "m"][G[int(name[3:])]] for name in test.index]


def test_saved_predictions_come_back_whole(saved):
    days = pd.MultiIndex.from_product([pd.date_range("2024-01-01", periods=599), [7]])
    for index in (saved.attributes.index, days):
        given = replace(saved, attributes=saved.attributes.set_axis(index))
        given.save("any name")
        found = reader.load("any name")
        pd.testing.assert_frame_equal(found.attributes, given.attributes)
        for field in fields(given):
            assert np.array_equal(getattr(found, field.name), getattr(given, field.name))


def test_the_command_needs_no_flag_for_them(saved, capsys):
    audit = ["audit", "p.npz", "--out", "out", "--tables-only", "--resamples", "20"]
    assert main(audit) == 0
    expected = fairens.audit(saved, resamples=20).summary["ensemble"]
    np.testing.assert_allclose(pd.read_csv("out/summary.csv")["ensemble"], expected, atol=1e-7)
    assert fairens.audit("p.npz", resamples=20).summary["ensemble"].equals(expected)
    assert main([*audit, "--label", "y"]) == 2
    assert "leave out --label y" in capsys.readouterr().err
    found = reader.load("p.npz", "--group sex+old --threshold 0.6 --favourable YES")
    assert ([*found.attributes], found.threshold, found.favourable) == (["sex & old"], 0.6, "yes")


def test_a_rule_from_saved_predictions_combines_new_members_alike(saved):
    found = reader.read("p.npz", Reading())
    shares, sex = saved.ensemble()[0, :, 1], saved.attributes["sex"]
    rule = fairens.ScorePostProcessor().fit(shares, saved.labels, sensitive_features=sex)
    recorded.save(rule, "rule.json", ["sex"], found.reading, found.slots)
    table = pd.DataFrame(saved.probabilities[0, :, :, 1].T).add_prefix("m").assign(sex=sex.array)
    table.to_csv("in.csv", index=False)
    assert main(["apply", "rule.json", "in.csv", "--members", "m*", "--out", "out.csv"]) == 0
    expected = rule.predict_proba(shares, sensitive_features=sex)[:, 1]
    np.testing.assert_allclose(pd.read_csv("out.csv")["probability_1"], expected)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"fairens": json.dumps({"version": 3})}, "newer fairens"),
        ({"fairens": "[]"}, "cannot be read"),
        ({"labels": np.full(599, 7)}, "no class"),
        ({"labels": np.zeros(5, int)}, "need the shape"),
        ({"labels": np.zeros(599, object)}, "cannot be read"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(saved, damage, message):
    with np.load("p.npz") as arrays:
        np.savez("other.npz", **dict(arrays) | damage)
    with pytest.raises(InputError, match=message):
        reader.load("other.npz")


def test_a_file_that_was_cut_short_is_not_taken_for_a_table(saved, tmp_path, capsys):
    (tmp_path / "cut.npz").write_bytes((tmp_path / "p.npz").read_bytes()[:900])
    assert main(["audit", "cut.npz", "--out", "out"]) == 2
    assert "cannot be read" in capsys.readouterr().err
