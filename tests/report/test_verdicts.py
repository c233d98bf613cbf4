"""Each verdict follows from the figure printed beside it, and each figure from its named rows."""

import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from fairens.command.report import layout, verdicts
from fairens.command.report.facts import examine
from fairens.command.report.options import Options
from fairens.intake import Reading
from fairens.postprocess.goal import CRITERION

RATES = {
    "positive predictions": "pr",
    "how often a class is predicted": "pr",
    "true cases found": "tpr",
    "false alarms": "fpr",
    "mix-ups of one class with another": "mix-up",
    "the average of both errors": "average",
}
FIGURE = r"([\d.]+)(?: points)? \(([\d.]+) to ([\d.]+)\)"
MEASURE = rf"[Tt]he (gap|ratio) in ({'|'.join(RATES)})"


@pytest.fixture(autouse=True)
def without_frontiers(monkeypatch):
    """A frontier is a dozen more fits, and no verdict depends on it."""
    monkeypatch.setattr("fairens.command.report.repair.frontier", lambda *rows, **options: None)


def simulated(seed, folder):
    """A table, and the facts of auditing it under a random setting."""
    rng = np.random.default_rng(seed)
    n, k = rng.choice([1500, 4000]), 3 if seed % 4 == 3 else 2
    classes = np.array([0, 1, 2] if rng.random() < 0.5 else ["no", "yes", "maybe"])[:k]
    group, truth = rng.integers(rng.integers(2, 4), size=n), rng.integers(k, size=n)
    table = pd.DataFrame({"g": np.array(["a", "b", "c"])[group], "y": classes[truth]})
    table["part"], table["home"] = rng.choice(["fit", "test"], n), np.arange(n) // 3
    table["w"] = rng.integers(1, 4, n) if rng.random() < 0.3 else 1
    lean = rng.choice([0, 0.2, 1]) * group[:, None] * np.eye(k)[1]
    odds = np.exp(1.5 * np.eye(k)[truth] + lean + rng.normal(size=(n, k)))
    scores = (odds / odds.sum(axis=1, keepdims=True)).round(4)
    for c in range(k) if k > 2 else [1]:
        table[f"m_{classes[c]}" if k > 2 else "m"] = scores[:, c]
    flags = "--label y --group g --members m*" + " --weight w" * int(table["w"].max() > 1)
    flags += rng.choice(["", " --cluster home"]) + rng.choice(["", " --split part"])
    flags += rng.choice(["", f" --favourable {classes[0]}", f" --favourable {classes[1]}"])
    goal = dict(criterion=list(CRITERION)[seed % 7 % 6], tolerance=rng.choice([0.02, 0.05, 0.1]))
    if goal["criterion"] != "average_odds" and rng.random() < 0.35:
        goal["min_ratio"] = rng.choice([0.8, 0.9])
    if k == 2:
        goal |= rng.choice([{}, {"costs": ["fn=3"]}, {"budget": 0.4}, {"blind": True}])
    table.to_csv(folder / "in.csv", index=False)
    costs, reading = goal.pop("costs", ()), Reading.from_flags(flags)
    return examine(Options(folder / "in.csv", reading, goal, costs, resamples=100, seed=seed))


def by_hand(task, chances, rate, unit):
    """The widest gap in points, or the lowest ratio, by a loop over pairs and classes."""
    truth, k = task.predictions.labels, chances.shape[1]

    def pair(a, b, among, c):
        masks = [(task.groups == g) & among for g in (a, b)]
        return [np.average(chances[m, c], weights=task.weights[m]) for m in masks]

    found = []
    for a, b in combinations(range(len(task.group_names)), 2):
        for c in range(k) if k > 2 else [1]:
            own = truth == c
            sets = {"pr": [own | ~own], "tpr": [own], "fpr": [~own], "average": [own, ~own]}
            sets["mix-up"] = [truth == t for t in range(k) if t != c]
            pairs = [pair(a, b, among, c) for among in sets[rate]]
            widths = [min(p) / max(p) if unit == "ratio" else 100 * np.ptp(p) for p in pairs]
            found += [np.mean(widths)] if rate == "average" else widths
    return min(found) if unit == "ratio" else max(found)


@pytest.mark.parametrize("seed", range(16))
def test_each_verdict_follows_from_the_figure_beside_it(seed, tmp_path):
    facts = simulated(seed, tmp_path)
    [task], [repair], goal = facts.report.tasks, facts.repairs.values(), facts.goal
    lines = (facts.findings["lead"] + " " + facts.findings["text"]).tolist()
    text, limit = "\n".join(lines), goal.min_ratio or round(100 * goal.tolerance, 6)
    close = dict(abs=0.0011 if goal.min_ratio else 0.11)

    def is_outside(number):
        return int(float(number) < limit if goal.min_ratio else float(number) > limit)

    pattern = rf"{MEASURE} is {FIGURE}, (clearly \w+|too close to call)[a-z ]* of ([\d.]*\d)[ .]"
    told, ranks = re.findall(pattern, text), []
    for unit, rate, value, low, high, verdict, against in told:
        assert (unit == "ratio") == bool(goal.min_ratio) and float(against) == limit
        assert float(low) <= float(value) <= float(high)
        ranks.append(is_outside(low) + is_outside(high))
        words = ["clearly at" if goal.min_ratio else "clearly within", "too close to call"]
        assert (
            verdict == [*words, "clearly below" if goal.min_ratio else "clearly above"][ranks[-1]]
        )
        hand = by_hand(task, task.decisions.after[0], RATES[rate], unit)
        assert float(value) == pytest.approx(hand, **close)
    assert f"on all {len(task.groups):,} " in lines[0] and told[0][2] in lines[0]
    assert ranks[0] == max(ranks)

    [line] = [line for line in lines if "the repair's target was" in line]
    held, scores = repair.task, repair.task.predictions.ensemble()[0]
    classes, groups = list(held.predictions.classes), held.predictions.attributes["g"].array
    given = scores[:, 1] if len(classes) == 2 else pd.DataFrame(scores, columns=classes)
    chances = repair.rule.predict_proba(given, sensitive_features=groups)
    chances = pd.DataFrame(chances, columns=repair.rule.classes_)[classes].to_numpy()
    moves = re.findall(rf"{MEASURE} goes from ([\d.]+) to {FIGURE}", line)
    assert f"tried on {len(groups):,} held-out" in line and len(moves) == len(told)
    for unit, rate, before, after, *_ in moves:
        own = held.decisions.after[0]
        assert float(before) == pytest.approx(by_hand(held, own, RATES[rate], unit), **close)
        assert float(after) == pytest.approx(by_hand(held, chances, RATES[rate], unit), **close)
    assert ("target was missed" in line) == any(is_outside(move[3]) for move in moves)
    ends = max(is_outside(move[4]) + is_outside(move[5]) for move in moves)
    assert ("perhaps by luck" in line) == (ends == 1)
    if goal.budget:
        [(fate, share)] = re.findall(r"(keeps|misses) --budget 0.4, with ([\d.]+)% in all", line)
        assert (fate == "misses") == (float(share) > 40) == ("wish was not kept" in line)
        chosen = 100 * np.average(chances[:, 1], weights=held.weights)
        assert float(share) == pytest.approx(chosen, abs=0.11)

    rest = facts.passage("rules", repair) + facts.passage("results", repair)
    text += " ".join(map(" ".join, rest)) + layout.choices(repair).to_string()
    assert not re.search(r"\b(nan|NaN|None|Undefined)\b| [,.;] |\d[a-z]", text)
    assert held.predictions.clusters is None or "people" not in text
    [pays] = [line for line in lines if line.startswith("Who pays")]
    counts = re.findall(r"(\d[\d,.]*%?)(?: by weight)? in “", pays)
    assert all(count.endswith("%") == (held.predictions.weights is not None) for count in counts)
    assert not any("." in count for count in counts if not count.endswith("%"))


@pytest.mark.parametrize(
    ("number", "limit", "decimals", "shown"),
    [(5.04, 5, 1, 5.1), (4.96, 5, 1, 4.9), (5 + 1e-9, 5, 1, 5), (0.7996, 0.8, 3, 0.799)],
)
def test_rounding_never_moves_a_figure_onto_its_limit(number, limit, decimals, shown):
    assert verdicts.printed(number, limit, decimals) == shown


def facts_of(counts, folder, flags="", tables_only=False, **goal):
    """From (group, truth): (rows, how many are flagged), with scores that rank them alike."""
    rows = [
        (g, y, 0.5 + (hits - i - 0.5) / n / 2)
        for (g, y), (n, hits) in counts.items()
        for i in range(n)
    ]
    pd.DataFrame(rows, columns=["g", "y", "m"]).to_csv(folder / "in.csv", index=False)
    reading = Reading.from_flags(f"--label y --group g --members m {flags}")
    goal = {"criterion": "equalized_odds"} | goal
    return examine(Options(folder / "in.csv", reading, goal, tables_only=tables_only))


def test_the_headline_is_the_worst_rate_though_a_harmful_one_is_unsure(tmp_path):
    counts = {("a", 1): (200, 130), ("b", 1): (200, 110), ("a", 0): (5000, 500)}
    counts["b", 0] = (5000, 150)
    facts = facts_of(counts, tmp_path, "--favourable 1", tolerance=0.05, tables_only=True)
    assert re.search(r"false alarms is 7.0 points .* clearly above", facts.findings["lead"][0])


def test_a_narrower_gap_between_large_groups_is_not_hidden_by_a_wide_unsure_one(tmp_path):
    counts = {("a", 1): (5000, 3500), ("b", 1): (5000, 3000), ("c", 1): (31, 18)}
    counts |= {(g, 0): (100, 10) for g in "abc"}
    goal = dict(criterion="equal_opportunity", tolerance=0.05, tables_only=True)
    lead = facts_of(counts, tmp_path, **goal).findings["lead"][0]
    assert "is 11.9 points" in lead and "clearly above" in lead


def test_a_rule_that_widens_a_gap_is_warned_of_beside_one_cut_for_everybody(tmp_path):
    rng, n = np.random.default_rng(0), 8000
    is_b, part = rng.integers(2, size=(2, n))
    score = rng.random(n)
    truth = rng.random(n) < score
    score = np.where(is_b & part, score / 2, score)  # only among the fitted rows
    table = pd.DataFrame({"g": np.where(is_b, "b", "a"), "y": truth * 1, "m": score})
    table.assign(part=np.where(part, "fit", "test")).to_csv(tmp_path / "in.csv", index=False)
    reading = Reading.from_flags("--label y --group g --members m --split part")
    goal = dict(criterion="demographic_parity", tolerance=0.05)
    facts = examine(Options(tmp_path / "in.csv", reading, goal))
    [warning] = facts.findings.query("part == 'doubt'")["text"]
    assert "worse on the held-out rows" in warning and "one best cut for everybody" in warning
    assert "target was missed." in facts.findings["lead"][2]
    assert "Mind the warning" in facts.findings["text"][2]


def test_a_criterion_that_no_two_groups_have_rows_for_gets_no_verdict(tmp_path):
    counts = {("a", 1): (100, 70), ("a", 0): (100, 10), ("b", 0): (100, 40)}
    facts = facts_of(counts, tmp_path, criterion="equal_opportunity", tolerance=0.05)
    assert "no two groups have the rows" in facts.findings["lead"][0]
    assert facts.findings["lead"][1] == "There is no repair."
