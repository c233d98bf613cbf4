"""The two post-processors, which check their inputs and follow scikit-learn's conventions."""

import json
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from inspect import cleandoc
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fairens import pickles
from fairens.api.export import export
from fairens.core.counts import THRESHOLD, decide
from fairens.core.names import sort_key
from fairens.errors import InputError, counted, note, option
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
    """What the two post-processors share. `ScorePostProcessor` describes the options."""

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
        """Fit the rule. Use rows that the model was not trained on.

        Args:
            predictions: The model's scores, or for a `LabelPostProcessor` its predicted labels.
            y_true: Each row's true class.
            sensitive_features: Each row's group. Several columns are intersected.
            sample_weight: Each row's sampling weight.
            proxy: For a group-unaware (``blind``) rule, one or more columns of numbers that hint at
                the group, such as each group's estimated probability.
            clusters: Each row's person or household, if rows are not independent. ``confidence``
                then allows for that.

        Returns:
            This post-processor, fitted.

        Raises:
            InputError: If the input is invalid, or no rule can meet all the constraints.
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
        """Give the exact probability of each decision.

        Taking the likeliest decision does *not* meet the constraints. Use `predict` to decide.

        Args:
            predictions: The model's scores or labels, in the form that ``fit`` took.
            sensitive_features: Each row's group. A group-unaware rule ignores it.
            proxy: Each row's proxy, if the rule was fitted with one.

        Returns:
            An array of shape (n, classes), whose columns follow ``classes_``.
        """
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
        """Make a decision for each row, drawing it at random where the rule is randomized.

        Args:
            predictions: The model's scores or labels, in the form that ``fit`` took.
            sensitive_features: Each row's group. A group-unaware rule ignores it.
            proxy: Each row's proxy, if the rule was fitted with one.
            keys: Each person's id. A decision then depends only on the rule, its seed, the key and
                the row, so asking again gives the same answer. Without keys, each call makes new
                draws, which come from the stream of ``random_state`` if that is set.
            places: The most positive decisions that this call may make. If the rule would make
                more, each group keeps its share of the places, and its highest scores get them. A
                warning then says which constraints still hold.

        Returns:
            An array with one of ``classes_`` for each row.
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
        """Compute each group's expected confusion matrix under the rule, with no random draws.

        Args:
            predictions: The model's scores or labels, in the form that ``fit`` took.
            y_true: Each row's true class.
            sensitive_features: Each row's group.
            sample_weight: Each row's sampling weight.
            proxy: Each row's proxy, if the rule was fitted with one.

        Returns:
            Counts with the axes (group, true class, decision). They follow ``groups_`` and
            ``classes_``, except that of two classes the positive one is always second.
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
        """Describe the rule and its effects, on the rows given or else on its fitted rows.

        Args:
            predictions: The model's scores or labels, in the form that ``fit`` took.
            y_true: Each row's true class.
            sensitive_features: Each row's group.
            sample_weight: Each row's sampling weight.
            proxy: Each row's proxy, if the rule was fitted with one.

        Returns:
            An `~fairens.postprocess.explanation.Explanation`. Print it, or read its tables.
        """
        check_is_fitted(self)
        rows = (predictions, y_true, sensitive_features, sample_weight, proxy)
        if all(column is None for column in rows):
            return Explanation(self.rule_, self.rule_)
        return Explanation(self.rule_, arguments.to_judge(self.rule_, *rows))

    def save(self, path: str | os.PathLike, *, reading: Mapping[str, Any] | None = None) -> None:
        """Write the rule as JSON, for `load_rule`, ``fairens apply`` and ``fairens check``.

        Args:
            path: The file to write.
            reading: How the commands are to read a table. ``members`` and ``groups`` list its
                columns, and ``cuts`` maps a numeric group column to the edges of its bands. By
                default it is ``reading_``.
        """
        check_is_fitted(self)
        self._follow_random_state()
        reading = self.reading_ if reading is None else reading
        rule = replace(self.rule_, seed_is_given=self.random_state is not None)
        rulefile.write(Path(path), rule, self._seed, reading)

    def export(self, to: str) -> str:
        """Write a two-class rule as source code that runs without fairens.

        A comment at the top of the code says what ``score`` must be.

        Args:
            to: "sql" gives one ``CASE`` expression over a column ``score`` and the rule's group
                columns (one column ``group``, unless ``sensitive_features`` was a DataFrame). Its
                value is the probability of the positive decision, or NULL for an unknown group or
                a missing score. "python" gives a module that imports only the standard library. Its
                ``decide(score, group, key=None)`` makes the decision that `predict` makes for the
                same key, and draws afresh if it is given no key.

        Returns:
            The source code. Save it as UTF-8.

        Raises:
            InputError: If the rule has more than two classes, or needs a proxy.

        Examples:
            >>> from fairens import ScorePostProcessor
            >>> rule = ScorePostProcessor("demographic_parity", tolerance=0).fit(
            ...     [0.1, 0.4, 0.6, 0.9], [0, 1, 0, 1], sensitive_features=["a", "a", "b", "b"]
            ... )
            >>> module = {}
            >>> exec(rule.export("python"), module)
            >>> module["decide"](0.4, "a"), module["decide"](0.6, "b")
            (1, 0)
        """
        check_is_fitted(self)
        self._follow_random_state()
        return export(self.rule_, to, self._seed, self.reading_)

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


class ScorePostProcessor(PostProcessor):
    """Turn a model's scores into decisions that meet a fairness constraint.

    Like fairlearn's ``ThresholdOptimizer``, it finds the group-specific thresholds that optimise an
    objective subject to the constraint, and randomizes some decisions where that does better. It
    takes the model's scores, and not the model: `FairClassifier` joins the two.

    For two classes, give the positive class's scores, of shape (n,). For more, give probabilities
    of shape (n, classes). An array's columns follow the sorted classes, and a table's are matched
    to the classes by name.

    Args:
        criterion: The rates that must agree across groups: "demographic_parity" (selection rate),
            "equal_opportunity" (true positive rate), "predictive_equality" (false positive rate),
            "equalized_odds" (both of those), "average_odds" (the mean of their two gaps), or
            "term_by_term" (every entry of the confusion matrix, as a share of its true class).
        tolerance: The widest gap allowed between any two groups.
        loss: The objective. "unweighted" maximises accuracy, "balanced" the balanced accuracy, and
            "weighted" the mean true positive rate over all pairs of a group and a class.
        confidence: The probability, such as 0.95, with which all the constraints are guaranteed to
            hold in the population. With None, they hold on the fitted rows only.
        random_state: A seed that makes randomized decisions repeatable. With None, each call to
            ``predict`` draws afresh, unless it is given ``keys``. Fitting is never random.
        pos_label: The positive one of two classes. It may be left out for 0/1, −1/1, booleans and
            yes/no.
        bound: How ``confidence`` is reached. "normal" is an approximation. "distribution_free" is
            proved, but far more cautious.
        costs: The cost of each error, if the rule is to minimise the mean cost. Give a dict such as
            ``{"fn": 9}`` or ``{("ill", "well"): 9}``, in which case other errors cost 1, or a
            matrix ``costs[true class][decision]`` in the order of ``classes_``.
        min_ratio: The least ratio of the lowest group's rate to the highest group's, for each of
            the criterion's rates. It replaces ``tolerance``. With demographic parity, 0.8 is the
            four-fifths rule for disparate impact.
        budget: The largest share of rows that may get the positive decision.
        min_recall: The least true positive rate of every group. With more than two classes, it
            applies to every class.
        no_harm: Whether each group's true positive rate must be at least what the model gave it.
        blind: Whether the rule is group-unaware, and so decides without a person's group. It may
            then use a ``proxy``: see ``fit``.
        chance: Whether decisions may be randomized. With False the rule is deterministic: for the
            scores of two classes, it has one threshold for each group, or each band of the proxy.
        shrink: Whether to pull each group's labels towards the calibrated scores, the more so the
            smaller the group is. The rule then fits less noise, but its constraints are met by
            an estimate, and not exactly on the fitted rows.
        favourable: The class that benefits a person, if it is not the positive one. ``min_ratio``,
            ``no_harm`` and the explanation then refer to that class.
        threshold: The score above which the model's own decision is positive. None means 0.5. Once
            it is given, the scores may be on any scale. For probabilities, giving a threshold t
            also changes the objective: a false negative then costs (1 − t) / t false positives,
            unless you give ``costs`` or another ``loss``.
        as_is: Whether to accept input that looks misread, such as scores that are worse than
            guessing, and a rule that gives almost everybody one decision. Otherwise both raise
            `InputError`.

    Attributes:
        classes_: The classes, sorted. They are the columns of ``predict_proba``.
        groups_: The groups, sorted.
        rule_: The fitted rule's internal form. Use ``explain`` to read its thresholds.
        reading_: For a rule that was loaded, the columns and flags with which its audit read the
            file. It is otherwise an empty dict.

    Examples:
        At a threshold of 0.5, this model misses half of the positives in group "b".

        >>> import fairens, numpy as np
        >>> scores = np.repeat([0.9, 0.7, 0.3, 0.1, 0.6, 0.4, 0.2, 0.1], 200)
        >>> y = np.repeat([1, 1, 0, 0, 1, 1, 0, 0], 200)
        >>> group = np.repeat(["a", "b"], 800)
        >>> rule = fairens.ScorePostProcessor("equal_opportunity", tolerance=0.02)
        >>> rule = rule.fit(scores, y, sensitive_features=group)
        >>> rule.predict([0.3, 0.4], sensitive_features=["a", "b"]).tolist()
        [0, 1]
        >>> rule.predict_proba([0.3, 0.4], sensitive_features=["a", "b"]).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        >>> rule.confusion(scores, y, sensitive_features=group)[1].tolist()
        [[400.0, 0.0], [0.0, 400.0]]
        >>> rule.explain().summary[["gap_before", "gap_after"]].tolist()
        [0.5, 0.0]
    """

    takes = "scores"


def _with_shared_options(docstring: str) -> str:
    """Put `ScorePostProcessor`'s arguments and attributes before a docstring's examples."""
    shared = cleandoc(ScorePostProcessor.__doc__ or "").partition("Args:")[2].split("Examples:")[0]
    return cleandoc(docstring).replace("Examples:", f"Args:{shared}Examples:")


class LabelPostProcessor(PostProcessor):
    __doc__ = _with_shared_options(
        """Change some of a model's predicted labels, so that they meet a fairness constraint.

        This is the post-processing of Hardt, Price and Srebro, which Putzel and Lee extend to more
        than two classes. For each group and predicted label, it finds the probability of each
        decision. It has the same methods as `ScorePostProcessor`, which usually loses less accuracy
        and is the better choice if the model gives scores.

        A label that the model never gave to a group in the fitted rows is left unchanged. With
        ``confidence``, the rule treats that label as cautiously as any other.

        Examples:
            >>> import fairens
            >>> rule = fairens.LabelPostProcessor("demographic_parity", tolerance=0)
            >>> rule = rule.fit([1, 1, 0, 1, 0], [1, 1, 0, 1, 0], sensitive_features=list("aaabb"))
            >>> rule.predict_proba([0], sensitive_features=["b"]).round(2).tolist()
            [[0.67, 0.33]]
        """
    )

    takes = "labels"


def load_rule(path: str | os.PathLike) -> PostProcessor:
    """Read a rule that ``save`` or ``fairens audit`` wrote.

    Args:
        path: The rule's JSON file.

    Returns:
        A fitted `ScorePostProcessor` or `LabelPostProcessor`. Given the same ``keys``, it makes
        exactly the decisions of the one that was saved.

    Examples:
        >>> import fairens, numpy as np
        >>> scores = np.repeat([0.9, 0.7, 0.3, 0.1, 0.6, 0.4, 0.2, 0.1], 200)
        >>> y = np.repeat([1, 1, 0, 0, 1, 1, 0, 0], 200)
        >>> group = np.repeat(["a", "b"], 800)
        >>> fairens.ScorePostProcessor().fit(scores, y, sensitive_features=group).save("rule.json")
        >>> rule = fairens.load_rule("rule.json")
        >>> rule.predict([0.4], sensitive_features=["b"], keys=["person 17"]).tolist()
        [1]
    """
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
    if not isinstance(rule, PostProcessor):
        raise InputError("The first argument is a post-processor, such as ScorePostProcessor().")
    options: dict[str, Any] = _options(rule) | {"threshold": threshold_of(rule)}
    goal = Goal(**options | changes)
    rows = arguments.rows_to_fit(
        rule.takes, *columns, pos_label=rule.pos_label, threshold=rule.threshold, as_is=rule.as_is
    )
    return Sample(rows, arguments.goal_for(rows, goal, rule.as_is))


def with_implied_costs(sample: Sample) -> Goal:
    """If nothing else says what to aim for, the costs under which the model's threshold is best."""
    goal, rows, threshold = sample.goal, sample.rows, sample.goal.threshold
    if goal.costs is not None or goal.loss != "unweighted" or threshold == THRESHOLD:
        return goal
    if not (rows.has_thresholds and 0 < threshold < 1) or rows.are_on_any_scale(threshold):
        return goal
    return replace(goal, costs=((0.0, 1.0), (float((1 - threshold) / threshold), 0.0)))


def rule_input(rule: PostProcessor, ensemble: np.ndarray, classes: Sequence[Hashable]) -> Any:
    """An ensemble's probabilities (row, class), as the labels or scores that a rule takes."""
    if unanswered := int((~ensemble.any(axis=1)).sum()):
        raise InputError(
            f"Every member abstains on {counted(unanswered, 'row')}, and a rule needs an answer to "
            f"start from. Give those rows the decision that they get in practice, or remove them."
        )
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
