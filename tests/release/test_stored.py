"""What the released package stores, today's package opens."""

import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import fairens
from fairens import studies
from fairens.command.cli import main

COMMAND = "import sys; from fairens.cli import main; sys.exit(main(sys.argv[1:]))"


@pytest.fixture
def released_python(release, tmp_path, monkeypatch):
    """Run code against the released package, with the cache that the test then uses."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FAIRENS_CACHE", str(tmp_path / "cache"))

    def run(code, *arguments):
        code = f"import fairens; assert fairens.__file__.startswith({str(release)!r})\n{code}"
        done = subprocess.run(
            [sys.executable, "-c", code, *arguments],
            env=os.environ | {"PYTHONPATH": str(release)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_members_trained_by_the_release_are_served_as_they_are(released_python, tmp_path):
    released_python(
        "import numpy; from fairens import studies\n"
        "[found] = studies.load('adult', 'smoke', runs=1, members=2)\n"
        "numpy.save('then.npy', found.probabilities)"
    )
    stored = {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/members/**/*.npz")}
    [found] = studies.load("adult", "smoke", runs=1, members=2)
    np.testing.assert_array_equal(found.probabilities, np.load("then.npy"))
    assert {p: p.stat().st_mtime_ns for p in tmp_path.glob("cache/members/**/*.npz")} == stored


def needs_the_second(release):
    if release.name.startswith("0b29180"):
        pytest.skip("the first release did not have this")


def test_a_users_members_trained_by_the_release_are_served(released_python, release, tmp_path):
    needs_the_second(release)
    code = (
        "import numpy as np; from sklearn.tree import DecisionTreeClassifier\n"
        "X = np.random.default_rng(0).normal(size=(300, 4))\n"
        "def fit(X, y): return DecisionTreeClassifier(max_depth=3, max_features=1).fit(X, y)\n"
        "found = fairens.train(fit, X, X[:, 0] > 0, sensitive_features=X[:, 1] > 0, members=2)\n"
        "print(found.probabilities.tolist())"
    )
    then = released_python(code)
    stored = {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/members/**/*.npz")}
    now = subprocess.run(
        [sys.executable, "-c", f"import fairens\n{code}"], capture_output=True, text=True
    )
    assert now.stdout == then, now.stderr
    assert len(stored) == 2
    assert {p: p.stat().st_mtime_ns for p in tmp_path.glob("cache/members/**/*.npz")} == stored


def test_a_sweep_begun_by_the_release_goes_on(released_python, release):
    needs_the_second(release)
    Path("notebooks").mkdir()
    Path("notebooks/01_square.py").write_text(
        '# %% tags=["parameters"]\nn = 1\n\n# %%\nimport pandas as pd\n'
        "from fairens.lesson import Lesson\n"
        'Lesson("toy").table("square", pd.DataFrame({"square": [n * n]}))\n'
    )
    released_python(COMMAND, "run", "01", "--sweep", "n", "2,3", "--out", "out")
    assert main(["run", "01", "--sweep", "n", "2,3,4", "--out", "out"]) == 0
    [joined] = Path("out/sweep").rglob("square.csv")
    assert pd.read_csv(joined)["square"].tolist() == [4, 9, 16]


def test_predictions_pickled_by_the_release_can_be_audited(released_python):
    released_python(
        "import pickle; from fairens import studies\n"
        "[found] = studies.load('adult', 'smoke', runs=1, members=2)\n"
        "change = fairens.audit(found).summary['change'].tolist()\n"
        "pickle.dump((found, change), open('then.pickle', 'wb'))"
    )
    found, change = pickle.loads(Path("then.pickle").read_bytes())
    np.testing.assert_allclose(fairens.audit(found).summary["change"], change, atol=1e-12)


def test_a_released_audit_gives_the_same_decisions_and_can_be_redone(released_python, root):
    table = pd.read_csv(root / "data/example/adult_scores.csv.gz", dtype=str, nrows=2000)
    table.to_csv("in.csv", index=False)
    audit = ["audit", "in.csv", "--label=over_50k", "--group=sex", "--members=model_*"]
    audit += ["--key=id", "--resamples=50", "--out=report"]
    apply = ["apply", "report/rule_sex.json", "in.csv", "--out"]
    released_python(COMMAND, *audit)
    released_python(COMMAND, *apply, "then.csv")

    assert main([*apply, "now.csv"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv("then.csv"))

    estimates = ["attribute", "metric", "member", "ensemble", "change"]
    then = pd.read_csv("report/summary.csv")[estimates]
    assert main([*audit, "--tables-only"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("report/summary.csv")[estimates], then)


@pytest.mark.parametrize("classes", [2, 3])
def test_estimators_pickled_by_the_release_decide_as_they_did(released_python, classes):
    released_python(
        "import pickle, numpy as np; from sklearn.linear_model import LogisticRegression\n"
        "rng = np.random.default_rng(0)\n"
        f"y, g = rng.integers({classes}, size=600), rng.integers(2, size=600)\n"
        "X = rng.normal(size=(600, 2)) + (y + g)[:, None]\n"
        "rules = [fairens.LabelPostProcessor(), fairens.ScorePostProcessor()]\n"
        "models = [fairens.FairClassifier(LogisticRegression(), rule) for rule in rules]\n"
        "stored = [pickle.dumps(m.fit(X, y, sensitive_features=g)) for m in models]\n"
        "then = [(m.predict(X, sensitive_features=g), m.rule_.explain().summary) for m in models]\n"
        "pickle.dump((X, y, g, stored, then), open('then.pickle', 'wb'))"
    )
    X, y, g, stored, then = pickle.loads(Path("then.pickle").read_bytes())
    for content, (decisions, summary) in zip(stored, then, strict=True):
        model = pickle.loads(content)
        np.testing.assert_array_equal(model.predict(X, sensitive_features=g), decisions)
        model.rule_.save("rule.json")
        for rule in (model.rule_, fairens.load_rule("rule.json")):
            pd.testing.assert_series_equal(rule.explain().summary[summary.index], summary)
        refitted = clone(model).fit(X, y, sensitive_features=g)
        assert refitted.score(X, y, sensitive_features=g) > 1 / classes


def test_every_released_flag_is_still_offered(released_python, release, capsys):
    commands = ["run", "sync", "student", "audit", "apply"]
    commands += ["check"] if (release / "fairens/cli/check.py").exists() else []
    helps = released_python(
        "import json; from fairens.cli import main\n"
        "import contextlib, io\n"
        f"for name in {commands}:\n"
        "    with contextlib.redirect_stdout(io.StringIO()) as text:\n"
        "        with contextlib.suppress(SystemExit): main([name, '--help'])\n"
        "    print(json.dumps(text.getvalue()))"
    )
    flag = re.compile(r"(?<![\w-])--[a-z][a-z-]+")
    for name, line in zip(commands, helps.splitlines(), strict=True):
        with pytest.raises(SystemExit):
            sys.exit(main([name, "--help"]))
        then = set(flag.findall(json.loads(line)))
        assert len(then) > 1
        assert then <= set(flag.findall(capsys.readouterr().out))
