"""The tables behind notebooks 01 and 02, for any ensemble."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any, Self

import numpy as np
import pandas as pd

from fairens.core.counts import ratio
from fairens.core.predictions import Predictions
from fairens.errors import InputError, listed
from fairens.measure import change, doubts, forecast, further, impact
from fairens.measure.bootstrap import Bootstrap
from fairens.measure.calibration import calibration_tables
from fairens.measure.diversity import diversity_table, row_diversity
from fairens.measure.layout import paper_latex
from fairens.measure.size import size_curves
from fairens.measure.task import FEW_ROWS, KEYS, Task, tasks_of
from fairens.measure.thresholds import threshold_curves

_LABELS, _SCORES, _PROBABILITIES = "true labels", "scores, not hard votes", "scores from 0 to 1"
_TABLES = {  # each table, and what it needs
    "summary": [],
    "groups": [],
    "rates": [],
    "curves": [],
    "rate_curves": [],
    "diversity": [_LABELS, _SCORES, _PROBABILITIES],
    "calibration": [_LABELS, _SCORES, _PROBABILITIES],
    "reliability": [_LABELS, _SCORES, _PROBABILITIES],
    "widest": [],
    "threshold_curves": [_SCORES, "two classes"],
    "ratios": [],
    "adverse_impact": ["two classes, or a favourable one"],
    "precision": [_LABELS],
    "auroc": [_LABELS, _SCORES],
    "members": [],
    "instability": ["two members or two runs"],
    "forecast": ["two members"],
    "forecast_check": ["four members"],
}


@dataclass(frozen=True, eq=False)
class Audit:
    """The findings about one study, as tidy tables that are computed when first read."""

    tasks: Sequence[Task]
    resamples: int = 1000
    random_state: int = 0
    reference: Mapping[Hashable, Hashable] | None = None
    min_ratio: float = impact.FOUR_FIFTHS

    @classmethod
    def of(
        cls, study: Sequence[Predictions], resamples: int, random_state: int, reference: Any = None
    ) -> Self:
        """Refuse what cannot be measured, and note what might mislead. The tables can wait."""
        tasks = list(tasks_of(study))
        resamples = doubts.checked_resamples(tasks, resamples)
        test_sets = [list(same) for _, same in groupby(tasks, lambda task: task.predictions)]
        for same in test_sets:
            where = "{target} on {test_set}. ".format_map(same[0].key) if len(test_sets) > 1 else ""
            doubts.note_decisions(same[0], where)
            for task in same:
                doubts.note_groups(task, where)
        groups = None if reference is None else impact.references(reference, tasks)
        return cls(tasks, resamples, random_state, groups)

    def __repr__(self) -> str:
        names = self.tasks[0].predictions.member_names
        taken = f", with the members {listed(names, 20)}" if names else ""
        return f"Audit of {len(self.tasks)} tasks{taken}: read .summary first, or .tables() for all"

    @property
    def first_tasks(self) -> list[Task]:
        """The first task of each test set: the ones that the paper's main figures show."""
        return [next(tasks) for _, tasks in groupby(self.tasks, lambda task: task.key["test_set"])]

    @property
    def available(self) -> list[str]:
        """The names of the tables that these predictions allow."""
        return [name for name, needs in _TABLES.items() if all(map(self._has.get, needs))]

    @property
    def has_scores(self) -> bool:
        """Whether there are probabilities and true labels, as diversity and calibration need."""
        return "diversity" in self.available

    def tables(self) -> dict[str, pd.DataFrame]:
        """Every `available` table, by name."""
        aside = [name for name in ("auroc", "curves", "rate_curves") if name in self.available]
        with ThreadPoolExecutor(1) as second_core:  # those three are half of the work
            for name in aside:
                second_core.submit(getattr, self, name)
            for name in self.available:
                if name not in aside:
                    getattr(self, name)
        return {name: getattr(self, name) for name in self.available}

    def to_latex(self, column: str = "change") -> str:
        """The paper's Table 1 ("change"), 2 ("ensemble") or 3 ("member"), ready to paste."""
        return paper_latex(self.summary, column)

    @cached_property
    def groups(self) -> pd.DataFrame:
        """Each group's size, and its ``rows`` and ``base_rate`` of each class."""
        return _stack(self.tasks, map(_groups_table, self.tasks))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Performance, SPD, EOD and AOD: the average member, the ensemble, and the change.

        ``low``, ``high`` and ``p_value`` allow for the sampling of rows and of runs, and for the
        widest pair of groups and class having been picked on these rows. ``p_seeds`` is the
        paper's t-test over runs. ``p_adjusted`` is Holm's correction over all the gaps here, and
        ``significant`` says that it (for performance, ``p_value``) is below 0.05.
        """
        return change.summary_table(self.samples)

    @cached_property
    def rates(self) -> pd.DataFrame:
        """Each group's accuracy, PR, TPR and FPR, with the columns of `summary`."""
        return self._table("rates", change.rates_table, self.samples)

    @cached_property
    def widest(self) -> pd.DataFrame:
        """The ensemble's own widest gap in PR, TPR and FPR, from the ``higher`` group down."""
        return self._table("widest", change.widest_table, self.samples)

    @cached_property
    def threshold_curves(self) -> pd.DataFrame:
        """Each gap and its change, at thresholds across the scale of the scores."""
        return self._table("threshold_curves", threshold_curves, self.samples)

    @cached_property
    def ratios(self) -> pd.DataFrame:
        """Each group's selection rate, divided by that of the most selected group."""
        return self._table("ratios", further.ratios_table, self.samples)

    @cached_property
    def adverse_impact(self) -> pd.DataFrame:
        """Each group's selection rate over the reference group's, and whether that is too low."""
        make = partial(impact.impact_table, reference=self.reference, least=self.min_ratio)
        return self._table("adverse_impact", make, self.samples)

    @cached_property
    def precision(self) -> pd.DataFrame:
        """Each group's precision."""
        return self._table("precision", further.precision_table, self.samples)

    @cached_property
    def auroc(self) -> pd.DataFrame:
        """Each group's AUROC."""
        return self._table("auroc", further.auroc_table, self.samples)

    @cached_property
    def members(self) -> pd.DataFrame:
        """Each member's accuracy and gaps, and its ``disagreement`` with the ensemble."""
        return self._table("members", further.members_table, self.tasks)

    @cached_property
    def instability(self) -> pd.DataFrame:
        """The share of each group on whom two ``members`` differ, and two runs' ``ensembles``."""
        return self._table("instability", further.instability_table, self.samples)

    @cached_property
    def forecast(self) -> pd.DataFrame:
        """What a model, not a measurement, says that more members would do to each rate and gap."""
        return self._table("forecast", forecast.forecast_table, self.tasks)

    @cached_property
    def forecast_check(self) -> pd.DataFrame:
        """That model's forecast from half of the members, beside what the other half did."""
        return self._table("forecast_check", forecast.forecast_check, self.tasks)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Performance and gaps against ensemble size: ``mean`` and ``std`` over runs."""
        return _stack(self.tasks, (measures for measures, _ in self._curves))

    @cached_property
    def rate_curves(self) -> pd.DataFrame:
        """Each group's PR, TPR and FPR against ensemble size."""
        return _stack(self.tasks, (rates for _, rates in self._curves))

    @cached_property
    def diversity(self) -> pd.DataFrame:
        """Predictive diversity by group and class. ``clipped`` counts probabilities of 0."""
        self._require("diversity")
        by_row = {rows: row_diversity(rows) for rows in self._test_sets}
        return _stack(self.tasks, (diversity_table(t, *by_row[t.predictions]) for t in self.tasks))

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """The expected calibration error of the members and of the ensemble."""
        return self._calibration[0]

    @cached_property
    def reliability(self) -> pd.DataFrame:
        """The mean score and the observed frequency in each bin of scores."""
        return self._calibration[1]

    @cached_property
    def samples(self) -> list[Bootstrap]:
        """Each task's resamples."""
        return [Bootstrap(task, self.resamples, self.random_state) for task in self.tasks]

    @cached_property
    def _curves(self) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
        return [size_curves(task, self.random_state) for task in self.tasks]

    @cached_property
    def _calibration(self) -> list[pd.DataFrame]:
        self._require("calibration")
        tables = []
        for rows in self._test_sets:
            models = {"member": rows.probabilities, "ensemble": rows.ensemble()}
            tables.append(calibration_tables([rows], {rows.target: models}))
        kinds = [pd.concat(kind, ignore_index=True) for kind in zip(*tables, strict=True)]
        return [kind.set_index(KEYS[:2]).reset_index() for kind in kinds]

    @property
    def _test_sets(self) -> list[Predictions]:
        return list(dict.fromkeys(task.predictions for task in self.tasks))

    @cached_property
    def _has(self) -> dict[str, bool]:
        study = self._test_sets
        return {
            _LABELS: all(rows.has_labels for rows in study),
            _SCORES: all(rows.has_scores and not rows.randomised for rows in study),
            _PROBABILITIES: all(rows.has_probabilities for rows in study),
            "two classes": all(len(rows.classes) == 2 for rows in study),
            "two classes, or a favourable one": all(
                len(rows.classes) == 2 or rows.favourable is not None for rows in study
            ),
            "two members": all(rows.n_members >= 2 for rows in study),
            "two members or two runs": all(rows.n_members * rows.n_runs >= 2 for rows in study),
            "four members": all(rows.n_members >= 4 for rows in study),
        }

    def _require(self, name: str) -> None:
        if lacking := [need for need in _TABLES[name] if not self._has[need]]:
            raise InputError(f"The table {name!r} needs {lacking[0]}.")

    def _table(self, name: str, make: Callable, parts: Sequence) -> pd.DataFrame:
        self._require(name)
        return _stack(self.tasks, map(make, parts))


def as_study(given: Any) -> list[Predictions]:
    """`Predictions`, or several, as a list. Anything else gives an empty one."""
    study = list(given) if isinstance(given, list | tuple) else [given]
    return study if all(isinstance(target, Predictions) for target in study) else []


def _groups_table(task: Task) -> pd.DataFrame:
    classes, known = task.predictions.classes, 1 if task.predictions.has_labels else np.nan
    rows = task.effective_rows["tpr" if task.predictions.has_labels else "pr"]
    cells = [(group, c) for group in task.group_names for c in classes]
    return pd.DataFrame(cells, columns=["group", "class"]).assign(
        n=task.sizes.sum(axis=1).repeat(len(classes)),
        rows=task.sizes.ravel() * known,
        base_rate=ratio(task.totals, task.totals.sum(axis=1, keepdims=True)).ravel() * known,
        too_small=(rows.min(axis=1) < FEW_ROWS).repeat(len(classes)),
    )


def _stack(tasks: Sequence[Task], tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    keyed = [t.assign(**task.key)[[*KEYS, *t]] for task, t in zip(tasks, tables, strict=True)]
    return pd.concat(keyed, ignore_index=True)
