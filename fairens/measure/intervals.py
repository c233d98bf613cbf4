"""From a measure's versions (see `fairens.measure.bootstrap`) to its intervals and tests."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtri, stdtr, stdtrit

from fairens.core.counts import ratio

LEVEL = 0.95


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
