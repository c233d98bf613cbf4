"""Fitted models as probabilities or votes: one reading, for an audit and for ``train``."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn import ensemble
from sklearn.feature_selection import RFE
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import fairens
from fairens import InputError, Note
from fairens.training import TrainingError, pool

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
        RFE(forest(), n_features_to_select=2),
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
    with pytest.raises(InputError, match=r"expecting 2 features.*unpack=True"):
        audited(bag(LogisticRegression(), max_features=0.5).fit(X, Y).estimators_, Y)
    model = bag(DecisionTreeClassifier(max_depth=3)).fit(X, Y)
    with pytest.raises(InputError, match=r"only the bag knows.*unpack=True.*as_is=True"):
        audited(model.estimators_, Y)
    assert decisions(audited(model.estimators_, Y, as_is=True)) == model.predict(X).tolist()


def test_a_model_of_several_targets_or_of_numbered_classes_is_told_what_to_do():
    with pytest.raises(InputError, match="several targets"):
        audited(forest().fit(X, np.c_[Y, Y]), Y, unpack=True)
    runs, y = [[LogisticRegression().fit(X, Y)] * 2] * 3, np.array(["young", "old"])[Y]
    with pytest.raises(InputError, match="models' order in classes="):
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
    np.testing.assert_allclose(
        audited(runs, Y, rows, as_is=True).probabilities[..., 1], expected, atol=1e-6
    )
    found = audited(runs[1], Y, rows, as_is=True).probabilities[0, ..., 1]
    np.testing.assert_allclose(found, expected[1], atol=1e-6)
    assert all(part.training for part in runs[0][0].modules())


def test_a_modules_outputs_in_another_order_are_refused_until_it_is_given():
    y = np.array(["young", "old"])[Y]
    with pytest.raises(InputError, match="worse than chance"):
        audited([module(0)], y, pos_label="old")
    predictions = audited([module(0)], y, pos_label="old", classes=["young", "old"])
    assert decisions(predictions) == np.where(X[:, 0] > 0, "old", "young").tolist()


class Stacked(torch.nn.Module):
    def forward(self, rows):
        return torch.cat([rows[:, :1], rows[:, 1:2]])


@pytest.mark.parametrize(
    ("models", "rows", "message"),
    [
        ([module(0)], None, "as X="),
        ([module(0)], X[:, :3], "Model 0 cannot be read"),
        ([module(0)], torch.utils.data.DataLoader(X), "its .dataset"),
        ([Stacked()], X, "one row for each row"),
        ([module(0, last=[torch.nn.Sigmoid()])], 9 * X, "Leave out the final sigmoid"),
        ([LogisticRegression()], X, "not fitted"),
        ([LinearRegression().fit(X, Y)], X, "predict does not give the classes"),
        ([[module(0)], [module(0)] * 2], X, "as many members"),
    ],
)
def test_mistakes_with_modules_are_named(models, rows, message):
    with pytest.raises(InputError, match=message):
        audited(models, Y, rows)


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """``fairens.train`` in this process, which learns from the first 300 rows."""
    monkeypatch.setenv("FAIRENS_CACHE", str(tmp_path))
    workers = pool.Workers(1, lambda task, shared, calls: (task(shared, *call) for call in calls))
    monkeypatch.setattr(pool, "connect", lambda *_: nullcontext(workers))
    monkeypatch.setattr("gc.collect", lambda: 0)

    def train(fit, y=Y, rows=X, members=1, **options):
        split = np.repeat(["train", "test"], 300)
        return fairens.train(
            fit, rows, y, sensitive_features=G, split=split, members=members, **options
        )

    return train


def cutting_at(threshold):
    return FixedThresholdClassifier(LogisticRegression(), threshold=threshold)


@pytest.mark.parametrize("positive", ["fraud", "legit"])
@pytest.mark.parametrize("model", [forest(), cutting_at(0.15), LinearSVC(), GaussianNB()])
def test_an_audit_and_train_give_a_models_own_decisions(trained, model, positive):
    y = np.array(["legit", "fraud"])[Y]
    expected = model.fit(X[:300], y[:300]).predict(X).tolist()
    assert decisions(audited([model], y, pos_label=positive)) == expected
    for _ in ("trained", "from the cache"):
        assert decisions(trained(lambda *_: model, y, pos_label=positive)) == expected[300:]


def test_members_with_thresholds_of_their_own_vote_in_train_too(trained):
    def fit(X, y, seed):
        return cutting_at([0.1, 0.2, 0.6][seed]).fit(X, y)

    with pytest.warns(Note, match="as votes"):
        predictions = trained(fit, members=3)
    assert decisions(predictions) == fit(X[:300], Y[:300], 1).predict(X[300:]).tolist()


@pytest.mark.parametrize(
    ("outputs", "last"),
    [(1, []), (1, [torch.nn.Sigmoid()]), (2, [torch.nn.Softmax(1)]), (2, [torch.nn.LogSoftmax(1)])],
)
def test_train_squashes_a_modules_outputs_once(trained, outputs, last):
    predictions = trained(lambda X, y: module(0, outputs, last))
    np.testing.assert_allclose(predictions.probabilities[0, 0, :, 1], expit(X[300:, 0]), atol=1e-6)


def test_modules_and_other_models_may_share_a_list():
    models = [module(0), module(0, last=[torch.nn.Softmax(1)]), LogisticRegression().fit(X, Y)]
    expected = [expit(X[:, 0]), expit(X[:, 0]), models[2].predict_proba(X)[:, 1]]
    np.testing.assert_allclose(audited(models, Y).probabilities[0, ..., 1], expected, atol=1e-6)


def test_a_threshold_without_probabilities_is_refused_and_the_advice_works():
    model = LinearSVC().fit(X, Y)
    with pytest.raises(InputError, match="decision_function, give its values as the scores"):
        audited([model], Y, threshold=1)
    margins = model.decision_function(X)
    assert decisions(audited(margins, Y, None, threshold=1)) == (margins > 1).tolist()


class Sentiment(torch.nn.Module):
    """Answers as a Hugging Face classifier does. Its logits are the first three features."""

    def __init__(self, *names):
        super().__init__()
        self.config = SimpleNamespace(id2label=dict(enumerate(names)))

    def forward(self, rows):
        return SimpleNamespace(logits=rows[:, :3])


MOODS = ["positive", "negative", "neutral"]
LARGEST = X[:, :3].argmax(axis=1)
MOOD = np.array(MOODS)[LARGEST]


def test_a_hugging_face_models_outputs_go_by_their_names(trained):
    model = Sentiment(*map(str.upper, MOODS))
    assert decisions(audited([model], MOOD)) == MOOD.tolist()
    assert decisions(audited([model], LARGEST)) == LARGEST.tolist()
    assert decisions(trained(lambda X, y: model, MOOD)) == MOOD[300:].tolist()
    nameless = Sentiment("LABEL_0", "LABEL_1", "LABEL_2")
    assert decisions(audited([nameless], MOOD, classes=MOODS)) == MOOD.tolist()
    other = np.array(["good", "bad", "so-so"])[LARGEST]
    with pytest.raises(InputError, match="order in classes="):
        audited([model], other)
    assert decisions(audited([model], other, classes=["good", "bad", "so-so"])) == other.tolist()


def test_names_that_training_has_outdated_are_refused_until_they_are_set(trained):
    with pytest.raises(InputError, match=r"id2label.*'positive', 'negative', 'neutral'.*as_is"):
        trained(lambda X, y: Sentiment(*sorted(MOODS)), y := pd.Categorical(MOOD, MOODS))
    assert decisions(trained(lambda X, y: Sentiment(*MOODS), y)) == MOOD[300:].tolist()
    assert trained(lambda X, y: Sentiment(*sorted(MOODS)), y, as_is=True).n_members == 1


def test_a_dataset_that_numbers_the_classes_says_what_the_outputs_are(trained):
    rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(LARGEST))

    def fit(rows, y):
        assert y.tolist() == [label for _, label in rows]
        return Sentiment()

    assert decisions(audited([Sentiment()], MOOD, rows)) == MOOD.tolist()
    assert decisions(trained(fit, MOOD, rows)) == MOOD[300:].tolist()
    rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    y, expected = np.array(["a", "b"])[Y], np.where(X[:, 0] > 0, "b", "a").tolist()
    assert decisions(audited([module(0, 1)], y, rows, pos_label="a")) == expected
    assert decisions(trained(lambda X, y: module(0, 1), y, rows, pos_label="a")) == expected[300:]


def test_a_fair_classifier_is_no_member_and_the_advice_works(trained):
    def fit(X, y, sensitive_features):
        model = fairens.FairClassifier(LogisticRegression())
        return model.fit(X, y, sensitive_features=sensitive_features)

    with pytest.raises(TrainingError, match=r"classifier alone.*post-processor"):
        trained(fit)
    with pytest.raises(InputError, match="fairness_gaps"):
        audited([fit(X, Y, G)], Y)
    scores = trained(lambda X, y: LogisticRegression().fit(X, y)).ensemble()[0, :, 1]
    rule = fairens.ScorePostProcessor("demographic_parity", 0)
    rule.fit(scores, Y[300:], sensitive_features=G[300:])
    chances = pd.Series(rule.predict_proba(scores, sensitive_features=G[300:])[:, 1])
    assert np.ptp(chances.groupby(G[300:]).mean()) < 1e-6


def test_train_refuses_labels_that_look_like_measurements_unless_they_are_meant(trained):
    ages = 20 + pd.qcut(X[:, 0] + X[:, 1], 30, labels=False)

    def fit(X, y):
        return GaussianNB().fit(X, y)

    with pytest.raises(InputError, match=r"measurements.*as_is=True"):
        trained(fit, ages)
    assert len(trained(fit, ages, as_is=True).classes) == 30
