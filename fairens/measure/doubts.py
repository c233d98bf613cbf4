"""What an audit checks before the work: what it must refuse, and what it must tell the user."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from fairens.core.counts import THRESHOLD
from fairens.errors import InputError, listed, note, option, unknown
from fairens.measure.task import FEW_ROWS, Task

MOST_RESAMPLES = 10_000
MOST_COUNTS = 500_000_000  # models × groups × classes², over all tasks: 4 GB
MOST_DRAWS = 100_000_000  # resamples × groups × classes, over all tasks: 5 GB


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
    if len(predictions.classes) > 2:
        return
    counts = task.confusions[:, -1].sum(axis=(0, 1))
    given, true = counts[:, 1].sum() / counts.sum(), counts[1].sum() / counts.sum()
    positive, at, advice = repr(predictions.classes[1]), "", ""
    if predictions.has_scores and not predictions.randomised:
        scores = predictions.probabilities[..., 1]
        at = f" at the threshold {predictions.threshold:g}"
        if given in (0, 1) or given < true / 3:
            advice = (
                f" The scores run from {scores.min():.3g} to {scores.max():.3g}: give the "
                f"threshold at which you decide (--threshold, or threshold= in Python)."
            )
    elif predictions.threshold != THRESHOLD:
        note(f"{where}The members cast hard votes, so the threshold has no scores to cut.")
    if given in (0, 1):
        note(
            f"{where}{'Everybody' if given else 'Nobody'} is predicted positive ({positive}){at}, "
            f"so every gap is 0, which says nothing about fairness.{advice}"
        )
    elif advice and predictions.threshold == THRESHOLD:
        note(
            f"{where}Only {given:.1%} of rows are predicted positive ({positive}){at}, though "
            f"{true:.1%} truly are. Gaps between such low rates are bound to look small.{advice}"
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
    if predictions.clusters is not None and np.ptp(predictions.clusters) == 0:
        raise InputError("Every row is in the same cluster, so there is nothing to resample.")
    if predictions.favourable is not None and predictions.favourable not in predictions.classes:
        raise unknown("favourable class", predictions.favourable, predictions.classes)
