"""A cap on one batch, and the draws of a rule that is loaded for each request."""

import pickle
import warnings

import numpy as np
import pytest

from fairens import InputError, LabelPostProcessor, Note, ScorePostProcessor, load_rule

pytestmark = pytest.mark.filterwarnings("ignore:The rule chose")


def test_a_case_worked_by_hand():
    scores = np.array([0.9, 0.6, 0.8, 0.7, 0.95, 0.65, 0.1, 0.55, 0.6, 0.58, 0.2])
    y, g = (scores > 0.5) * 1, ["a"] * 7 + ["b"] * 4
    rule = ScorePostProcessor("demographic_parity", 0.2, budget=0.9, min_recall=0.9)
    rule.fit(scores, y, sensitive_features=g)
    # The rule chooses six and three. Four places are 2.67 and 1.33, so three and one.
    with pytest.warns(Note, match="chose 9 rows for 4 places") as heard:
        decided = rule.predict(scores, sensitive_features=g, places=4)
    assert scores[decided == 1].tolist() == [0.9, 0.8, 0.95, 0.6]
    kept, lost = str(heard[0].message).split("May no longer hold")
    assert "differ by more than 0.2" in kept and "at most 90%" in kept
    assert "true positive rate" in lost
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(rule.predict(scores, sensitive_features=g, places=9), y)
    assert not rule.predict(scores, sensitive_features=g, places=0).any()


@pytest.mark.parametrize("kind", ["scores", "labels", "blind"])
def test_shares_are_kept_and_ties_go_by_key(draw, kind):
    scores, y, g = draw(1000, groups=3)
    x = (scores > 0.5) * 1 if kind == "labels" else scores.round(1)
    part = np.unique(g, return_inverse=True)[1]
    columns = dict(sensitive_features=g, keys=np.arange(1000))
    if kind == "blind":
        part = columns["proxy"] = (part + (np.arange(1000) % 5 == 0)) % 3
    make = LabelPostProcessor if kind == "labels" else ScorePostProcessor
    rule = make("demographic_parity", 0.1, blind=kind == "blind")
    free = rule.fit(x, y, sensitive_features=g, proxy=columns.get("proxy")).predict(x, **columns)
    for places in (1, 37, 200):
        with pytest.warns(Note, match="May no longer" if kind == "blind" else "Still met"):
            capped = rule.predict(x, **columns, places=places)
        assert capped.sum() == places and (capped <= free).all()
        due = np.bincount(part, free) / free.sum() * places
        assert np.abs(np.bincount(part, capped) - due).max() < 1
        for rows in (part == np.arange(3)[:, None]) & (free == 1):
            assert x[rows & (capped == 1)].min(initial=1) >= x[rows & (capped == 0)].max()
        backwards = {name: values[::-1] for name, values in columns.items()}
        assert np.array_equal(rule.predict(x[::-1], **backwards, places=places)[::-1], capped)
    rule.set_params(random_state=1)
    assert not np.array_equal(rule.predict(x, **columns, places=200), capped)


@pytest.mark.parametrize(("classes", "places"), [(2, -1), (2, 0.3), (2, True), (2, "5"), (3, 5)])
def test_bad_places_are_refused(draw, classes, places):
    scores, y, g = draw(200, classes)
    rule = ScorePostProcessor().fit(scores, y, sensitive_features=g)
    with pytest.raises(InputError, match="whole number" if classes == 2 else "two classes"):
        rule.predict(scores, sensitive_features=g, places=places)


def test_a_seeded_rule_loaded_for_each_request_asks_for_keys_and_they_mend_it(tmp_path):
    y = [1, 1, 0, 1, 0]
    rule = LabelPostProcessor("demographic_parity", 0, random_state=0)
    rule.fit(y, y, sensitive_features=list("aaabb"))
    rule.save(tmp_path / "rule.json")
    request = dict(predictions=[0], sensitive_features=["b"])
    for load in (
        lambda: pickle.loads(pickle.dumps(rule)),
        lambda: load_rule(tmp_path / "rule.json"),
    ):
        with pytest.warns(Note, match="id as keys="):
            load().predict(**request)
        with warnings.catch_warnings(action="error"):
            rule.predict(**request)
            decided = [load().predict(**request, keys=[key])[0] for key in range(100)]
        assert np.mean(decided) == pytest.approx(1 / 3, abs=0.14)
