"""The paired bootstrap of rows: every model is judged on the same resampled people.

A resample gives each person a random weight with a mean and a variance of 1 (Rubin's Bayesian
bootstrap). That varies a rate as redrawing the people would, but never empties a small group.
Many people are first dealt at random into 2,000 blocks, which take their place. The blocks are
independent too, so the variance is the same, and the cost of a resample does not grow with rows.

Results have a first axis of *versions*: each run on the rows as they are, and then the average
run on each resample. Whatever is computed from them is thus computed for every version at once.
`interval` and `compared` turn those versions into intervals and tests.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtri, stdtr, stdtrit

from fairens.core.counts import Rates, ratio
from fairens.measure.task import Task

MOST_BLOCKS = 2000  # which leaves a standard error uncertain by 1.6%

LEVEL = 0.95


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """One task's resamples. A person is a cluster if there are clusters, or else a row."""

    task: Task
    resamples: int
    seed: int

    @cached_property
    def rates(self) -> Rates:
        """Each rate by (version, side, group, class). NaN for the negative one of two classes."""
        task, (n_groups, n_classes) = self.task, self.task.sizes.shape
        versions = task.predictions.n_runs + self.resamples
        pr, tpr, fpr = np.full((3, versions, 2, n_groups, n_classes), np.nan)
        for c in task.judged_classes:
            pr[..., c] = self.means(task.decisions.sides[c], task.groups, n_groups)
            strata = 2 * task.groups + (task.predictions.labels == c)
            by_truth = self.means(task.decisions.sides[c], strata, 2 * n_groups)
            fpr[..., c], tpr[..., c] = by_truth[..., 0::2], by_truth[..., 1::2]
        return Rates(pr, tpr, fpr)

    @cached_property
    def people(self) -> np.ndarray:
        """How many people of equal weight each group is as good as."""
        task, n_groups = self.task, len(self.task.group_names)
        if task.predictions.clusters is None:
            return task.effective_rows["pr"][:, 0]
        parts, names = pd.factorize(self._person * n_groups + task.groups)
        squares = np.bincount(names % n_groups, np.bincount(parts, task.weights) ** 2)
        return ratio(task.totals.sum(axis=1) ** 2, squares)

    @property
    def everyone(self) -> float:
        """The same for all groups together."""
        weights = np.bincount(self._person, self.task.weights)
        return weights.sum() ** 2 / (weights**2).sum()

    def means(self, values: Iterable, strata: np.ndarray, n_strata: int) -> np.ndarray:
        """Weighted means of values by (run, kind, row), giving (version, kind, stratum)."""
        cells, weights = strata * self._n_blocks + self._blocks, self.task.weights

        def by_block(of_rows: np.ndarray) -> np.ndarray:
            return np.bincount(cells, of_rows, n_strata * self._n_blocks).reshape(n_strata, -1)

        whole = by_block(weights)
        totals = self._versions([*(by_block(v * weights) for v in run), whole] for run in values)
        return ratio(totals[:, :-1], totals[:, -1:])

    def counts(self, cells: np.ndarray, strata: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """From cells by (run, model, row), a model's mean weight by (version, stratum, cell)."""
        first, weights = (strata * self._n_blocks + self._blocks) * shape[1], self.task.weights
        size = shape[0] * self._n_blocks * shape[1]
        runs = (sum(np.bincount(first + own, weights, size) for own in run) for run in cells)
        tables = (np.reshape(run, (shape[0], -1, shape[1])).swapaxes(1, 2) for run in runs)
        return self._versions(tables) / cells.shape[1]

    def _versions(self, runs: Iterable) -> np.ndarray:
        """Add up each run's totals by (..., block): as they are, and as each resample has them."""
        plain, pooled = [], np.zeros(1)
        for totals in map(np.asarray, runs):
            plain.append(totals.sum(axis=-1))
            pooled = pooled + totals
        weights = _random_weights(self.resamples, self._n_blocks, self.seed)
        return np.concatenate([plain, np.tensordot(weights, pooled / len(plain), (1, -1))])

    @cached_property
    def _person(self) -> np.ndarray:
        clusters = self.task.predictions.clusters
        return np.arange(len(self.task.groups)) if clusters is None else pd.factorize(clusters)[0]

    @cached_property
    def _n_blocks(self) -> int:
        return min(MOST_BLOCKS, int(self._person.max()) + 1)

    @cached_property
    def _blocks(self) -> np.ndarray:
        """Each row's block. People are lined up by what they hold, so their order cannot matter."""
        task = self.task
        holds = task.decisions.fingerprints + task.strata + task.weights / task.weights.mean()
        order = np.bincount(self._person, holds).argsort()
        blocks = np.empty_like(order)
        blocks[order] = np.random.default_rng(self.seed).permutation(len(order)) % self._n_blocks
        return blocks[self._person]


@lru_cache(maxsize=1)
def _random_weights(resamples: int, n_blocks: int, seed: int) -> np.ndarray:
    [rng] = np.random.default_rng(seed).spawn(1)
    return rng.standard_exponential((resamples, n_blocks))


class Evidence(NamedTuple):
    """What a measure rests on.

    Attributes:
        grain: How far one independent row can move it. This is added to the standard error in
            quadrature, since a few rows that happen to agree give the bootstrap nothing to vary.
        people: The number of independent people, which sets the degrees of freedom.
        contrasts: How many such measures the intervals must cover at once, by Bonferroni's rule,
            so that any may be picked after looking.
        run_spread: The least standard deviation over runs to assume for the ensemble's value.
    """

    grain: Any
    people: Any
    contrasts: int = 1
    run_spread: Any = 0


def compared(
    versions: np.ndarray,
    n_runs: int,
    evidence: Evidence,
    limits: tuple[float, float] = (0, 1),
    bias: Any = (0, 0),
) -> dict[str, np.ndarray]:
    """The columns that compare two sides, from values by (version, side, ...).

    ``bias`` is how much each side's estimate may be too large. Intervals are widened by it.
    """
    member, ensemble = versions[:, 0], versions[:, 1]
    change = ensemble - member
    start = member[:n_runs].mean(axis=0)
    # A row moves the change by about half as much as it moves a rate.
    finer = evidence._replace(grain=evidence.grain / 2, run_spread=0)
    low, high, p_value = interval(change, n_runs, finer, bias[1] - bias[0])
    level_low, level_high, _ = interval(ensemble, n_runs, evidence, bias[1])
    return {
        "member": start,
        "ensemble": ensemble[:n_runs].mean(axis=0),
        "change": change[:n_runs].mean(axis=0),
        "low": np.maximum(low, limits[0] - start),
        "high": np.minimum(high, limits[1] - start),
        "p_value": p_value,
        "p_seeds": seeds_test(change[:n_runs]),
        "member_std": spread(member[:n_runs]),
        "ensemble_std": spread(ensemble[:n_runs]),
        "change_std": spread(change[:n_runs]),
        "ensemble_low": np.clip(level_low, *limits),
        "ensemble_high": np.clip(level_high, *limits),
    }


def interval(
    versions: np.ndarray, n_runs: int, evidence: Evidence, bias: Any = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The low end, the high end and the p-value against zero of the mean over runs.

    The variance from rows and the variance from runs are added, and Satterthwaite's formula gives
    the degrees of freedom. Two or three runs often agree by luck, which that formula takes at face
    value. So in it, we take the runs' variance at the upper end of its 50% confidence interval.
    """
    estimate, people = versions[:n_runs].mean(axis=0), np.maximum(evidence.people, 2)
    # The bootstrap's variance of a mean of n is (n − 1) / (n + 1) of the unbiased one.
    of_rows = versions[n_runs:].var(axis=0, ddof=1) * (people + 1) / (people - 1)
    variance = of_rows + evidence.grain**2
    freedom = 1 / (1 / (people - 1) + 1 / (len(versions) - n_runs - 1))  # resamples are few too
    if n_runs > 1:
        of_runs = np.maximum(spread(versions[:n_runs]), evidence.run_spread) ** 2 / n_runs
        wary = of_runs * (n_runs - 1) / chdtri(n_runs - 1, 0.75)
        freedom = (variance + wary) ** 2 / (variance**2 / freedom + wary**2 / (n_runs - 1))
        variance = variance + of_runs
    margin = stdtrit(freedom, 1 - (1 - LEVEL) / 2 / evidence.contrasts) * np.sqrt(variance)
    least, most = estimate - np.maximum(bias, 0), estimate - np.minimum(bias, 0)
    t = np.abs(np.clip(0, least, most)) / np.sqrt(variance)
    return least - margin, most + margin, np.minimum(1, evidence.contrasts * 2 * stdtr(freedom, -t))


def holm(p_values: pd.Series) -> pd.Series:
    """Holm's correction for testing all of these at once. Missing values stay missing."""
    ordered = p_values.dropna().sort_values()
    scaled = ordered * np.arange(len(ordered), 0, -1)
    return scaled.cummax().clip(upper=1).reindex(p_values.index)


def seeds_test(changes: np.ndarray) -> np.ndarray:
    """The paper's two-sided t-test of the runs' changes against zero. NaN for a single run."""
    t = ratio(np.abs(changes.mean(axis=0)), spread(changes) / np.sqrt(len(changes)))
    return 2 * stdtr(len(changes) - 1, -t)


def spread(runs: np.ndarray) -> np.ndarray:
    """The standard deviation over the first axis. NaN for a single run."""
    return runs.std(axis=0, ddof=1) if len(runs) > 1 else np.full(runs.shape[1:], np.nan)
