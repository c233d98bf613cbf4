"""`compare`: two ensembles on the same rows, with paired intervals."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.predictions import Predictions
from fairens.errors import InputError
from fairens.measure import audit
from fairens.measure.audit import Audit, as_study
from fairens.measure.bootstrap import Bootstrap
from fairens.measure.tables import summary_table
from fairens.measure.task import Decisions, Task, tasks_of


def compare(
    first: Any, second: Any, *, resamples: int = 1000, random_state: int = 0
) -> pd.DataFrame:
    """Set two ensembles side by side on the same rows, in a table like an audit's ``summary``.

    Each decides by its own threshold and its own way of combining members. ``first`` and
    ``second`` take the places of the summary's ``member`` and ``ensemble``, and ``change`` is the
    second minus the first. A gap compares the groups that are furthest apart under the first.
    ``first_widest`` and ``second_widest`` give each one's widest gap, wherever that lies.

    Args:
        first: `Predictions`, a list of them, or what `fairens.audit` returned.
        second: The same, with as many runs as the first unless one of them has a single run.
        resamples: The number of bootstrap resamples.
        random_state: Their seed.

    Returns:
        A DataFrame with a row for the performance and for each gap, by attribute. ``low`` and
        ``high`` are the ends of a paired 95% interval for ``change``.

    Examples:
        >>> import fairens, numpy as np
        >>> rng = np.random.default_rng(0)
        >>> y, sex = rng.integers(2, size=1000), rng.choice(["f", "m"], 1000)
        >>> scores = 0.3 * y + rng.uniform(0, 0.7, (5, 1000))  # five members
        >>> two = fairens.audit(scores[:2], y, sensitive_features=sex)
        >>> five = fairens.audit(scores, y, sensitive_features=sex)
        >>> fairens.compare(two, five)[["metric", "first", "second"]].round(2)
             metric  first  second
        0  accuracy   0.84    0.96
        1       spd   0.03    0.03
        2       eod   0.03   -0.01
        3       aod   0.04    0.01
    """
    firsts, seconds = _tasks(first), _tasks(second)
    if len(firsts) != len(seconds):
        raise InputError("The two ensembles need the same test sets, targets and attributes.")
    resamples = audit.checked_resamples(firsts, resamples)
    shared: dict[Decisions, Decisions] = {}
    tasks: list[Task] = []
    widest: list[Any] = []
    for one, other in zip(firsts, seconds, strict=True):
        _check_same_rows(one, other)
        pair = shared.setdefault(one.decisions, _paired(one.predictions, other.predictions))
        tasks.append(task := Task(pair.predictions, one.attribute, pair))
        audit.note_groups(task, "")
        if task.predictions.has_labels:
            widest.append((np.nan, np.nan))  # the row for performance
        widest += [gaps.mean(axis=0) for gaps in task.widest(task.confusions).values()]
    table = summary_table([Bootstrap(task, resamples, random_state) for task in tasks])
    table.columns = table.columns.str.replace("member", "first").str.replace("ensemble", "second")
    return table.join(pd.DataFrame(widest, columns=["first_widest", "second_widest"]))


def _tasks(ensemble: Any) -> list[Task]:
    if isinstance(ensemble, Audit):
        return list(ensemble.tasks)
    if not (study := as_study(ensemble)):
        raise InputError(
            f"compare takes Predictions or audits, not a {type(ensemble).__name__}. Give scores "
            f"to fairens.audit first, and compare what it returns."
        )
    return list(tasks_of(study))


def _check_same_rows(first: Task, second: Task) -> None:
    def facts(task: Task) -> dict[str, Any]:
        rows = task.predictions
        return {
            "number of rows": len(rows.labels),
            "classes": np.array(rows.classes, dtype=object),
            "true labels": rows.labels if rows.has_labels else None,
            "attributes": task.attribute,
            "groups": np.array(task.group_names, dtype=object)[task.groups],
            "weights": task.weights,
            "clusters": None if rows.clusters is None else pd.factorize(rows.clusters)[0],
        }

    for (name, one), other in zip(facts(first).items(), facts(second).values(), strict=True):
        if not np.array_equal(one, other):
            raise InputError(
                f"The two ensembles must be judged on the same rows, in the same order, but they "
                f"differ in their {name}."
            )


def _paired(first: Predictions, second: Predictions) -> Decisions:
    """Give both as many runs, and judge them by AUROC only if both have scores to rank."""
    runs = max(first.n_runs, second.n_runs)
    if {first.n_runs, second.n_runs} - {1, runs}:
        raise InputError(
            f"Runs are compared in pairs, but there are {first.n_runs} and {second.n_runs}. "
            f"Give both as many runs, or give one of them a single run."
        )
    ranks = all(
        p.performance == "auroc" and p.has_scores and not p.randomised for p in (first, second)
    )

    def matched(rows: Predictions) -> Predictions:
        repeated = np.broadcast_to(rows.probabilities, (runs, *rows.probabilities.shape[1:]))
        return replace(rows, probabilities=repeated, performance="auroc" if ranks else "accuracy")

    return Decisions(matched(second), baseline=matched(first))
