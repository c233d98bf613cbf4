import json
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fairens import InputError, ScorePostProcessor
from fairens.postprocess import program
from fairens.postprocess.criteria import gap, objective
from fairens.postprocess.goal import CRITERION, LOSSES

REFERENCE = Path(__file__).parent / "reference"
OPTIMA = json.loads((REFERENCE / "multiclass_optima.json").read_text())

tables = st.sampled_from([(2, 2, 2), (3, 3, 3)]).flatmap(
    lambda shape: arrays(int, shape, elements=st.integers(0, 40)).map(
        lambda counts: counts + np.eye(shape[1], dtype=int)
    )
)


@pytest.mark.parametrize("name", OPTIMA)
def test_label_optima_match_an_independent_solver(name):
    counts = np.array(OPTIMA[name]["counts"])
    for case in OPTIMA[name]["optima"]:
        options = {key: case[key] for key in ("criterion", "tolerance", "loss")}
        confusion = counts @ program.solve(counts, **options)
        assert objective(confusion, case["loss"]) == pytest.approx(case["objective"], abs=1e-6)


def test_score_optima_match_error_parity(shared):
    table = pd.read_csv(shared / "reference" / "fairface_age_members.csv")
    scores = table.filter(like="member_").mean(axis=1)
    for case in pd.read_csv(REFERENCE / "fairface_age_optima.csv").itertuples():
        rule = ScorePostProcessor(case.criterion, case.tolerance)
        rule.fit(scores, table["aged_30_plus"], sensitive_features=table[case.attribute])
        chances = rule.predict_proba(scores, sensitive_features=table[case.attribute])
        correct = chances[np.arange(len(table)), table["aged_30_plus"]]
        assert correct.mean() == pytest.approx(case.accuracy, abs=1e-5)


@given(tables, st.sampled_from([*CRITERION]), st.sampled_from(LOSSES), st.floats(0, 0.5))
def test_rules_are_valid_and_fair_and_never_gain_from_a_tighter_tolerance(
    counts, criterion, loss, tolerance
):
    loose, tight = (
        program.solve(counts, criterion=criterion, tolerance=t, loss=loss) for t in (tolerance, 0)
    )
    assert loose.min() >= 0 and np.allclose(loose.sum(axis=2), 1)
    assert gap(counts @ loose, criterion) <= tolerance + 1e-8
    assert objective(counts @ loose, loss) >= objective(counts @ tight, loss) - 2e-8


@given(tables)
def test_gaps_match_their_definitions_pair_by_pair(counts):
    widest = dict.fromkeys(CRITERION, 0.0)
    classes = [1] if len(counts[0]) == 2 else range(len(counts[0]))
    for a, b in combinations(counts, 2):
        for c in classes:
            pr = abs(a[:, c].sum() / a.sum() - b[:, c].sum() / b.sum())
            entries = abs(a[:, c] / a.sum(axis=1) - b[:, c] / b.sum(axis=1))
            rest_a, rest_b = np.delete(a, c, axis=0), np.delete(b, c, axis=0)
            fdr = abs(rest_a[:, c].sum() / rest_a.sum() - rest_b[:, c].sum() / rest_b.sum())
            tdr = entries[c]
            found = (pr, tdr, max(tdr, fdr), entries.max(), (tdr + fdr) / 2, fdr)
            widest = {k: max(widest[k], v) for k, v in zip(CRITERION, found, strict=True)}
    assert {name: gap(counts, name) for name in CRITERION} == pytest.approx(widest)


def test_the_tolerance_binds_every_pair_not_only_neighbours():
    counts = np.array([[[80, 0], [0, 20]], [[70, 0], [0, 30]], [[60, 0], [0, 40]]])
    rule = program.solve(counts, criterion="demographic_parity", tolerance=0.1)
    assert objective(counts @ rule, "unweighted") == pytest.approx(290 / 300)


def test_a_tpr_gap_of_8_points_meets_average_odds_and_breaks_equalized_odds():
    counts = np.array([[[90, 10], [12, 88]], [[90, 10], [20, 80]]])
    assert (program.solve(counts, criterion="average_odds", tolerance=0.05) == np.eye(2)).all()
    assert (program.solve(counts, criterion="equalized_odds", tolerance=0.05) != np.eye(2)).any()


def test_balanced_loss_predicts_a_rare_class_that_accuracy_gives_up():
    counts = np.array([[[800, 150], [10, 40]]] * 2)
    assert (program.solve(counts, loss="unweighted")[..., 1] == 0).all()
    assert (program.solve(counts, loss="balanced") == np.eye(2)).all()


def test_ties_leave_predictions_alone():
    coin_flips = np.full((2, 3, 3), 7)
    for criterion in CRITERION:
        assert (program.solve(coin_flips, criterion=criterion) == np.eye(3)).all()


def test_answers_depend_on_neither_solve_order_nor_threads():
    tied = np.random.default_rng(0).integers(1, 3, size=(12, 3, 3, 3))
    forwards = [program.solve(counts) for counts in tied]
    with ThreadPoolExecutor(3) as pool:
        backwards = list(pool.map(program.solve, tied[::-1]))
    assert np.array_equal(forwards, backwards[::-1])


@pytest.mark.parametrize("counts", [np.ones((2, 2)), -np.ones((2, 2, 2)), np.ones((2, 2, 3))])
def test_bad_count_tables_are_refused(counts):
    with pytest.raises(InputError):
        program.solve(counts)
