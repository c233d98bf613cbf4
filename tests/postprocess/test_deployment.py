import json
import pickle
import re
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

from fairens import InputError, LabelPostProcessor, ScorePostProcessor, load_rule
from fairens.postprocess import criteria
from fairens.postprocess.draws import keyed_uniform

REFERENCE = Path(__file__).parent / "reference"


@pytest.fixture(scope="module", params=["labels", "ranges", "tilts"])
def case(request, draw):
    scores, y, g = draw(500, 2 if request.param == "ranges" else 3)
    kind = LabelPostProcessor if request.param == "labels" else ScorePostProcessor
    x = scores.argmax(axis=1) if request.param == "labels" else scores
    given = dict(random_state=0, as_is=True)
    return lambda **options: kind(**given | options).fit(x, y, sensitive_features=g), x, g


@pytest.mark.parametrize(
    "options", [{}, {"random_state": None}, {"tolerance": np.float32(0.2), "confidence": 0.9}]
)
def test_a_round_trip_changes_nothing(case, tmp_path, monkeypatch, options):
    monkeypatch.setattr(criteria, "STEPS", 4)  # which shortens the advice, and nothing else
    fit, x, g = case
    rule, reading = fit(**options), {"members": ["m_*"], "cuts": {"âge": [40.0]}}
    rule.save(str(tmp_path / "rule.json"), reading=reading)
    loaded = load_rule(tmp_path / "rule.json")
    assert type(loaded) is type(rule) and loaded.reading_ == reading
    assert loaded.explain().cells.equals(rule.explain().cells)
    for method, extra in [
        ("predict_proba", {}),
        ("predict", {}),
        ("predict", {"keys": range(500)}),
    ]:
        if method == "predict" and not extra and rule.random_state is None:
            continue  # which draws afresh
        before, after = (
            getattr(r, method)(x, sensitive_features=g, **extra) for r in (rule, loaded)
        )
        assert np.array_equal(before, after)
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "rule.json").read_bytes()


@pytest.mark.parametrize("bands", [[0.5, 1.5], [True, False], pd.cut([1, 9], 2)])
def test_groups_keep_their_meaning_in_a_file(draw, tmp_path, bands):
    scores, y, g = draw(200)
    groups, y = pd.Series(bands)[(g == "b") * 1].reset_index(drop=True), np.where(y, "high", "low")
    rule = ScorePostProcessor(pos_label="high", random_state=0)
    rule.fit(scores, y, sensitive_features=groups)
    rule.save(tmp_path / "rule.json")
    expected = rule.predict(scores, sensitive_features=groups)
    for spelling in (groups, groups.astype(str)):
        loaded = load_rule(tmp_path / "rule.json")
        assert np.array_equal(loaded.predict(scores, sensitive_features=spelling), expected)


def test_a_pickle_names_only_the_estimator_and_goes_on_drawing(case):
    fit, x, g = case
    rule = fit()
    rule.predict(x, sensitive_features=g)
    content = pickle.dumps(rule)
    assert re.findall(rb"fairens[.a-z_]+", content) == [b"fairens.api.estimators"]
    decisions = (each.predict(x, sensitive_features=g) for each in (rule, pickle.loads(content)))
    assert np.array_equal(*decisions)


def test_a_pickle_keeps_names_that_json_cannot_hold(draw):
    scores, y, g = draw(200)
    low, high = pd.Interval(0, 1), pd.Interval(1, 2)
    groups, y = pd.Series([low, high])[(g == "b") * 1].array, pd.Series([low, high])[y].array
    rule = ScorePostProcessor(pos_label=high, favourable=low)
    loaded = pickle.loads(pickle.dumps(rule.fit(scores, y, sensitive_features=groups)))
    assert loaded.rule_.groups == [low, high] and loaded.explain().cells.equals(
        rule.explain().cells
    )
    assert set(loaded.predict(scores, sensitive_features=groups)) == {low, high}


@pytest.mark.parametrize(
    ("kind", "rows", "decisions"),
    [
        ("labels", [0, 1, 2], "012010002210002011002210012010012012"),
        ("ranges", [0.3, 0.6, 0.8], "011010001110001011001110011010011011"),
        (
            "tilts",
            [[0.5, 0.3, 0.2], [0.1, 0.8, 0.1], [0.3, 0.3, 0.4]],
            "111011101211101011101211111011111011",
        ),
    ],
)
def test_version_1_files_still_give_their_decisions(kind, rows, decisions):
    rule = load_rule(REFERENCE / f"rule_v1_{kind}.json")
    decided = rule.predict(rows * 12, sensitive_features=["a", "b"] * 18, keys=range(36))
    assert "".join(map(str, decided)) == decisions


def test_a_file_saved_by_another_editor_is_the_same_rule(tmp_path):
    document = json.loads((REFERENCE / "rule_v1_ranges.json").read_text())
    text = json.dumps(document, indent=4, sort_keys=True).replace("1.0,", "1,")
    (tmp_path / "rule.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_rule(tmp_path / "rule.json").groups_ == ["a", "b"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "not valid JSON"),
        (lambda text: "", "not valid JSON"),
        (lambda text: "[1, 2]", "is not a rule"),
        (lambda text: text.replace('"version": 1', '"version": 5'), "newer fairens"),
        (lambda text: text.replace('"version": 1', '"version": "x"'), "version"),
        (lambda text: text.replace('"edges"', '"edge"'), "'edges' is missing"),
        (lambda text: text.replace("[1.0, 0.0]", "[1.0, 0.5]"), "do not add up"),
        (lambda text: text.replace("[1.0, 0.0]", "[NaN, 0.0]"), "not numbers"),
        (lambda text: text.replace("[1.0, 0.0]", "[1.0]"), "damaged"),
        (lambda text: text.replace("[1.0, 0.0]", "[0.0, 1.0]"), "changed since it was saved"),
        (lambda text: text.replace('"b"', '"a"'), "distinct"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, damage, message):
    (tmp_path / "rule.json").write_text(damage((REFERENCE / "rule_v1_ranges.json").read_text()))
    with pytest.raises(InputError, match=message):
        load_rule(tmp_path / "rule.json")


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        load_rule(tmp_path / "absent.json")


def test_keyed_decisions_ignore_order_and_batch_but_not_the_seed(case):
    fit, x, g = case
    rule, keys = fit(), np.array([f"person {i}" for i in range(500)])

    def decide(rows):
        return rule.predict(x[rows], sensitive_features=g[rows], keys=keys[rows])

    together = decide(slice(None))
    assert np.array_equal(decide(slice(None, None, -1))[::-1], together)
    assert [decide([i])[0] for i in range(60)] == together[:60].tolist()
    rule.set_params(random_state=1)
    assert not np.array_equal(decide(slice(None)), together)


def test_another_process_decides_alike_and_needs_no_solver():
    path = REFERENCE / "rule_v1_labels.json"
    call = "predict([0, 1] * 13, sensitive_features=['b'] * 26, keys=[*map(hex, range(26))])"
    script = (
        f"import fairens, sys; print(fairens.load_rule(sys.argv[1]).{call}, 'cvxpy' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    keys = [*map(hex, range(26))]
    here = load_rule(path).predict([0, 1] * 13, sensitive_features=["b"] * 26, keys=keys)
    assert printed == f"{here} False\n"


@given(
    st.lists(st.text("abé名-_1", max_size=20).map("k".__add__), min_size=1),
    st.integers(0, 2**64 - 1),
)
def test_the_hash_is_the_documented_one(keys, seed):
    def splitmix(z):
        z = (z + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    def one(key):
        fnv = 0xCBF29CE484222325
        for byte in key.encode():
            fnv = (fnv ^ byte) * 0x100000001B3 % 2**64
        return (splitmix(fnv ^ splitmix(seed)) >> 11) / 2**53

    assert keyed_uniform(keys, seed).tolist() == [one(key) for key in keys]


@pytest.mark.parametrize(
    "keys",
    [
        ["7", "-12", "0"],
        [" 007", "-12.0", "00"],
        [7.0, -12, "0"],
        np.array([7, -12, 0], np.float32),
        pd.Series([7, -12, 0], dtype="Int64"),
        pd.Series([7, -12, 0], dtype="category"),
        pd.Series(["x", "7", "-12", "0"], dtype="string[pyarrow]")[1:],
        pd.Index([7, -12, 0]),
        pd.DataFrame({"id": [7, -12, 0]}),
    ],
)
def test_an_id_is_one_key_however_it_was_read(keys):
    assert np.array_equal(keyed_uniform(keys, 0), keyed_uniform(np.array([7, -12, 0]), 0))


def test_a_date_is_the_same_key_in_any_batch():
    times = pd.Series([pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-01 12:30")])
    assert keyed_uniform(times[:1], 0)[0] == keyed_uniform(times, 0)[0]


def test_a_uuid_draws_as_its_text_does():
    ids = [uuid.uuid5(uuid.NAMESPACE_OID, name) for name in "abc"]
    stored = pa.array([key.bytes for key in ids], pa.uuid())
    for keys in (ids, stored, pd.Series(stored, dtype=pd.ArrowDtype(pa.uuid()))):
        assert keyed_uniform(keys, 0).tolist() == keyed_uniform(list(map(str, ids)), 0).tolist()
    with pytest.raises(InputError, match=r"uuid.UUID\(bytes=key\)"):
        keyed_uniform([key.bytes for key in ids], 0)


def test_consecutive_ids_and_seeds_get_unrelated_uniform_numbers():
    one, two = (keyed_uniform(np.arange(50_000), seed) for seed in (0, 1))
    assert kstest(one, "uniform").pvalue > 0.001
    assert abs(np.corrcoef([one[1:], one[:-1], two[1:]])[0, 1:]).max() < 0.015


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["a", None], "missing in row 1"),
        ([1.0, np.nan], "missing in row 1"),
        (["a", " "], "missing in row 1"),
        (np.array([1.0, 2.0**60]), "row 1 is too long for a float"),
        ([[1, 2], [3, 4]], "one column"),
    ],
)
def test_bad_keys_are_named(keys, message):
    with pytest.raises(InputError, match=message):
        keyed_uniform(keys, 0)


def test_group_columns_are_matched_by_name_and_by_spelling(draw, tmp_path):
    scores, y, g = draw(800, groups=4)
    groups = pd.DataFrame({"female": np.isin(g, ["a", "b"]), "senior": np.isin(g, ["a", "c"])}) * 1
    rule = ScorePostProcessor("demographic_parity").fit(scores, y, sensitive_features=groups)
    expected = rule.predict_proba(scores, sensitive_features=groups)
    rule.save(tmp_path / "rule.json")
    for each in (rule, load_rule(tmp_path / "rule.json")):
        for table in (groups[["senior", "female"]], groups * 1.0, groups.to_numpy(float)):
            assert np.array_equal(each.predict_proba(scores, sensitive_features=table), expected)
        with pytest.raises(InputError, match="fitted on the columns"):
            each.predict(scores, sensitive_features=groups.set_axis(["senior", "sex"], axis=1))


def test_weights_and_a_scale_survive_the_file(draw, tmp_path):
    scores, y, g = draw(500)
    points, weights = 300 + 550 * scores, np.linspace(0.5, 2, 500)
    rule = ScorePostProcessor(threshold=600, no_harm=True, costs={"fp": 2}, random_state=0)
    rule.fit(points, y, sensitive_features=g, sample_weight=weights).save(tmp_path / "rule.json")
    loaded = load_rule(tmp_path / "rule.json")
    assert loaded.threshold == 600
    assert loaded.explain().people["people"].sum() == pytest.approx(weights.sum(), rel=0.05)
    assert np.array_equal(*(r.predict(points, sensitive_features=g) for r in (rule, loaded)))
