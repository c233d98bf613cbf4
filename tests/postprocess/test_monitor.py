import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, binomtest, norm

from fairens import InputError, LabelPostProcessor, ScorePostProcessor, load_rule
from fairens.api.check import check
from fairens.command.cli import main
from fairens.postprocess.violations import Rates

REFERENCE = Path(__file__).parent / "reference"


@pytest.fixture(scope="module")
def simulation(root):
    return runpy.run_path(str(root / "tests" / "benchmarks" / "simulate_check.py"))


def lowered(scores, g):
    return np.where(g == "a", scores**2, scores)


def verdicts(found, test):
    return found.tests.query("test == @test")["verdict"].tolist()


@pytest.mark.parametrize(
    ("name", "size", "months", "how"),
    [
        ("equalized odds, small group", 100, 1, "rule"),
        ("all, weighted", 5_000, 1, "decisions"),
        ("exact parity", 300, 4, "clusters"),
    ],
)
def test_false_alarms_are_rare_where_a_promise_only_just_holds(simulation, name, size, months, how):
    found = simulation["false_alarms"](*simulation["RULES"][name], size, 40, months, how)
    assert 40 * found <= binom.ppf(0.95, 40, 0.05)


def test_a_broken_ratio_is_found_in_a_batch_and_a_slighter_one_in_a_year(simulation):
    sizes = simulation["SIZES"]["even"]
    assert 60 * simulation["power"](0.57, sizes, 60)["check"] >= binom.ppf(0.05, 60, 0.8)
    assert simulation["power"](0.7, sizes, 10, months=12)["check"] >= 0.8


@pytest.mark.parametrize(("hits", "n"), [(0, 5), (3, 10), (40, 500), (7, 7)])
def test_the_margin_is_wilsons(hits, n):
    rates = Rates(*np.array([hits / n, hits / n * (1 - hits / n), n]))
    found = [
        hits / n - rates.margin(norm.isf(0.025), 0),
        hits / n + rates.margin(norm.isf(0.025), 1),
    ]
    assert found == pytest.approx(binomtest(hits, n).proportion_ci(method="wilson"))


def ratio_rule(groups="abc", **options):
    """It leaves every prediction as it is."""
    chosen, g = np.tile([1, 0, 0], 200 * len(groups)), np.repeat([*groups], 600)
    rule = LabelPostProcessor("demographic_parity", min_ratio=0.8, **options)
    return rule.fit(chosen, chosen, sensitive_features=g)


def batch_of(**groups):
    """Each group as (chosen, rows)."""
    parts = [pd.DataFrame({"g": g, "p": (np.arange(n) < k) * 1}) for g, (k, n) in groups.items()]
    return pd.concat(parts, ignore_index=True)


def checked(rule, rows, **others):
    return check(rule, rows["p"], sensitive_features=rows["g"], **others)


@pytest.mark.parametrize("tiny", [{}, {"c": (3, 3)}, {"c": (0, 3)}])
def test_a_tiny_or_absent_group_hides_nothing_and_is_named_first(tiny):
    broken = checked(ratio_rule(), batch_of(a=(800, 2000), b=(500, 2000), **tiny))
    assert not broken.passed and broken.tests["batch"][0] == pytest.approx(500 / 800)
    kept = checked(ratio_rule(), batch_of(a=(800, 2000), b=(750, 2000), **tiny))
    assert kept.passed and kept.unjudged == ["min_ratio"]
    first = str(kept).splitlines()[0]
    assert first.startswith("Only partly judged") and "'c'" in first


def test_a_rule_fitted_on_too_few_rows_is_broken_with_nothing_changed():
    few = batch_of(a=(10, 25), b=(8, 25))
    rule = LabelPostProcessor("demographic_parity", min_ratio=0.8)
    rule.fit(few["p"], few["p"], sensitive_features=few["g"])
    found = checked(rule, batch_of(a=(8000, 20_000), b=(5600, 20_000)))
    assert not found.passed and "Nothing need have changed" in str(found)
    changed = checked(ratio_rule("ab"), batch_of(a=(8000, 20_000), b=(2000, 20_000)))
    assert not changed.passed and "Nothing need" not in str(changed)


def test_batches_are_judged_alone_and_together():
    rule, slight = ratio_rule("ab"), batch_of(a=(330, 1000), b=(240, 1000))
    assert checked(rule, slight).words[0].endswith("min_ratio is missed, within noise.")
    year = pd.concat([slight.assign(month=m) for m in range(12)], ignore_index=True)
    found = checked(rule, year, batches=year["month"])
    ratios = found.history.query("test == 'min_ratio'")
    assert not found.passed and ratios["batch"].tolist() == pytest.approx([24 / 33] * 23)
    assert set(ratios.query("alarm")["scope"]) == {"together"}
    half = year[year["month"] < 6]  # a later batch changes no earlier verdict
    before = checked(rule, half, batches=half["month"]).history
    pd.testing.assert_frame_equal(before, found.history[: len(before)])

    for chosen, passed, words in ((100, False, "in 'may' alone"), (210, True, "'may' would raise")):
        good, bad = (
            batch_of(a=(330, 1000), b=(330, 1000)),
            batch_of(a=(330, 1000), b=(chosen, 1000)),
        )
        months = pd.concat([good.assign(m="april"), bad.assign(m="may"), good.assign(m="june")])
        found = checked(rule, months, batches=months["m"])
        assert (
            found.passed == passed
            and words in str(found)
            and verdicts(found, "min_ratio") != ["broken"]
        )


@pytest.mark.parametrize("criterion", ["demographic_parity", "equal_opportunity"])
def test_the_decisions_really_made_are_judged_and_compared(draw, criterion):
    scores, y, g = draw(3000)
    rule = ScorePostProcessor(criterion, 0.0).fit(scores, y, sensitive_features=g)
    keys, about = np.arange(3000), dict(sensitive_features=g)
    own = rule.predict(scores, keys=keys, **about)
    for given in (keys, None):
        found = check(rule, scores, decisions=own, keys=given, **about)
        assert found.passed and found.differing == 0
    unfair = own * (g == "a")
    found = check(rule, scores, decisions=unfair, keys=keys, **about)
    assert not found.passed and found.differing == (own != unfair).sum()
    assert f"{found.differing:,} differ" in " ".join(found.words)
    assert verdicts(found, "decisions") == ["steady", "drifted"]


def test_each_test_uses_all_the_rows_that_it_can(draw):
    scores, y, g = draw(6000)
    rule = ScorePostProcessor("equal_opportunity", 0.05, budget=0.3)
    rule.fit(scores, y, sensitive_features=g)
    chances = pd.Series(rule.predict_proba(scores, sensitive_features=g)[:, 1])
    approved = rule.predict(scores, sensitive_features=g) == 1
    found = check(rule, scores, np.where(approved, y, np.nan), sensitive_features=g)
    assert found.passed and found.unjudged == ["tolerance"] and "other decisions" in found.words[0]
    assert found.tests["batch"][1] == pytest.approx(chances.mean())
    some = np.arange(6000) % 2 == 0
    found = check(rule, scores, np.where(some, y, None), sensitive_features=g)
    recalls = chances[some & (y == 1)].groupby(g[some & (y == 1)]).mean()
    assert found.tests["batch"][:2].tolist() == pytest.approx([np.ptp(recalls), chances.mean()])
    assert found.unjudged == []


def test_a_blind_rule_is_judged_on_those_who_gave_their_group():
    rows = batch_of(a=(800, 2000), b=(500, 2000), withheld=(0, 1000))
    found = checked(
        ratio_rule("ab", blind=True, budget=0.5), rows.replace({"g": {"withheld": None}})
    )
    assert found.tests["batch"][:2].tolist() == pytest.approx([500 / 800, 1300 / 5000])


def test_the_command_takes_a_series_of_files(draw, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scores, y, g = draw(4000)
    rule = ScorePostProcessor("equal_opportunity", 0.02, budget=0.4)
    rule.fit(scores, y, sensitive_features=g)
    rule.save("rule.json", reading={"members": ["p"], "groups": ["g"], "flags": "--key id"})
    table = pd.DataFrame({"id": range(4000), "p": scores, "g": g, "y": y})
    for name, part in {"jan": table[:2000], "=feb": table[2000:].drop(columns="y")}.items():
        part.to_csv("in.csv", index=False)
        assert main(["apply", "rule.json", "in.csv", "--out", f"{name}.csv"]) == 0
    line = ["check", "rule.json", "jan.csv", "=feb.csv", "--label", "y", "--decisions", "decision"]
    capsys.readouterr()
    assert main([*line, "--out", "out"]) == 0 and main([*line, "--strict", "--out", "out"]) == 4
    said = capsys.readouterr().out
    assert "=feb.csv" in said.splitlines()[0] and "Of 4,000, 0 differ" in said
    written = pd.read_csv("out/check.csv").query("test == 'budget'")
    decided = [pd.read_csv(name)["decision"].mean() for name in ("jan.csv", "=feb.csv")]
    assert written["name"].tolist() == ["jan.csv", "'=feb.csv", "'=feb.csv"]
    assert written["batch"].tolist() == pytest.approx([*decided, np.mean(decided)])
    assert Path("out/check.png").read_bytes().startswith(b"\x89PNG")
    assert main([*line[:3], *line[4:], "--strict"]) == 0
    assert main([*line[:3], *line[2:]]) == 2  # a file twice
    Path("out/check.csv").write_text("mine")
    assert main([*line, "--out", "out"]) == 2 and Path("out/check.csv").read_text() == "mine"


def test_a_missing_decision_is_refused():
    rows = batch_of(a=(10, 40), b=(10, 40))
    with pytest.raises(InputError, match="decisions is missing in row 3"):
        checked(ratio_rule("ab"), rows, decisions=rows["p"].mask(rows.index == 3))


@pytest.mark.parametrize(
    ("options", "judged_without_labels"),
    [
        (dict(criterion="demographic_parity", tolerance=0.02), True),
        (dict(criterion="demographic_parity", min_ratio=0.8), True),
        (dict(criterion="equal_opportunity", tolerance=0.02), False),
        (dict(tolerance=1, min_recall=0.8), False),
        (dict(tolerance=1, no_harm=True, costs={"fp": 3}), False),
    ],
)
def test_a_shift_in_one_group_raises_the_alarm(draw, options, judged_without_labels):
    (scores, y, g), (new, new_y, new_g) = draw(6000), draw(6000, seed=1)
    rule = ScorePostProcessor(**options).fit(scores, y, sensitive_features=g)
    wish = rule.rule_.goal.constraints[-1]
    assert check(rule, new, new_y, sensitive_features=new_g).passed
    assert check(rule, new, sensitive_features=new_g).passed
    labelled = check(rule, lowered(new, new_g), new_y, sensitive_features=new_g)
    # A rule that keeps the model's own cut does no harm, wherever the scores go.
    assert labelled.passed == (wish == "no_harm") == (verdicts(labelled, wish) != ["broken"])
    bare = check(rule, lowered(new, new_g), sensitive_features=new_g)
    assert verdicts(bare, wish) == ["broken" if judged_without_labels else "not judged"]
    assert verdicts(bare, "scores") == ["drifted", "steady"] and not bare.passed


def test_the_values_shown_are_the_batch_s_own(draw):
    (scores, y, g), (new, new_y, new_g) = draw(), draw(seed=1)
    rule = ScorePostProcessor("demographic_parity", 0.05, budget=0.3)
    rule.fit(scores, y, sensitive_features=g)
    chance = pd.Series(rule.predict_proba(new, sensitive_features=new_g)[:, 1])
    shown = check(rule, new, new_y, sensitive_features=new_g).tests["batch"]
    assert shown[:2].tolist() == pytest.approx(
        [np.ptp(chance.groupby(new_g).mean()), chance.mean()]
    )


def test_new_group_shares_alone_are_reported_and_pass(draw):
    (scores, y, g), (new, _, new_g) = draw(4000), draw(4000, seed=1)
    rule = ScorePostProcessor("equal_opportunity", 0.02).fit(scores, y, sensitive_features=g)
    kept = (new_g == "a") | (np.arange(4000) < 1500)
    found = check(rule, new[kept], sensitive_features=new_g[kept])
    assert found.passed and verdicts(found, "group share") == ["drifted"] * 2


def test_a_batch_that_lacks_a_group_does_not_hold(draw):
    scores, y, g = draw()
    rule = ScorePostProcessor().fit(scores, y, sensitive_features=g)
    found = check(rule, scores[g == "a"], y[g == "a"], sensitive_features=g[g == "a"])
    assert verdicts(found, "tolerance") == ["not judged"]


def test_a_blind_rule_is_checked_without_groups(draw):
    scores, y, g = draw(3000)
    proxy = (g == "a") + np.random.default_rng(4).normal(0, 0.5, 3000)
    rule = ScorePostProcessor("demographic_parity", 0.05, blind=True, budget=0.3)
    rule.fit(scores, y, sensitive_features=g, proxy=proxy)
    found = check(rule, scores, proxy=proxy)
    assert found.passed and found.tests["verdict"].tolist() == ["not judged", "holds", "steady"]
    assert verdicts(check(rule, scores, proxy=proxy + 1), "budget") == ["broken"]


def test_copies_of_a_person_are_no_evidence(draw):
    (scores, y, g), (new, _, new_g) = draw(4000), draw(60, seed=2)
    rule = ScorePostProcessor().fit(scores, y, sensitive_features=g)
    copies = dict(predictions=new.repeat(100), sensitive_features=new_g.repeat(100))
    assert not check(rule, **copies).passed
    assert check(rule, **copies, clusters=np.arange(60).repeat(100)).passed


def test_the_command_exits_with_3_on_an_alarm(draw, tmp_path, capsys):
    (scores, y, g), (new, new_y, new_g) = draw(4000), draw(4000, seed=1)
    rule = ScorePostProcessor("equal_opportunity", 0.02).fit(scores, y, sensitive_features=g)
    rule.save(tmp_path / "rule.json", reading={"members": ["score"], "groups": ["group"]})
    for given, status in ((new, 0), (lowered(new, new_g), 3)):
        table = pd.DataFrame({"score": given, "group": new_g, "truth": new_y})
        table.to_csv(tmp_path / "batch.csv", index=False)
        command = ["check", str(tmp_path / "rule.json"), str(tmp_path / "batch.csv")]
        assert main(command) == main([*command, "--label", "truth"]) == status
    assert "ALARM: the promise is broken" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["labels", "ranges", "tilts"])
def test_a_version_1_rule_is_checked_as_far_as_it_can_be(draw, kind):
    scores, y, g = draw(3000, 2 if kind == "ranges" else 3)
    given = scores.argmax(axis=1) if kind == "labels" else scores
    given[g == "a"] = given[g == "b"][0]
    found = check(load_rule(REFERENCE / f"rule_v1_{kind}.json"), given, y, sensitive_features=g)
    assert not found.passed and "version 1" in found.words[-1]
