import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from fairens import (
    FairClassifier,
    InputError,
    LabelPostProcessor,
    Note,
    ScorePostProcessor,
    fairness_gaps,
)

PARITY = ScorePostProcessor("demographic_parity")


@pytest.fixture(scope="module")
def rows(draw):
    scores, y, g = draw(3000)
    return np.column_stack([scores, g == "b"]), y, g


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def test_in_a_pipeline_under_cross_validation(rows, routing):
    X, y, g = rows
    pipeline = make_pipeline(StandardScaler(), FairClassifier(LogisticRegression(), PARITY))
    around = FairClassifier(make_pipeline(StandardScaler(), LogisticRegression()), PARITY)
    for model in (pipeline, around):
        assert cross_val_score(model, X, y, cv=3, params={"sensitive_features": g}).min() > 0.7
    pipeline.fit(X, y, sensitive_features=g)
    decided = pipeline.predict(X, sensitive_features=g, keys=np.arange(len(y)))
    unadjusted = cross_val_predict(LogisticRegression(), X, y, cv=3)
    assert fairness_gaps(y, unadjusted, sensitive_features=g)["spd"] > 0.3
    assert fairness_gaps(y, decided, sensitive_features=g)["spd"] < 0.07


def test_a_search_reaches_the_rule_and_the_classifier(rows, routing):
    X, y, g = rows
    grid = {"rule__tolerance": [0, 0.5], "estimator__C": [1.0]}
    search = GridSearchCV(FairClassifier(LogisticRegression(), PARITY), grid, cv=2)
    assert search.fit(X, y, sensitive_features=g).best_params_["rule__tolerance"] == 0.5
    assert search.best_estimator_.predict(X, sensitive_features=g).shape == y.shape


@pytest.mark.parametrize("frozen", [False, True])
def test_a_trained_classifier_stays_trained(rows, frozen):
    X, y, g = rows
    trained = LogisticRegression().fit(X[:50], y[:50])
    model = FairClassifier(
        FrozenEstimator(trained) if frozen else trained, PARITY, prefit=not frozen
    )
    model = clone(model).fit(X, y, sensitive_features=g)
    by_hand = clone(PARITY).fit(trained.predict_proba(X), y, sensitive_features=g)
    expected = by_hand.predict_proba(trained.predict_proba(X), sensitive_features=g)
    assert np.array_equal(model.predict_proba(X, sensitive_features=g), expected)
    assert model.score(X, y, sensitive_features=g) == pytest.approx(
        expected[range(len(y)), y].mean()
    )


def test_the_rule_is_fitted_on_rows_that_the_classifier_has_not_seen(rows):
    X, y, g = rows
    model = FairClassifier(DecisionTreeClassifier(random_state=0)).fit(X, y, sensitive_features=g)
    assert model.rule_.explain().summary["accuracy_before"] < 0.9  # on its own rows it scores 1


@pytest.mark.parametrize("container", [pd.DataFrame, sparse.coo_matrix, np.ndarray.tolist])
def test_any_classifier_and_container(draw, container):
    scores, y, g = draw(400, classes=3)
    named = pd.Series(np.array(["x", "y", "z"])[y])
    model = FairClassifier(RidgeClassifier()).fit(container(scores), named, sensitive_features=g)
    assert model.classes_.tolist() == ["x", "y", "z"] and model.rule_.takes == "labels"
    assert model.score(container(scores), named, sensitive_features=g) > 0.5


def test_misuse_is_explained(rows):
    X, y, g = rows
    with pytest.raises(InputError, match="enable_metadata_routing"):
        FairClassifier(LogisticRegression()).fit(X, y)
    with pytest.raises(InputError, match="no predict_proba"):
        FairClassifier(RidgeClassifier(), PARITY).fit(X, y, sensitive_features=g)
    with pytest.raises(InputError, match="indexes"):
        FairClassifier(RidgeClassifier()).fit(
            pd.DataFrame(X)[::-1], y, sensitive_features=pd.Series(g)
        )


def test_a_pipeline_passes_on_weights_or_their_absence(rows, routing):
    X, y, g = rows
    scaler = StandardScaler().set_fit_request(sample_weight=False)
    pipeline = make_pipeline(scaler, FairClassifier(LogisticRegression(), PARITY))
    pipeline.fit(X, y, sensitive_features=g, sample_weight=1.0 + y)
    right = pipeline.predict_proba(X, sensitive_features=g)[range(len(y)), y]
    assert pipeline.score(X, y, sensitive_features=g) == pytest.approx(right.mean())
    weighted = pipeline.score(X, y, sensitive_features=g, sample_weight=y)
    assert weighted == pytest.approx(right[y == 1].mean())


@pytest.mark.parametrize("prefit", [False, True])
def test_a_blind_classifier_learns_its_own_proxy(rows, prefit):
    X, y, g = rows
    X = np.column_stack([X[:, 0], X[:, 1] + np.random.default_rng(4).normal(0, 0.3, len(y))])
    trained = LogisticRegression().fit(X[:300], y[:300])
    model = FairClassifier(trained, PARITY, prefit=prefit, blind=True)
    model.set_params(rule=clone(PARITY).set_params(tolerance=0, random_state=0))
    decided = model.fit(X, y, sensitive_features=g).predict(X)
    assert model.rule_.needs_proxy and not PARITY.blind and model.score(X, y) > 0.72
    assert fairness_gaps(y, decided, sensitive_features=g)["spd"] < 0.07


def test_features_that_hold_the_attribute_are_not_blind(rows):
    X, y, g = rows
    with pytest.warns(Note, match="not truly group-unaware"):
        FairClassifier(LogisticRegression(), PARITY, blind=True).fit(X, y, sensitive_features=g)


def test_a_label_rule_starts_from_the_threshold(rows):
    X, y, g = rows
    trained = LogisticRegression().fit(X, y)
    model = FairClassifier(trained, LabelPostProcessor(threshold=0.3), prefit=True)
    before = model.fit(X, y, sensitive_features=g).rule_.explain().summary.accuracy_before
    assert before == pytest.approx(((trained.predict_proba(X)[:, 1] > 0.3) == y).mean())


def test_a_cluster_is_held_out_whole_and_places_cap_the_decisions(rows):
    X, y, g = (np.repeat(column[:1000], 3, axis=0) for column in rows)
    people = np.arange(3000) // 3
    rule = ScorePostProcessor("demographic_parity", 0.2)
    model = FairClassifier(DecisionTreeClassifier(random_state=0), rule)
    assert model.fit(X, y, sensitive_features=g).rule_.explain().summary["accuracy_before"] > 0.9
    model.fit(X, y, sensitive_features=g, clusters=people)
    assert model.rule_.explain().summary["accuracy_before"] < 0.8  # no copy of these was learnt
    with pytest.warns(Note):
        assert model.predict(X, sensitive_features=g, places=100).sum() == 100


class ByTheSecondFeature(LogisticRegression):
    def predict(self, X):
        return (X[:, 0] + X[:, 1] / 4 > 0.6).astype(int)


def test_no_harm_is_not_promised_from_other_decisions_than_the_classifiers(rows):
    X, y, g = rows
    trained, options = ByTheSecondFeature().fit(X, y), dict(tolerance=0.3, no_harm=True)
    with pytest.raises(InputError, match="Use a LabelPostProcessor"):
        FairClassifier(trained, ScorePostProcessor(**options), prefit=True).fit(
            X, y, sensitive_features=g
        )
    model = FairClassifier(trained, LabelPostProcessor(**options), prefit=True)
    before = model.fit(X, y, sensitive_features=g).rule_.explain().summary["accuracy_before"]
    assert before == pytest.approx((trained.predict(X) == y).mean())
