"""What a rule is asked for: the rates that must agree across groups, and the loss.

Counts have the axes (group, true class, cell). Of two classes, the second is the positive one.
"""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fairens.core import counts as measure
from fairens.errors import InputError, listed, unknown
from fairens.measure.gaps import judged_classes

# What each criterion makes alike across groups, for a reader who has not met it.
MEANINGS = {
    "demographic_parity": "how often each decision is made",
    "equal_opportunity": "how often true cases are recognised",
    "equalized_odds": "how often true cases are recognised and how often false alarms are raised",
    "term_by_term": "how often each true class gets each decision",
    "average_odds": "the average of the two kinds of error",
    "predictive_equality": "how often false alarms are raised",
}
CRITERIA = tuple(MEANINGS)
LOSSES = ("unweighted", "weighted", "balanced")
BOUNDS = ("normal", "distribution_free")


@dataclass(frozen=True)
class Goal:
    """The options of a fit, as `PostProcessor` describes them. Making one checks them.

    Only ``costs`` and ``favourable`` wait for the classes. In a fit, ``costs`` is a matrix in the
    order of the counts.
    """

    criterion: str = "term_by_term"
    tolerance: float = 0.0
    loss: str = "unweighted"
    confidence: float | None = None
    bound: str = "normal"
    _: KW_ONLY
    costs: Any = None
    budget: float | None = None
    min_ratio: float | None = None
    min_recall: float | None = None
    no_harm: bool = False
    blind: bool = False
    threshold: float = measure.THRESHOLD
    favourable: Hashable | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.loss, str):
            raise InputError(f"loss is one of {listed(LOSSES)}. Give a matrix of costs as costs=.")
        for name, choices in {"criterion": CRITERIA, "loss": LOSSES, "bound": BOUNDS}.items():
            if str(getattr(self, name)) not in choices:
                raise unknown(name, getattr(self, name), choices)
        for name in ("tolerance", "budget", "min_ratio", "min_recall"):
            value = getattr(self, name)
            is_left_out = value is None and name != "tolerance"
            if not (is_left_out or (_is_number(value) and 0 <= value <= 1)):
                raise InputError(f"{name} must be a number from 0 to 1, not {value!r}.")
        for name in ("no_harm", "blind"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if not (_is_number(self.threshold) and np.isfinite(self.threshold)):
            raise InputError(f"threshold must be a number, not {self.threshold!r}.")
        if self.min_ratio is not None and self.criterion == "average_odds":
            raise InputError(
                "average_odds averages two differences, so it has no ratio. For min_ratio, choose "
                "another criterion: the four-fifths rule is about demographic_parity."
            )
        if self.confidence is not None:
            self._check_confidence(self.confidence)

    def _check_confidence(self, confidence: float) -> None:
        if not (_is_number(confidence) and 0.5 <= confidence < 1):
            raise InputError(
                f"confidence must be at least 0.5 and below 1, like 0.95, not {confidence!r}."
            )
        if self.band == (1, 0):
            room = "a tolerance above 0" if self.min_ratio is None else "a min_ratio below 1"
            raise InputError(
                f"confidence needs {room}: no sample can show that a gap is exactly 0."
            )
        unproved = self.wishes[1:] + ["blind"] * bool(self.blind)
        if self.bound == "distribution_free" and unproved:
            raise InputError(
                f"The distribution_free bound is not proved for {unproved[0]}. Use bound='normal'."
            )

    @property
    def band(self) -> tuple[float, float]:
        """(ratio, tolerance): every group's term is at least ratio × the highest − tolerance."""
        return (1, self.tolerance) if self.min_ratio is None else (self.min_ratio, 0)

    @property
    def wishes(self) -> list[str]:
        """The options that constrain the rule. The first is the one that compares groups."""
        numbers = [name for name in ("budget", "min_recall") if getattr(self, name) is not None]
        first = "tolerance" if self.min_ratio is None else "min_ratio"
        return [first, *numbers] + ["no_harm"] * bool(self.no_harm)


class Terms(NamedTuple):
    """A criterion, as the terms that it compares between groups.

    Rate ``r`` is the share of rows given ``decision[r]``, among those whose true class is marked
    in ``among[r]``. The terms are ``rates @ mix``: the rates themselves, except for average odds.
    """

    among: np.ndarray
    decision: np.ndarray
    mix: np.ndarray


@cache
def terms(criterion: str, n_classes: int) -> Terms:
    """Spell out a criterion. Of two classes, one's rates fix the other's, so one is compared."""
    judged, only = judged_classes(n_classes), np.eye(n_classes)
    detection = [(only[c], c) for c in judged]
    false_detection = [(1 - only[c], c) for c in judged]
    rates = {
        "demographic_parity": [(np.ones(n_classes), c) for c in judged],
        "equal_opportunity": detection,
        "equalized_odds": detection + false_detection,
        "term_by_term": [(true, c) for true in only for c in judged],
        "average_odds": detection + false_detection,
        "predictive_equality": false_detection,
    }[criterion]
    mix: np.ndarray = np.eye(len(rates))
    if criterion == "average_odds":
        # The mean of |a| and |b| is the larger of |a + b| / 2 and |a − b| / 2.
        mix = np.kron([[0.5, 0.5], [0.5, -0.5]], np.eye(len(judged)))
    among, decision = zip(*rates, strict=True)
    return Terms(np.array(among), np.array(decision), mix)


def compared_rates(confusion: np.ndarray, criterion: str) -> np.ndarray:
    """The rates of a criterion, (..., group, rate). NaN where a group has no rows for one."""
    among, decision, _ = terms(criterion, confusion.shape[-1])
    decided = among @ confusion
    return measure.ratio(decided[..., np.arange(len(decision)), decision], decided.sum(axis=-1))


def rewards(sizes: np.ndarray, goal: Goal) -> np.ndarray:
    """What one row of each (group, true class) adds to the objective, under each decision."""
    whole = {
        "unweighted": sizes.sum(),
        "weighted": sizes * sizes.size,
        "balanced": sizes.sum(axis=0) * sizes.shape[1],
    }[goal.loss]
    saved = np.eye(sizes.shape[1])
    if goal.costs is not None:
        # Against the worst decision, and scaled so that the unit of cost makes no difference.
        saved = np.max(goal.costs, axis=1, keepdims=True) - goal.costs
        saved = saved / (sizes.sum(axis=0) @ saved.max(axis=1) / sizes.sum() or 1)
    return (np.ones(sizes.shape) / whole)[..., None] * saved


def gains(counts: np.ndarray, goal: Goal) -> np.ndarray:
    """What each (group, cell, decision) adds to the objective."""
    return counts.transpose(0, 2, 1) @ rewards(counts.sum(axis=2), goal)


def objective(confusion: np.ndarray, loss: str) -> np.ndarray:
    """What a loss maximises: accuracy, the mean detection rate, or balanced accuracy."""
    Goal(loss=loss)
    return {
        "unweighted": measure.accuracy,
        "weighted": measure.mean_tdr,
        "balanced": measure.balanced_accuracy,
    }[loss](confusion)


def gap(confusion: np.ndarray, criterion: str) -> np.ndarray:
    """The smallest tolerance that confusion arrays (..., group, true, decision) meet.

    It is NaN when a group has no rows for a rate that the criterion compares.
    """
    Goal(criterion)
    compared = compared_rates(confusion, criterion) @ terms(criterion, confusion.shape[-1]).mix
    return np.ptp(compared, axis=-2).max(axis=-1)


def lowest_ratio(confusion: np.ndarray, criterion: str) -> np.ndarray:
    """The largest ``min_ratio`` that confusion arrays meet. Rates that are all 0 are equal."""
    rates = compared_rates(confusion, criterion)
    lowest, highest = rates.min(axis=-2), rates.max(axis=-2)
    return np.where(highest == 0, 1, measure.ratio(lowest, highest)).min(axis=-1)


def check_defined(
    sizes: np.ndarray, goal: Goal, groups: Sequence[Hashable], classes: Sequence[Hashable]
) -> None:
    """Refuse (group, class) sizes that leave a rate undefined which the fit needs."""
    needs = {goal.criterion: terms(goal.criterion, len(classes)).among}
    if goal.loss == "weighted":
        needs["the weighted loss"] = np.eye(len(classes))
    for wish in sorted({"min_recall", "no_harm"}.intersection(goal.wishes)):
        needs[wish] = terms("equal_opportunity", len(classes)).among
    for needer, sets in needs.items():
        for group, rate in np.argwhere(sizes @ sets.T == 0):
            lacking = " or ".join(repr(c) for c in compress(classes, sets[rate]))
            raise InputError(
                f"Group {groups[group]!r} has no row of class {lacking}, so a rate that {needer} "
                f"needs is undefined. Add rows, or merge the group or the class with another."
            )
    if goal.loss == "balanced" and not sizes.sum(axis=0).all():
        lacking = repr(classes[int(sizes.sum(axis=0).argmin())])
        raise InputError(f"No row is of class {lacking}, which the balanced loss needs.")
    if goal.budget is not None and len(classes) > 2:
        raise InputError("A budget limits the positive decision, so it needs two classes.")


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
