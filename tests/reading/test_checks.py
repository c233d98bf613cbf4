"""The four checks: what they refuse, that their advice works, and that honest input passes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from sklearn.ensemble import RandomForestClassifier

import fairens
from fairens import InputError, LabelPostProcessor, ScorePostProcessor
from fairens.command import recorded
from fairens.command.cli import main
from fairens.intake import Reading, reader
from fairens.intake.arguments import gather

pytestmark = pytest.mark.filterwarnings("ignore::fairens.errors.Note")
RANDOM = np.random.default_rng(0)
N = 1200
G = RANDOM.integers(2, size=N)
P = expit(1.5 * RANDOM.normal(size=N) + G - 1)
Y = (RANDOM.random(N) < P).astype(int)
MEMBERS = expit(logit(P) + RANDOM.normal(size=(3, N), scale=0.5))
DECIDED = (MEMBERS.mean(axis=0) > 0.5).astype(int)
TABLE = pd.DataFrame(MEMBERS.T).add_prefix("model_")


def decided(scores, y=Y, g=G, **options):
    predictions = gather(scores, y, g, **options).predictions
    return np.array(predictions.classes)[predictions.ensemble_decisions()[0].argmax(axis=1)]


def refused(words, call, *arguments, **options):
    """The call is refused with these words, and goes through with as_is."""
    with pytest.raises(InputError, match=f"(?s){words}.*as.is"):
        call(*arguments, **options)
    call(*arguments, **options, as_is=True)


def fit(scores, y=Y, g=G, kind=ScorePostProcessor, **options):
    return kind("demographic_parity", **options).fit(scores, y, sensitive_features=g)


def honest(seed):
    """Scores by (member, row, class) or votes, labels and groups, with the rest of the options."""
    rng = np.random.default_rng(seed)
    n, k = rng.choice([9, 14, 26, 60, 200, 1000, 3000]), rng.choice([2, 2, 2, 3, 6])
    n_members, strength = rng.choice([1, 2, 5, 12]), rng.choice([0, 0.1, 0.5, 1.5, 4])
    shares = np.r_[np.ones(k - 1), rng.choice([1, 0.3, 0.03])]
    y = rng.permutation(np.r_[np.arange(k), rng.choice(k, n - k, p=shares / shares.sum())])
    g = rng.permutation(np.arange(n) % rng.integers(2, 5))
    signal = strength * np.eye(k)[y] + rng.normal(size=(n, k))
    if seed % 10 == 0:
        depth, is_rare = [1, 3, None][seed % 3], shares[-1] < 0.1
        forest = RandomForestClassifier(8, max_depth=depth, class_weight="balanced", random_state=0)
        X = np.c_[signal, rng.normal(size=(n, 2))]
        forest.fit(X, y)
        trees = np.array([tree.predict_proba(X) for tree in forest.estimators_])
        return trees, y, g, {"threshold": 0.3} if is_rare and k == 2 else {}
    noise = rng.normal(size=(n_members, n, k)) * rng.uniform(0.1, 2, (n_members, 1, 1))
    scores = softmax(signal + noise + np.log(shares), axis=-1)
    # A rare class is decided at a lower threshold than one half.
    threshold = np.quantile(scores.mean(axis=0)[:, 1], 1 - max(y.mean(), 0.1)) if k == 2 else None
    if seed % 3 == 0:
        return (scores.argmax(axis=-1) if k > 2 else 1 * (scores[..., 1] > threshold)), y, g, {}
    return scores, y, g, {"threshold": threshold}


def test_no_honest_input_is_refused():
    for seed in range(600):
        scores, y, g, options = honest(seed)
        gather(scores, y, g, **options)
        if scores.ndim == 2 and seed % 2:
            fairens.group_rates(y, scores[0], sensitive_features=g)


def test_scores_for_the_other_class():
    refused("worse than chance.*pos_label=0", decided, 1 - MEMBERS)
    assert (decided(1 - MEMBERS, pos_label=0) == DECIDED).all()
    refused("worse than chance.*pos_label=0", fit, 1 - P)
    assert fit(1 - P, pos_label=0).explain().summary["accuracy_before"] == np.mean((P > 0.5) == Y)
    refused("code the decisions as the labels", decided, 1 - DECIDED)
    refused("code the decisions as the labels", fit, 1 - DECIDED, kind=LabelPostProcessor)
    assert fairens.group_rates(Y, 1 - Y, sensitive_features=G)["accuracy"].max() == 0


def test_two_of_three_classes_are_swapped():
    y = RANDOM.integers(3, size=N)
    scores = softmax(2 * np.eye(3)[y] + RANDOM.normal(size=(N, 3)), axis=1)
    refused("another order.*classes=", decided, scores[:, [0, 2, 1]], y)
    assert (decided(scores[:, [0, 2, 1]], y, classes=[0, 2, 1]) == scores.argmax(axis=1)).all()


def test_one_decision_for_all():
    refused("Everybody is predicted 1.*sigmoid", decided, expit(MEMBERS))
    refused("Nobody is predicted 1.*threshold=", decided, MEMBERS / 4)
    assert (decided(MEMBERS / 4, threshold=0.125) == DECIDED).all()
    refused("Nobody.*log-probabilities, give their exp", decided, np.log(MEMBERS), logits=True)
    with pytest.raises(InputError, match=r"log-probabilities\. If so, give their exp"):
        decided(np.log(MEMBERS))
    refused("look like probabilities", decided, MEMBERS, logits=True)
    refused("not probabilities.*logits=True", decided, logit(MEMBERS), threshold=0.3)


def test_of_predictions_that_exist_only_the_decisions_are_judged():
    predictions = gather(MEMBERS, Y, G).predictions
    fairens.audit(replace(predictions, labels=1 - predictions.labels), resamples=20)
    refused("Nobody", fairens.audit, predictions, threshold=5, resamples=20)
    timid = replace(predictions, threshold=1.0)
    refused("Nobody", fairens.audit, timid, resamples=20)
    assert fairens.audit(timid, as_is=True, resamples=20).summary["ensemble"].iloc[1] == 0
    with pytest.raises(InputError, match="leave out 'sensitive_features'"):
        fairens.audit(predictions, sensitive_features=Y)


@pytest.mark.parametrize(
    ("stray", "words"),
    [
        (1.0, "the same value in every row"),
        (1 - P, "scores that run against the labels"),
        (RANDOM.random(N), "nothing to do with the labels"),
        (1 * (MEMBERS[0] > 0.5), "another member's decisions"),
        (MEMBERS.mean(axis=0).round(4), "the mean of the others"),
    ],
)
def test_a_stray_column_is_named(stray, words):
    table = TABLE.assign(model_x=stray)
    refused(f"'model_x' has {words}.*members=", decided, table)
    assert (decided(table, members="model_[0-9]") == DECIDED).all()


def test_scores_for_other_targets():
    table = pd.DataFrame({"prob_flu": P, "prob_cold": RANDOM.random(N), "flu": Y})
    refused("'prob_cold' has the scores of another target", decided, table, "flu")
    assert (decided(table, "flu", members="prob_flu") == (P > 0.5)).all()


def test_two_classes_are_not_taken_for_two_members():
    mass = RANDOM.uniform(0.6, 0.9, N)
    with pytest.raises(InputError, match=r"'p_no', 'p_yes'.*divide each by their sum"):
        decided(pd.DataFrame({"p_no": (1 - P) * mass, "p_yes": P * mass}))
    assert (decided(pd.DataFrame({"p_yes": P, "p_no": 1 - P})) == (P > 0.5)).all()
    table = pd.DataFrame({"stay": (1 - P) * mass, "go": P * mass})
    refused("'stay' has scores that run against the labels", decided, table)
    refused("run against the others", gather, table, None, G)


@pytest.mark.parametrize("code", [-100, -1, 999])
def test_a_code_for_no_label(code):
    y, words = np.where(np.arange(N) % 7 == 0, code, Y), f"has {code} in rows 0, 7.*no value"
    refused(words, fairens.fairness_gaps, y, DECIDED, sensitive_features=G)
    refused(words, decided, DECIDED, y)
    refused(words, fit, DECIDED, y, kind=LabelPostProcessor)
    for scores in (MEMBERS, np.stack([1 - MEMBERS, MEMBERS], axis=-1)):
        with pytest.raises(InputError, match=words):
            decided(scores, y)
        assert (decided(scores, y, missing=code, drop_missing=True) == DECIDED[y != code]).all()


def test_a_class_that_is_predicted_may_be_called_like_a_code():
    for names in ([-1, 0, 1], ["unknown", "no", "yes"]):
        y = np.array(names)[RANDOM.integers(3, size=N)]
        assert (decided(y, y) == y).all()
        assert fairens.fairness_gaps(y, y, sensitive_features=G)["eod"] == 0


@pytest.mark.parametrize("marks", [RANDOM.integers(60, size=N), RANDOM.binomial(200, 0.3, N)])
def test_measurements_are_not_classes(marks):
    guess = (marks + RANDOM.integers(-4, 5, N)).clip(marks.min(), marks.max())
    refused("measurements", fairens.fairness_gaps, marks, guess, sensitive_features=G)
    with pytest.raises(InputError, match="measurements"):
        decided(guess, marks)


def test_many_numbered_classes_are_classes():
    y, other = RANDOM.integers(30, size=(2, N))
    fairens.fairness_gaps(y, np.where(P > 0.8, y, other), sensitive_features=G)


def test_stacked_arrays():
    y, g = np.tile(Y, 3), np.tile(G, 3)
    refused("stacked: after 1,200 rows", decided, MEMBERS.ravel(), y, g)
    refused("stacked", fit, MEMBERS.ravel(), y, g)
    assert len(decided(MEMBERS.ravel(), y, g, clusters=np.tile(np.arange(N), 3))) == 3 * N


def test_gains_are_not_costs():
    refused("gains, negate them", fit, P, costs=[[1, 0], [0, 5]])
    negated, plain = (fit(P, costs=costs) for costs in ([[-1, 0], [0, -5]], {"fn": 5}))
    np.testing.assert_allclose(negated.rule_.confusion(), plain.rule_.confusion(), atol=1e-6)


@pytest.fixture
def load(tmp_path):
    def from_file(table, flags=""):
        table.to_csv(tmp_path / "in.csv", index=False)
        return reader.load(tmp_path / "in.csv", f"--label y --group g --members 'model_*' {flags}")

    return from_file


def test_a_key_that_repeats_is_the_cluster(load):
    table = TABLE.assign(y=Y, g=G, id=[f"p{i // 3}" for i in range(N)])
    assert load(table, "--key id").clusters.tolist() == (np.arange(N) // 3).tolist()
    assert load(table.assign(id=["", "", *range(N - 2)]), "--key id").clusters is None

    rule, alarms = fit(P, tolerance=0.02), []
    for start in range(0, N, 100):  # a hundred of the fitted people, who each come 20 times
        again = np.tile(np.arange(start, start + 100), 20)
        rows = dict(y_true=Y[again], sensitive_features=G[again])
        ways = ({"keys": again}, {"clusters": again}, {})
        alarms.append([fairens.check(rule, P[again], **rows, **way).alarm for way in ways])
    by_key, by_cluster, by_row = np.sum(alarms, axis=0)
    assert by_key == by_cluster < by_row


@pytest.mark.parametrize(("flag", "status"), [("", 2), ("--as-is", 0)])
def test_a_rule_remembers_that_a_code_was_meant(flag, status, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"p": P, "age": np.r_[999, 30 + 40 * G[1:]]}).to_csv("in.csv", index=False)
    reading = Reading.from_flags(f"--group age --cut age=50 --members p {flag}")
    slots = reader.read("in.csv", replace(reading, as_is=True)).slots
    rule = fit(P, g=np.where(G, "50 and over", "under 50"))
    recorded.save(rule, "rule.json", ["age"], reading, slots)
    assert main(["apply", "rule.json", "in.csv", "--out", "out.csv"]) == status
    assert main(["apply", "rule.json", "in.csv", "--out", "out.csv", "--as-is"]) == 0


def test_no_rule_is_fitted_on_training_rows(load):
    table = TABLE.assign(y=Y, g=G, part=["train", "test", "test"] * (N // 3))
    divided = load(table, "--split part").with_tuning_rows()
    assert (divided.split == "validation").sum() == (divided.split == "test").sum() == N // 3
    assert (divided.attributes.index % 3 != 0).all()
    with pytest.raises(InputError, match=r"trained on.*--as-is"):
        load(table, "--split part --fit-on train")
    assert len(load(table, "--split part --fit-on train --as-is").labels) == N
