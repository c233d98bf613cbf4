"""Scores that have names go by them, in an audit and in a rule alike."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import softmax

from fairens import InputError, ScorePostProcessor
from fairens.intake.arguments import gather
from fairens.intake.classes import match_classes

RANDOM = np.random.default_rng(0)
NAMES = np.array(["low", "medium", "high"])
Y, G = RANDOM.integers(3, size=400), RANDOM.integers(2, size=400)
SCORES = softmax(2 * np.eye(3)[Y] + RANDOM.normal(size=(2, 400, 3)), axis=-1)


def audited(scores, y=NAMES[Y], g=G, **options):
    """The scores by (member, row, class), in the order of NAMES."""
    predictions = gather(scores, y, g, **options).predictions
    return predictions.probabilities[0][..., [predictions.classes.index(n) for n in NAMES]]


@pytest.mark.parametrize(
    ("names", "classes", "positions"),
    [
        (["pig", "guinea pig", "cat"], ["cat", "guinea pig", "pig"], [2, 1, 0]),
        (["p_guinea_pig", "p_pig"], ["pig", "Guinea Pig"], [1, 0]),
        (["P(>50K)", "P(<=50K)"], ["<=50K", ">50K"], [1, 0]),
        (["p_1", "p_-1"], [-1, 1], [1, 0]),
        (["p_10", "p_1", "p_2"], [1, 2, 10], [1, 2, 0]),
        (["POSITIVE", "NEGATIVE"], [False, True], [1, 0]),
        (["LABEL_0", "LABEL_1"], ["good", "bad"], [1, 0]),
        (None, ["good", "bad"], [1, 0]),
    ],
)
def test_positions_by_hand(names, classes, positions):
    assert match_classes(names, classes) == positions


@pytest.mark.parametrize("form", ["{}", "prob_{}", "{} score", "P({})"])
def test_an_audit_and_a_rule_read_one_frame_alike(form):
    frame = pd.DataFrame(SCORES[0], columns=list(map(form.format, NAMES)))
    np.testing.assert_allclose(audited(frame), SCORES[:1])
    rule = ScorePostProcessor("demographic_parity", 0.05).fit(frame, NAMES[Y], sensitive_features=G)
    assert rule.explain().summary["accuracy_before"] == np.mean(SCORES[0].argmax(axis=1) == Y)
    chances = [rule.predict_proba(f, sensitive_features=G) for f in (frame, frame.iloc[:, ::-1])]
    np.testing.assert_array_equal(*chances)


def test_names_that_are_no_classes_are_never_read_by_position():
    frame = pd.DataFrame(SCORES[0], columns=[*"zyx"])
    with pytest.raises(InputError, match="does not say which is for which"):
        ScorePostProcessor().fit(frame, NAMES[Y], sensitive_features=G)
    with pytest.raises(InputError, match="in this order, with classes="):
        audited(frame)
    np.testing.assert_allclose(audited(frame, classes=NAMES), SCORES[:1])


def test_each_member_may_be_a_frame_or_a_level():
    frames = {f"m{m}": pd.DataFrame(scores, columns=NAMES) for m, scores in enumerate(SCORES)}
    frames["m1"] = frames["m1"].iloc[:, ::-1]
    levels = pd.concat(frames, axis=1)
    in_polars = list(map(pl.from_pandas, frames.values()))
    for given in (frames, [*frames.values()], in_polars, levels, levels.swaplevel(axis=1)):
        np.testing.assert_allclose(audited(given), SCORES)
    assert gather(frames, NAMES[Y], G).predictions.member_names == ("m0", "m1")
    np.testing.assert_allclose(audited(levels.assign(y=NAMES[Y], g=G), "y", "g"), SCORES)


def test_a_class_that_no_row_has_is_to_be_listed():
    frame, some = pd.DataFrame(SCORES[0], columns=NAMES), Y < 2
    with pytest.raises(InputError, match=r"'high'.*classes="):
        audited(frame[some], NAMES[Y[some]], G[some])
    for order in (NAMES, NAMES[::-1]):
        read = audited(frame[some], NAMES[Y[some]], G[some], classes=order)
        np.testing.assert_allclose(read, SCORES[:1, some])


@pytest.mark.parametrize("cell", [list, str, np.array, lambda votes: str(np.array(votes))])
def test_a_cell_may_list_votes_by_name(cell):
    names, votes = np.array(["low risk", "medium", "high"]), SCORES.argmax(axis=-1)
    frame = pd.DataFrame({"answers": list(map(cell, names[votes.T].tolist()))})
    predictions = gather(frame, names[Y], G).predictions
    chosen = np.array(predictions.classes)[predictions.probabilities[0].argmax(axis=-1)]
    assert (chosen == names[votes]).all()
