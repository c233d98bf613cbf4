"""The one counting kernel, and every rate as a ratio of its counts.

A *confusion* array has the axes (..., group, true class, decision). Its entries may be expected
counts, so the same functions serve classifiers, randomised rules and bootstrap resamples.
Where members abstain, "no answer" is one more decision, after the classes. It is never right, it
selects nobody, and it counts in every denominator.
"""

from typing import NamedTuple

import numpy as np

from fairens.pickles import Default as Default  # old pickles name it here

THRESHOLD = 0.5


class Rates(NamedTuple):
    """Each class against the rest, with the axes (..., group, class). NaN where undefined."""

    pr: np.ndarray
    tpr: np.ndarray
    fpr: np.ndarray


def count(
    groups: np.ndarray,
    labels: np.ndarray,
    cells: np.ndarray,
    shape: tuple[int, int, int],
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Count rows by (group, true class, cell). A cell is a decision, or a range of scores.

    ``cells`` may have leading axes, such as (run, member), which the result keeps.
    """
    size = shape[0] * shape[1] * shape[2]
    offset = (np.asarray(groups, dtype=np.intp) * shape[1] + labels) * shape[2]
    tables = [np.bincount(offset + row, weights, size) for row in cells.reshape(-1, len(offset))]
    return np.reshape(tables, (*cells.shape[:-1], *shape))


def decide(probabilities: np.ndarray, threshold: float = THRESHOLD) -> np.ndarray:
    """The likeliest class. Of two, the positive one needs a score *above* the threshold."""
    if probabilities.shape[-1] == 2:
        # A Python float takes on the scores' precision, so 0.1 in float32 is not above 0.1.
        return (probabilities[..., 1] > float(threshold)).view(np.int8)
    return probabilities.argmax(axis=-1).astype(np.int16)


def one_hot(decisions: np.ndarray, n_classes: int) -> np.ndarray:
    """Add a last axis for the class, which is True at the decision."""
    return np.moveaxis(np.array([decisions == c for c in range(n_classes)]), 0, -1)


def shared_votes(votes: np.ndarray) -> np.ndarray:
    """From votes by (..., class), each class's share of the decision. Classes that tie split it.

    Where no vote was cast, no class has a share.
    """
    by_class = np.ascontiguousarray(np.moveaxis(votes, -1, 0))
    most = by_class.max(axis=0)
    leads = by_class == most
    return np.moveaxis(leads * ((most > 0) / leads.sum(axis=0)), 0, -1)


def with_no_answer(decisions: np.ndarray) -> np.ndarray:
    """Extend shares by (..., class) with one for "no answer": 1 where all the others are 0."""
    return np.concatenate([decisions, ~decisions.any(axis=-1, keepdims=True)], axis=-1)


def ratio(part: np.ndarray | float, whole: np.ndarray) -> np.ndarray:
    """Divide, giving NaN where there is nothing to divide by."""
    return part / np.where(whole > 0, whole, np.nan)


def given_class(confusion: np.ndarray) -> np.ndarray:
    """Pr(decision | group, true class): the multiclass paper's Z before a rule, and W after."""
    return ratio(confusion, confusion.sum(axis=-1, keepdims=True))


def rates(confusion: np.ndarray) -> Rates:
    """The positive, true positive and false positive rate of every group and class."""
    answered = confusion[..., : confusion.shape[-2]]
    hits = np.einsum("...cc->...c", answered)
    decided, true = answered.sum(axis=-2), confusion.sum(axis=-1)
    size = true.sum(axis=-1, keepdims=True)
    return Rates(ratio(decided, size), ratio(hits, true), ratio(decided - hits, size - true))


def accuracy(confusion: np.ndarray) -> np.ndarray:
    """The share of all rows decided correctly."""
    hits = np.einsum("...gcc->...", confusion[..., : confusion.shape[-2]])
    return ratio(hits, confusion.sum(axis=(-3, -2, -1)))


def balanced_accuracy(confusion: np.ndarray) -> np.ndarray:
    """The mean over classes of the true positive rate, with the groups pooled."""
    return rates(confusion.sum(axis=-3, keepdims=True)).tpr.mean(axis=(-2, -1))


def mean_tdr(confusion: np.ndarray) -> np.ndarray:
    """The mean true detection rate over all (group, class) pairs."""
    return rates(confusion).tpr.mean(axis=(-2, -1))
