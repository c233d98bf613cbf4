"""How often the promises hold under confidence.

    python tests/benchmarks/simulate_promises.py [--fits N]

A population is a simulated finite table. Samples are drawn from it with replacement, so a fitted
rule's true rates can be computed exactly, on the whole table.
"""

import argparse
import warnings

import numpy as np
from scipy.special import softmax

from fairens import InputError, LabelPostProcessor, ScorePostProcessor

PARITY, ODDS = dict(criterion="demographic_parity"), dict(criterion="equalized_odds")
RECALL = dict(criterion="equal_opportunity")
EVERYTHING = dict(min_ratio=0.8, costs={"fn": 2}, budget=0.7, min_recall=0.8, no_harm=True)

# The options, and how the rows differ from two equal groups with scores for two classes.
CONFIDENCE = {
    "predictive equality": (
        dict(criterion="predictive_equality", tolerance=0.03, costs={"fn": 3}),
        {},
    ),
    "min_ratio": (PARITY | dict(min_ratio=0.8), {}),
    "budget": (PARITY | dict(tolerance=1, budget=0.3), {}),
    "min_recall": (RECALL | dict(tolerance=1, min_recall=0.9), {}),
    "no_harm": (PARITY | dict(tolerance=0.1, no_harm=True), {}),
    "weights": (PARITY | dict(tolerance=0.1), dict(weighted=True)),
    "all, weighted": (PARITY | EVERYTHING, dict(weighted=True)),
    "all, labels": (PARITY | EVERYTHING | dict(budget=0.8), dict(labels=True)),
    "blind": (PARITY | dict(tolerance=0.1, blind=True), {}),
    "blind, min_recall, small group": (
        RECALL | dict(tolerance=0.1, min_recall=0.8, blind=True),
        dict(small=True),
    ),
    "3 classes, ratio and recall": (PARITY | dict(min_ratio=0.7, min_recall=0.5), dict(classes=3)),
    "3 classes, blind": (PARITY | dict(tolerance=0.1, blind=True), dict(classes=3)),
    "repeated people": (PARITY | dict(tolerance=0.1), dict(repeated=True)),
    "repeated people, all": (PARITY | EVERYTHING, dict(repeated=True, weighted=True)),
    "no chance: parity": (PARITY | dict(tolerance=0.1, chance=False), {}),
    "no chance: equalized odds": (ODDS | dict(tolerance=0.15, chance=False), {}),
    "no chance: all, weighted": (PARITY | EVERYTHING | dict(chance=False), dict(weighted=True)),
    "no chance: repeated people": (RECALL | dict(tolerance=0.1, chance=False), dict(repeated=True)),
}


def population(classes=2, labels=False, weighted=False, small=False, blind=False, n=100_000):
    """The arguments of a fit. Base rates and signal differ by group, and weights by class."""
    rng = np.random.default_rng(classes)
    group = rng.choice(3, n, p=[0.6, 0.35, 0.05]) if small else rng.integers(2, size=n)
    prior = np.log(1 + (np.arange(classes) == group[:, None] % classes))
    truth = (prior + rng.gumbel(size=(n, classes))).argmax(axis=1)
    signal = np.array([1.2, 1.8, 1.0])[group, None]
    evidence = rng.normal(size=(n, classes)) + signal * np.eye(classes)[truth]
    scores = softmax(signal * evidence + prior, axis=1)
    given = scores.argmax(axis=1) if labels else scores[:, 1] if classes == 2 else scores
    rows = dict(predictions=given, y_true=truth, sensitive_features=group)
    if weighted:
        rows["sample_weight"] = rng.gamma(2, size=n) * np.where(truth, 1, 1.3)
    if blind:
        hints = np.eye(group.max() + 1)[group] * 1.5 + rng.normal(size=(n, group.max() + 1))
        rows["proxy"] = softmax(1.5 * hints, axis=1)
    return rows


def sample(rows, n, rng, p=None):
    chosen = rng.choice(len(rows["y_true"]), n, p=p)
    return {name: values[chosen] for name, values in rows.items()}


def repeated(rows, n, rng):
    """A sample of n people, each of whom has from 1 to 19 identical rows."""
    person = np.arange(n).repeat(rng.integers(1, 20, n))
    people = sample(rows, n, rng)
    return {name: values[person] for name, values in people.items()} | {"clusters": person}


def fits(options, shape, n, repeats, rng):
    """The population, and rules fitted to samples of it. None stands for a refusal."""
    shape = dict(shape)
    draw = repeated if shape.pop("repeated", False) else sample
    everyone = population(**shape, blind=options.get("blind", False))
    kind = LabelPostProcessor if shape.get("labels") else ScorePostProcessor
    for _ in range(repeats):
        try:
            with warnings.catch_warnings(action="ignore"):
                rule = kind(**options, as_is=True).fit(**draw(everyone, n, rng))
        except InputError:
            rule = None
        yield everyone, rule


def coverage(options, shape, n, repeats, seed=0):
    """Of the rules that were fitted, how many kept every promise in the population."""
    held = []
    for everyone, rule in fits(options, shape, n, repeats, np.random.default_rng(seed)):
        if rule:
            reached = rule.explain(**everyone).judged.reached()
            held.append(all(kept for _, kept in reached.values()))
    return {"fits": len(held), "held": sum(held)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fits", type=int, default=100)
    parser.add_argument("--rows", type=int, default=2000)
    given = parser.parse_args()
    size = given.rows, given.fits
    print(f"Simulated, with {given.rows:,} rows to each fit.")
    for name, (options, shape) in CONFIDENCE.items():
        print(f"{name:32}", coverage(options | {"confidence": 0.95}, shape, *size), flush=True)


if __name__ == "__main__":
    main()
