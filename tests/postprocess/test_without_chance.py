"""Rules without chance, against brute force over every combination of cuts."""

import json
import re
from itertools import product

import numpy as np
import pandas as pd
import pytest

from fairens import InputError, LabelPostProcessor, Note, ScorePostProcessor, check, load_rule
from fairens.postprocess import criteria, deterministic

pytestmark = pytest.mark.filterwarnings("ignore::fairens.Note")

CRITERIA = ["demographic_parity", "equal_opportunity", "equalized_odds", "average_odds"]


def brute_force(decisions, y, g, w, own, wish):
    """The mean cost of each row of 0/1 decisions, or infinity if it breaks a wish."""
    decisions = decisions.astype(float)

    def rates(decided, rows):
        shares = [w * (rows & (g == name)) for name in np.unique(g)]
        return np.stack([decided @ share / share.sum() for share in shares], axis=-1)

    pr, tpr, fpr = (rates(decisions, rows) for rows in (y >= 0, y == 1, y == 0))
    compared = dict(zip(CRITERIA, [[pr], [tpr], [tpr, fpr], [tpr, fpr]], strict=True))
    compared = np.array(compared[wish["criterion"]])
    gaps = np.abs(compared[..., None] - compared[..., None, :])
    gaps = gaps.mean(axis=0) if wish["criterion"] == "average_odds" else gaps.max(axis=0)
    kept = gaps.max(axis=(1, 2)) <= wish.get("tolerance", 1) + 1e-12
    kept &= (compared.min(2) >= wish.get("min_ratio", 0) * compared.max(2) - 1e-12).all(axis=0)
    kept &= decisions @ w / w.sum() <= wish.get("budget", 1) + 1e-12
    kept &= tpr.min(axis=1) >= wish.get("min_recall", 0) - 1e-12
    kept &= (tpr >= rates(own, y == 1) * wish.get("no_harm", 0) - 1e-12).all(axis=1)
    miss = wish.get("costs", {"fn": 1})["fn"]
    cost = (decisions * (1 - y) + miss * (1 - decisions) * y) @ w / w.sum()
    return np.where(kept, cost, np.inf)


def random_wish(rng):
    wish = dict(criterion=str(rng.choice(CRITERIA)), tolerance=rng.choice([0, 0.03, 0.1, 0.2]))
    if wish["criterion"] != "average_odds" and rng.random() < 0.3:
        wish = dict(criterion=wish["criterion"], min_ratio=rng.uniform(0.6, 0.95))
    others = dict(budget=rng.uniform(0.1, 0.7), min_recall=rng.uniform(0.3, 0.9), no_harm=True)
    others["costs"] = {"fn": rng.uniform(1, 5)}
    chosen = zip(others.items(), [0.6, 0.25, 0.15, 0.5], strict=True)
    return wish | {name: value for (name, value), share in chosen if rng.random() < share}


@pytest.mark.parametrize(
    ("kind", "cases"), [("aware", 40), ("blind", 10), ("proxy", 6), ("labels", 6)]
)
def test_it_is_the_best_of_all_cuts(draw, monkeypatch, kind, cases):
    monkeypatch.setattr(criteria, "STEPS", 4)  # which shortens the advice, and nothing else
    rng, refused = np.random.default_rng(0), 0
    for seed in range(cases):
        scores, y, g = draw(240, groups=rng.integers(2, 5), seed=seed)
        part = np.unique(g, return_inverse=True)[1]
        if kind in ("blind", "proxy"):
            part = (part + (rng.random(240) < 0.2)) % 3 * (kind == "proxy")
        n_parts, wish = part.max() + 1, random_wish(rng)
        levels = [200, 40, 12, 6][n_parts - 1]
        x = np.ceil(scores * levels) / levels
        w, own = rng.gamma(2, size=240) if seed % 2 else np.ones(240), (x > 0.5) * 1
        edges = np.array(list(product(np.append(-1, np.unique(x)), repeat=n_parts)))
        decisions, make = (x > edges[:, part]) * 1, ScorePostProcessor
        if kind == "labels":
            tables = np.array(list(product([0, 1], repeat=2 * n_parts)))
            x, decisions, make = own, tables[:, 2 * part + own], LabelPostProcessor
        least = brute_force(decisions, y, g, w, own, wish).min()

        rule = make(**wish, chance=False, as_is=True, blind=kind in ("blind", "proxy"))
        given = dict(sensitive_features=g, proxy=part if kind == "proxy" else None)
        try:
            rule.fit(x, y, sample_weight=w if seed % 2 else None, **given)
        except InputError:
            refused += 1
            assert least == np.inf, wish
            continue
        chances = rule.predict_proba(x, **given)[:, 1]
        assert set(chances) <= {0, 1} and least < np.inf
        assert brute_force(chances[None], y, g, w, own, wish) == pytest.approx(least, abs=1e-7)
    assert refused < cases / 2


def test_it_is_saved_applied_and_checked_and_its_words_are_the_rule(draw, tmp_path):
    scores, y, g = draw(3000, groups=3)
    scores = 1 - 1e-7 * (1 - scores)  # crowded where six digits cannot tell them apart
    rule = ScorePostProcessor("equalized_odds", 0.1, chance=False, budget=0.4)
    rule.fit(scores, y, sensitive_features=g).save(tmp_path / "rule.json")
    document = json.loads((tmp_path / "rule.json").read_text("utf-8"))
    assert document["version"] == 4 and len(document["groups"][0]["thresholds"]) <= 2
    loaded = load_rule(tmp_path / "rule.json")
    assert loaded.chance is False and "is deterministic" in document["words"][0]
    assert check(loaded, scores, y, sensitive_features=g).passed
    cut = dict(re.findall(r"Group '(.)': 1 for a score above (\S+),", " ".join(document["words"])))
    new, _, g = draw(3000, groups=3, seed=1)
    new = 1 - 1e-7 * (1 - new)
    by_hand = new > [float(cut[name]) for name in g]
    assert 0.3 < by_hand.mean() < 0.5
    assert np.array_equal(loaded.predict(new, sensitive_features=g), by_hand)


def test_a_useless_rule_says_so_and_names_a_tolerance_that_helps(root):
    table = pd.read_csv(root / "data/example/adult_scores.csv.gz").iloc[::2]
    rows = table.filter(like="model_").mean(axis=1), table["over_50k"]

    def fit(tolerance, **options):
        rule = ScorePostProcessor("equal_opportunity", tolerance, as_is=True, **options)
        return rule.fit(*rows, sensitive_features=table["sex"]).explain()

    with pytest.warns(Note, match="meet the constraints is useless") as heard:
        assert fit(0, chance=False).summary.accuracy_after == pytest.approx(0.765, abs=1e-3)
    nearest = float(re.search(r"tolerance=([\d.]+),", str(heard[0].message))[1])
    assert nearest <= 0.002 and fit(nearest, chance=False).summary.accuracy_after > 0.81
    assert fit(0.002, chance=False).summary.accuracy_after > 0.8565
    lottery = fit(0)
    assert lottery.without_chance.loc["loosened", "accuracy"] > 0.81
    assert "No useful deterministic rule" in lottery.words[-1]


@pytest.mark.parametrize("make", [LabelPostProcessor, ScorePostProcessor])
def test_many_classes_get_a_verified_rule_or_a_refusal(draw, make):
    scores, y, g = draw(2000, classes=3)
    x = scores if make.takes == "scores" else scores.argmax(axis=1)
    rule = make("demographic_parity", 0.05, chance=False).fit(x, y, sensitive_features=g)
    decided = pd.crosstab(g, rule.predict(x, sensitive_features=g), normalize="index")
    assert np.ptp(decided, axis=0).max() <= 0.05 and rule.explain().summary.randomised == 0
    assert make.takes == "labels" or rule.explain().summary.accuracy_after > 0.65
    with pytest.raises(InputError, match="too many for chance=False"):
        make("demographic_parity", chance=False).fit(x, y, sensitive_features=np.arange(2000) % 200)


def test_the_search_is_exact_when_one_group_has_a_wide_margin():
    rng, group, solved = np.random.default_rng(0), np.arange(4).repeat(6), 0
    picks = np.array(list(product(*np.arange(24).reshape(4, 6))))
    for _ in range(100):
        gain, refused, terms = rng.random(24), rng.random(24), rng.random((24, 2))
        reach = np.where(group == 0, 0.3, 0.02)[:, None]
        lower, required = terms - reach, terms + reach - 0.55
        clashes = (required[picks, None] > lower[picks][:, None]).any(axis=-1)
        clashes &= ~np.eye(4, dtype=bool)
        kept = ~clashes.any(axis=(1, 2)) & (refused[picks].sum(axis=1) >= 2.2)
        found = deterministic._ThresholdSearch(
            4, 2.2, group, gain, refused, lower, required
        ).search()
        solved += kept.any()
        best = picks[kept][gain[picks[kept]].sum(axis=1).argmax()] if kept.any() else None
        assert np.array_equal(found, best)
    assert solved > 50
