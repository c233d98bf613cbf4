"""`fairens audit`: its tables, its page and its folder."""

import hashlib
import html
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference

import fairens
from fairens.command.cli import main
from fairens.command.report import build, page, repair
from fairens.command.report.options import Options
from fairens.intake import Reading, reader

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


def repaired(predictions, costs=(), **goal):
    options = Options(Path("in.csv"), Reading(), goal, costs, resamples=50)
    return repair.repair(predictions, "sex", options)


def audit(table, line="--group sex --tables-only", *others):
    table.to_csv("in.csv", index=False)
    usual = "audit in.csv --members m* --out out --resamples 50"
    return main([*f"{usual} {'--label outcome' * ('outcome' in table)} {line}".split(), *others])


def source():
    return (OUT / "report.html").read_text(encoding="utf-8")


def top():
    """The text above the page's first section."""
    return html.unescape(re.sub("<[^>]*>", "", source().split("<main>")[1].split("<nav")[0]))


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


def test_the_report_keeps_names_as_text_and_its_rule_can_be_applied(scores, figures, capsys):
    scores["../<i>"] = np.resize(AWKWARD, 300)
    scores.loc[:1, ["region", "outcome"]] = ["lonely", "no"]
    OUT.mkdir()
    (OUT / "notes.txt").write_text("mine")
    assert audit(scores, "--group ../<i> --group region --group sex --tolerance 0.02") == 0
    said = capsys.readouterr()
    assert "By sex: " in said.out and "No rule by region" in said.err

    tags = set(re.findall(r"<(\w+)", source()))
    assert tags.isdisjoint({"b", "i", "script", "link", "pre"})
    targets = re.findall(r'<a [^>]*href="(.*?)"', source())
    assert len(targets) > 5 and all(f'id="{target[1:]}"' in source() for target in targets)
    assert set(re.findall(r'src="(.{15})', source())) == {"data:image/png;"}
    text = html.unescape(re.sub("<[^>]*>", "", source()))
    assert all(name in text for name in AWKWARD)
    assert "lonely" in top() and "No rule by region" in top()
    assert (
        "tolerance = 0.02" in text
        and hashlib.sha256(Path("in.csv").read_bytes()).hexdigest() in text
    )
    assert not any(re.search('(?m)(^|,)"?=', path.read_text()) for path in OUT.glob("*.csv"))
    assert sorted(map(str, Path().iterdir())) == ["in.csv", "out"]
    assert (OUT / "notes.txt").read_text() == "mine"
    assert len(figures()) == source().count("<img") == 9
    assert all((OUT / f"{name}.csv").exists() for name in figures())
    assert not any(str(Path.cwd()).encode() in path.read_bytes() for path in OUT.iterdir())

    assert "report.html" in min(OUT.iterdir()).read_text("utf-8").splitlines()[0]
    rules, plain = list(OUT.glob("rule_*.json")), OUT / "no_chance_sex.json"
    assert len(rules) == 2 and plain.name in text
    assert fairens.load_rule(plain).explain().summary["randomised"] == 0
    for rule in [*rules, plain]:
        assert main(["apply", str(rule), "in.csv", "--out", "decisions.csv"]) == 0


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
    assert "threshold of 0.5 " in top()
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
    assert "This is a single model" in source() and "averaging" not in top()
    assert figures() == {"rates", "reliability", "frontier_sex"}
    rule = fairens.load_rule(OUT / "rule_sex.json")
    assert np.array(rule.costs).tolist() == [[0, 1, 1], [1, 0, 4], [1, 1, 0]]
    assert rule.classes_.tolist() == ["cat", "guinea pig", "pig"]


def test_hard_votes_leave_out_the_parts_that_need_scores(scores):
    votes = scores.filter(like="model").map(lambda score: "yes" if score > 0.5 else "no")
    assert audit(scores.assign(**votes), "--group sex --confidence 0.9") == 0
    assert "This part is left out" in source() and not (OUT / "diversity.csv").exists()
    rule = fairens.load_rule(OUT / "rule_sex.json")
    assert (rule.takes, rule.confidence) == ("labels", 0.9)


def test_the_repair_is_fitted_on_some_rows_and_judged_on_the_others(scores):
    scores.assign(part=["fit", "test"] * 150).to_csv("in.csv")
    predictions = reader.load("in.csv", "--label outcome --group sex --members m* --split part")
    result = repaired(predictions, criterion="equalized_odds", tolerance=0.0)
    score, truth = scores.filter(like="model").mean(axis=1), scores["outcome"] == "yes"
    rule = fairens.ScorePostProcessor("equalized_odds")
    rule.fit(score[::2], truth[::2], sensitive_features=scores["sex"][::2])
    test = {"sensitive_features": scores["sex"][1::2]}
    yes = rule.predict_proba(score[1::2], **test)[:, 1]
    judged = result.judged.summary
    assert judged.accuracy_after == pytest.approx(np.where(truth[1::2], yes, 1 - yes).mean())
    gap = equalized_odds_difference(truth[1::2], score[1::2] > 0.5, **test)
    assert judged.gap_before == pytest.approx(gap)
    gain = np.where(truth[1::2], yes, 1 - yes) - ((score > 0.5) == truth)[1::2]
    assert result.margin == pytest.approx(1.96 * gain.sem(), rel=0.01)


def test_a_rule_that_flags_nobody_is_warned_of_at_the_top_and_a_cost_is_the_way_out(capsys):
    rng, n = np.random.default_rng(0), 4000
    sex = rng.choice(["f", "m"], n)
    risk = rng.uniform(0, np.where(sex == "m", 0.16, 0.04))
    table = pd.DataFrame({"outcome": (rng.random(n) < risk) * 1, "sex": sex, "model": risk})
    assert audit(table, "--group sex --threshold 0.1 --criterion demographic_parity") == 0
    for text in (top(), capsys.readouterr().err):
        assert "always answering 0" in text and "cost" in text
    predictions = reader.load("in.csv", "--label outcome --group sex --members m* --threshold 0.1")
    goal = {"criterion": "demographic_parity", "tolerance": 0.05, "costs": ["fn=25"]}
    result = repaired(predictions.with_tuning_rows(), **goal)
    assert not result.cautions and result.judged.rates["pr_after"].min() > 0.1


def test_a_rule_that_abandons_a_low_threshold_is_warned_of_with_the_cost_that_it_implies():
    rng = np.random.default_rng(0)
    risk = rng.beta(1, 4, 4000)
    truth, sex = rng.random(4000) < risk, rng.choice(["f", "m"], 4000)
    report = fairens.audit(
        risk[None], truth, sensitive_features=pd.Series(sex, name="sex"), threshold=0.2
    )
    rows = report.tasks[0].predictions.with_tuning_rows()
    goal = {"criterion": "equalized_odds", "tolerance": 0.05}
    assert "--cost fn=4," in repaired(rows, **goal).cautions[-1]
    assert not repaired(rows, costs=["fn=4"], **goal).cautions


def test_the_users_setting_and_wishes_reach_the_rule(scores):
    points = (scores.filter(like="model") * 1000).round()
    table = scores.assign(**points, w=np.resize([1, 4], 300), home=np.arange(300) // 3)
    table["guess"] = np.where(table["sex"] == "male", 0.8, 0.2)
    setting = "--group sex --threshold 600 --weight w --cluster home --favourable yes --format tex"
    setting += " --reference sex=female"
    wishes = "--cost fn=3 --budget 0.5 --min-recall 0.3 --blind --proxy guess --min-ratio 0.8"
    assert audit(table, f"{setting} {wishes} --criterion demographic_parity") == 0
    rule = fairens.load_rule(OUT / "rule_sex.json")
    assert (rule.threshold, rule.budget, rule.min_ratio, rule.min_recall) == (600, 0.5, 0.8, 0.3)
    assert rule.needs_proxy and np.array(rule.costs).tolist() == [[0, 1], [3, 0]]
    fitted, judged = rule.explain().people, pd.read_csv(OUT / "people_sex.csv")
    assert fitted["people"].sum() + judged["people"].sum() == pytest.approx(table["w"].sum())
    assert "threshold of 600" in top() and "100 values of 'home'" in top()
    assert "Chance decides for" in top() and (OUT / "summary.tex").exists()
    assert set(pd.read_csv(OUT / "adverse_impact.csv")["reference"]) == {"female"}
    table.drop(columns=["sex", "outcome"]).to_csv("new.csv", index=False)
    assert main(["apply", "out/rule_sex.json", "new.csv", "--out", "decisions.csv"]) == 0


def test_wishes_that_conflict_are_named_and_the_audit_is_still_written(scores, capsys):
    assert audit(scores, "--group sex --budget 0.1 --min-recall 0.9") == 2
    for text in (top(), capsys.readouterr().err):
        assert re.search("No rule by sex.*budget", text) and "--min-recall" in text
    assert not list(OUT.glob("rule_*"))


def test_the_flags_for_plain_cuts_and_for_shrinking_reach_the_rule(scores):
    assert audit(scores, "--group sex --no-chance --shrink --tolerance 0.1") == 0
    rule = fairens.load_rule(OUT / "rule_sex.json")
    assert (rule.chance, rule.shrink) == (False, True)
    assert "Chance decides" not in top() and not list(OUT.glob("no_chance*"))


def test_confidence_is_told_of_the_clusters(scores):
    table = pd.concat([scores] * 6).assign(part=np.resize(["fit", "fit", "test"], 1800))
    table.assign(outcome=table["model_0"] > 0.5).to_csv("in.csv", index=False)
    flags, gaps = "--label outcome --group sex --members m* --split part", []
    for line in (flags, f"{flags} --cluster id"):
        goal = dict(criterion="demographic_parity", tolerance=0.2, confidence=0.95)
        result = repaired(reader.load("in.csv", line), **goal)
        gaps.append(result.rule.explain().summary["gap_after"])
    assert gaps[1] < gaps[0] - 0.02


def test_decisions_with_no_labels_get_a_report_of_selection_rates():
    hired = [1] * 60 + [0] * 40 + [1] * 30 + [0] * 70
    table = pd.DataFrame({"sex": ["f"] * 100 + ["m"] * 100, "m0": hired, "m1": hired})
    assert audit(table, "--group sex") == 0
    assert "60.0% in “f” (60 of 100 people) and 30.0% in “m” (30 of 100 people)" in top()
    assert pd.read_csv(OUT / "adverse_impact.csv")["ratio"].tolist() == [1, 0.5]
    assert "ccura" not in top() and "nan" not in top().split()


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


@pytest.mark.parametrize(
    ("favourable", "ending"),
    [
        ("", ""),
        ("--favourable 0", " This goes against “a”."),
        ("--favourable 1", " This goes against “b”."),
    ],
)
def test_the_first_screen_counts_people_and_says_whom_the_gap_goes_against(
    favourable, ending, by_hand, capsys
):
    by_hand.loc[len(by_hand)] = ["too few", 0, 0.9]
    assert audit(by_hand, f"--group sex --tables-only {favourable}") == 0
    said = capsys.readouterr()
    headline, counts, *_ = said.out.splitlines()
    assert re.search(
        "false alarms is 30.0 points .* clearly above the tolerance of 5 points$", headline
    )
    assert counts.partition(" On the same rows")[0] == (
        "Where the truth is “outcome = 0”, the model wrongly predicts “outcome = 1” for 40.0% in "
        f"“a” (40 of 100 people) and 10.0% in “b” (10 of 100 people).{ending}"
    )
    assert "too few" in said.err and "too few" not in said.out


def test_a_wider_gap_than_the_headlines_is_told_too(by_hand, capsys):
    assert audit(by_hand, "--group sex --tables-only --criterion equal_opportunity") == 0
    said = capsys.readouterr().out
    assert "the gap in true cases found is 10.0 points" in said.splitlines()[0]
    assert re.search("gap in false alarms is 30.0 points .* sets no limit on it", said)


def test_groups_coded_as_numbers_are_not_confused_with_classes(by_hand, capsys):
    table = pd.concat([by_hand, by_hand, by_hand[:200].assign(sex="c", model=0.9)])
    assert audit(table.assign(sex=table["sex"].map({"a": 0, "b": 1, "c": 2}))) == 0
    said = capsys.readouterr().out
    assert re.search("100.0% in “sex = 2” .* and 10.0% in “sex = 1”", said)
    assert re.search(
        "largest groups, it does so for 40.0% in “sex = 0” .* 10.0% in “sex = 1”", said
    )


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
