"""What averaging changed: the ensemble minus its average member, with intervals and tests."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.counts import Rates, rates, ratio
from fairens.measure import auroc
from fairens.measure.bootstrap import Bootstrap
from fairens.measure.gaps import GAPS
from fairens.measure.intervals import LEVEL, Evidence, compared, holm, spread
from fairens.measure.task import KEYS, RATES_OF, Contrast, gap

_SUMMARY = [
    *KEYS, "metric", "advantaged", "member", "ensemble", "change", "low", "high", "p_value",
    "p_seeds", "p_adjusted", "significant", "other", "class", "member_std", "ensemble_std",
    "change_std", "ensemble_low", "ensemble_high",
]  # fmt: skip


def summary_table(samples: Sequence[Bootstrap]) -> pd.DataFrame:
    """A row for each task's performance and for each of its gaps, with Holm's correction."""
    rows, performance = [], {}
    for sample in samples:
        task = sample.task
        if task.predictions.has_labels:
            if task.decisions not in performance:
                performance[task.decisions] = _performance(sample)
            rows.append(task.key | performance[task.decisions])
        for metric, contrast in task.contrasts.items():
            estimates = gap_change(sample, metric, contrast)
            rows.append(task.key | {"metric": metric} | task.named(contrast) | estimates)
    table = pd.DataFrame(rows, columns=_SUMMARY)
    for name in ("advantaged", "other", "class"):  # as objects, so that group 1 is not 1.0
        table[name] = pd.Series([row.get(name) for row in rows], dtype=object)
    table["p_adjusted"] = holm(table["p_value"].where(table["metric"].isin(GAPS)))
    table["significant"] = table["p_adjusted"].fillna(table["p_value"]) < 1 - LEVEL
    return table


def gap_change(
    sample: Bootstrap, metric: str, contrast: Contrast, other_rates: Rates | None = None
) -> dict[str, float]:
    """Compare the two sides in one gap, by the sample's own rates or by ``other_rates``."""
    task, (a, b, c) = sample.task, contrast
    names = RATES_OF.get(metric, (metric,))
    rows = np.array([task.effective_rows[name][[a, b], c] for name in names])
    groups = task.judged(metric).sum(axis=0)
    evidence = Evidence(
        grain=np.linalg.norm(ratio(1, rows)) / len(names),
        people=min(rows.min(), *sample.people[[a, b]]),
        contrasts=max(1, (groups * (groups - 1) // 2).sum()),
    )
    if metric == "aod":
        versions, bias, run_spread = _aod(sample, contrast)
        row = columns(sample, versions, evidence._replace(run_spread=run_spread), (0, 1), bias)
    else:
        row = columns(sample, gap(metric, other_rates or sample.rates, contrast), evidence, (-1, 1))
    return {name: float(value) for name, value in row.items()}


def columns(sample: Bootstrap, versions: np.ndarray, *how: Any) -> dict[str, np.ndarray]:
    """The sample's two sides `compared`. A single model has no change to test."""
    task = sample.task
    estimates = compared(versions, task.predictions.n_runs, *how)
    if task.predictions.n_members == 1 and task.decisions.baseline is None:
        estimates |= {name: estimates[name] * np.nan for name in ("low", "high", "p_value")}
    return estimates


def rates_table(sample: Bootstrap) -> pd.DataFrame:
    """Each group's accuracy, PR, TPR and FPR."""
    task, tables = sample.task, []
    classes, judged = task.predictions.classes, task.judged_classes
    if task.predictions.has_labels:
        right = sample.means(task.decisions.correct, task.groups, len(task.group_names))
        rows = task.effective_rows["pr"][:, :1]
        tables.append(by_group(sample, right[..., None], rows, [None], rate="accuracy"))
    for name in task.rate_names:
        versions, rows = getattr(sample.rates, name)[..., judged], task.effective_rows[name]
        names = [classes[c] for c in judged]
        tables.append(by_group(sample, versions, rows[:, judged], names, rate=name))
    return pd.concat(tables, ignore_index=True).astype({"rate": object})


def by_group(
    sample: Bootstrap, versions: np.ndarray, rows: np.ndarray, classes: list, **labels: str
) -> pd.DataFrame:
    """Tabulate a measure by (version, side, group, class), which rests on so many ``rows``."""
    people = np.minimum(rows, sample.people[:, None])
    evidence = Evidence(ratio(1, rows), people, max(1, int(np.count_nonzero(rows))))
    estimates = {
        name: values.ravel() for name, values in columns(sample, versions, evidence).items()
    }
    keys = list(product(sample.task.group_names, classes))
    return pd.DataFrame(keys, columns=["group", "class"], dtype=object).assign(
        **labels, **estimates
    )


def widest_table(sample: Bootstrap) -> pd.DataFrame:
    """For each rate, the groups between which the ensemble's own gap is widest."""
    task, rows = sample.task, []
    ensemble = rates(task.confusions[:, -1])
    for name in task.rate_names:
        a, b, c = contrast = task.contrast(name, ensemble)
        higher, lower = getattr(ensemble, name)[:, [a, b], c].mean(axis=0)
        about = {"rate": name, **task.named(contrast), "too_small": task.too_small(name)}
        levels = {"higher_rate": higher, "lower_rate": lower}
        rows.append(about | levels | gap_change(sample, name, contrast))
    return pd.DataFrame(rows).rename(columns={"advantaged": "higher", "other": "lower"})


def _performance(sample: Bootstrap) -> dict[str, Any]:
    task = sample.task
    everyone, rows = np.zeros_like(task.groups), task.effective_rows["pr"][:, 0].sum()
    if task.predictions.performance == "auroc":
        versions = auroc.versions(sample, everyone, 1)
    else:
        versions = sample.means(task.decisions.correct, everyone, 1)
    evidence = Evidence(1 / rows, min(rows, sample.everyone))
    estimates = columns(sample, versions[..., 0], evidence)
    return {"metric": task.predictions.performance} | {k: float(v) for k, v in estimates.items()}


def _aod(sample: Bootstrap, contrast: Contrast) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """AOD by (version, side), how much each side's may be too large, and its spread over runs.

    AOD takes absolute values, so noise alone lifts it above a true gap of zero. The resamples keep
    each difference's observed sign, which gives the spread. What they gain by their own absolute
    values is the bootstrap's measure of that lift, which near zero is √2 − 1 of the true one.
    Absolute values also make runs with opposite gaps look alike, so for the spread over runs,
    every run takes the average run's signs.
    """
    task, (a, b, c) = sample.task, contrast
    pair = np.select([task.groups == a, task.groups == b], [0, 2], 4)
    models = [model[:, c] for run in task.decisions.models() for model in run]
    means = sample.means([models], pair + (task.predictions.labels == c), max(pair.max() + 2, 4))
    differences = means[..., :2] - means[..., 2:4]  # by (1 + resample, run and model, rate)

    def sides(terms: np.ndarray) -> np.ndarray:
        each = terms.mean(axis=-1).reshape(len(terms), task.predictions.n_runs, -1)
        return np.stack([each[..., :-1].mean(axis=-1), each[..., -1]], axis=-1)

    signed = sides(differences * np.where(differences[0] < 0, -1, 1))
    lift = (sides(np.abs(differences)) - signed)[1:].mean(axis=(0, 1))
    ensembles = differences[0].reshape(task.predictions.n_runs, -1, 2)[:, -1]
    unfolded = (ensembles * np.sign(ensembles.mean(axis=0))).mean(axis=-1)
    versions = np.concatenate([signed[0], signed[1:].mean(axis=1)])
    return versions, lift / (np.sqrt(2) - 1), spread(unfolded)
