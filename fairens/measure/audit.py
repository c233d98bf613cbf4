"""The tables behind notebooks 01 and 02, for any ensemble, and what an audit checks beforehand."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress, groupby
from typing import Any, Self

import numpy as np
import pandas as pd

from fairens.core.counts import THRESHOLD, ratio
from fairens.core.predictions import Predictions
from fairens.errors import InputError, listed, note, option, unknown
from fairens.measure import forecast, tables
from fairens.measure.bootstrap import Bootstrap
from fairens.measure.curves import size_curves, threshold_curves
from fairens.measure.scores import (
    calibration_tables,
    diversity_table,
    group_calibration,
    row_diversity,
)
from fairens.measure.slices import is_searchable, slices_table
from fairens.measure.task import FEW_ROWS, KEYS, Task, tasks_of
from fairens.publication import paper_latex

_LABELS, _SCORES, _PROBABILITIES = "true labels", "scores, not hard votes", "scores from 0 to 1"
_ANSWERS = "members that never abstain"
_SMALLER = "fewer attributes or rows: see the limits in docs/measures.md"
_TABLES = {  # each table, and what it needs
    "summary": [],
    "groups": [],
    "rates": [],
    "curves": [],
    "rate_curves": [],
    "diversity": [_LABELS, _SCORES, _PROBABILITIES],
    "calibration": [_LABELS, _SCORES, _PROBABILITIES],
    "calibration_by_group": [_LABELS, _SCORES, _PROBABILITIES],
    "reliability": [_LABELS, _SCORES, _PROBABILITIES],
    "widest": [],
    "threshold_curves": [_SCORES, "two classes"],
    "ratios": [],
    "adverse_impact": ["two classes, or a favourable one"],
    "precision": [_LABELS],
    "auroc": [_LABELS, _SCORES],
    "slices": [_LABELS, _SMALLER],
    "members": [],
    "instability": ["two members or two runs"],
    "forecast": ["two members", _ANSWERS],
    "forecast_check": ["four members", _ANSWERS],
}

MOST_RESAMPLES = 10_000
MOST_COUNTS = 500_000_000  # models × groups × classes², over all tasks: 4 GB
MOST_DRAWS = 100_000_000  # resamples × groups × classes, over all tasks: 5 GB


@dataclass(frozen=True, eq=False)
class Audit:
    """The result of `fairens.audit`. Each table is a DataFrame, computed when it is first read.

    A table starts with the columns ``test_set``, ``target`` and ``attribute``, where they apply.
    PR is the selection rate, and TPR and FPR are the true and false positive rates. SPD, EOD
    and AOD are the statistical parity, equal opportunity and average odds differences.
    """

    tasks: Sequence[Task]
    resamples: int = 1000
    random_state: int = 0
    reference: Mapping[Hashable, Hashable] | None = None
    min_ratio: float = tables.FOUR_FIFTHS

    @classmethod
    def of(
        cls, study: Sequence[Predictions], resamples: int, random_state: int, reference: Any = None
    ) -> Self:
        """Refuse what cannot be measured, and note what might mislead. The tables can wait."""
        tasks = list(tasks_of(study))
        resamples = checked_resamples(tasks, resamples)
        test_sets = [list(same) for _, same in groupby(tasks, lambda task: task.predictions)]
        for same in test_sets:
            where = "{target} on {test_set}. ".format_map(same[0].key) if len(test_sets) > 1 else ""
            note_decisions(same[0], where)
            for task in same:
                note_groups(task, where)
        groups = None if reference is None else tables.references(reference, tasks)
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
        """Compute every `available` table.

        Returns:
            A dict from each table's name to its DataFrame.
        """
        aside = [name for name in ("auroc", "curves", "rate_curves") if name in self.available]
        with ThreadPoolExecutor(1) as second_core:  # those three are half of the work
            for name in aside:
                second_core.submit(getattr, self, name)
            for name in self.available:
                if name not in aside:
                    getattr(self, name)
        return {name: getattr(self, name) for name in self.available}

    def to_latex(self, column: str = "change") -> str:
        """Format `summary` as a table of the ensembles paper.

        Args:
            column: "change" gives its Table 1, "ensemble" its Table 2, and "member" its Table 3.

        Returns:
            The table's LaTeX source.
        """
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
        return tables.summary_table(self.samples)

    @cached_property
    def rates(self) -> pd.DataFrame:
        """Each group's accuracy, PR, TPR and FPR, with the columns of `summary`.

        If members abstain, the rate ``no_answer`` is the share of rows that get none.
        """
        return self._table("rates", tables.rates_table, self.samples)

    @cached_property
    def widest(self) -> pd.DataFrame:
        """The ensemble's own widest gap in PR, TPR and FPR, from the ``higher`` group down."""
        return self._table("widest", tables.widest_table, self.samples)

    @cached_property
    def threshold_curves(self) -> pd.DataFrame:
        """Each gap and its change, at thresholds across the scale of the scores."""
        return self._table("threshold_curves", threshold_curves, self.samples)

    @cached_property
    def ratios(self) -> pd.DataFrame:
        """Each group's selection rate, divided by that of the most selected group."""
        return self._table("ratios", tables.ratios_table, self.samples)

    @cached_property
    def adverse_impact(self) -> pd.DataFrame:
        """Each group's selection rate over the reference group's, and whether that is too low.

        This is the test for adverse, or disparate, impact.
        """
        make = partial(tables.impact_table, reference=self.reference, least=self.min_ratio)
        return self._table("adverse_impact", make, self.samples)

    @cached_property
    def precision(self) -> pd.DataFrame:
        """Each group's precision."""
        return self._table("precision", tables.precision_table, self.samples)

    @cached_property
    def auroc(self) -> pd.DataFrame:
        """Each group's AUROC."""
        return self._table("auroc", tables.auroc_table, self.samples)

    @cached_property
    def slices(self) -> pd.DataFrame:
        """Each combination of up to three attributes against all the other rows, the worst first.

        A ``slice`` such as "sex=male & age=under 30" has a row for each ``rate``: the ensemble's
        accuracy, tpr and fpr, and its gain in accuracy over the average member. The rate is
        ``value`` on the slice's ``rows``, and ``rest`` on the others. ``low`` and ``high`` bound
        ``value − rest``, with 95% confidence for the whole table at once. ``significant`` says that
        they exclude zero, in either direction.
        """
        self._require("slices")
        return slices_table(list(dict.fromkeys(task.decisions for task in self.tasks)))

    @cached_property
    def members(self) -> pd.DataFrame:
        """Each member's accuracy and gaps, and its ``disagreement`` with the ensemble."""
        return self._table("members", tables.members_table, self.tasks)

    @cached_property
    def instability(self) -> pd.DataFrame:
        """The share of each group on whom two ``members`` differ, and two runs' ``ensembles``."""
        return self._table("instability", tables.instability_table, self.samples)

    @cached_property
    def forecast(self) -> pd.DataFrame:
        """An estimate, from a statistical model, of each rate and gap with more members."""
        return self._table("forecast", forecast.forecast_table, self.tasks)

    @cached_property
    def forecast_check(self) -> pd.DataFrame:
        """The `forecast` from half of the members, beside what the other half really did."""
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
    def calibration_by_group(self) -> pd.DataFrame:
        """The same for each group. Perfectly calibrated scores would show about ``noise``."""
        return self._table("calibration_by_group", group_calibration, self.tasks)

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
            _ANSWERS: not any(task.decisions.abstains for task in self.tasks),
            _SMALLER: all(map(is_searchable, study)),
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


def checked_resamples(tasks: Sequence[Task], resamples: int) -> int:
    """Refuse tasks that cannot be measured or would not fit. Return the resamples to draw."""
    if not isinstance(resamples, int | np.integer) or resamples < 20:
        raise InputError(f"resamples must be a whole number of at least 20, not {resamples!r}.")
    if resamples > MOST_RESAMPLES:
        note(f"{MOST_RESAMPLES:,} resamples are drawn, since more would not change the intervals.")
    if not tasks:
        raise InputError("There is nothing to audit: no protected attribute, or no test rows.")
    counts, cells = 0, []
    for task in tasks:
        _check_rows(task)
        runs, members, _, classes = task.predictions.probabilities.shape
        counts += runs * (members + 1) * len(task.group_names) * classes**2
        cells.append(len(task.group_names) * classes)
    if counts > MOST_COUNTS:
        raise InputError(
            f"Models × groups × classes² comes to {counts:,}, and the limit is {MOST_COUNTS:,}. "
            f"Merge some classes or groups, or audit fewer members or attributes at a time."
        )
    most = MOST_DRAWS // (sum(cells) + 3 * max(cells))  # the task in hand needs working copies
    if min(resamples, MOST_RESAMPLES) > most:
        raise InputError(
            f"Resamples × groups × classes is too large to hold in memory. Ask for at most "
            f"{most:,} resamples, or audit fewer attributes at a time."
        )
    return min(resamples, MOST_RESAMPLES)


def note_decisions(task: Task, where: str) -> None:
    """Tell of decisions that would make the gaps mislead. ``where`` names the rows, if need be."""
    predictions = task.predictions
    if task.ties:
        note(
            f"{where}The members' votes tie on {task.ties:,} of {len(task.groups):,} rows"
            f"{' in some run' * (predictions.n_runs > 1)}. A tied row counts half to each class"
            f"{', or equally to all that tie' * (len(predictions.classes) > 2)}."
        )
    has_threshold = len(predictions.classes) == 2 and predictions.has_scores
    if not has_threshold or predictions.randomised or predictions.threshold != THRESHOLD:
        return
    counts = task.confusions[:, -1].sum(axis=(0, 1))
    given, true = counts[:, 1].sum() / counts.sum(), counts[1].sum() / counts.sum()
    if given < true / 3:
        scores = predictions.probabilities[..., 1]
        note(
            f"{where}Only {given:.1%} of rows are predicted positive ({predictions.classes[1]!r}) "
            f"at the threshold {THRESHOLD:g}, though {true:.1%} truly are. Gaps between such low "
            f"rates are bound to look small. The scores run from {scores.min():.3g} to "
            f"{scores.max():.3g}: give the threshold at which you decide (--threshold, or "
            f"threshold= in Python)."
        )


def note_groups(task: Task, where: str) -> None:
    """Name the groups and classes that a gap leaves out."""
    predictions, about = task.predictions, f"{where}By {task.attribute}: "
    is_empty = (task.totals == 0) & predictions.has_labels
    lacking = list(compress(task.group_names, is_empty.any(axis=1)))
    if lacking:
        classes = list(compress(predictions.classes, is_empty.any(axis=0)))
        which = f"class {classes[0]!r}" if len(classes) == 1 else "some class"
        note(
            f"{about}group {listed(lacking)} has no row of {which}, so a rate of it is undefined. "
            f"It is left out of the gaps that need that rate."
        )
    left_out = {g for gap in task.metrics if not task.too_small(gap) for g in task.left_out(gap)}
    left_out -= set(lacking) - set(task.left_out("spd"))
    if left_out:
        is_plain = predictions.weights is None and predictions.clusters is None
        note(
            f"{about}too small to judge (under {FEW_ROWS} rows behind a rate"
            f"{'' if is_plain else ', allowing for weights and clusters'}), and so left out of the "
            f"gaps that need that rate: {listed(g for g in task.group_names if g in left_out)}. "
            f"The table of rates still shows every group."
        )
    is_compared = np.all([task.judged(gap).any(axis=0) for gap in task.metrics], axis=0)
    passed_over = [predictions.classes[c] for c in task.judged_classes if not is_compared[c]]
    if passed_over and len(predictions.classes) > 2:
        note(
            f"{about}some gaps pass over these classes, for want of two groups that are large "
            f"enough to compare: {listed(passed_over)}."
        )


def _check_rows(task: Task) -> None:
    predictions = task.predictions
    if (task.groups < 0).any():
        raise InputError(
            f"{task.attribute!r} is missing in {(task.groups < 0).sum():,} rows. Make those a "
            f"group of their own, or leave them out with {option('drop_missing', True)}."
        )
    if len(task.group_names) < 2:
        raise InputError(
            f"At least two groups are needed, but {task.attribute!r} is "
            f"{task.group_names[0]!r} in every test row."
        )
    if np.count_nonzero(task.totals.sum(axis=1)) < 2:
        raise InputError(f"At least two groups of {task.attribute!r} need a weight above 0.")
    is_averaged = predictions.n_members > 1 and predictions.combine != "vote"
    if is_averaged and not predictions.has_scores and predictions.threshold != THRESHOLD:
        raise InputError(
            f"The members cast hard votes, which the majority decides, so a threshold of "
            f"{predictions.threshold:g} would be ignored. Leave out {option('threshold')}; or, to "
            f"apply it to the share of votes, give the members' mean as one model's score."
        )
    if predictions.clusters is not None and np.ptp(predictions.clusters) == 0:
        raise InputError("Every row is in the same cluster, so there is nothing to resample.")
    if predictions.favourable is not None and predictions.favourable not in predictions.classes:
        raise unknown("favourable class", predictions.favourable, predictions.classes)
