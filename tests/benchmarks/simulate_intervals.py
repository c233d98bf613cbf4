"""How often an audit's 95% intervals hold the true value, in simulations where that is known.

A member's score is a signal, plus noise that all members share, plus noise of its own, all normal.
Runs differ by a random shift in each group. Every true rate is then a normal probability. With one
run, the truth is that run's. With several, it is the mean over all runs that could have been.

    python tests/benchmarks/simulate_intervals.py [REPEATS [SCENARIO ...]]
"""

import sys
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr

import fairens

MEMBERS, RESAMPLES = 3, 200


@dataclass(frozen=True)
class Scenario:
    runs: int = 1
    drift: float = 0.0  # the standard deviation of a run's shift in each group
    people: int = 600
    rows_each: int = 1  # on average; a person's rows share a class, a group and most of the noise
    weighted: bool = False
    shift: tuple[float, ...] = (0.0, 0.6)  # each group's scores are this much higher
    noise: tuple[float, ...] = (1.5, 0.7)  # each group's noise within a member


ALIKE = {"shift": (0, 0), "noise": (1.2, 1.2)}
SCENARIOS = {
    "1 run": Scenario(drift=0.3),
    "2 runs": Scenario(runs=2, drift=0.3),
    "3 runs": Scenario(runs=3, drift=0.3),
    "5 runs": Scenario(runs=5, drift=0.3),
    "2 runs, far apart": Scenario(runs=2, drift=0.8),
    "clusters": Scenario(people=200, rows_each=4),
    "30 clusters": Scenario(people=30, rows_each=20),
    "weights": Scenario(weighted=True),
    "3 runs, clusters, weights": Scenario(3, 0.3, people=300, rows_each=3, weighted=True),
    "no true gap": Scenario(**ALIKE),
    "no true gap, 5 runs": Scenario(runs=5, **ALIKE),
    "no true gap, 4 groups": Scenario(people=1200, shift=(0,) * 4, noise=(1.2,) * 4),
}


def simulate(scenario, rng):
    """Predictions, and each run's shift in each group."""
    n, n_groups = scenario.people, len(scenario.shift)
    sizes = 1 + rng.poisson(scenario.rows_each - 1, n)
    person = np.repeat(np.arange(n), sizes)
    group, truth = (rng.permutation(n) % n_groups)[person], rng.integers(2, size=n)[person]

    def normal(*axes):
        own = rng.normal(size=(*axes, len(person)))
        return 0.8 * rng.normal(size=(*axes, n))[..., person] + 0.6 * own

    shared, weights = normal(), None
    if scenario.weighted:  # rows of high noise are oversampled, and the weights undo that
        shared, spread = shared + 0.5, rng.lognormal(0, 0.5, len(person))
        weights = np.exp(-0.5 * shared) * spread
    drift = scenario.drift * rng.normal(size=(scenario.runs, n_groups))
    shift = (scenario.shift + drift)[:, None, group]
    own = np.array(scenario.noise)[group] * normal(scenario.runs, MEMBERS)
    scores = 2 * truth - 1 + shift + shared + own
    predictions = fairens.Predictions(
        np.stack([1 - scores, scores], axis=-1), truth, (0, 1),
        pd.DataFrame({"group": pd.Categorical(group)}), pd.Categorical(["test"] * len(person)),
        threshold=0, weights=weights, clusters=person if scenario.rows_each > 1 else None,
    )  # fmt: skip
    return predictions, drift


def true_value(scenario, drift, row, size):
    """One row of the summary's true value, for an average of ``size`` members."""
    spread = np.sqrt(1 + np.square(scenario.noise) / size)
    fpr, tpr = (ndtr((signal + np.add(scenario.shift, drift)) / spread) for signal in (-1, 1))
    if row.metric == "accuracy":
        return (tpr + 1 - fpr).mean() / 2
    fpr, tpr = (rate[:, row.advantaged] - rate[:, row.other] for rate in (fpr, tpr))
    return {"spd": (tpr + fpr) / 2, "eod": tpr, "aod": (abs(tpr) + abs(fpr)) / 2}[row.metric].mean()


def coverage(scenario, repeats):
    """The share of intervals that hold the truth, for each metric's change and level."""
    rng, held, truths = np.random.default_rng(0), [], {}
    every_run = scenario.drift * rng.normal(size=(200_000, len(scenario.shift)))
    for repeat in range(repeats):
        predictions, drift = simulate(scenario, rng)
        if scenario.runs == 1:
            truths = {}
        summary = fairens.audit(predictions, resamples=RESAMPLES, random_state=repeat).summary
        for row in summary.itertuples():
            if (key := (row.metric, row.advantaged, row.other)) not in truths:
                runs = drift if scenario.runs == 1 else every_run
                truths[key] = [true_value(scenario, runs, row, size) for size in (1, MEMBERS)]
            member, ensemble = truths[key]
            change = row.low <= ensemble - member <= row.high
            held.append((row.metric, change, row.ensemble_low <= ensemble <= row.ensemble_high))
    table = pd.DataFrame(held, columns=["metric", "change", "level"])
    return table.groupby("metric", sort=False).mean().unstack()


def main(repeats=1000, *names):
    warnings.simplefilter("ignore", fairens.Note)
    repeats = int(repeats)
    table = pd.DataFrame({name: coverage(SCENARIOS[name], repeats) for name in names or SCENARIOS})
    print((100 * table.T).round(1).to_string())
    error = 100 * np.sqrt(0.95 * 0.05 / repeats)
    print(f"{repeats:,} repeats each, so a figure near 95 has a standard error of {error:.1f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
