"""`fairens audit`: its tables, its page and its folder."""

import hashlib
import html
import json
import re
import shlex
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference

import fairens
from fairens.api.recommend import recommend
from fairens.command.cli import main
from fairens.command.report import build, page

OUT = Path("out")
AWKWARD = ["<b>x</b>", "$a_$", "=1+1", "../x", "![x](//y)"]


@pytest.fixture(autouse=True)
def without_figures(request, monkeypatch):
    """Drawing is most of a report's time, so only the tests that ask for ``figures`` draw."""
    if "figures" not in request.fixturenames:
        monkeypatch.setattr(page, "figures", lambda facts: [])


@pytest.fixture
def figures():
    """The names of the figures that were saved."""
    return lambda: {path.stem for path in OUT.glob("*.png")}


@pytest.fixture
def unfair(scores):
    """Enough simulated rows to show the gap, and to mitigate it."""
    rng, n = np.random.default_rng(1), 4000
    truth, is_man = rng.integers(2, size=(2, n))
    table = scores.sample(n, replace=True, random_state=0).reset_index(drop=True)
    table = table.assign(id=range(n), outcome=np.where(truth, "yes", "no"))
    table["sex"] = np.where(is_man, "male", "female")
    for member in range(3):
        logit = 2 * truth - 1.5 + is_man + 1.5 * rng.normal(size=n)
        table[f"model_{member}"] = (1 / (1 + np.exp(-logit))).round(4)
    return table


def audit(table, line="--group sex --tables-only", *others):
    table.to_csv("in.csv", index=False)
    usual = "audit in.csv --members m* --out out --resamples 50"
    return main([*f"{usual} {'--label outcome' * ('outcome' in table)} {line}".split(), *others])


def source():
    return (OUT / "report.html").read_text(encoding="utf-8")


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def top():
    """The text of the page's first screen."""
    return text_of(source().split("<header>")[1].split("</header>")[0])


def whole_page():
    return text_of(source().split("<main>")[1])


def first_row():
    """The first row of the first screen's table, less the attribute."""
    return pd.read_csv(OUT / "findings.csv", dtype=str).iloc[0].tolist()[1:]


def test_the_tables_agree_with_fairlearn_and_the_input_is_recorded(scores):
    assert audit(scores) == 0
    summary = pd.read_csv(OUT / "summary.csv").set_index("metric")
    truth, decision = scores["outcome"] == "yes", scores.filter(like="model").mean(axis=1) > 0.5
    spd = demographic_parity_difference(truth, decision, sensitive_features=scores["sex"])
    assert summary.loc["spd", "ensemble"] == pytest.approx(spd)
    assert summary.loc["spd", ["test_set", "target", "advantaged"]].tolist() == [
        "test",
        "outcome",
        "male",
    ]
    record = json.loads((OUT / "audit.json").read_text())
    assert record["input"]["sha256"] == hashlib.sha256(Path("in.csv").read_bytes()).hexdigest()
    assert {path.suffix for path in OUT.iterdir()} == {".csv", ".json"}


def test_the_report_keeps_names_as_text_and_its_commands_can_be_pasted(unfair, figures, capsys):
    unfair["../<i> $(x)"] = unfair["sex"].map({"male": AWKWARD[0], "female": AWKWARD[1]})
    unfair["odd"] = np.resize(AWKWARD, len(unfair))
    folder, name = Path("private_client").absolute(), "-it's $(in).csv"
    folder.mkdir()
    unfair.to_csv(folder / name, index=False)
    OUT.mkdir()
    (OUT / "notes.txt").write_text("mine")
    line = "--label outcome --members m* --resamples 50 --group odd --group sex --out out"
    assert main(["audit", str(folder / name), *line.split(), "--group", "../<i> $(x)"]) == 0
    assert max(map(len, capsys.readouterr().out.splitlines())) < 80

    tags = set(re.findall(r"<(\w+)", source()))
    assert tags.isdisjoint({"b", "i", "script", "link"})
    targets = re.findall(r'<a [^>]*href="(.*?)"', source())
    assert len(targets) == 3 and all(f'id="{target[1:]}"' in source() for target in targets)
    assert set(re.findall(r'src="(.{15})', source())) == {"data:image/png;"}
    assert all(awkward in whole_page() for awkward in AWKWARD)
    assert hashlib.sha256((folder / name).read_bytes()).hexdigest() in whole_page()
    assert not any(re.search('(?m)(^|,)"?=', path.read_text()) for path in OUT.glob("*.csv"))
    assert sorted(map(str, Path().iterdir())) == ["out", folder.name]
    assert (OUT / "notes.txt").read_text() == "mine"
    assert len(figures()) == source().count("<img") == 2
    assert all((OUT / f"{figure}.csv").exists() for figure in figures())
    assert not any(folder.name.encode() in path.read_bytes() for path in OUT.iterdir())

    commands = [html.unescape(line) for line in re.findall("<pre>(.*?)</pre>", source())]
    assert len(commands) == 2 and len(list(OUT.glob("rule_*.json"))) == 3
    (folder / name).rename(OUT / name)
    with chdir(OUT):
        assert [main(shlex.split(command)[1:]) for command in commands] == [0, 0]


def test_the_examples_first_screen_is_short_and_says_what_to_do(root, capsys):
    line = "--label over_50k --group sex --group race --members model_* --out out"
    assert main(["audit", str(root / "data/example/adult_scores.csv.gz"), *line.split()]) == 0
    said = "".join(capsys.readouterr())
    assert len(said.split()) <= 200 and max(map(len, said.splitlines())) < 80
    _, against, ratio, verdict, action = first_row()
    assert (against, verdict, action) == ("female", "too wide", "deploy rule")
    for words in (top(), " ".join(said.split())):
        assert "Deploy rule_sex.json." in words and f"“female” {ratio}." in words
        assert "--criterion demographic_parity --min-ratio 0.8" in words
    rates = pd.read_csv(OUT / "repair_sex.csv")[["pr_before", "pr_after"]]
    before, after = rates.min() / rates.max()
    assert f"selection ratio from {before:.2f} to {after:.2f}." in top()


def test_the_flags_alone_decide_and_no_notebook_tool_is_loaded(scores):
    Path("notebooks").mkdir()
    Path("notebooks/08_audit_your_ensemble.py").write_text("threshold = 0.9")
    scores.drop(columns=["model_1", "model_2"]).to_csv("in.csv")
    line = "audit in.csv --label outcome --group sex --members m* --threshold 0.5 --out out"
    script = (
        "import sys; from fairens.command.cli import main; from fairens.plots import style;"
        "style.render = lambda *figure: b'';"
        f"assert main({line.split()}) == 0; print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    loaded = set(done.stdout.decode(errors="replace").split())
    assert loaded.isdisjoint({"nbformat", "papermill", "jupyter_client", "IPython", "torch"})
    assert "threshold of 0.5 " in whole_page()
    assert fairens.load_rule(OUT / "rule_sex.json").threshold == 0.5
    record = json.loads((OUT / "audit.json").read_text())
    assert record["version"] == 1 and "--threshold 0.5" in record["options"]["reading"]


def test_a_changed_file_of_the_same_name_leaves_only_its_own_results(scores):
    assert audit(scores, "--group sex") == 0 and (OUT / "rule_sex.json").exists()
    scores.loc[scores["sex"] == "female", "outcome"] = "no"  # so no rule can be fitted
    assert audit(scores, "--group sex") == 0
    assert not list(OUT.glob("*_sex.*")) and not (OUT / "repairs.csv").exists()


def test_a_single_multiclass_model_gets_everything_but_the_ensemble_parts(pets, figures):
    table = pets[0].iloc[:, :6].rename(columns={"pet": "outcome"})
    assert (
        audit(table, "--group sex --criterion demographic_parity", "--cost=Guinea pig:pig=4") == 0
    )
    assert "averaging" not in whole_page() and figures() == {"rates"}
    assert first_row()[2] == "–" and "Name the welcome class" in top()
    rule = fairens.load_rule(OUT / "rule_sex.json")
    assert np.array(rule.costs).tolist() == [[0, 1, 1], [1, 0, 4], [1, 1, 0]]
    assert rule.classes_.tolist() == ["cat", "guinea pig", "pig"]


def test_hard_votes_get_a_rule_on_the_majoritys_label(unfair):
    votes = unfair.filter(like="model").map(lambda score: "yes" if score > 0.5 else "no")
    assert audit(unfair.assign(**votes), "--group sex --confidence 0.9 --tolerance 0.15") == 0
    rule = fairens.load_rule(OUT / "rule_sex.json")
    assert (rule.takes, rule.confidence) == ("labels", 0.9) and "90% confidence" in top()
    assert not (OUT / "diversity.csv").exists()


@pytest.mark.parametrize("flags", ["", "--split part", "--cluster home"])
def test_the_saved_rule_is_pythons_recommendation_judged_on_other_rows(flags, unfair):
    unfair = unfair.assign(part=["fit", "test"] * 2000, home=unfair.index // 4)
    assert audit(unfair, f"--group sex --seed 3 {flags}") == 0
    score, truth = unfair.filter(like="model").mean(axis=1), unfair["outcome"] == "yes"
    given = {"sensitive_features": unfair["sex"]}
    others = {"--split part": {"fit_rows": unfair["part"] == "fit"}}
    others["--cluster home"] = {"clusters": unfair["home"]}
    asked = fairens.ScorePostProcessor()
    advice = recommend(asked, score, truth, **given, **others.get(flags, {}), seed=3)
    yes = fairens.load_rule(OUT / "rule_sex.json").predict_proba(score, **given)[:, 1]
    assert yes == pytest.approx(advice.rule.predict_proba(score, **given)[:, 1])

    held, judged = advice.held_out, pd.read_csv(OUT / "repairs.csv").iloc[0]
    assert judged.outcome == advice.outcome
    assert ("with 95% confidence" in top()) == (advice.outcome == "holds")
    assert judged.accuracy_after == pytest.approx(np.where(truth, yes, 1 - yes)[held].mean())
    groups = unfair["sex"][held]
    gap = equalized_odds_difference(truth[held], score[held] > 0.5, sensitive_features=groups)
    assert f"in any rate from {100 * gap:.1f} to" in top()

    men = held & (unfair["sex"] == "male")
    assert (
        f"a net {((score > 0.5) - yes)[men].mean():.1%} of “male” no longer get “outcome = yes”"
        in whole_page()
    )
    before, after = truth[men & (score > 0.5)].mean(), np.average(truth[men], weights=yes[men])
    assert f"{100 * before:.1f} → {after:.1%}" in whole_page()  # their precision


@pytest.mark.parametrize(
    ("rows", "tolerance", "action"), [(4000, 0.15, "keep model"), (400, 0.05, "get more rows")]
)
def test_a_model_with_no_clear_gap_keeps_its_own_decisions(rows, tolerance, action, unfair):
    table = unfair.assign(sex=np.resize(["a", "b"], 4000))[:rows]
    assert audit(table, f"--group sex --tolerance {tolerance}") == 0
    assert first_row()[-1] == action and "Deploy" not in top() and "Who pays" not in whole_page()
    assert bool(re.search(r"About [\d,]+ more", top())) == (action == "get more rows")
    score = table.filter(like="model").mean(axis=1)
    decided = fairens.load_rule(OUT / "rule_sex.json").predict(score)
    assert ((decided == "yes") == (score > 0.5)).all()


def test_the_users_setting_and_constraints_reach_the_rule(unfair):
    points = (unfair.filter(like="model") * 1000).round()
    table = unfair.assign(**points, w=np.resize([1, 4], 4000), home=np.arange(4000) // 3)
    table["guess"] = np.where(table["sex"] == "male", 0.8, 0.2)
    setting = "--group sex --threshold 600 --weight w --cluster home --favourable yes --format tex"
    setting += " --reference sex=female"
    goal = "--cost fn=3 --budget 0.5 --min-recall 0.3 --blind --proxy guess --min-ratio 0.8"
    assert audit(table, f"{setting} {goal} --criterion demographic_parity") == 0
    rule = fairens.load_rule(OUT / "rule_sex.json")
    assert (rule.threshold, rule.budget, rule.min_recall) == (600, 0.5, 0.3)
    assert rule.needs_proxy and np.array(rule.costs).tolist() == [[0, 1], [3, 0]]
    assert "threshold of 600" in whole_page() and "Effective rows" in whole_page()
    assert "least ratio of 0.8" in top() and (OUT / "summary.tex").exists()
    assert set(pd.read_csv(OUT / "adverse_impact.csv")["reference"]) == {"female"}
    table.drop(columns=["sex", "outcome"]).to_csv("new.csv", index=False)
    assert main(["apply", "out/rule_sex.json", "new.csv", "--out", "decisions.csv"]) == 0


def test_constraints_that_conflict_are_named_and_the_audit_is_still_written(unfair, capsys):
    assert audit(unfair, "--group sex --budget 0.1 --min-recall 0.9") == 2
    for text in (top(), " ".join(capsys.readouterr().out.split())):
        assert re.search("No rule is saved.*budget", text) and "--min-recall" in text
    assert not list(OUT.glob("rule_*")) and first_row()[-1] == "no rule"


def test_the_flags_for_a_deterministic_rule_and_for_shrinking_reach_it(unfair):
    assert audit(unfair, "--group sex --no-chance --shrink --tolerance 0.1") == 0
    rule = fairens.load_rule(OUT / "rule_sex.json")
    assert (rule.chance, rule.shrink) == (False, True) and "randomizes" not in whole_page()


def test_decisions_with_no_labels_get_a_report_of_selection_rates():
    hired = [1] * 60 + [0] * 40 + [1] * 30 + [0] * 70
    table = pd.DataFrame({"sex": ["f"] * 100 + ["m"] * 100, "m0": hired, "m1": hired})
    assert audit(table, "--group sex") == 0
    assert "60.0% of “f” (100 rows) and 30.0% of “m” (100 rows)" in whole_page()
    assert pd.read_csv(OUT / "adverse_impact.csv")["ratio"].tolist() == [1, 0.5]
    assert first_row()[1:] == ["m", "0.50", "too wide", "no rule"] and "give --label" in top()
    assert "Precision" not in whole_page() and "nan" not in whole_page().split()


def test_adverse_impact_is_said_of_every_group_though_the_gap_is_within_the_tolerance():
    hires = {"a": 500, "b": 200, "c": 300, "d": 480, "Unknown": 550}
    rows = [(group, int(i < n)) for group, n in hires.items() for i in range(10_000)]
    rows += [("tiny", 0)] * 5
    assert audit(pd.DataFrame(rows, columns=["race", "model"]), "--group race") == 0
    assert first_row()[2:4] == ["0.40", "within the limit; adverse impact"]
    assert "Adverse impact (ratio below 0.8): “b” 0.40 and “c” 0.60." in top()


@pytest.fixture
def by_hand():
    """Of 100 true cases and 100 others, a has 80 and 40 flagged, and b has 70 and 10."""
    counts = {("a", 1): 80, ("a", 0): 40, ("b", 1): 70, ("b", 0): 10}
    rows = [(g, y, 0.9 if i < n else 0.1) for (g, y), n in counts.items() for i in range(100)]
    return pd.DataFrame(rows, columns=["sex", "outcome", "model"])


@pytest.mark.parametrize(
    ("criterion", "gap"),
    dict(
        equalized_odds=0.3,
        predictive_equality=0.3,
        term_by_term=0.3,
        demographic_parity=0.2,
        average_odds=0.2,
        equal_opportunity=0.1,
    ).items(),
)
def test_the_gate_fails_only_above_the_criterions_gap(criterion, gap, by_hand, capsys):
    line = f"--group sex --tables-only --criterion {criterion} --fail-above"
    assert audit(by_hand, f"{line} {gap}") == 0
    assert audit(by_hand, f"{line} {gap - 0.001}") == 3
    assert f"is {gap}, which is above" in capsys.readouterr().err
    assert (OUT / "summary.csv").exists()


def test_the_gate_follows_weights_and_never_passes_an_undefined_gap(by_hand, capsys):
    line = "--group sex --tables-only --fail-above 0.35"
    weights = np.where(by_hand.eval("sex == 'a' and outcome == 0 and model > 0.5"), 1.5, 1)
    assert audit(by_hand.assign(w=weights), f"{line} --weight w") == 3  # 60 / 120 − 10 / 100
    assert "is 0.4," in capsys.readouterr().err
    assert audit(by_hand.drop(columns="outcome"), line) == 3
    assert "needs true labels" in capsys.readouterr().err
    by_hand.loc[len(by_hand)] = ["c", 0, 0.1]
    assert audit(by_hand, line) == 3
    assert "undefined" in capsys.readouterr().err


def test_the_gate_never_passes_what_it_could_not_judge(by_hand, capsys):
    line = "--group sex --tables-only --fail-above 0.9"
    nobody = by_hand.assign(model=by_hand["model"] / 10)
    assert audit(nobody, line) == 2
    almost = nobody.assign(model=nobody["model"].mask(by_hand.index == 0, 0.9))
    for table, flags in [(nobody, "--as-is"), (almost, ""), (by_hand[::10], "")]:
        assert audit(table, f"{line} {flags}") == 3
        said = capsys.readouterr()
        assert "cannot be judged" in said.err and "not judged" in said.out
        assert "Passed" not in said.out


@pytest.mark.parametrize(
    ("flags", "against"), [("", "b"), ("--favourable 0", "a"), ("--favourable 1", "b")]
)
def test_the_first_screen_says_whom_the_gap_goes_against(flags, against, by_hand):
    by_hand.loc[len(by_hand)] = ["too few", 0, 0.9]
    assert audit(by_hand, f"--group sex {flags}") == 0
    assert re.fullmatch(r"30.0 \(.*\) in false positive rate", first_row()[0])
    assert first_row()[1:4] == [against, "0.67", "too wide"]
    assert ("If “outcome = 1” is welcome" in top()) == (not flags)
    assert re.search("Warning:.*too few", top())
    assert (
        "Where the truth is “outcome = 0”, the model wrongly predicts “outcome = 1” for 40.0% of "
        "“a” (100 rows) and 10.0% of “b” (100 rows)."
    ) in whole_page()


@pytest.mark.parametrize("goal", ["", "--criterion demographic_parity --min-ratio 0.8"])
def test_recoding_the_classes_together_with_favourable_changes_no_verdict(goal, unfair):
    assert audit(unfair, f"--group sex --favourable yes {goal}") == 0
    row, flipped = first_row(), 1 - unfair.filter(like="model")
    recoded = unfair.assign(**flipped, outcome=(unfair["outcome"] == "no") * 1)
    assert audit(recoded, f"--group sex --favourable 0 {goal}") == 0
    assert first_row()[1:] == row[1:] and first_row()[0].split()[0] == row[0].split()[0]


def test_compas_as_saved_gives_propublicas_false_positive_rates(shared, capsys):
    file = shared / "data" / "compas" / "two_years.csv"
    line = "--label two_year_recid --group race --members decile_score --threshold 4.5"
    assert main(["audit", str(file), *line.split(), "--out", "out", "--tables-only"]) == 0
    rates = pd.read_csv(OUT / "rates.csv").query("rate == 'fpr'").set_index("group")["ensemble"]
    assert rates[["African-American", "Caucasian"]].round(4).tolist() == [0.4485, 0.2345]


def test_the_tables_alone_can_be_written_as_latex(scores):
    assert audit(scores, "--group sex --tables-only --format tex") == 0
    assert {p.stem for p in OUT.glob("*.tex")} == {p.stem for p in OUT.glob("*.csv")}
    assert r"\begin{tabular}" in (OUT / "summary.tex").read_text("utf-8")


def test_an_unwritable_folder_is_refused_before_the_file_is_read(capsys):
    Path("file").touch()
    line = "audit absent.csv --label y --group g --members m --out file/out"
    assert main(line.split()) == 2
    assert "Cannot write to" in capsys.readouterr().err


BAD = ["--criterion parity", "--tolerance -1", "--confidence 95", "--budget 200", "--proxy age"]


@pytest.mark.parametrize("line", [*BAD, "--cost miss=9", "--cost fn=many"])
def test_a_bad_option_is_one_message_and_no_folder(line, scores, capsys):
    assert audit(scores, f"--group sex {line}") == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert not OUT.exists()


def test_a_file_that_we_did_not_write_or_that_changed_is_never_replaced(scores, capsys):
    OUT.mkdir()
    for name in ("rates.csv", "audit.json"):
        (OUT / name).write_text("mine")
        assert audit(scores) == 2
        assert name in capsys.readouterr().err
        assert [path.read_text() for path in OUT.iterdir()] == ["mine"]
        (OUT / name).unlink()
    assert audit(scores) == audit(scores[:200]) == 0
    (OUT / "summary.csv").write_text("edited")
    assert audit(scores) == 2
    assert (OUT / "summary.csv").read_text() == "edited"


def test_only_a_different_audit_clears_away_the_last_ones_files():
    def publish(stage, names, seed):
        Path(stage).mkdir()
        for name in names:
            Path(stage, name).write_text(name)
        build.publish(Path(stage), OUT, {"seed": seed})
        return {path.name for path in OUT.iterdir()} - {"audit.json"}

    publish("first", ["summary.csv", "report.html", "rule.json"], seed=0)
    assert publish("same", ["summary.csv"], seed=0) == {"summary.csv", "report.html", "rule.json"}
    (OUT / "rule.json").write_text("edited")
    assert publish("other", ["summary.csv"], seed=1) == {"summary.csv", "rule.json"}
