"""What a rule can be asked for: one record for each criterion, and one field for each option.

The program, the margins, the verification, the words, the check, the estimators' parameters and
the command's flags are all read from here. Words are templates, which `describe_constraint` fills.
"""

from argparse import Namespace
from collections.abc import Callable, Hashable
from dataclasses import KW_ONLY, dataclass, field, fields
from numbers import Real
from typing import Any

import numpy as np

from fairens.core.counts import THRESHOLD
from fairens.errors import InputError, listed, option, unknown


@dataclass(frozen=True)
class Criterion:
    """Rates that must agree across groups. A rate is the share of some rows that get a decision.

    Attributes:
        among: From a decision and the set of all classes, the true classes of each rate's rows.
        rates: The nearest of an audit's rates: "pr", "tpr" and "fpr".
        meaning: The rates in words, for any number of classes.
        of_two: The same for two classes, ``{no}`` and ``{yes}``.
        averaged: Whether the mean of two rates' gaps is limited, in place of each gap.
        one_sided: Whether, of two classes, its name picks out a rate of the positive one.
    """

    among: Callable[[int, set[int]], list[set[int]]]
    rates: tuple[str, ...]
    meaning: str
    of_two: str
    averaged: bool = False
    one_sided: bool = False


_TPR = "true positive rate (the share of truly {yes} cases that get {yes})"
_FPR = "false positive rate (the share of truly {no} cases that get {yes})"

CRITERION = {
    "demographic_parity": Criterion(
        among=lambda decision, every: [every],
        rates=("pr",),
        meaning="how often each decision is made",
        of_two="the share of cases that get {yes}",
    ),
    "equal_opportunity": Criterion(
        among=lambda decision, every: [{decision}],
        rates=("tpr",),
        meaning="the true positive rate",
        of_two=_TPR,
        one_sided=True,
    ),
    "equalized_odds": Criterion(
        among=lambda decision, every: [{decision}, every - {decision}],
        rates=("tpr", "fpr"),
        meaning="the true and false positive rates",
        of_two=f"{_TPR} or in {_FPR}",
    ),
    "term_by_term": Criterion(
        among=lambda decision, every: [{true} for true in sorted(every)],
        rates=("tpr", "fpr"),
        meaning="how often each true class gets each decision",
        of_two=f"{_TPR} or in {_FPR}",
    ),
    "average_odds": Criterion(
        among=lambda decision, every: [{decision}, every - {decision}],
        rates=("tpr", "fpr"),
        meaning="the average of the two kinds of error",
        of_two=f"{_TPR} and {_FPR}, on average",
        averaged=True,
    ),
    "predictive_equality": Criterion(
        among=lambda decision, every: [every - {decision}],
        rates=("fpr",),
        meaning="the false positive rate",
        of_two=_FPR,
        one_sided=True,
    ),
}
NOT_OFFERED = ("predictive_parity", "precision", "precision_parity", "ppv", "sufficiency")
LOSSES = ("unweighted", "weighted", "balanced")
BOUNDS = ("normal", "distribution_free")


@dataclass(frozen=True)
class Constraint:
    """A limit on some rates, which the rule then meets.

    Attributes:
        words: The constraint as a clause, about the ``{rates}`` and the ``{value}`` asked for.
        loosest: The value that asks for the least.
        limits: The criterion whose rates may not go below the value. With None, the constraint
            compares the goal's own criterion between groups.
        at_most: Whether they may not go above it instead, which needs two classes.
        pooled: Whether the limit is on all the rows together, and not on each group.
        relative: Whether the limit is the model's own rate.
    """

    words: str
    loosest: float | bool
    limits: str | None = None
    at_most: bool = False
    pooled: bool = False
    relative: bool = False


def _option(
    default: Any, flag: str, text: str, constraint: Constraint | None = None, kind: Any = float
) -> Any:
    """A field with a flag, given as "--name METAVAR". With no metavar, it flips the default."""
    name, _, metavar = flag.partition(" ")
    switch = dict(action="store_const", const=not default)
    how = dict(type=kind, metavar=metavar) if metavar else switch
    metadata = {"flag": name, "how": how, "help": text, "constraint": constraint}
    return field(default=default, metadata=metadata)


@dataclass(eq=False, repr=False)
class Options:
    """What `Goal` and the post-processors have in common. `ScorePostProcessor` describes each."""

    criterion: str = _option("equalized_odds", "--criterion NAME", ", ".join(CRITERION), kind=str)
    tolerance: float = _option(
        0.05,
        "--tolerance X",
        "the widest gap allowed",
        Constraint("no two groups differ by more than {value:g} in {rates}", loosest=1),
    )
    loss: str = _option("unweighted", "--loss NAME", ", ".join(LOSSES), kind=str)
    confidence: float | None = _option(
        None, "--confidence X", "such as 0.95: guarantee the constraints on new data"
    )
    _: KW_ONLY
    costs: Any = None
    min_ratio: float | None = _option(
        None,
        "--min-ratio R",
        "the least ratio of the lowest group's rate to the highest's",
        Constraint("no group is below {percent} of the highest in {rates}", loosest=0),
    )
    budget: float | None = _option(
        None,
        "--budget SHARE",
        "at most this share is decided positive",
        Constraint(
            "at most {percent} of cases get {yes}",
            loosest=1,
            limits="demographic_parity",
            at_most=True,
            pooled=True,
        ),
    )
    min_recall: float | None = _option(
        None,
        "--min-recall R",
        "the least true positive rate of any group",
        Constraint("no group is below {percent} in {rates}", loosest=0, limits="equal_opportunity"),
    )
    no_harm: bool = _option(
        False,
        "--no-harm",
        "lower no group's true positive rate for the favourable (or else positive) class",
        Constraint(
            "no group falls below the model's own level in {rates}",
            loosest=False,
            limits="equal_opportunity",
            relative=True,
        ),
    )
    blind: bool = _option(False, "--blind", "group-unaware: decide without a person's group")
    chance: bool = _option(True, "--no-chance", "deterministic: never randomize a decision")
    shrink: bool = _option(False, "--shrink", "trust the scores where a group's labels are few")
    favourable: Hashable | None = None


CONSTRAINT: dict[str, Constraint] = {
    f.name: constraint for f in fields(Options) if (constraint := f.metadata.get("constraint"))
}


@dataclass
class Goal(Options):
    """The options of a fit. Making one checks them, so change one only by `dataclasses.replace`.

    Only ``costs`` and ``favourable`` wait for the classes. In a fit, ``costs`` is a matrix in the
    order of the counts, and ``favourable_index`` is the favourable class's place in that order.
    Rule files 1 to 3 have no such index, so their constraints stay on the positive class.
    """

    bound: str = "normal"
    threshold: float = field(default=THRESHOLD, kw_only=True)
    favourable_index: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if str(self.criterion).lower().replace("-", "_") in NOT_OFFERED:
            raise InputError(
                f"{self.criterion} is not offered as a criterion. Precision divides by the number "
                f"of positive decisions, which a rule changes, so the linear program cannot hold "
                f"it equal; and where base rates differ, equal precision rules out equalized odds. "
                f"An audit reports each group's precision, in its table named precision."
            )
        if not isinstance(self.loss, str):
            raise InputError(f"loss is one of {listed(LOSSES)}. Give costs as {option('costs')}.")
        for name, choices in {"criterion": CRITERION, "loss": LOSSES, "bound": BOUNDS}.items():
            if str(getattr(self, name)) not in choices:
                raise unknown(name, getattr(self, name), choices)
        for each in fields(self):
            name, value = each.name, getattr(self, each.name)
            if isinstance(each.default, bool):
                if not isinstance(value, bool | np.bool_):
                    raise InputError(f"{name} must be True or False, not {value!r}.")
            elif name in CONSTRAINT and value is not each.default and not _is_within(value, 0, 1):
                raise InputError(f"{name} must be a number from 0 to 1, not {value!r}.")
        if not (_is_within(self.threshold, -np.inf, np.inf) and np.isfinite(self.threshold)):
            raise InputError(f"threshold must be a number, not {self.threshold!r}.")
        if self.min_ratio is not None and CRITERION[self.criterion].averaged:
            raise InputError(
                f"{self.criterion} averages two differences, so it has no ratio. For min_ratio, "
                f"choose another criterion: the four-fifths rule is about demographic_parity."
            )
        if self.confidence is not None:
            self._check_confidence()

    def _check_confidence(self) -> None:
        if not _is_within(self.confidence, 0.5, 1) or self.confidence == 1:
            raise InputError(
                f"confidence must be at least 0.5 and below 1, like 0.95, not {self.confidence!r}."
            )
        if self.band == (1, 0):
            room = "a tolerance above 0" if self.min_ratio is None else "a min_ratio below 1"
            raise InputError(
                f"confidence needs {room}: no sample can show that a gap is exactly 0."
            )
        if self.shrink:
            raise InputError(
                f"{option('shrink', True)} trusts the model where rows are few, so no confidence "
                f"can be given for it. Choose one or the other."
            )
        unproved = [*self.constraints[1:], "blind"] if self.blind else self.constraints[1:]
        if self.bound == "distribution_free" and unproved:
            raise InputError(
                f"The distribution_free bound is not proved for {unproved[0]}. Use bound='normal'."
            )

    @property
    def band(self) -> tuple[float, float]:
        """(ratio, tolerance): every group's term is at least ratio × the highest − tolerance."""
        return (1, self.tolerance) if self.min_ratio is None else (self.min_ratio, 0)

    @property
    def limit(self) -> float:
        """The widest gap allowed. Under ``min_ratio``, a gap is 1 − the lowest ratio."""
        return self.tolerance if self.min_ratio is None else round(1 - self.min_ratio, 12)

    @property
    def constraints(self) -> list[str]:
        """The options that constrain the rule. The first is the one that compares groups."""
        given = {name: getattr(self, name) for name, each in CONSTRAINT.items() if each.limits}
        asked = [name for name, value in given.items() if value or _is_within(value, 0, 1)]
        return ["tolerance" if self.min_ratio is None else "min_ratio", *asked]

    def is_mirrored(self, constraint: str) -> bool:
        """Whether, of two classes, a constraint is on the negative one, as the favourable one.

        A ratio and no harm protect people, so they follow the class that benefits them. A
        budget, a least recall and a one-sided criterion name the positive class themselves.
        """
        is_ratio = constraint == "min_ratio" and not CRITERION[self.criterion].one_sided
        return self.favourable_index == 0 and (is_ratio or constraint == "no_harm")

    @staticmethod
    def add_flags(parser: Any) -> None:
        """Offer the options as flags, with the defaults that Python has."""
        for each in fields(Options):
            if about := each.metadata:
                default = None if isinstance(each.default, bool) else each.default
                text = about["help"] if default is None else f"{about['help']} ({default})"
                named = dict(dest=each.name, default=default, help=text)
                parser.add_argument(about["flag"], **named, **about["how"])

    @staticmethod
    def from_flags(arguments: Namespace) -> dict[str, Any]:
        """The options that `add_flags` was given, by name."""
        given = {f.name: getattr(arguments, f.name) for f in fields(Options) if f.metadata}
        return {name: value for name, value in given.items() if value is not None}


def _is_within(value: Any, low: float, high: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) <= high
