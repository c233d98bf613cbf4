"""Fitted models as probabilities or votes: one reading, for an audit and for ``train``."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import fairens
from fairens import InputError, Note

pytestmark = pytest.mark.filterwarnings("ignore::fairens.errors.Note")
RANDOM = np.random.default_rng(0)
G = RANDOM.integers(2, size=600)
X = RANDOM.normal(size=(600, 4)) + G[:, None] / 2
Y = (RANDOM.random(600) < expit(2 * X[:, 0] - X[:, 1])).astype(int)
THREE = Y + (X[:, 2] > 1)
VOTERS = [("a", LogisticRegression()), ("b", GaussianNB()), ("c", DecisionTreeClassifier())]


def forest(**options):
    """Four full-grown trees, which often tie."""
    return ensemble.RandomForestClassifier(4, **{"random_state": 0} | options)


def bag(estimator=None, **options):
    return ensemble.BaggingClassifier(estimator, 6, random_state=0, **options)


def audited(models, y, rows=X, **options):
    report = fairens.audit(models, y, sensitive_features=G, X=rows, resamples=20, **options)
    return report.tasks[0].predictions


def decisions(found):
    shares = found.ensemble_decisions()[0]
    assert np.isin(shares, (0, 1)).all()
    return np.array(found.classes)[shares.argmax(axis=1)].tolist()


@pytest.mark.parametrize("y", [np.array(["no", "yes"])[Y], 2 * Y - 1, np.array([*"bca"])[THREE]])
@pytest.mark.parametrize(
    "model",
    [
        forest(),
        bag(max_features=0.5),
        bag(bootstrap_features=True),
        bag(RidgeClassifier(), max_features=2),
        ensemble.VotingClassifier(VOTERS, voting="soft"),
        ensemble.VotingClassifier(VOTERS, voting="hard"),
        GridSearchCV(make_pipeline(StandardScaler(), forest()), {}, cv=2),
    ],
)
def test_unpacked_members_decide_together_as_their_parent_does(model, y):
    frame = pd.DataFrame(X, columns=[*"abcd"])
    found = audited(model.fit(frame[:300], y[:300]), y, frame, unpack=True)
    assert found.n_members > 2 and decisions(found) == model.predict(frame).tolist()


def test_a_parents_own_threshold_and_ties_are_kept():
    tuned = FixedThresholdClassifier(forest(), threshold=0.2).fit(X[:300], Y[:300])
    assert decisions(audited(tuned, Y, unpack=True)) == tuned.predict(X).tolist()
    model = forest().fit(X[:300], Y[:300])
    assert decisions(audited(model, Y, unpack=True, pos_label=0)) == model.predict(X).tolist()


def test_a_member_may_have_missed_a_class_and_several_parents_are_runs():
    y = np.where(np.arange(600) < 20, 2, Y)
    model = bag(make_pipeline(DecisionTreeClassifier()), max_samples=30).fit(X, y)
    assert min(len(member.classes_) for member in model.estimators_) == 2
    assert decisions(audited(model, y, unpack=True)) == model.predict(X).tolist()
    runs = [forest(random_state=seed).fit(X, Y) for seed in range(3)]
    assert audited(runs, Y, unpack=True).probabilities.shape == (3, 4, 600, 2)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.AdaBoostClassifier(n_estimators=5),
        ensemble.GradientBoostingClassifier(n_estimators=5),
        ensemble.VotingClassifier(VOTERS, voting="soft", weights=[1, 2, 5]),
        LogisticRegression(),
    ],
)
def test_what_is_no_plain_average_is_audited_whole(model):
    with pytest.raises(InputError, match="leave unpack out"):
        audited(model.fit(X, Y), Y, unpack=True)
    assert decisions(audited(model, Y)) == model.predict(X).tolist()


@pytest.mark.parametrize("names", [["no", "yes"], [1, 2], [-1, 1], [0, 1]])
@pytest.mark.parametrize("are_named", [False, True])
def test_a_forests_trees_may_come_as_a_list(names, are_named):
    y = np.array(names)[Y]
    model = forest().fit(X[:300], y[:300])
    options = dict(classes=model.classes_ if are_named else None, pos_label=names[1])
    assert decisions(audited(model.estimators_, y, **options)) == model.predict(X).tolist()


def test_a_bags_members_as_a_list_are_sent_to_the_bag():
    with pytest.raises(InputError, match=r"2 of X's 4 features.*unpack=True"):
        audited(bag(max_features=0.5).fit(X, Y).estimators_, Y)
    with pytest.warns(Note, match="only the bag knows.*unpack=True"):
        audited(bag(bootstrap_features=True).fit(X, Y).estimators_, Y)


def test_a_model_of_several_targets_or_of_numbered_classes_is_told_what_to_do():
    with pytest.raises(InputError, match="several targets"):
        audited(forest().fit(X, np.c_[Y, Y]), Y, unpack=True)
    runs, y = [[LogisticRegression().fit(X, Y)] * 2] * 3, np.array(["young", "old"])[Y]
    with pytest.raises(InputError, match="in that order in classes="):
        audited(runs, y, pos_label="old")
    found = audited(runs, y, pos_label="old", classes=["young", "old"])
    np.testing.assert_allclose(found.probabilities[2, 1], runs[0][0].predict_proba(X), atol=1e-6)


def module(feature, outputs=2, last=()):
    """Its probability of the last class is the logistic function of one feature."""
    layer = torch.nn.Linear(4, outputs, bias=False)
    layer.weight.data = torch.zeros(outputs, 4)
    layer.weight.data[-1, feature] = 1
    return torch.nn.Sequential(torch.nn.Dropout(), layer, *last)


@pytest.mark.parametrize(
    "rows", [X, pd.DataFrame(X), torch.utils.data.TensorDataset(torch.tensor(X))]
)
@pytest.mark.parametrize(
    ("outputs", "last"), [(2, []), (1, []), (2, [torch.nn.Softmax(1)]), (1, [torch.nn.Sigmoid()])]
)
def test_torch_modules_are_asked_in_eval_mode_and_left_as_they_were(rows, outputs, last):
    runs = [[module(2 * run + member, outputs, last) for member in (0, 1)] for run in (0, 1)]
    expected = expit(X.T).reshape(2, 2, -1)
    np.testing.assert_allclose(audited(runs, Y, rows).probabilities[..., 1], expected, atol=1e-6)
    found = audited(runs[1], Y, rows).probabilities[0, ..., 1]
    np.testing.assert_allclose(found, expected[1], atol=1e-6)
    assert all(part.training for part in runs[0][0].modules())


def test_the_order_of_a_modules_outputs_is_given_or_noted():
    y = np.array(["young", "old"])[Y]
    with pytest.warns(Note, match="read in the order 'old', 'young'"):
        audited([module(0)], y, pos_label="old")
    found = audited([module(0)], y, pos_label="old", classes=["young", "old"])
    assert decisions(found) == np.where(X[:, 0] > 0, "old", "young").tolist()


@pytest.mark.parametrize(
    ("models", "rows", "message"),
    [
        ([module(0)], None, "as X="),
        ([module(0)], X[:, :3], "Module 0 cannot predict X"),
        ([module(0)], torch.utils.data.DataLoader(X), "its .dataset"),
        ([module(0), module(0, last=[torch.nn.Softmax(1)])], X, "one alone ends in a softmax"),
        ([module(0), LogisticRegression()], X, "cannot share a list"),
        ([[module(0)], [module(0)] * 2], X, "as many members"),
    ],
)
def test_mistakes_with_modules_are_named(models, rows, message):
    with pytest.raises(InputError, match=message):
        audited(models, Y, rows)
