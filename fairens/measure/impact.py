"""Adverse impact: how often each group is selected, against a reference group."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.counts import ratio
from fairens.core.names import matched
from fairens.errors import InputError, option, unknown
from fairens.measure.bootstrap import Bootstrap
from fairens.measure.intervals import Evidence, interval
from fairens.measure.task import FEW_ROWS, Task

FOUR_FIFTHS = 0.8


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
    """Each group's favourable (or else positive) decisions, and its rate over the reference's."""
    task, whole, names = sample.task, sample.task.predictions, sample.task.group_names
    wished = 1 if whole.favourable is None else whole.classes.index(whole.favourable)
    chosen, rows = task.decisions.after[..., wished], task.effective_rows["pr"][:, 0]
    versions = sample.means(chosen[:, None], task.groups, len(names))[:, 0]
    rate = versions[: whole.n_runs].mean(axis=0)
    top = int(np.where(task.judged("pr").any(axis=1), rate, -1).argmax())
    top = names.index((reference or {}).get(task.attribute, names[top]))
    ratios, low, high = ratio_interval(sample, versions, rows, np.arange(len(names)), [top])
    low[top] = high[top] = ratios[top]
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
    )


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
