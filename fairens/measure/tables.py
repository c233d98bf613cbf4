"""An audit's tables of one task, with intervals and tests.

Most say what averaging changed: the ensemble minus its average member. The ratios of selection
rates, adverse (disparate) impact, precision, AUROC and instability go beyond the paper.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.counts import Rates, accuracy, rates, ratio
from fairens.core.names import GROUP_SEPARATOR, matched, value_key
from fairens.errors import InputError, option, unknown
from fairens.measure import scores
from fairens.measure.bootstrap import LEVEL, Bootstrap, Evidence, compared, holm, interval, spread
from fairens.measure.task import FEW_ROWS, GAPS, KEYS, RATES_OF, Contrast, Task, gap

_SUMMARY = [
    *KEYS, "metric", "advantaged", "member", "ensemble", "change", "low", "high", "p_value",
    "p_seeds", "p_adjusted", "significant", "other", "class", "member_std", "ensemble_std",
    "change_std", "ensemble_low", "ensemble_high",
]  # fmt: skip

FOUR_FIFTHS = 0.8
LEAST_SHARE = 0.02  # of the rows. New York City's rule lets only a smaller group be left out.
_UNKNOWN = {  # not "NA" or "None", which are good names for groups
    *("unknown", "unk", "missing", "not known", "not stated", "not specified", "unspecified"),
    *("refused", "declined", "undisclosed", "prefer not to say", "n/a", "nan", "null", "?", "-"),
}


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
    """Each group's accuracy, PR, TPR and FPR and, if members abstain, its share with no answer."""
    task, tables = sample.task, []
    classes, judged = task.predictions.classes, task.judged_classes
    of_all_rows = {"accuracy": task.decisions.correct} if task.predictions.has_labels else {}
    if task.decisions.abstains:
        of_all_rows["no_answer"] = task.decisions.sides[-1]
    for name, shares in of_all_rows.items():
        versions = sample.means(shares, task.groups, len(task.group_names))
        rows = task.effective_rows["pr"][:, :1]
        tables.append(by_group(sample, versions[..., None], rows, [None], rate=name))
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
        versions = scores.auroc_versions(sample, everyone, 1)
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


def ratios_table(sample: Bootstrap) -> pd.DataFrame:
    """Each group's selection rate over that of the group which the ensemble selects most."""
    task, rows = sample.task, sample.task.effective_rows["pr"][:, 0]
    classes, names = task.predictions.classes, task.group_names
    selected = {classes[c]: sample.rates.pr[..., c] for c in task.judged_classes}
    if len(classes) == 2 and task.predictions.favourable == classes[0]:
        selected[classes[0]] = sample.means(task.decisions.sides[0], task.groups, len(names))
    tables = []
    contrasts = len(names) * (len(names) - 1) // 2 * len(task.judged_classes)
    for name, rate in selected.items():
        level = rate[: task.predictions.n_runs, 1].mean(axis=0)
        top = _most_selected(task, level)
        grain = ratio(np.hypot(ratio(1, rows), 1 / rows[top]), level[top])
        people = np.minimum(rows, sample.people)
        evidence = Evidence(grain, np.minimum(people, people[top]), contrasts)
        estimates = columns(sample, ratio(rate, rate[..., [top]]), evidence, (0, np.inf))
        about = {"group": names, "class": name, "reference": names[top]}
        small = np.minimum(rows, rows[top]) < FEW_ROWS
        tables.append(pd.DataFrame({**about, "too_small": small, **estimates}).drop(index=top))
    return pd.concat(tables, ignore_index=True)


def precision_table(sample: Bootstrap) -> pd.DataFrame:
    """Of each group's rows that were given a class, the share that truly are of it."""
    task, judged = sample.task, sample.task.judged_classes
    hits = [task.decisions.sides[c] * (task.predictions.labels == c) for c in judged]
    right = np.stack([sample.means(h, task.groups, len(task.group_names)) for h in hits], axis=-1)
    given = sample.rates.pr[..., judged]
    rows = task.effective_rows["pr"][:, judged] * given[: task.predictions.n_runs, 1].mean(axis=0)
    classes = [task.predictions.classes[c] for c in judged]
    return by_group(sample, ratio(right, given), np.nan_to_num(rows), classes)


def auroc_table(sample: Bootstrap) -> pd.DataFrame:
    """How well the scores rank each group's rows, one class against the rest."""
    task, judged = sample.task, sample.task.judged_classes
    areas = np.stack([scores.auroc_versions(sample, task.groups, c) for c in judged], axis=-1)
    rows = np.minimum(task.effective_rows["tpr"], task.effective_rows["fpr"])[:, judged]
    return by_group(sample, areas, rows, [task.predictions.classes[c] for c in judged])


def instability_table(sample: Bootstrap) -> pd.DataFrame:
    """The share of each group on whom two members of a run differ, and two runs' ensembles."""
    task, table = sample.task, pd.DataFrame({"group": sample.task.group_names})
    rows = task.effective_rows["pr"][:, 0]
    evidence = Evidence(ratio(1, rows), np.minimum(rows, sample.people), len(table))
    for name, differ in {"members": _members_differ, "ensembles": _ensembles_differ}.items():
        by_run = differ(task)
        versions = sample.means(by_run[:, None], task.groups, len(table))[:, 0]
        low, high, _ = interval(versions, len(by_run), evidence)
        table[name] = versions[: len(by_run)].mean(axis=0).round(12)
        table[f"{name}_low"], table[f"{name}_high"] = low.clip(0, 1), high.clip(0, 1)
    return table


def _members_differ(task: Task) -> np.ndarray:
    """By (run, row), the share of all pairs of members that decide differently."""
    n, shares = task.predictions.n_members, task.decisions.sides[:, :, 0]
    return (1 - (shares**2).sum(axis=0)) * (n / (n - 1) if n > 1 else np.nan)


def _ensembles_differ(task: Task) -> np.ndarray:
    """The same for pairs of runs, as the mean of values whose spread is the jackknife's.

    Two runs are a single pair, which has no spread. A tied vote is decided at random.
    """
    n, shares = task.predictions.n_runs, task.decisions.sides[:, :, 1]
    if n == 1:
        return np.full(shares.shape[1:], np.nan)
    others = (shares.sum(axis=1, keepdims=True) - shares) / (n - 1)
    own = 1 - (shares * others).sum(axis=0)
    overall = own.mean(axis=0, keepdims=True)
    return overall if n == 2 else overall + 2 * (n - 1) / (n - 2) * (own - overall)


def members_table(task: Task) -> pd.DataFrame:
    """Each member's accuracy and gaps, and how often it decides otherwise than its ensemble."""
    predictions, confusions = task.predictions, task.confusions[:, :-1]
    runs, members = np.indices(confusions.shape[:2]).reshape(2, -1)
    names = predictions.member_names
    selected = rates(confusions.sum(axis=2, keepdims=True)).pr[..., 0, 1]
    weights = task.weights / task.weights.sum()
    alike = [
        weights @ np.minimum(model, ensemble).sum(axis=-1, dtype=float)
        for *models, ensemble in task.decisions.models()
        for model in models
    ]
    undefined = np.full(selected.shape, np.nan)
    measures = {
        "accuracy": accuracy(confusions) if predictions.has_labels else undefined,
        "selected": selected if len(predictions.classes) == 2 else undefined,
        "disagreement": (1 - np.array(alike)).round(12),
        **task.gaps(confusions),
    }
    about = {"run": runs, "member": members, "name": names if len(names) == len(runs) else members}
    return pd.DataFrame(about | {name: values.ravel() for name, values in measures.items()})


def references(given: Any, tasks: Sequence[Task]) -> dict[Hashable, Hashable]:
    """Check a reference group for some attributes, and spell both as the tasks do."""
    if not isinstance(given, Mapping):
        raise InputError(f"{option('reference')} maps an attribute to a group, not {given!r}.")
    attributes = list(dict.fromkeys(task.attribute for task in tasks))
    groups: dict[Hashable, Hashable] = {}
    for attribute, group in zip(matched(given, attributes), given.values(), strict=True):
        if attribute not in attributes:
            raise unknown(f"attribute (for {option('reference')})", attribute, attributes)
        for task in (task for task in tasks if task.attribute == attribute):
            [groups[attribute]] = matched([group], task.group_names)
            if groups[attribute] not in task.group_names:
                raise unknown(f"reference group of {attribute!r} called", group, task.group_names)
    return groups


def impact_table(sample: Bootstrap, reference: Mapping | None, least: float) -> pd.DataFrame:
    """Each group's favourable (or else positive) decisions, and its rate over the reference's.

    People whose group is ``unknown`` are counted, but get no ratio.
    """
    task, whole, names = sample.task, sample.task.predictions, sample.task.group_names
    favourable = 1 if whole.favourable is None else whole.classes.index(whole.favourable)
    chosen, rows = task.decisions.after[..., favourable], task.effective_rows["pr"][:, 0]
    versions = sample.means(chosen[:, None], task.groups, len(names))[:, 0]
    rate = versions[: whole.n_runs].mean(axis=0)
    top = names.index((reference or {}).get(task.attribute, names[_most_selected(task, rate)]))
    ratios, low, high = ratio_interval(sample, versions, rows, np.arange(len(names)), [top])
    low[top] = high[top] = ratios[top]
    is_unknown = _are_unknown(names)
    ratios[is_unknown] = low[is_unknown] = high[is_unknown] = np.nan
    selected = pd.Series(np.bincount(task.groups, chosen.mean(axis=0)))
    return pd.DataFrame({"group": names, "people": task.sizes.sum(axis=1)}).assign(
        selected=selected if (selected % 1).any() else selected.astype(int),
        rate=rate,
        ratio=ratios,
        low=low,
        high=high,
        below_ratio=ratios.round(12) < least,
        reference=names[top],
        too_small=np.minimum(rows, rows[top]) < FEW_ROWS,
        unknown=is_unknown,
    )


def _most_selected(task: Task, rate: np.ndarray) -> int:
    """The group with the highest rate, among the known ones with `LEAST_SHARE` of the rows.

    If no group is that large, those with enough rows to be judged stand in.
    """
    rows, is_known = task.sizes.sum(axis=1), ~_are_unknown(task.group_names) & ~np.isnan(rate)
    is_eligible = is_known & (rows >= LEAST_SHARE * rows[is_known].sum())
    if not is_eligible.any():
        is_eligible = task.judged("pr").any(axis=1)
    return int(np.where(is_eligible, rate, -1).argmax())


def _are_unknown(groups: Sequence[Hashable]) -> np.ndarray:
    """Which names say that the group is not known, wholly or in one part of an intersection."""
    parts = (map(value_key, str(group).split(GROUP_SEPARATOR)) for group in groups)
    return np.array([not _UNKNOWN.isdisjoint(words) for words in parts])


def ratio_interval(
    sample: Bootstrap, rates: np.ndarray, rows: np.ndarray, of: Any, to: Any, contrasts: int = 1
) -> tuple[np.ndarray, ...]:
    """The ratios ``of`` some groups' rates ``to`` others', with the two ends of their intervals.

    ``rates`` is by (version, group). Intervals are made for the logarithm, with half a selected
    row added to each group, so that one in which nobody is selected has an interval too.
    """
    runs, people = sample.task.predictions.n_runs, np.minimum(rows, sample.people)
    level, logs = rates[:runs].mean(axis=0), np.log((rates * rows + 0.5) / (rows + 0.5))
    ratios, grain = ratio(level[of], level[to]), 1 / (level * rows + 1)
    evidence = Evidence(np.hypot(grain[of], grain[to]), np.fmin(people[of], people[to]), contrasts)
    low, high, _ = interval(logs[:, of] - logs[:, to], runs, evidence)
    return ratios, np.minimum(np.exp(low), ratios), np.maximum(np.exp(high), ratios)
