"""A saved rule decides as it did, and gives nobody's true class away."""

import json
import pickle
from itertools import product

import numpy as np
import pytest

import fairens
from fairens import LabelPostProcessor, ScorePostProcessor, load_rule
from fairens.postprocess import disclosure
from fairens.postprocess.grid import Tally

KINDS = {
    "scores": (2, {}),
    "deterministic": (2, {"chance": False}),
    "confidence": (2, {"confidence": 0.8, "tolerance": 0.3}),
    "shrunk": (2, {"shrink": True}),
    "weighted": (2, {}),
    "clustered": (2, {}),
    "sites": (2, {}),
    "bands": (2, {"blind": True}),
    "labels": (3, {}),
    "many classes": (4, {}),
}


@pytest.fixture(scope="module", params=KINDS)
def saved(request, draw, tmp_path_factory):
    """A fitted rule, its file, its predictions and labels, and the keywords that decide."""
    kind, rng = request.param, np.random.default_rng(0)
    classes, options = KINDS[kind]
    x, y, g = draw(3000, classes)
    g[:80] = "c"
    given, fitting = {"sensitive_features": g}, {}
    if kind == "bands":
        given["proxy"] = (g == "a") + rng.normal(0, 0.5, len(g))
    if kind == "weighted":
        fitting["sample_weight"] = rng.gamma(2, size=len(g))
    if kind == "clustered":
        fitting["clusters"] = np.arange(len(g)) // 2
    if kind == "sites":
        fitting["clusters"] = rng.integers(100, size=len(g))
    make = LabelPostProcessor if kind == "labels" else ScorePostProcessor
    x = x.argmax(axis=1) if kind == "labels" else x
    rule = make("equalized_odds", **{"tolerance": 0.05} | options).fit(x, y, **given, **fitting)
    rule.save(path := tmp_path_factory.mktemp("rule") / "rule.json")
    return rule, path, x, y, given, fitting


def test_it_decides_alike_at_every_score_and_on_every_edge(saved):
    rule, path, x, _, given, _ = saved
    if rule.rule_.grid.run:
        edges = np.hstack([cells.edges for cells in rule.rule_.grid.cells])
        x = np.hstack([x, np.hstack([edges, np.nextafter(edges, 1), [0, 1]]).repeat(30)])
        given = {name: np.resize(values[::100], len(x)) for name, values in given.items()}
    expected = rule.predict_proba(x, **given)
    for other in (load_rule(path), pickle.loads(pickle.dumps(rule))):
        assert np.array_equal(other.predict_proba(x, **given), expected)


def test_it_holds_only_thresholds_that_decide_and_no_small_count(saved):
    rule, path, *_ = saved
    document = json.loads(path.read_text("utf-8"))
    for part in document.get("bands", document["groups"]):
        for i, threshold in enumerate(part.get("thresholds", [])):
            below, above = part["probabilities"][i : i + 2]
            assert threshold == 0.5 or abs(below[1] - above[1]) > 1e-9
    pickled = json.loads(rule.__getstate__()["_rule_json"])
    assert pickled["groups"] == document["groups"]
    for group in document["groups"]:
        assert not {"counts", "squares", "shrunk"} & set(group)
        for pool in group["fitted"]["pools"]:
            counts = [pool["rows"], *pool["by_class"], *pool.get("by_cell", [])]
            assert all(count is None or (count >= 10 and count % 5 == 0) for count in counts)
            if pool["rows"] and None in pool["by_class"]:
                assert pool["rows"] - sum(filter(None, pool["by_class"])) >= 10


def test_explain_and_check_work_from_what_is_left(saved):
    rule, path, x, y, given, fitting = saved
    loaded = load_rule(path)
    figures = ["accuracy_before", "accuracy_after", "changed", "randomised"]
    exact, told = rule.explain().summary[figures], loaded.explain()
    assert told.summary[figures].tolist() == pytest.approx(exact.tolist(), abs=0.03)
    assert "approximate" in str(told) and "approximate" not in str(rule.explain())
    again = loaded.explain(x, y, **given, sample_weight=fitting.get("sample_weight"))
    assert again.summary.tolist() == pytest.approx(rule.explain().summary.tolist())
    assert "drifted" not in set(fairens.check(loaded, x, y, **given, **fitting).tests["verdict"])
    if rule.rule_.grid.run and not rule.rule_.clustered:  # a few clusters hide a mild drift
        assert "drifted" in set(fairens.check(loaded, x**2, **given).tests["verdict"])


def record(counts, squares=None):
    counts = np.array(counts, float)
    tally = Tally(counts, counts if squares is None else np.array(squares, float))
    return disclosure.record(tally, np.arange(counts.shape[1])[:, None], tally.squares.sum())


def test_a_record_worked_by_hand():
    assert record([[412, 3, 0], [88, 1, 61]]) == {
        "rows": 570,
        "pools": [
            {"cells": [0], "rows": 500, "by_class": [410, 90]},
            {"cells": [1], "rows": None, "by_class": [None, None]},
            {"cells": [2], "rows": 60, "by_class": [None, 50]},
        ],
    }


@pytest.mark.parametrize("rows", [19, 20, 23, 38, 40, 1001])
def test_a_reader_who_knows_every_score_cannot_tell_none_from_nine(rows):
    records = [record([[500, rows - few], [500, few]]) for few in range(10)]
    assert all(each == records[0] for each in records)


def test_the_labels_of_a_small_pool_leave_no_trace():
    records = [record([[500, a], [500, b]]) for a, b in product(range(5), repeat=2)]
    assert all(each == records[0] for each in records)


def test_one_heavy_row_is_not_many_people():
    weights = [[5000, 100], [5000, 100]]  # of which one row weighs 100
    pool = record(weights, squares=[[5000, 100], [5000, 100**2]])["pools"][1]
    assert pool["by_class"][1] is None


def test_one_person_with_many_rows_is_not_many_people(tmp_path):
    # In each group, all 40 false positives are one person's rows.
    said, y = (np.tile(np.repeat(v, [200, 200, 200, 40]), 2) for v in ([0, 0, 1, 1], [0, 1, 1, 0]))
    person = np.minimum(np.arange(640), 600) + np.array([[0], [1000]])
    rule = LabelPostProcessor(tolerance=1)
    rule.fit(said, y, sensitive_features=np.repeat(["a", "b"], 640), clusters=person.ravel())
    rule.save(tmp_path / "rule.json")
    for group in json.loads((tmp_path / "rule.json").read_text("utf-8"))["groups"]:
        assert [pool["by_class"][0] is None for pool in group["fitted"]["pools"]] == [False, True]


def test_a_rule_that_changes_nothing_says_so(draw, tmp_path):
    scores, y, g = draw()
    said = (scores > 0.5) * 1
    rule = LabelPostProcessor(tolerance=1, blind=True).fit(said, y, sensitive_features=g)
    rule.save(tmp_path / "rule.json", reading={"label": "hired"})
    loaded = load_rule(tmp_path / "rule.json")
    assert loaded.reading_ == {"label": "hired"} and "changes no decision" in str(loaded.explain())
    assert np.array_equal(loaded.predict(said), said)


def test_no_change_for_want_of_rows_claims_no_guarantee(draw, tmp_path):
    scores, y, g = draw(60)
    advice = fairens.recommend(
        ScorePostProcessor("equalized_odds", 0.05), scores, y, sensitive_features=g
    )
    assert advice.outcome == "too few rows" and advice.rule.explain().summary["gap_after"] > 0.05
    advice.rule.save(tmp_path / "rule.json")
    for rule in (advice.rule, load_rule(tmp_path / "rule.json")):
        assert "does not hold on the fitted rows" in rule.explain().words[0]
