"""The two post-processors, which check their inputs and follow scikit-learn's conventions."""

import json
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fairens import pickles
from fairens.core.counts import THRESHOLD, decide
from fairens.core.names import sort_key
from fairens.errors import InputError, note, option
from fairens.intake import rules as arguments
from fairens.intake.values import check_aligned
from fairens.postprocess import draws, rulefile
from fairens.postprocess.explanation import Explanation
from fairens.postprocess.goal import Goal, Options
from fairens.postprocess.grid import Rows
from fairens.postprocess.rule import Rule
from fairens.postprocess.sample import Sample, reviewed_fit

FEW_DRAWS = 100  # in a call, which then looks like one request of many


@dataclass(eq=False, repr=False)
class PostProcessor(Options, BaseEstimator):
    """The best rule, randomised if need be, whose gap between groups is within a tolerance.

    Args:
        criterion: What must agree across groups: "demographic_parity", "equal_opportunity",
            "equalized_odds", "term_by_term", "average_odds" or "predictive_equality".
        tolerance: The widest gap allowed between any two groups.
        loss: "unweighted" maximises accuracy, "weighted" the mean detection rate over all
            (group, class) pairs, and "balanced" the balanced accuracy.
        confidence: With 0.95, say, the tolerance or ratio, the budget, the least recall and no
            harm all hold in the population with that probability. With None, they hold on the
            fitted rows only.
        random_state: A seed that makes the decisions repeatable. With None, those without a key
            are drawn afresh in each call, and those with one by a seed from the rule's own counts.
            Fitting itself is not random.
        pos_label: The positive one of two classes, unless they are 0/1, −1/1, booleans or yes/no.
        bound: How ``confidence`` is reached: "normal" is an approximation, and
            "distribution_free" is proved but far more cautious.
        costs: What to minimise: ``costs[true class][decision]``, in the order of ``classes_``.
            Or a dict such as ``{"fn": 9}`` or ``{("ill", "well"): 9}``; other mistakes cost 1.
        budget: The largest share of rows that may get the positive decision.
        min_ratio: The least ratio of the lowest group's rate to the highest's, for each of the
            criterion's rates. It replaces the tolerance.
        min_recall: The least true positive rate of every group, and of every class beyond two.
        no_harm: Whether each such rate must be at least the model's own.
        blind: Whether the rule must decide without the group. It may use a ``proxy``: one or more
            columns of numbers that hint at the group, such as each group's probability.
        chance: With False, the rule is the best that draws no lots: for two classes, one cut for
            each group or band.
        shrink: Whether to pull each group's labels towards the calibrated scores, the more so the
            smaller it is. The rule then fits less noise, and its promise is an estimate.
        threshold: The model's own decision is positive above this; by default 0.5. Once it is
            given, the scores may be on any scale. Of probabilities, a threshold t implies that a
            miss costs (1 − t) / t false positives, unless ``costs`` or another ``loss`` is given.
        favourable: The class that a person would wish for. ``min_ratio`` and ``no_harm`` are
            about it, and so are the rule's words. By default they are about the positive class.
        as_is: Whether to fit rows that look misread, such as scores that are worse than chance,
            and to accept a rule that is close to one answer for everybody. Both are else refused.

    Attributes:
        classes_: The classes, sorted. They are the columns of `predict_proba`.
        groups_: The groups, sorted.
        rule_: The fitted `Rule`.
        reading_: What a loaded rule recorded about how its input is read.
    """

    takes: ClassVar[str]

    random_state: Any = None
    pos_label: Hashable | None = None
    bound: str = "normal"
    threshold: float | None = field(default=None, kw_only=True)
    as_is: bool = field(default=False, kw_only=True)

    def fit(
        self,
        predictions: Any,
        y_true: Any,
        *,
        sensitive_features: Any,
        sample_weight: Any = None,
        proxy: Any = None,
        clusters: Any = None,
    ) -> Self:
        """Fit the rule, best on rows that the model was not trained on.

        ``clusters`` names each row's person or household, for ``confidence`` to allow for.
        """
        columns = (predictions, y_true, sensitive_features, sample_weight, proxy, clusters)
        sample = sample_for(self, *columns)
        sample = Sample(sample.rows, with_implied_costs(sample))
        return self._adopt(reviewed_fit(sample, self.as_is))

    @property
    def needs_proxy(self) -> bool:
        """Whether the rule was fitted with a proxy, and so needs one to decide."""
        return self.rule_.grid.bands is not None

    def predict_proba(
        self, predictions: Any, *, sensitive_features: Any = None, proxy: Any = None
    ) -> np.ndarray:
        """The exact probability of each decision. Their argmax is *not* fair: use `predict`."""
        rows = self._rows(predictions, sensitive_features, proxy)
        probabilities = self.rule_.probabilities(rows)
        return probabilities[:, [self.rule_.classes.index(name) for name in self.classes_.tolist()]]

    def predict(
        self,
        predictions: Any,
        *,
        sensitive_features: Any = None,
        proxy: Any = None,
        keys: Any = None,
        places: int | None = None,
    ) -> np.ndarray:
        """Draw a decision for each row. A blind rule does not look at ``sensitive_features``.

        With ``keys``, such as people's ids, a decision depends only on the rule, the seed, the
        key and the row. Without, each call draws afresh; or, given a ``random_state``, moves on
        through that seed's stream.

        ``places`` caps the positive decisions of this call. If the rule would choose more, each
        group or band keeps its share, its highest scores get them, and a note says what is left
        of the promises.
        """
        check_aligned(
            predictions=predictions, sensitive_features=sensitive_features, proxy=proxy, keys=keys
        )
        rows = self._rows(predictions, sensitive_features, proxy)
        probabilities = self.rule_.probabilities(rows)
        self._follow_random_state()
        if keys is not None:
            uniform = draws.keyed_uniform(keys, self._seed)
        elif self.random_state is None:  # a stream would repeat after each load, and in each fork
            uniform = np.random.default_rng().random(len(probabilities))
        else:
            uniform = self._stream.random(len(probabilities))
            if self._is_reloaded and len(uniform) < FEW_DRAWS and (self.rule_.table % 1).any():
                note(
                    f"A rule that was given a seed repeats its draws whenever it is loaded. If it "
                    f"is loaded for each request, everybody gets the same draw, and the gap stays. "
                    f"Give each person's id as {option('keys')}, or fit it with no seed."
                )
            self._is_reloaded: bool = False
        decided = draws.decide(self.rule_, probabilities, uniform)
        if places is not None:
            decided = draws.cap(self.rule_, rows, decided, uniform, places)
        return _label_array(self.rule_.classes)[decided]

    def confusion(
        self,
        predictions: Any,
        y_true: Any,
        *,
        sensitive_features: Any,
        sample_weight: Any = None,
        proxy: Any = None,
    ) -> np.ndarray:
        """The expected counts of (group, true class, decision) on any rows, with no sampling.

        The axes follow ``groups_`` and ``classes_``, except that of two classes the positive one
        is second, as `fairens.measure` expects.
        """
        check_is_fitted(self)
        rows = (predictions, y_true, sensitive_features, sample_weight, proxy)
        return arguments.to_judge(self.rule_, *rows).confusion()

    def explain(
        self,
        predictions: Any = None,
        y_true: Any = None,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        proxy: Any = None,
    ) -> Explanation:
        """Describe the rule, and what it does to the rows given, or else to its fitted rows."""
        check_is_fitted(self)
        rows = (predictions, y_true, sensitive_features, sample_weight, proxy)
        if all(column is None for column in rows):
            return Explanation(self.rule_, self.rule_)
        return Explanation(self.rule_, arguments.to_judge(self.rule_, *rows))

    def save(self, path: str | os.PathLike, *, reading: Mapping[str, Any] | None = None) -> None:
        """Write the rule as JSON, for `load_rule` and ``fairens apply``.

        ``reading`` records how a table is read: ``members`` and ``groups`` list its columns, and
        ``cuts`` maps a numeric group column to its cut points.
        """
        check_is_fitted(self)
        self._follow_random_state()
        reading = self.reading_ if reading is None else reading
        rule = replace(self.rule_, seed_is_given=self.random_state is not None)
        rulefile.write(Path(path), rule, self._seed, reading)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the rule as JSON, so that the pickle names none of the classes that make it up."""
        state: dict[str, Any] = dict(super().__getstate__()) | {"_seed_0_is_given": True}
        if rule := state.pop("rule_", None):
            state["_rule_json"] = rulefile.to_json(rule)
            # JSON would turn a name such as an interval into text.
            state["_rule_names"] = (rule.classes, rule.groups, rule.goal.favourable)
            state["_rule_version"] = rule.version
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_rule_json" in state:
            rule = rulefile.parse(json.loads(state.pop("_rule_json")))
            classes, groups, favourable = state.pop("_rule_names")
            goal, version = replace(rule.goal, favourable=favourable), state.pop("_rule_version")
            state["rule_"] = replace(
                rule, goal=goal, classes=classes, groups=groups, version=version
            )
        if isinstance(state.get("threshold"), pickles.Default):
            state["threshold"] = None
        if not state.pop("_seed_0_is_given", False):  # an older pickle, in which 0 was the default
            state["_own_seed"] = state.get("_seed")
            if state["random_state"] == 0:
                state["random_state"] = None
        super().__setstate__(state | {"_is_reloaded": True})

    def _adopt(
        self, rule: Rule, reading: Mapping[str, Any] | None = None, seed: int | None = None
    ) -> Self:
        self._own_seed = draws.own_seed(rule) if seed is None else seed
        self._restart_stream()
        self.rule_, self.groups_, self.reading_ = rule, rule.groups, dict(reading or {})
        self.classes_ = _label_array(sorted(rule.classes, key=sort_key))
        self._is_reloaded = reading is not None
        return self

    def _restart_stream(self) -> None:
        self._seeded_by = given = self.random_state
        self._seed = self._own_seed if given is None else _seed(given)
        self._stream = np.random.Generator(np.random.PCG64(self._seed))

    def _follow_random_state(self) -> None:
        """A new ``random_state`` takes effect without a new fit."""
        is_own = self.random_state is None and self._seed == self._own_seed
        if not is_own and self.random_state != self._seeded_by:
            self._restart_stream()

    def _rows(self, predictions: Any, sensitive_features: Any, proxy: Any) -> Rows:
        check_is_fitted(self)
        groups = None if self.rule_.goal.blind else sensitive_features
        return arguments.to_apply(self.rule_, predictions, sensitive_features=groups, proxy=proxy)


class LabelPostProcessor(PostProcessor):
    """Repair predicted labels, of two classes or more. `PostProcessor` lists the options.

    A label that the model never gave a group in fitting is left as it is, unless ``confidence``
    is set, in which case the rule chooses for it with the same caution as for any other.

    >>> rule = LabelPostProcessor("demographic_parity", tolerance=0)
    >>> rule = rule.fit([1, 1, 0, 1, 0], [1, 1, 0, 1, 0], sensitive_features=list("aaabb"))
    >>> rule.predict_proba([0], sensitive_features=["b"]).round(2).tolist()
    [[0.67, 0.33]]
    """

    takes = "labels"


class ScorePostProcessor(PostProcessor):
    """Repair scores. `PostProcessor` lists the options.

    Scores of shape (n,) are the positive class's. Scores of shape (n, classes) are probabilities,
    with a column for each class. An array's are in sorted order, and a table's go by their names.
    """

    takes = "scores"


def load_rule(path: str | os.PathLike) -> PostProcessor:
    """Read a rule that ``save`` wrote. By key, it decides exactly as the fitted one did."""
    rule, seed, reading = rulefile.read(Path(path))
    kind = LabelPostProcessor if rule.takes == "labels" else ScorePostProcessor
    pos_label = rule.classes[1] if rule.n_classes == 2 else None
    given = seed if rule.seed_is_given else None
    loaded = kind(**_options(rule.goal), random_state=given, pos_label=pos_label)
    loaded._adopt(rule, reading, seed)
    if loaded.costs is not None and loaded.classes_.tolist() != rule.classes:
        loaded.costs = np.flip(loaded.costs).tolist()  # the positive class sorts first
    return loaded


def sample_for(rule: PostProcessor, *columns: Any, **changes: Any) -> Sample:
    """What a post-processor would be fitted to: `fit`'s columns, in order, and its own options."""
    options: dict[str, Any] = _options(rule) | {"threshold": threshold_of(rule)}
    goal = Goal(**options | changes)
    rows = arguments.rows_to_fit(
        rule.takes, *columns, pos_label=rule.pos_label, threshold=rule.threshold, as_is=rule.as_is
    )
    return Sample(rows, arguments.goal_for(rows, goal, rule.as_is))


def with_implied_costs(sample: Sample) -> Goal:
    """If nothing else says what to aim for, the costs under which the model's threshold is best."""
    goal, scores, threshold = sample.goal, sample.rows.predictions, sample.goal.threshold
    if goal.costs is not None or goal.loss != "unweighted" or threshold == THRESHOLD:
        return goal
    are_scores = scores.dtype.kind == "f" and scores.ndim == 1
    if not (are_scores and 0 <= scores.min() <= scores.max() <= 1 and 0 < threshold < 1):
        return goal
    return replace(goal, costs=((0.0, 1.0), (float((1 - threshold) / threshold), 0.0)))


def rule_input(rule: PostProcessor, ensemble: np.ndarray, classes: Sequence[Hashable]) -> Any:
    """An ensemble's probabilities (row, class), as the labels or scores that a rule takes."""
    if rule.takes == "scores":
        return ensemble[:, 1] if len(classes) == 2 else pd.DataFrame(ensemble, columns=[*classes])
    return pd.Categorical.from_codes(decide(ensemble, threshold_of(rule)), classes)


def threshold_of(rule: PostProcessor) -> float:
    """The score above which the model's own decision is positive."""
    return THRESHOLD if rule.threshold is None else rule.threshold


def _options(source: Goal | PostProcessor) -> dict[str, Any]:
    """The options that a goal and a post-processor share."""
    names = [each.name for each in fields(Options)]
    return {name: getattr(source, name) for name in (*names, "bound", "threshold")}


def _label_array(classes: Sequence[Hashable]) -> np.ndarray:
    """An array of the classes, in which each keeps its value: [1, "a"] does not become text."""
    array = np.array(classes)
    return array if array.tolist() == list(classes) else np.array(classes, dtype=object)


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    if not isinstance(random_state, Integral) or not 0 <= int(random_state) < 2**64:
        raise InputError(f"The seed must be a whole number from 0 up, not {random_state!r}.")
    return int(random_state)
