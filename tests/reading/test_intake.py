"""One table of inputs against every way in. Each input has one answer."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression

import fairens
from fairens import InputError
from fairens.api.train import describe
from fairens.intake import reader
from fairens.postprocess import sample

N = 240
RANDOM = np.random.default_rng(0)
Y, THREE, WEIGHTS = RANDOM.integers(2, size=N), RANDOM.integers(3, size=N), 1 + RANDOM.random(N)
X = RANDOM.normal(size=(N, 2))


@pytest.fixture(autouse=True)
def any_rule_will_do(monkeypatch):
    """These models are noise, so their rules are useless. as_is would skip the input checks too."""
    monkeypatch.setattr(sample, "CONSTANT", 0)
    monkeypatch.setattr(sample, "INFORMED", -np.inf)


def cycle(*values):
    return [*values] * (N // len(values))


def scores(y):
    """Probabilities that fit labels of three classes, or else of two."""
    rng = np.random.default_rng(1)
    return rng.dirichlet([1] * 3, N) if y is THREE else rng.random(N)


def parity(options):
    return fairens.ScorePostProcessor(
        "demographic_parity", pos_label=options.pop("pos_label", None)
    )


def of_predictions(found):
    return found.classes, found.groups(found.attributes.columns[0])[1]


def by_audit(y, g, **options):
    report = fairens.audit(scores(y), y, sensitive_features=g, **options)
    return of_predictions(report.tasks[0].predictions)


def by_rates(y, g, **options):
    fairens.fairness_gaps(y, y, sensitive_features=g, **options)
    index = fairens.group_rates(y, y, sensitive_features=g, **options).index
    return None, index.unique("group").tolist()


def by_rule(y, g, **options):
    rule = parity(options).fit(scores(y), y, sensitive_features=g, **options)
    assert set(rule.predict(scores(y), sensitive_features=g).tolist()) <= {*rule.rule_.classes}
    assert fairens.check(rule, scores(y), y, sensitive_features=g, **options).passed
    return rule.rule_.classes, rule.groups_


def by_classifier(y, g, **options):
    model = fairens.FairClassifier(LogisticRegression(), parity(options))
    model.fit(X, y, sensitive_features=g, **options)
    assert 0 < model.score(X, y, sensitive_features=g, **options) < 1
    return model.rule_.rule_.classes, model.rule_.groups_


def by_train(y, g, pos_label=None):
    return of_predictions(describe(X, y, g, None, pos_label))


def by_file(y, g, pos_label=""):
    members = pd.DataFrame(scores(y)).add_prefix("p_")
    members.assign(y=y, g=g).to_csv("table.csv", index=False)
    options = dict(label="y", groups="g", members="p_*", positive=str(pos_label))
    return of_predictions(reader.load("table.csv", **options))


PYTHON = [by_audit, by_rates, by_rule, by_classifier, by_train]
ALL, WEIGHED = [*PYTHON, by_file], PYTHON[:4]
WORDS = np.array(["no", "yes"])[Y]
UNTIDY = np.where((np.arange(N) % 10 == 0) & (Y == 1), "Yes", WORDS)
AB = cycle("a", "b")

# The arguments that differ from the usual ones, where they can be given, and the answer: the
# classes and groups, with any note; or the error.
INPUTS = {
    "plain": ({}, ALL, "0,1 | a,b"),
    "case": (dict(g=cycle("a", "a", "A", "b")), ALL, "0,1 | a,b | read 'A' as 'a'"),
    "spaces": (dict(g=cycle("a", "a", "a ", "b")), ALL, "0,1 | a,b"),
    "case of a label": (dict(y=UNTIDY), ALL, "no,yes | a,b | read 'Yes' as 'yes'"),
    "categorical": (dict(g=pd.Categorical(cycle("a", "A", "b"))), PYTHON, "0,1 | A,a,b"),
    "blank group": (dict(g=cycle("a", "b", "")), ALL, "refused: missing|no value"),
    "blank label": (dict(y=[" ", *WORDS[1:]]), ALL, "refused: missing|no value"),
    "None": (dict(g=cycle("a", "b", None)), ALL, "refused: missing|no value"),
    "a group called NA": (dict(g=cycle("EU", "NA")), ALL, "0,1 | EU,NA"),
    "one group": (dict(g=cycle(0)), ALL, "refused: two groups are needed"),
    "one class": (dict(y=cycle(1)), ALL, "refused: Two classes are needed"),
    "fractions": (dict(y=cycle(0.25, 0.5)), PYTHON, "refused: look like scores"),
    "the other class": (dict(pos_label=0), ALL, "1,0 | a,b"),
    "respelt class": (dict(y=WORDS, pos_label="NO"), ALL, "yes,no | a,b"),
    "no such class": (dict(pos_label=7), ALL, "refused: is '?7'?, but the classes"),
    "no such of three": (dict(y=THREE, pos_label=7), ALL, "refused: is '?7'?, but the classes"),
    "one of three": (dict(y=THREE, pos_label=2), ALL, "0,1,2 | a,b | is for two classes"),
    "a column of labels": (dict(y=Y[:, None]), PYTHON, "0,1 | a,b"),
    "a dict of groups": (dict(g={"sex": AB}), PYTHON, "0,1 | a,b"),
    "polars": (dict(y=pl.Series(WORDS), g=pl.DataFrame({"sex": AB})), PYTHON, "no,yes | a,b"),
    "Arrow": (dict(y=pa.array(WORDS), g=pa.table({"sex": AB})), PYTHON, "no,yes | a,b"),
    "records": (dict(g=np.rec.fromarrays([AB], names="sex")), PYTHON, "0,1 | a,b"),
    "masked label": (dict(y=np.ma.array(Y, mask=np.arange(N) < 9)), PYTHON, "refused: missing"),
    "masked weight": (
        dict(sample_weight=np.ma.masked_less(WEIGHTS, 1.1)),
        WEIGHED,
        "refused: missing",
    ),
    "too few rows": (dict(g=AB[1:]), PYTHON, "refused: same number of rows"),
    "other index": (dict(y=pd.Series(Y), g=pd.Series(AB)[::-1]), PYTHON, "refused: indexes"),
    "a column of weights": (dict(sample_weight=WEIGHTS[:, None]), WEIGHED, "0,1 | a,b"),
    "negative weight": (dict(sample_weight=WEIGHTS - 1.5), WEIGHED, "refused: from 0 up"),
    "no weight": (dict(sample_weight=0 * WEIGHTS), WEIGHED, "refused: weight above 0"),
    "missing weight": (dict(sample_weight=[None, *WEIGHTS[1:]]), WEIGHED, "refused: missing"),
}
CASES = [(name, entry) for name, (_, entries, _) in INPUTS.items() for entry in entries]


@pytest.mark.parametrize(("name", "entry"), CASES)
def test_each_input_has_one_answer(name, entry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given, _, answer = INPUTS[name]
    given = {"y": Y, "g": AB} | given
    with warnings.catch_warnings(record=True, action="always") as notes:
        if answer.startswith("refused: "):
            with pytest.raises(InputError, match=answer.removeprefix("refused: ")):
                entry(**given)
            return
        classes, groups = entry(**given)
    right_classes, right_groups, *words = answer.split(" | ")
    assert ",".join(map(str, groups)) == right_groups
    assert classes is None or ",".join(map(str, classes)) == right_classes
    assert all(any(word in str(note.message) for note in notes) for word in words)


def test_masked_scores_are_missing_and_a_lazy_table_is_asked_for():
    masked = np.ma.masked_greater(scores(Y), 0.9)
    with pytest.warns(fairens.Note, match=f"Left out {masked.mask.sum()} rows"):
        fairens.audit(masked, Y, sensitive_features=AB, drop_missing=True)
    with pytest.raises(InputError, match="no value"):
        parity({}).fit(masked, Y, sensitive_features=AB)
    lazy = pl.LazyFrame({"y": Y, "g": AB, "p": scores(Y)})
    with pytest.raises(InputError, match="collect"):
        fairens.audit(lazy, "y", sensitive_features="g")
    assert len(fairens.audit(lazy.collect(), "y", sensitive_features="g").summary)
