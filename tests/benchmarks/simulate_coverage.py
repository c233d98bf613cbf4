"""How often a rule fitted with confidence 0.95 keeps its tolerance, where the truth is known.

    python tests/benchmarks/simulate_coverage.py [--reference FOLDER] [--out FILE]

A population is a finite table. Samples are drawn from it with replacement, and a fitted rule's true
gap is then computed exactly on the whole table. The "real" populations are FairFace ensembles'
scores, which are not redistributed: without --reference only the synthetic ones are run.
"""

import argparse
import itertools
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import binom
from tqdm import tqdm

from fairens.core.counts import accuracy
from fairens.errors import InputError
from fairens.postprocess.confidence import SmallSampleWarning, warn_if_near_constant
from fairens.postprocess.criteria import gap
from fairens.postprocess.goal import CRITERION, Goal
from fairens.postprocess.grid import Rows
from fairens.postprocess.sample import Sample

TOLERANCE, CONFIDENCE = 0.05, 0.95
SHARES = {
    "2 equal": [0.5, 0.5],
    "2, one small": [0.98, 0.02],
    "6, one small": [0.35, 0.25, 0.18, 0.12, 0.08, 0.02],
}


def synthetic(n_groups, n_classes, rows=8000):
    """Groups differ in base rates and signal, from weak to nearly perfect. Scores are too bold."""
    rng = np.random.default_rng([n_groups, n_classes])
    groups = np.arange(n_groups).repeat(rows)
    priors = rng.dirichlet(np.full(n_classes, 8.0), n_groups)
    labels = np.concatenate([rng.choice(n_classes, rows, p=prior) for prior in priors])
    signal = np.array([1.6, 2.6] if n_groups == 2 else [1.6, 1.2, 2.0, 1.4, 1.0, 3.5])[groups]
    evidence = rng.normal(size=(len(labels), n_classes))
    evidence[np.arange(len(labels)), labels] += signal
    return softmax(2 * evidence, axis=1), labels, groups


def real(n_groups, n_classes, reference):
    """Age by gender, or by race with the two East Asian groups merged. Five classes join bands."""
    if n_classes == 2:
        table = pd.read_csv(reference / "fairface_age_members.csv")
        score = table.filter(like="member_").mean(axis=1).to_numpy()
        scores, labels = np.column_stack([1 - score, score]), table["aged_30_plus"].to_numpy()
        gender, race = table["gender"], table["race"].replace("Southeast Asian", "East Asian")
    else:
        bands = np.load(reference / "fairface_age_bands.npz")
        joined = np.array([0, 0, 1, 2, 3, 4, 4, 4, 4])
        scores = bands["p"].astype(float) @ np.eye(5)[joined]
        scores, labels = scores / scores.sum(axis=1, keepdims=True), joined[bands["y"]]
        gender, race = bands["gender"], bands["race"] % 6
    return scores, labels, pd.factorize(gender if n_groups == 2 else race, sort=True)[0]


def simulate(population, shares, n, takes, fits, seed, criteria=CRITERION, bound="normal"):
    """Fit every criterion to each of many samples. A refused sample is replaced, and counted."""
    scores, labels, groups = population
    n_classes, n_groups = scores.shape[1], len(shares)
    given = (
        scores.argmax(axis=1) if takes == "labels" else scores[:, 1] if n_classes == 2 else scores
    )
    members = [np.flatnonzero(groups == group) for group in range(n_groups)]
    weight = np.array(shares) / np.bincount(groups)
    everyone = Rows(given, labels, groups, list(range(n_classes)), list(range(n_groups)))
    goal = Goal(tolerance=TOLERANCE, confidence=CONFIDENCE, bound=bound)
    rng = np.random.default_rng(seed)
    results, refused = {name: [] for name in criteria}, dict.fromkeys(criteria, 0)
    while unfinished := [name for name in criteria if len(results[name]) < fits]:
        rows = np.concatenate(list(map(rng.choice, members, rng.multinomial(n, shares))))
        sample = Sample(everyone.take(rows), goal)
        for name in unfinished:
            try:
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always", SmallSampleWarning)
                    rule = sample.fit(criterion=name)
                    warn_if_near_constant(rule)
            except InputError:
                refused[name] += 1
                continue
            truth = rule.recounted(everyone).confusion() * weight[:, None, None]
            warned = any(found.category is SmallSampleWarning for found in caught)
            results[name].append((gap(truth, name), accuracy(truth), warned))
    for name in criteria:
        gaps, accuracies, warned = np.array(results[name]).T
        yield {
            "criterion": name,
            "fits": fits,
            "refused": refused[name],
            "held": int((gaps <= TOLERANCE).sum()),
            "warned": int(warned.sum()),
            "mean_gap": gaps.mean().round(4),
            "accuracy": accuracies.mean().round(4),
        }


def settings(sources):
    """Equal groups are an extra, harder case: one gap can then use up all of the risk."""
    names = ("classes", "rule", "groups", "source", "n")
    grid = itertools.product((2, 5), ("labels", "scores"), SHARES, sources, (1000, 10_000, 100_000))
    return [dict(zip(names, values, strict=True)) for values in grid]


def run(setting, fits, seed, reference):
    classes, takes, layout, source, n = setting.values()
    size = (len(SHARES[layout]), classes)
    population = real(*size, reference) if source == "real" else synthetic(*size)
    # With two classes, term-by-term and equalized odds are the same program. Predictive equality
    # is left to simulate_promises.py.
    criteria = [name for name in [*CRITERION][:5] if classes > 2 or name != "term_by_term"]
    seed = [seed, zlib.crc32(repr(setting).encode())]
    found = simulate(population, SHARES[layout], n, takes, fits, seed, criteria)
    return pd.DataFrame([setting | record for record in found])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reference", type=Path, help="the folder with the FairFace scores")
    parser.add_argument("--fits", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2026)
    parser.add_argument("--out", type=Path, default=Path("simulated_coverage.csv"))
    options = parser.parse_args()

    chosen = settings(["synthetic", "real"] if options.reference else ["synthetic"])
    table = pd.concat(run(s, options.fits, options.seed, options.reference) for s in tqdm(chosen))
    table.to_csv(options.out, index=False, lineterminator="\n")
    print(summarise(table))


def summarise(table):
    table = table.assign(share=table["held"] / table["fits"])
    by = table.groupby(["groups", "classes", "rule"], sort=False)
    totals = by[["fits", "refused", "warned"]].sum()
    totals["held"], totals["worst"] = by["held"].sum() / totals["fits"], by["share"].min()
    low = table[binom.cdf(table["held"], table["fits"], CONFIDENCE) < 0.025]
    return (
        f"Simulated.\n{totals.round(3)}\n\n{len(low)} of {len(table)} rows are as low as a true "
        f"{CONFIDENCE:.0%} would be in under 2.5% of rows:\n{low.to_string(index=False)}"
    )


if __name__ == "__main__":
    main()
