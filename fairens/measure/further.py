"""Measures beyond the paper's: ratios of selection rates, precision, AUROC, and each member."""

import numpy as np
import pandas as pd

from fairens.core.counts import accuracy, rates, ratio
from fairens.measure import auroc
from fairens.measure.bootstrap import Bootstrap
from fairens.measure.change import by_group, columns
from fairens.measure.intervals import Evidence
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
        found = columns(sample, ratio(rate, rate[..., [top]]), evidence, (0, np.inf))
        about = {"group": names, "class": name, "reference": names[top]}
        small = np.minimum(rows, rows[top]) < FEW_ROWS
        tables.append(pd.DataFrame({**about, "too_small": small, **found}).drop(index=top))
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
    measures = {
        "accuracy": accuracy(confusions) if predictions.has_labels else np.nan * selected,
        "selected": selected if len(predictions.classes) == 2 else np.nan * selected,
        "disagreement": (1 - np.array(alike)).round(12),
        **task.gaps(confusions),
    }
    about = {"run": runs, "member": members, "name": names if len(names) == len(runs) else members}
    return pd.DataFrame(about | {name: values.ravel() for name, values in measures.items()})
