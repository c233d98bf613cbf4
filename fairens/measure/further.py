"""Measures beyond the paper's: ratios of selection rates, precision, AUROC, each member, and
instability.
"""

import numpy as np
import pandas as pd

from fairens.core.counts import accuracy, rates, ratio
from fairens.measure import auroc
from fairens.measure.bootstrap import Bootstrap
from fairens.measure.change import by_group, columns
from fairens.measure.intervals import Evidence, interval
from fairens.measure.task import FEW_ROWS, Task


def ratios_table(sample: Bootstrap) -> pd.DataFrame:
    """Each group's selection rate over that of the judged group which the ensemble selects most."""
    task, rows = sample.task, sample.task.effective_rows["pr"][:, 0]
    classes, names = task.predictions.classes, task.group_names
    selected = {classes[c]: sample.rates.pr[..., c] for c in task.judged_classes}
    if len(classes) == 2 and task.predictions.favourable == classes[0]:
        selected[classes[0]] = 1 - selected[classes[1]]
    tables, judged = [], task.judged("pr").any(axis=1)
    contrasts = len(names) * (len(names) - 1) // 2 * len(task.judged_classes)
    for name, rate in selected.items():
        level = rate[: task.predictions.n_runs, 1].mean(axis=0)
        top = int(np.where(judged, level, -1).argmax())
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
    areas = np.stack([auroc.versions(sample, task.groups, c) for c in judged], axis=-1)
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

    Two runs are a single pair, which has no spread. A tied vote is decided by chance.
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
