"""Any `Predictions` can be the study of notebook 04, which then runs to its end."""

import runpy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier

import fairens
from fairens.intake import reader
from fairens.lesson import Lesson
from fairens.plots import style

N = 2400
CHECKS_OF_THE_PACKAGE = ("Our function", "On the validation rows", "By hand", "The package's")


def simulated(members, classes, groups, **setting):
    """One run, and no validation rows."""
    rng = np.random.default_rng(0)
    group = rng.integers(len(groups), size=N)
    logits = rng.normal(size=(N, classes)) * 1.5 + np.outer(group % 2, np.arange(classes))
    return fairens.Predictions(
        softmax(logits + rng.normal(size=(1, members, N, classes)), axis=-1),
        (logits + rng.gumbel(size=logits.shape)).argmax(axis=1),
        tuple("abcd"[:classes]),
        pd.DataFrame({"region": pd.Categorical.from_codes(group, groups)}),
        pd.Categorical(["test"] * N),
        **setting,
    )


def hard_votes_on_four_classes(folder):
    scores = simulated(4, 4, ["west", "east"])
    return replace(scores, probabilities=np.eye(4)[scores.probabilities.argmax(axis=-1)])


def a_survey_of_twelve_regions(folder):
    names = [f"Northern and Western Coastal District {number}" for number in range(12)]
    survey = {"weights": 1.0 + np.arange(N) % 3, "clusters": np.arange(N) // 2}
    return simulated(3, 2, names, threshold=0.3, combine="logit", **survey)


def one_members_deciles_from_a_file(folder):
    rows = simulated(1, 2, ["west", "east"])
    deciles = np.ceil(10 * rows.probabilities[0, 0, :, 1]).astype(int)
    rows.attributes.assign(y=rows.labels, risk=deciles).to_csv(folder / "risk.csv", index=False)
    return reader.load(folder / "risk.csv", "--label y --group region --members risk --threshold 4")


def forest(X, y):
    return RandomForestClassifier(5, max_depth=3).fit(X, y)


def trained_forests_that_vote(folder):
    rows = simulated(3, 2, ["west", "east"])
    X, groups = rows.probabilities[0, :, :, 1].T, rows.attributes
    trained = fairens.train(forest, X, rows.labels, sensitive_features=groups, members=4)
    return replace(trained, combine="vote")


@pytest.mark.filterwarnings("ignore::fairens.Note")
@pytest.mark.parametrize(
    "make",
    [
        hard_votes_on_four_classes,
        a_survey_of_twelve_regions,
        one_members_deciles_from_a_file,
        trained_forests_that_vote,
    ],
)
def test_notebook_04_runs_to_its_end_and_agrees_with_the_package(make, root, tmp_path, monkeypatch):
    own, claims = make(tmp_path), {}
    source = (root / "notebooks" / "04_mitigation.py").read_text(encoding="utf-8")
    source = source.replace('study = ""', "study = own")
    page = tmp_path / "page.py"
    page.write_text(source.replace('profile = "quick"', 'profile = "smoke"'), encoding="utf-8")
    monkeypatch.setenv("FAIRENS_FIGURES", str(tmp_path))
    monkeypatch.setattr(style, "render", lambda *figure: b"")  # much of the time
    monkeypatch.setattr(Lesson, "claim", lambda _, words, holds: claims.update({words: holds}))

    names = runpy.run_path(str(page), {"own": own}, "__main__")

    checks = [holds for words, holds in claims.items() if words.startswith(CHECKS_OF_THE_PACKAGE)]
    assert len(checks) == 4 and all(map(np.all, checks)), claims
    assert set(names["repairs"]["attribute"]) == {"region"}
    assert names["repairs"][["performance", "gap"]].notna().all(axis=None)
