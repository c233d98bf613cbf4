"""Notebooks 01b and 02 run to their end on whatever a reader puts in place of the study."""

from dataclasses import replace
from pathlib import Path

import jupytext
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesClassifier

import fairens
from fairens.errors import InputError, Note
from fairens.lesson import findings, start, style

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
# Where each notebook turns to its study.
TURNS = {"01b": "whole.describe()", "02": "lesson.describe()"}
ROWS = 400


def simulated(runs=2, members=3, classes=2, groups=2, **setting):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=ROWS)
    odds = np.exp(np.eye(classes)[labels] + rng.normal(size=(runs, members, ROWS, classes)))
    attributes = pd.DataFrame({"region": pd.Categorical(rng.integers(groups, size=ROWS))})
    return fairens.Predictions(
        odds / odds.sum(axis=-1, keepdims=True),
        labels,
        tuple("abc"[:classes]),
        attributes,
        pd.Categorical(["mine"] * ROWS),
        **setting,
    )


def hard_votes():
    soft = simulated(runs=1, members=4)
    return replace(soft, probabilities=soft.probabilities.round())


def deciles():
    soft = simulated(runs=1, members=2)
    points = np.ceil(10 * soft.probabilities[..., 1])
    return replace(soft, probabilities=np.stack([1 - points, points], axis=-1), threshold=4.5)


def trained():
    def fit(X, y):
        return ExtraTreesClassifier(3, max_depth=3).fit(X, y)

    rows = simulated()
    X = rows.probabilities[0, 0]
    return fairens.train(fit, X, rows.labels, sensitive_features=rows.attributes, members=2)


KINDS = {
    "one model": lambda: simulated(runs=1, members=1),
    "many classes and groups": lambda: simulated(classes=3, groups=3),
    "hard votes": hard_votes,
    "deciles": deciles,
    "own setting": lambda: simulated(
        threshold=0.3,
        combine="logit",
        weights=np.linspace(1, 3, ROWS),
        clusters=np.arange(ROWS) // 2,
    ),
    "trained": trained,
}


@pytest.fixture(scope="module", params=["01b", "02"])
def notebook(request, tmp_path_factory):
    """A function that runs the rest of a notebook, whose cells before the study ran once."""
    (path,) = NOTEBOOKS.glob(f"{request.param}_*.py")
    cells = jupytext.read(path).cells
    end = next(i for i, cell in enumerate(cells) if "## Exercises" in cell.source)
    code = [cell.source for cell in cells[:end] if cell.cell_type == "code"]
    code = [source.replace('profile = "quick"', 'profile = "smoke"') for source in code]
    before = next(n for n, source in enumerate(code) if TURNS[request.param] in source)
    names = {"__name__": "__main__"}

    def run(predictions):
        folder = tmp_path_factory.mktemp("figures")
        page = names | {"lesson": start("adult", "smoke", study=predictions)}
        patch.setenv("FAIRENS_FIGURES", str(folder))
        exec("\n".join(code[before:]), page)
        assert [path.name for path in folder.iterdir()] == ["own"]
        return {path.stem: pd.read_csv(path) for path in folder.glob("*/*.csv")}

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAIRENS_FIGURES", str(tmp_path_factory.mktemp("figures")))
        exec("\n".join(code[:before]), names)
        yield run


@pytest.mark.filterwarnings("ignore::fairens.errors.Note")
@pytest.mark.parametrize("kind", KINDS)
def test_any_predictions_drop_in(notebook, kind, monkeypatch):
    if kind != "many classes and groups":  # turning figures into pixels is most of the time
        monkeypatch.setattr(style, "render", lambda *figure: b"")
    predictions = KINDS[kind]()
    saved, report = notebook(predictions), fairens.audit(predictions)
    if "summary" in saved:
        assert saved["summary"]["change"].tolist() == pytest.approx(
            report.summary["change"].tolist()
        )
        assert "networks" not in saved
    else:
        recall = report.rates.query("rate == 'tpr'")["change"].to_numpy()
        judged = saved["forecast"]["class"].isin(report.rates["class"])
        assert saved["forecast"]["gain"][judged].to_numpy() == pytest.approx(recall, abs=1e-7)
        assert saved["rescued_and_overruled"]["gain"].tolist() == pytest.approx(
            saved["forecast"]["gain"].tolist(), abs=1e-7
        )


@pytest.mark.filterwarnings("ignore::fairens.errors.Note")
def test_without_labels_01b_runs_and_02_says_why_it_cannot(notebook, request):
    unlabelled = replace(simulated(), labels=np.zeros(ROWS, int), has_labels=False)
    if request.node.callspec.params["notebook"] == "01b":
        assert notebook(unlabelled)["summary"]["metric"].tolist() == ["spd"]
    else:
        with pytest.raises(InputError, match="needs the true labels"):
            notebook(unlabelled)


@pytest.mark.parametrize("make", [hard_votes, deciles])
def test_stand_ins_for_probabilities_change_no_decision(make):
    given = make()
    with pytest.warns(Note, match="no likelihood"):
        squeezed = findings.with_probabilities(given)
    assert squeezed.has_probabilities and squeezed.has_scores
    assert np.array_equal(squeezed.member_decisions(), given.member_decisions())
    assert np.array_equal(squeezed.ensemble_decisions(), given.ensemble_decisions())


def test_agreement_with_the_paper_leaves_accuracy_out():
    comparison = pd.DataFrame(
        {
            "metric": ["accuracy", "spd", "eod", "aod"],
            "change": [0.5, 0.01, 0.02, -0.03],
            "published": [0.5, 0.03, 0.02, 0.01],
        }
    ).assign(test_set="t", target="y", attribute="a", low=-1, high=1, significant=False)
    sentence, _ = findings.agreement(comparison.assign(published_significant=True))
    assert "3 gaps" in sentence and "is 0.76" in sentence and "same sign in 2" in sentence


def test_a_file_of_predictions_becomes_the_study(tmp_path):
    table = pd.DataFrame({"y": [0, 1, 0, 1], "g": list("aabb"), "score": [0.1, 0.9, 0.6, 0.4]})
    table.to_csv(tmp_path / "mine.csv", index=False)
    flags = "--label y --group g --members score"
    lesson = start("adult", study=str(tmp_path / "mine.csv"), reading=flags)
    assert (lesson.folder.name, lesson.study) == ("mine", "")
    assert lesson.predictions[0].ensemble_decisions()[0, :, 1].tolist() == [0, 1, 1, 0]


def test_a_saved_file_keeps_its_own_threshold(tmp_path):
    simulated(threshold=0.3, combine="logit").save(tmp_path / "mine.npz")
    (mine,) = start("adult", study=str(tmp_path / "mine.npz")).predictions
    assert (mine.threshold, mine.combine) == (0.3, "logit")


@pytest.fixture
def loans(tmp_path, monkeypatch):
    """Simulated applications, with blanks, in loans.csv."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": range(ROWS), "age": rng.integers(18, 80, ROWS)})
    table["sex"], table["job"] = rng.choice(["f", "m"], ROWS), rng.choice(["A", "B"], ROWS)
    table["income"] = rng.normal(50_000, 9_000, ROWS)
    table["outcome"] = np.where(table["income"] > 50_000, "approved", "denied")
    table.loc[:3, "sex"], table.loc[10:20, "income"] = None, np.nan
    monkeypatch.chdir(tmp_path)
    table.to_csv("loans.csv", index=False)


def test_the_lines_that_01b_offers_for_ones_own_csv_work(loans):
    (path,) = NOTEBOOKS.glob("01b_*.py")
    cells = [cell.source for cell in jupytext.read(path).cells]
    offered = next(source for source in cells if "```python" in source).split("```")[1]
    page = {"__name__": "__main__", "pd": pd, "fairens": fairens}  # what 02 and 04 have too
    exec(offered.removeprefix("python"), page)
    (found,) = start("adult", study="mine.npz").predictions
    assert found.classes == ("denied", "approved")
    assert (found.ensemble().argmax(axis=2) == found.labels).mean() > 0.9


def test_a_study_is_described_with_the_accuracy_to_beat():
    scores = np.array([0.9, 0.8, 0.7, 0.2])
    rows = replace(
        simulated().take(np.arange(4)),
        probabilities=np.column_stack([1 - scores, scores])[None, None],
        labels=np.array([1, 0, 0, 0]),
    )
    said = " ".join(findings.describe_study("", [rows]))
    assert "accuracy is 50.0%, and always answering the commonest class gives 75.0%" in said


def test_what_is_not_predictions_is_refused():
    with pytest.raises(InputError, match="a name, a file or a Predictions"):
        start("adult", study=np.zeros((3, 10)))


@pytest.mark.parametrize(
    ("given", "study"),
    [
        ({"study": ""}, "eigenfaces"),
        ({"study": "", "profile": "faces"}, "faces"),
        ({"study": "adult", "profile": "faces"}, "adult"),
        ({"profile": "faces"}, "eigenfaces"),  # a notebook with no parameter `study`
    ],
)
def test_the_study_is_the_one_named_or_else_that_of_the_profile(given, study):
    assert start("eigenfaces", **given).study == study


def test_options_that_the_study_would_ignore_are_refused():
    with pytest.raises(InputError, match="edit notebook 01"):
        start("eigenfaces", study="", options={"old_from": 40})
