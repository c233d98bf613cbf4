"""How often `check` raises a false alarm, and how often a true one.

    python tests/benchmarks/simulate_check.py [false] [sites] [power] [--batches N] [--years N]

For false alarms, a rule is fitted to a whole simulated population, and batches are drawn from that.
Its constraints then truly hold, and only just, which is the hardest case. A year is twelve batches,
with a look after each.
"""

import argparse
import runpy
import warnings
from itertools import permutations, product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

import fairens

_promises = runpy.run_path(str(Path(__file__).with_name("simulate_promises.py")))
population, sample = _promises["population"], _promises["sample"]

PARITY, ODDS = dict(criterion="demographic_parity"), dict(criterion="equalized_odds")
EVERYTHING = dict(min_ratio=0.8, costs={"fn": 2}, budget=0.7, min_recall=0.8, no_harm=True)
# The options, and how the rows differ from two equal groups with scores for two classes.
RULES = {
    "parity": (PARITY | dict(tolerance=0.05), {}),
    "exact parity": (PARITY | dict(tolerance=0), {}),
    "ratio, small group": (PARITY | dict(min_ratio=0.9), dict(small=True)),
    "equalized odds, small group": (ODDS | dict(tolerance=0.02), dict(small=True)),
    "average odds, labels": (dict(criterion="average_odds", tolerance=0.02), dict(labels=True)),
    "all, weighted": (PARITY | EVERYTHING, dict(weighted=True)),
    "3 classes, blind": (dict(tolerance=0.02, blind=True), dict(classes=3)),
}
SIZES = {"even": [500, 1500, 1500, 1500], "uneven": [500, 500, 1000, 3000]}


def false_alarms(options, shape, size, repeats, months=1, how="rule", seed=0):
    """The share of checks that alarm. ``how`` may be "decisions", "no labels" or "clusters"."""
    rng = np.random.default_rng(seed)
    everyone = population(**shape, blind=options.get("blind", False), n=30_000)
    kind = fairens.LabelPostProcessor if shape.get("labels") else fairens.ScorePostProcessor
    rule, alarms = kind(**options, as_is=True).fit(**everyone), 0
    for _ in range(repeats):
        rows = sample(everyone, size * months, rng) | {"batches": np.arange(months).repeat(size)}
        if how == "decisions":
            given = {name: rows.get(name) for name in ("sensitive_features", "proxy")}
            rows["decisions"] = rule.predict(rows["predictions"], **given)
        elif how == "clusters":  # a fifth as many people, each five times, in any months
            people = rng.permutation(size * months) // 5
            rows = {name: v if name == "batches" else v[people] for name, v in rows.items()}
            rows["clusters"] = people
        elif how == "no labels":
            del rows["y_true"]
        alarms += fairens.check(rule, **rows).alarm
    return alarms / repeats


def site_alarms(true_gap, sites, repeats, seed=0):
    """The share of alarms at a tolerance of 0.05. A site of 400 rows has its own rate and gap."""
    rng, site, group = np.random.default_rng(seed), *np.indices((sites, 400)).reshape(2, -1)
    group, chosen = group % 2, np.arange(20_000) % 10 < 4
    rule = fairens.LabelPostProcessor(**PARITY, tolerance=0.05)
    rule.fit(chosen, chosen, sensitive_features=np.repeat([0, 1], 10_000))
    alarms = 0
    for _ in range(repeats):
        rate, gap = rng.uniform(0.25, 0.55, sites), rng.normal(true_gap, 0.04, sites)
        chosen = rng.random(len(site)) < rate[site] + gap[site] * (group - 0.5)
        alarms += fairens.check(rule, chosen, sensitive_features=group, clusters=site).alarm
    return alarms / repeats


def power(true_ratio, sizes, repeats, months=1, seed=0):
    """A rule requires a ratio of 0.8. Three in ten are chosen, and the first group falls behind.

    The baseline is a plain z-test of every ordered pair, at 5% shared by Bonferroni's inequality.
    """
    rng, group = np.random.default_rng(seed), np.repeat(range(4), sizes)
    chosen = np.arange(len(group)) % 10 < 3
    rule = fairens.LabelPostProcessor(**PARITY, min_ratio=0.8)
    rule.fit(chosen, chosen, sensitive_features=group)
    rate = np.where(np.tile(group, months) == 0, true_ratio, 1)
    rate, group = 0.3 * rate / rate.mean(), np.tile(group, months)
    month, found = np.arange(months).repeat(sum(sizes)), []
    for _ in range(repeats):
        chosen = rng.random(len(group)) < rate
        n = np.bincount(group)
        p = np.bincount(group, chosen) / n
        v = p * (1 - p) / n
        z = [
            (0.8 * p[a] - p[b]) / np.sqrt(0.64 * v[a] + v[b]) for a, b in permutations(range(4), 2)
        ]
        checked = fairens.check(rule, chosen, sensitive_features=group, batches=month)
        found.append((checked.alarm, max(z) > norm.isf(0.05 / 12)))
    return dict(zip(["check", "plain test, once"], np.mean(found, axis=0), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["false", "sites", "power"])
    parser.add_argument("--batches", type=int, default=80)
    parser.add_argument("--years", type=int, default=8)
    given = parser.parse_args()
    print(f"Simulated: {given.batches} single batches or {given.years} years for each figure.")
    if "false" in given.parts:
        columns = {
            "100 rows": (100, given.batches),
            "5,000 rows": (5_000, given.batches),
            "decisions": (1_000, given.batches, 1, "decisions"),
            "no labels": (1_000, given.batches, 1, "no labels"),
            "clusters": (1_000, given.batches, 1, "clusters"),
            "a year": (1_000, given.years, 12),
        }
        for name, case in RULES.items():
            found = {column: false_alarms(*case, *how) for column, how in columns.items()}
            print(f"{name:28}", *(f"{column} {x:.3f} " for column, x in found.items()), flush=True)
    if "sites" in given.parts:
        for gap, sites in product((0.05, 0.1), (3, 10, 50)):
            print(f"true gap {gap}, {sites} sites: {site_alarms(gap, sites, given.batches):.3f}")
    if "power" in given.parts:
        cases = [(0.8, 1), (0.7, 1), (0.57, 1), (0.8, 12), (0.7, 6), (0.7, 12)]
        found = {
            (name, *case): power(
                case[0], sizes, given.years if case[1] > 1 else given.batches, case[1]
            )
            for name, sizes in SIZES.items()
            for case in cases
        }
        print(pd.DataFrame(found).T.rename_axis(["groups", "true ratio", "months"]).round(3))


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
