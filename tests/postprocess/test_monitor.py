import runpy
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, binomtest, ttest_1samp

from fairens import InputError, LabelPostProcessor, ScorePostProcessor, load_rule
from fairens.api.check import check
from fairens.api.recommend import recommend
from fairens.command.cli import main
from fairens.postprocess.margins import Means, Sums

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
def test_false_alarms_are_rare_where_a_constraint_only_just_holds(
    simulation, name, size, months, how
):
    found = simulation["false_alarms"](*simulation["RULES"][name], size, 40, months, how)
    assert 40 * found <= binom.ppf(0.95, 40, 0.05)


def test_a_broken_ratio_is_found_in_a_batch_and_a_slighter_one_in_a_year(simulation):
    sizes = simulation["SIZES"]["even"]
    assert 60 * simulation["power"](0.57, sizes, 60)["check"] >= binom.ppf(0.05, 60, 0.8)
    assert simulation["power"](0.7, sizes, 10, months=12)["check"] >= 0.8


@pytest.mark.parametrize(("hits", "n"), [(0, 5), (3, 10), (40, 500), (7, 7)])
def test_the_margin_is_clopper_and_pearsons(hits, n):
    sample = SimpleNamespace(weights=np.ones(n), squares=np.ones(n), clusters=None)
    means, sums = Means.of(np.arange(n)[:, None] < hits, 0, 1, sample), Sums.singly(np.ones(1))
    ends = hits / n + np.append(-means.margin(sums, 0.025), means.margin(sums.opposite(), 0.025))
    assert ends == pytest.approx(binomtest(hits, n).proportion_ci(method="exact"), abs=1e-9)


def test_the_margin_of_large_clusters_is_close_to_that_of_a_paired_t_test():
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.3, 0.7, (40, 1)) + rng.normal(0, 0.05, (40, 2))
    chosen = rng.random((40, 2, 500)) < rates[..., None]
    site, group, _ = (axis.ravel() for axis in np.indices(chosen.shape))
    sample = SimpleNamespace(weights=np.ones(len(site)), squares=np.ones(len(site)), clusters=site)
    means = Means.of(chosen.reshape(-1, 1), group[:, None], 2, sample)
    gaps = chosen.mean(axis=2) @ [1, -1]
    margin = means.margin(Sums(np.array([[0, 1]]), np.array([[1, -1]])), 0.025)
    expected = gaps.mean() - ttest_1samp(gaps, 0).confidence_interval().low
    assert margin[0] == pytest.approx(expected, rel=0.1)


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


def test_the_ratio_is_of_the_favourable_class():
    rows = batch_of(a=(1600, 2000), b=(1750, 2000))
    assert checked(ratio_rule("ab"), rows).status == 0
    result = checked(ratio_rule("ab", favourable=0), rows)
    assert result.alarm and result.tests["batch"][0] == pytest.approx(250 / 400)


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


@pytest.mark.parametrize(
    ("options", "advice", "followed"),
    [
        (dict(tolerance=0.1), "with confidence=0.95.", dict(confidence=0.95)),
        (dict(tolerance=0), "a looser tolerance", dict(confidence=0.95, tolerance=0.1)),
        (dict(tolerance=0.1, shrink=True), "in place of", dict(confidence=0.95, shrink=False)),
    ],
)
def test_the_advice_for_a_fit_on_few_rows_ends_the_alarm(options, advice, followed):
    few, many = batch_of(a=(80, 200), b=(60, 200)), batch_of(a=(8400, 20_000), b=(5800, 20_000))
    rule = LabelPostProcessor("demographic_parity", **options)
    result = checked(rule.fit(few["p"], few["p"], sensitive_features=few["g"]), many)
    assert result.alarm and advice in result.words[-1]
    rule.set_params(**followed).fit(few["p"], few["p"], sensitive_features=few["g"])
    assert checked(rule, many).status == 0


def test_shrinking_is_named_when_it_is_the_cause():
    rng = np.random.default_rng(0)
    scores, g = rng.beta(2, 2, 12_000), rng.random(12_000) < 0.05
    y = rng.random(12_000) < np.where(g, 0.4, scores)  # the model knows nothing of one group
    rule = ScorePostProcessor("equalized_odds", 0.02, shrink=True)
    result = check(rule.fit(scores, y, sensitive_features=g), scores, y, sensitive_features=g)
    assert result.alarm and result.words[-1].endswith("Fit it without shrink=True.")
    rule.set_params(shrink=False).fit(scores, y, sensitive_features=g)
    assert check(rule, scores, y, sensitive_features=g).status == 0


@pytest.mark.parametrize(("rate", "n"), [(0.95, 1), (0.98, 2), (0.97, 5), (0.9, 12)])
def test_a_tiny_group_raises_few_false_alarms(rate, n):
    """The exact risk, over every outcome of the tiny group."""
    large = (round(1000 * rate), 1000)
    fit = batch_of(a=large, b=large)
    rule = LabelPostProcessor("demographic_parity", 0)
    rule.fit(fit["p"], fit["p"], sensitive_features=fit["g"])
    results = [checked(rule, batch_of(a=large, b=(k, n))) for k in range(n + 1)]
    assert binom.pmf(range(n + 1), n, rate) @ [result.alarm for result in results] <= 0.035
    assert {result.status for result in results} <= {3, 4}


@pytest.mark.parametrize(("sites", "status"), [(50, 3), (8, 3), (1, 4)])
def test_large_clusters_are_judged_by_their_own_variance(sites, status):
    rng = np.random.default_rng(0)
    site, g = np.arange(20_000) % sites, rng.choice(["a", "b"], 20_000)
    chosen = rng.random(20_000) < rng.uniform(0.2, 0.4, sites)[site] * np.where(g == "a", 1, 0.6)
    assert check(ratio_rule("ab"), chosen, sensitive_features=g, clusters=site).status == status


def test_sites_that_differ_raise_few_false_alarms(simulation):
    for sites in (3, 20):
        assert 40 * simulation["site_alarms"](0.05, sites, 40) <= binom.ppf(0.95, 40, 0.05)


def test_more_labels_or_decisions_silence_no_alarm(draw):
    (scores, y, g), (new, new_y, new_g) = draw(6000), draw(3000, seed=1)
    rule = ScorePostProcessor("equal_opportunity", 0.02).fit(scores, y, sensitive_features=g)
    new = lowered(new, new_g)
    made = rule.predict(new, sensitive_features=new_g, keys=np.arange(3000))
    for known, decisions in product((0, 20, 150, 400, 3000), (None, made)):
        labels = np.where(np.arange(3000) < known, new_y, np.nan)
        assert check(rule, new, labels, sensitive_features=new_g, decisions=decisions).alarm


def test_drift_is_no_alarm_where_the_labels_show_that_the_constraint_holds(draw):
    scores, y, g = draw(6000)
    rule = ScorePostProcessor("equal_opportunity", 0.9).fit(scores, y, sensitive_features=g)
    result = check(rule, lowered(scores, g), y, sensitive_features=g)
    assert result.status == 0 and "drifted" in verdicts(result, "scores")


def test_a_saved_rule_s_rounded_counts_show_drift_and_invent_none(draw, tmp_path):
    alarms = []
    for seed, n in enumerate([90, 300, 3000] * 4):
        (scores, y, g), (new, _, new_g) = draw(n, groups=3, seed=seed), draw(20_000, 2, 3, 99)
        ScorePostProcessor().fit(scores, y, sensitive_features=g).save(tmp_path / "rule.json")
        rule = load_rule(tmp_path / "rule.json")
        alarms.append(check(rule, new, sensitive_features=new_g).alarm)
    assert sum(alarms) <= 1
    assert check(rule, lowered(new, new_g), sensitive_features=new_g).alarm


@pytest.mark.parametrize(("outcome", "n"), [("no change", 20_000), ("narrows", 2000)])
def test_an_audit_s_rule_is_judged_by_what_it_claims(outcome, n):
    rng = np.random.default_rng(0)

    def rows(n, shift):
        g = rng.integers(0, 2, n)
        scores = rng.beta(2 + shift * g, 2)
        return dict(predictions=scores, y_true=rng.random(n) < scores, sensitive_features=g)

    shift, tolerance = (0, 0.05) if outcome == "no change" else (1.5, 0.01)
    advised = recommend(ScorePostProcessor("equalized_odds", tolerance), **rows(n, shift))
    assert advised.outcome == outcome
    assert check(advised.rule, **rows(50_000, shift)).status == 0
    assert verdicts(check(advised.rule, **rows(50_000, shift + 3)), "tolerance") == ["violated"]


def test_the_command_reads_the_label_that_the_rule_remembers(draw, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scores, y, g = draw(6000)
    rule = ScorePostProcessor("equal_opportunity", 0.02).fit(scores, y, sensitive_features=g)
    rule.save("rule.json", reading={"members": ["p"], "groups": ["g"], "label": "y"})
    table = pd.DataFrame({"p": scores, "g": g, "y": y})
    batches = [
        (table, 0),
        (table.assign(y=np.where(g == "a", np.roll(y, 1), y)), 3),
        (table.assign(y=None), 4),
        (table.drop(columns="y"), 4),
    ]
    for batch, status in batches:
        batch.to_csv("batch.csv", index=False)
        assert main(["check", "rule.json", "batch.csv"]) == status
    assert main(["check", "rule.json", "batch.csv", "--label", "y"]) == 2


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
            and verdicts(found, "min_ratio") != ["violated"]
        )


@pytest.mark.parametrize("criterion", ["demographic_parity", "equal_opportunity"])
def test_the_decisions_really_made_are_judged_and_compared(draw, criterion):
    scores, y, g = draw(3000)
    rule = ScorePostProcessor(criterion, 0.0).fit(scores, y, sensitive_features=g)
    keys, about = np.arange(3000), dict(sensitive_features=g)
    own = rule.predict(scores, keys=keys, **about)
    for given in (keys, None):
        found = check(rule, scores, decisions=own, keys=given, **about)
        assert not found.alarm and found.differing == 0
    unfair = own * (g == "a")
    found = check(rule, scores, decisions=unfair, keys=keys, **about)
    assert found.alarm and found.differing == (own != unfair).sum()
    assert f"{found.differing:,} differ" in " ".join(found.words)
    assert verdicts(found, "decisions") == ["steady", "drifted"]


def test_each_test_uses_all_the_rows_that_it_can(draw):
    scores, y, g = draw(6000)
    rule = ScorePostProcessor("equal_opportunity", 0.05, budget=0.3)
    rule.fit(scores, y, sensitive_features=g)
    chances = pd.Series(rule.predict_proba(scores, sensitive_features=g)[:, 1])
    approved = rule.predict(scores, sensitive_features=g) == 1
    found = check(rule, scores, np.where(approved, y, np.nan), sensitive_features=g)
    assert found.status == 4 and found.unjudged == ["tolerance"]
    assert "other decisions" in found.words[0]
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
    unlabelled = check(rule, new, sensitive_features=new_g)
    assert unlabelled.passed == judged_without_labels
    assert unlabelled.status == (0 if judged_without_labels else 4)
    labelled = check(rule, lowered(new, new_g), new_y, sensitive_features=new_g)
    # This rule stays close to the model's own threshold, so only the drift speaks against it.
    assert labelled.alarm and (wish == "no_harm") == (verdicts(labelled, wish) != ["violated"])
    bare = check(rule, lowered(new, new_g), sensitive_features=new_g)
    assert verdicts(bare, wish) == ["violated" if judged_without_labels else "not judged"]
    assert verdicts(bare, "scores") == ["drifted", "steady"] and bare.alarm


def test_the_values_shown_are_the_batch_s_own(draw):
    (scores, y, g), (new, new_y, new_g) = draw(), draw(seed=1)
    rule = ScorePostProcessor("demographic_parity", 0.05, budget=0.3)
    rule.fit(scores, y, sensitive_features=g)
    chance = pd.Series(rule.predict_proba(new, sensitive_features=new_g)[:, 1])
    shown = check(rule, new, new_y, sensitive_features=new_g).tests["batch"]
    assert shown[:2].tolist() == pytest.approx(
        [np.ptp(chance.groupby(new_g).mean()), chance.mean()]
    )


def test_new_group_shares_alone_are_reported_with_no_alarm(draw):
    (scores, y, g), (new, _, new_g) = draw(4000), draw(4000, seed=1)
    rule = ScorePostProcessor("equal_opportunity", 0.02).fit(scores, y, sensitive_features=g)
    kept = (new_g == "a") | (np.arange(4000) < 1500)
    found = check(rule, new[kept], sensitive_features=new_g[kept])
    assert not found.alarm and verdicts(found, "group share") == ["drifted"] * 2


def test_a_batch_that_lacks_a_group_does_not_hold(draw):
    scores, y, g = draw()
    rule = ScorePostProcessor().fit(scores, y, sensitive_features=g)
    found = check(rule, scores[g == "a"], y[g == "a"], sensitive_features=g[g == "a"])
    assert verdicts(found, "tolerance") == ["not judged"] and found.status == 4 and not found.passed


def test_a_blind_rule_is_checked_without_groups(draw):
    scores, y, g = draw(3000)
    proxy = (g == "a") + np.random.default_rng(4).normal(0, 0.5, 3000)
    rule = ScorePostProcessor("demographic_parity", 0.05, blind=True, budget=0.3)
    rule.fit(scores, y, sensitive_features=g, proxy=proxy)
    found = check(rule, scores, proxy=proxy)
    assert found.status == 4 and not found.passed
    assert found.tests["verdict"].tolist() == ["not judged", "holds", "steady"]
    assert verdicts(check(rule, scores, proxy=proxy + 1), "budget") == ["violated"]


def test_copies_of_a_person_are_no_evidence(draw):
    (scores, y, g), (new, _, new_g) = draw(4000), draw(60, seed=2)
    rule = ScorePostProcessor().fit(scores, y, sensitive_features=g)
    copies = dict(predictions=new.repeat(100), sensitive_features=new_g.repeat(100))
    assert check(rule, **copies).alarm
    assert not check(rule, **copies, clusters=np.arange(60).repeat(100)).alarm


def test_the_command_exits_with_3_on_an_alarm(draw, tmp_path, capsys):
    (scores, y, g), (new, new_y, new_g) = draw(4000), draw(4000, seed=1)
    rule = ScorePostProcessor("equal_opportunity", 0.02).fit(scores, y, sensitive_features=g)
    rule.save(tmp_path / "rule.json", reading={"members": ["score"], "groups": ["group"]})
    for given, status in ((new, 0), (lowered(new, new_g), 3)):
        table = pd.DataFrame({"score": given, "group": new_g, "truth": new_y})
        table.to_csv(tmp_path / "batch.csv", index=False)
        command = ["check", str(tmp_path / "rule.json"), str(tmp_path / "batch.csv")]
        assert main(command) == (status or 4)
        assert main([*command, "--label", "truth"]) == status
    assert "ALARM: a constraint is violated" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["labels", "ranges", "tilts"])
def test_a_version_1_rule_is_checked_as_far_as_it_can_be(draw, kind):
    scores, y, g = draw(3000, 2 if kind == "ranges" else 3)
    given = scores.argmax(axis=1) if kind == "labels" else scores
    given[g == "a"] = given[g == "b"][0]
    found = check(load_rule(REFERENCE / f"rule_v1_{kind}.json"), given, y, sensitive_features=g)
    assert found.alarm and "version 1" in found.words[-1]
