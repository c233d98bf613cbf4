"""Each verdict follows from the figure printed beside it, and each figure from the rows."""

import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from fairens.command.report import screen, verdicts
from fairens.command.report.facts import examine
from fairens.command.report.options import Options
from fairens.intake import Reading
from fairens.postprocess.goal import CRITERION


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
    table.to_csv(folder / "in.csv", index=False)
    options = dict(resamples=100, seed=seed, tables_only=True)
    return examine(Options(folder / "in.csv", Reading.from_flags(flags), goal, **options))


def by_hand(task, chances, rate, unit, of_two):
    """The widest gap in points, or the lowest ratio, by a loop over pairs and classes."""
    truth, k = task.predictions.labels, chances.shape[1]

    def pair(a, b, among, c):
        masks = [(task.groups == g) & among for g in (a, b)]
        return [np.average(chances[m, c], weights=task.weights[m]) for m in masks]

    every = []
    for a, b in combinations(range(len(task.group_names)), 2):
        for c in range(k) if k > 2 else [of_two]:
            own = truth == c
            sets = {"pr": [own | ~own], "tpr": [own], "fpr": [~own], "average": [own, ~own]}
            sets["mix-up"] = [truth == t for t in range(k) if t != c]
            pairs = [pair(a, b, among, c) for among in sets[rate]]
            widths = [min(p) / max(p) if unit == "ratio" else 100 * np.ptp(p) for p in pairs]
            every += [np.mean(widths)] if rate == "average" else widths
    return min(every) if unit == "ratio" else max(every)


@pytest.mark.parametrize("seed", range(16))
def test_each_verdict_follows_from_the_figure_beside_it(seed, tmp_path):
    facts = simulated(seed, tmp_path)
    [finding], goal = facts.findings, facts.goal
    task, limit = finding.task, goal.min_ratio or round(100 * goal.tolerance, 6)
    is_one_sided = goal.criterion in ("equal_opportunity", "predictive_equality")
    of_two = 1
    if goal.min_ratio and not is_one_sided and task.predictions.favourable is not None:
        of_two = task.predictions.classes.index(task.predictions.favourable)

    def is_outside(number):
        return int(float(number) < limit if goal.min_ratio else float(number) > limit)

    for gap in finding.gaps:
        hand = by_hand(task, task.decisions.after[0], gap.rate, gap.unit, of_two)
        assert gap.value == pytest.approx(hand, abs=0.0011 if goal.min_ratio else 0.11)
    _, worst, _, _, verdict = screen.table(facts).iloc[0]
    value, low, high = re.findall(r"[\d.]+", worst)
    assert float(low) <= float(value) <= float(high)
    rank = is_outside(low) + is_outside(high)
    words = ["within the limit", "too close to call", "too low" if goal.min_ratio else "too wide"]
    assert verdict.partition(";")[0] == words[rank]
    assert rank == max(is_outside(gap.low) + is_outside(gap.high) for gap in finding.gaps)
    assert not re.search(r"\b(nan|None)\b", screen.text(facts))


@pytest.mark.parametrize(
    ("number", "limit", "decimals", "shown"),
    [(5.04, 5, 1, 5.1), (4.96, 5, 1, 4.9), (5 + 1e-9, 5, 1, 5), (0.7996, 0.8, 3, 0.799)],
)
def test_rounding_never_moves_a_figure_onto_its_limit(number, limit, decimals, shown):
    assert verdicts.printed(number, limit, decimals) == shown


def row_of(counts, folder, flags="", **goal):
    """The first screen's row, from (group, truth): (rows, how many are flagged)."""
    rows = [
        (g, y, 0.5 + (hits - i - 0.5) / n / 2)
        for (g, y), (n, hits) in counts.items()
        for i in range(n)
    ]
    pd.DataFrame(rows, columns=["g", "y", "m"]).to_csv(folder / "in.csv", index=False)
    reading = Reading.from_flags(f"--label y --group g --members m {flags}")
    facts = examine(Options(folder / "in.csv", reading, goal, tables_only=True))
    return " | ".join(screen.table(facts).iloc[0])


def test_the_headline_is_the_worst_rate_though_a_harmful_one_is_unsure(tmp_path):
    counts = {("a", 1): (200, 130), ("b", 1): (200, 110), ("a", 0): (5000, 500)}
    counts["b", 0] = (5000, 150)
    row = row_of(counts, tmp_path, "--favourable 1")
    assert re.search(r"7.0 .* in false positive rate .* too wide", row)


def test_a_narrower_gap_between_large_groups_is_not_hidden_by_a_wide_unsure_one(tmp_path):
    counts = {("a", 1): (5000, 3500), ("b", 1): (5000, 3000), ("c", 1): (31, 18)}
    counts |= {(g, 0): (100, 10) for g in "abc"}
    assert re.search("11.9 .* too wide", row_of(counts, tmp_path, criterion="equal_opportunity"))


def test_a_criterion_that_no_two_groups_have_rows_for_gets_no_verdict(tmp_path):
    counts = {("a", 1): (100, 70), ("a", 0): (100, 10), ("b", 0): (100, 40)}
    assert "not judged" in row_of(counts, tmp_path, criterion="equal_opportunity")
