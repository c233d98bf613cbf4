"""Models, foreign tables and odd arrays from Python. Where a message advises, a test follows it."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from scipy import sparse
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    cross_val_predict,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fairens
from fairens import FairClassifier, InputError, Note, ScorePostProcessor
from fairens.command.cli import main
from fairens.errors import as_flag, option, spelling
from fairens.intake import reader, values

RANDOM = np.random.default_rng(0)
G, H = RANDOM.integers(2, size=(2, 1200))
X = RANDOM.normal(size=(1200, 3)) + np.outer(0.9 * G - 0.3 * H, [1, 0, 0])
P = expit(1.5 * X[:, 0] + X[:, 1] - 1)
Y = (RANDOM.random(1200) < P).astype(int)
TABLES = [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch, dict]
PARITY = ScorePostProcessor("demographic_parity", 0)


def gap(decided, groups=G):
    return np.ptp(pd.Series(np.asarray(decided, float)).groupby(groups).mean())


def audited(*given, **options):
    report = fairens.audit(*given, **{"sensitive_features": G, "resamples": 20} | options)
    return report.summary.set_index("metric")["ensemble"]


def cutting_at(threshold, **options):
    return FixedThresholdClassifier(LogisticRegression(), threshold=threshold, **options)


def test_each_front_end_spells_an_option_in_its_own_way():
    assert [option("pos_label"), option("drop_missing", True)] == [
        "pos_label=",
        "drop_missing=True",
    ]
    with spelling(as_flag):
        assert [option("pos_label"), option("drop_missing", True)] == [
            "--positive",
            "--drop-missing",
        ]
        assert option("cuts", "age=40") == "--cut 'age=40'"
    assert option("threshold") == "threshold="


@pytest.mark.parametrize("positive", ["no", "yes"])
def test_a_model_is_audited_at_its_own_threshold(positive):
    y = np.array(["no", "yes"])[Y]
    model = cutting_at(0.15, pos_label="yes").fit(X, y)
    with pytest.warns(Note, match=r"threshold of about 0\.[18][45]"):
        found = audited([model], y, X=X, pos_label=positive)
    assert found["spd"] == pytest.approx(gap(model.predict(X) == "yes"))
    assert found["accuracy"] == pytest.approx(model.score(X, y))


def test_models_with_thresholds_of_their_own_vote():
    models = [cutting_at(threshold).fit(X, Y) for threshold in (0.1, 0.2, 0.6)]
    with pytest.warns(Note, match="as votes.*threshold="):
        assert audited(models, Y, X=X)["spd"] == pytest.approx(gap(models[1].predict(X)))
    by_scores = audited(models, Y, X=X, threshold=0.5)["spd"]
    assert by_scores == pytest.approx(gap(models[0].predict_proba(X)[:, 1] > 0.5))


def test_no_harm_starts_from_the_classifiers_own_decisions():
    model = cutting_at(0.15).fit(X, Y)
    rule = ScorePostProcessor("equal_opportunity", 0.05, no_harm=True)
    with pytest.warns(Note, match="threshold of about"):
        fair = FairClassifier(model, rule, prefit=True).fit(X, Y, sensitive_features=G)
    gain = fair.predict_proba(X, sensitive_features=G)[:, 1] - model.predict(X)
    assert pd.Series(gain[Y == 1]).groupby(G[Y == 1]).mean().min() > -1e-6


def test_models_may_take_a_sparse_matrix(recwarn):
    model = LogisticRegression().fit(X, Y)
    assert audited([model], Y, X=sparse.csr_matrix(X))["spd"] == pytest.approx(
        gap(model.predict(X))
    )
    assert not recwarn.list


@pytest.mark.parametrize("table", TABLES)
def test_any_librarys_columns_go_by_name(table):
    rule = ScorePostProcessor("demographic_parity", 0)
    rule.fit(table({"0": 1 - P, "1": P}), Y, sensitive_features=table({"a": G, "b": H}))
    swapped = table({"1": P, "0": 1 - P})
    chances = rule.predict_proba(swapped, sensitive_features=table({"b": H, "a": G}))[:, 1]
    assert gap(chances, 2 * G + H) < 1e-6 and np.corrcoef(chances, P)[0, 1] > 0.5

    blind = ScorePostProcessor("demographic_parity", 0.1, blind=True)
    blind.fit(P, Y, sensitive_features=G, proxy=table({"u": X[:, 0], "v": X[:, 2]}))
    found = blind.predict_proba(P, proxy=table({"v": X[:, 2], "u": X[:, 0]}))
    assert np.array_equal(found, blind.predict_proba(P, proxy=X[:, [0, 2]]))


@pytest.mark.parametrize("table", TABLES)
def test_any_librarys_table_is_audited_and_divided(table):
    whole = table({"y": Y, "g": G, "p": P})
    assert audited(whole, "y", sensitive_features="g").equals(audited(P, Y))
    part = values.take(whole, G == 1)
    assert values.column_names(part) == ["y", "g", "p"]
    assert np.array_equal(values.columns(part)[2], P[G == 1])


def test_a_users_index_names_the_row_and_may_repeat():
    frame = pd.DataFrame({"y": Y, "g": G, "p": P}, index=[f"id {i // 2}" for i in range(1200)])
    assert audited(frame, "y", sensitive_features="g").equals(audited(P, Y))
    with pytest.raises(InputError, match="'p' in row 'id 3'"):
        audited(frame.assign(p=np.where(np.arange(1200) == 7, np.nan, P)), "y", members="p")


def test_two_columns_of_logits_are_asked_about():
    logits = np.column_stack([0 * P, logit(P)])
    with pytest.raises(InputError, match=r"scores\.T for members, or scores\[None\] for classes"):
        audited(logits, Y, logits=True)
    pd.testing.assert_series_equal(audited(logits[None], Y, logits=True), audited(P, Y))
    frame = pd.DataFrame(logits).add_prefix("logit_")
    with pytest.raises(InputError, match="two members, or one member's two classes"):
        audited(frame, Y, logits=True)
    found = audited(frame, Y, logits=True, members="logit_{class}")
    pd.testing.assert_series_equal(found, audited(P, Y))
    two = fairens.audit((logits + X[:, :2]).T, Y, sensitive_features=G, logits=True)
    assert two.tasks[0].predictions.n_members == 2


def test_a_threshold_of_one_half_frees_the_scale_like_any_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    points = logit(P) + 0.5
    with pytest.raises(InputError, match="give the threshold="):
        sklearn.clone(PARITY).fit(points, Y, sensitive_features=G)
    rule = ScorePostProcessor("demographic_parity", 0, threshold=0.5)
    rule.fit(points, Y, sensitive_features=G).save("rule.json")
    assert rule.explain().summary["gap_before"] == pytest.approx(gap(P > 0.5))
    pd.DataFrame({"g": G, "p": points}).to_csv("in.csv", index=False)
    assert (
        main(["apply", "rule.json", "in.csv", "--members", "p", "--group", "g", "--out", "out.csv"])
        == 0
    )
    assert gap(pd.read_csv("out.csv")["probability_1"]) < 1e-6


def test_a_rule_keeps_groups_that_differ_only_in_case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    groups = np.array(["a", "A", "", "b"])[2 * G + H]
    rule = sklearn.clone(PARITY).fit(P, Y, sensitive_features=pd.Categorical(groups))
    assert gap(rule.predict_proba(P, sensitive_features=groups)[:, 1], groups) < 1e-6
    rule.save("rule.json")
    pd.DataFrame({"g": groups, "p": P}).to_csv("in.csv", index=False)
    assert (
        main(["apply", "rule.json", "in.csv", "--members", "p", "--group", "g", "--out", "out.csv"])
        == 0
    )
    assert gap(pd.read_csv("out.csv")["probability_1"], groups) < 1e-6


def test_predictions_can_be_changed_and_pickled(root):
    flags = "--label outcome --group sex --members model_*"
    found = pickle.loads(pickle.dumps(reader.load(root / "tests/cases/clean.csv", flags)))
    voted = replace(found, threshold=0.3, combine="vote")
    assert (voted.scoring.threshold, voted.scoring.by_votes) == (0.3, True)
    assert replace(found, probabilities=found.probabilities.round()).scoring.kind == "votes"


def test_what_passes_no_groups_to_predict_is_named_with_a_way_round():
    model, params = FairClassifier(GaussianNB(), PARITY), {"sensitive_features": G}
    with sklearn.config_context(enable_metadata_routing=True):
        with pytest.raises(InputError, match="cross_val_predict") as error:
            cross_val_predict(model, X, Y, params=params, cv=2)
        assert "set_config" not in str(error.value)
        fitted = cross_validate(model, X, Y, params=params, cv=2, return_estimator=True)
        search = GridSearchCV(model, {"rule__tolerance": [0.01]}, cv=2).fit(X, Y, **params)
        for each in (*fitted["estimator"], search.best_estimator_):
            assert gap(each.predict_proba(X, **params)[:, 1]) < gap(P > 0.5) / 2
        blind = FairClassifier(GaussianNB(), PARITY, blind=True)
        assert len(cross_val_predict(blind, X, Y, params=params, cv=2)) == 1200


@pytest.mark.parametrize("routing", [False, True])
def test_a_wrapped_pipeline_gets_the_weights(routing):
    model = FairClassifier(make_pipeline(StandardScaler(), GaussianNB()), PARITY)
    frame = pd.DataFrame(X, columns=[*"abc"])
    assert not hasattr(model, "n_features_in_")
    with sklearn.config_context(enable_metadata_routing=routing):
        model.fit(frame, Y, sensitive_features=G, sample_weight=1 + 4 * Y)
    weighted = np.average(Y, weights=1 + 4 * Y)
    assert model.estimator_[-1].class_prior_[1] == pytest.approx(weighted, abs=0.01)
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (3, [*"abc"])


def test_settings_for_the_labels_do_not_stop_a_blind_rule():
    y, groups = np.array(["no", "yes"])[Y], 2 * G + H
    weighted = make_pipeline(StandardScaler(), LogisticRegression(class_weight={"no": 1, "yes": 3}))
    assert FairClassifier(weighted, PARITY, blind=True).fit(X, y, sensitive_features=G).score(X, y)
    model = FairClassifier(GaussianNB(priors=[0.6, 0.4]), PARITY, blind=True)
    with pytest.raises(InputError, match="proxy_estimator="):
        model.fit(X, y, sensitive_features=groups)
    model.set_params(proxy_estimator=GaussianNB()).fit(X, y, sensitive_features=groups)
    assert model.rule_.needs_proxy


def test_a_lone_column_may_hold_vectors_or_decimals():
    vectors = pd.Series(list(np.column_stack([1 - P, P])))
    y = pl.Series(Y).cast(pl.Decimal(20, 9))
    pd.testing.assert_series_equal(audited(vectors, y), audited(P, Y))
    rule = sklearn.clone(PARITY).fit(vectors, y, sensitive_features=G)
    assert rule.classes_.tolist() == [0, 1]
    assert gap(rule.predict_proba(P, sensitive_features=G)[:, 1]) < 1e-6


def test_models_stacked_in_the_index_are_noticed():
    one = pd.DataFrame({"y": Y, "g": G, "p": P})
    with pytest.raises(InputError, match=r"values of 'index 0'.*DataFrame.pivot"):
        audited(pd.concat({"a": one, "b": one.assign(p=P**2)}), "y", sensitive_features="g")
