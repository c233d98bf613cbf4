"""A classifier and its post-processor as one scikit-learn estimator."""

from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, indexable
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from fairens.api.estimators import (
    LabelPostProcessor,
    PostProcessor,
    ScorePostProcessor,
    rule_input,
    threshold_of,
)
from fairens.core.counts import THRESHOLD
from fairens.core.names import matched, sort_key
from fairens.errors import InputError, note
from fairens.intake import models, truth, values
from fairens.postprocess.sample import hold_out


@dataclass(eq=False, repr=False)
class FairClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A scikit-learn classifier whose decisions are post-processed to meet a fairness constraint.

    With ``sklearn.set_config(enable_metadata_routing=True)``, pipelines, searches and
    cross-validation pass ``sensitive_features`` on to its ``fit`` and ``score``. A search's own
    ``predict`` and ``cross_val_predict`` pass none, so they need a group-unaware rule.

    Args:
        estimator: The classifier. A copy of it is trained, unless it is ``prefit``. Of a
            pipeline, the last step gets any ``sample_weight``.
        rule: A post-processor, of which a copy is fitted. By default it is the default
            `ScorePostProcessor`, or `LabelPostProcessor` if the classifier has no probabilities.
            Unless it is given a threshold, it takes the one at which the classifier decides.
        prefit: Whether the classifier is trained already, so that every row can go to the rule.
            It then stays trained through ``clone`` and cross-validation.
        held_out: The share of each group and class that is set aside to fit the rule, since a
            classifier looks better on its own training rows than it is.
        blind: Whether to be group-unaware, which a ``rule`` with ``blind=True`` also implies. A
            second classifier then learns the groups from ``X``, on rows that the rule is not fitted
            to, and its probabilities are the rule's proxy. ``X`` should not hold the attribute.
        proxy_estimator: That second classifier. By default it is an untrained ``estimator``.

    Attributes:
        estimator_: The trained classifier.
        proxy_estimator_: The trained classifier of the groups, or None.
        rule_: The fitted post-processor.
        classes_: The classes, sorted.

    Examples:
        >>> import fairens
        >>> from sklearn.datasets import make_classification
        >>> from sklearn.linear_model import LogisticRegression
        >>> X, y = make_classification(1000, random_state=0)
        >>> group = ["a", "b"] * 500
        >>> rule = fairens.ScorePostProcessor("demographic_parity", random_state=0)
        >>> model = fairens.FairClassifier(LogisticRegression(), rule)
        >>> model = model.fit(X, y, sensitive_features=group)
        >>> model.predict(X, sensitive_features=group).shape
        (1000,)
    """

    # These are requested by default.
    __metadata_request__fit: ClassVar = dict(
        sensitive_features=True, sample_weight=True, clusters=True
    )
    __metadata_request__predict: ClassVar = {
        "sensitive_features": True,
        "keys": True,
        "places": True,
    }
    __metadata_request__predict_proba: ClassVar = {"sensitive_features": True}
    __metadata_request__score: ClassVar = {"sensitive_features": True, "sample_weight": True}

    estimator: Any
    rule: PostProcessor | None = None
    _: KW_ONLY
    prefit: bool = False
    held_out: float = 0.3
    blind: bool = False
    proxy_estimator: Any = None

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        clusters: Any = None,
    ) -> Self:
        """Train the classifiers that need it, and fit the rule on rows that they have not seen.

        Args:
            X: The features, in any form that the classifier takes.
            y: Each row's true class.
            sensitive_features: Each row's group. It is required, even for a group-unaware rule.
            sample_weight: Each row's sampling weight.
            clusters: Each row's person or household. A cluster is held out whole or not at all.

        Returns:
            This estimator, fitted.
        """
        if sensitive_features is None:
            raise InputError(f"sensitive_features is needed.{_how_to_route()}")
        index = _check_rows(
            X, sensitive_features, y=y, sample_weight=sample_weight, clusters=clusters
        )
        has_scores = hasattr(self.estimator, "predict_proba")
        default = ScorePostProcessor() if has_scores else LabelPostProcessor()
        rule = default if self.rule is None else clone(self.rule)
        rule.blind = rule.blind or self.blind
        if rule.takes == "scores" and not has_scores:
            raise InputError("The classifier has no predict_proba, so use a LabelPostProcessor.")
        is_frozen = isinstance(self.estimator, FrozenEstimator)
        self.estimator_, self.proxy_estimator_ = self.estimator, None
        if rule.blind or not (self.prefit or is_frozen):
            true = truth.labels(y, "y")
            classes = truth.ordered(truth.classes_of(true), rule.pos_label)
            known = truth.read(index, true, classes, sensitive_features, sample_weight, clusters)
            codes, y = truth.compared(known)[0], np.asarray(true)  # one spelling for each class
            people = np.arange(len(index)) if known.clusters is None else known.clusters
            _, first, person = np.unique(people, return_index=True, return_inverse=True)
            strata = codes[first], true.cat.codes.to_numpy()[first]
            out = hold_out(*strata, self.held_out, rule.random_state)[person]
            columns = (*indexable(X, y), known.weights, sensitive_features, known.clusters)
            seen, labels, weights = (values.take(column, ~out) for column in columns[:3])
            X, y, sample_weight, sensitive_features, clusters = (
                values.take(c, out) for c in columns
            )
            if not (self.prefit or is_frozen):
                self.estimator_ = _train(self.estimator, seen, labels, weights)
            if rule.blind:
                self.proxy_estimator_ = self._train_proxy(seen, codes[~out])
                if (self.proxy_estimator_.predict(X) == codes[out]).all():
                    note("X gives every row's group away, so the rule is not truly group-unaware.")
        if rule.takes == "scores" and rule.threshold is None:
            rule.threshold = self._own_threshold(X, rule)
        given = dict(sensitive_features=sensitive_features, sample_weight=sample_weight)
        self.rule_ = rule.fit(
            self._output(X, rule), y, proxy=self._proxy(X), clusters=clusters, **given
        )
        self.classes_ = self.rule_.classes_
        return self

    @property
    def n_features_in_(self) -> int:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.estimator_.feature_names_in_

    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> np.ndarray:
        """Give the exact probability of each decision, which is not that of the true class.

        Args:
            X: The features, in any form that the classifier takes.
            sensitive_features: Each row's group. A group-unaware rule does not need it.

        Returns:
            An array of shape (n, classes), whose columns follow ``classes_``.
        """
        given = self._to_decide(X, sensitive_features)
        return self.rule_.predict_proba(**given)

    def predict(
        self, X: Any, *, sensitive_features: Any = None, keys: Any = None, places: int | None = None
    ) -> np.ndarray:
        """Make a decision for each row, as `ScorePostProcessor.predict` does.

        Args:
            X: The features, in any form that the classifier takes.
            sensitive_features: Each row's group. A group-unaware rule does not need it.
            keys: Each person's id, so that a randomized decision is the same whenever it is made.
            places: The most positive decisions that this call may make.

        Returns:
            An array with one of ``classes_`` for each row.
        """
        given = self._to_decide(X, sensitive_features, keys=keys)
        return self.rule_.predict(**given, keys=keys, places=places)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None
    ) -> float:
        """Compute the expected accuracy exactly, so that lucky draws cannot sway a search.

        Args:
            X: The features, in any form that the classifier takes.
            y: Each row's true class.
            sample_weight: Each row's sampling weight.
            sensitive_features: Each row's group. A group-unaware rule does not need it.

        Returns:
            The expected share of correct decisions.
        """
        given = self._to_decide(X, sensitive_features, y=y, sample_weight=sample_weight)
        probabilities = self.rule_.predict_proba(**given)
        true, classes = truth.categories(values.column(y, "y"), merge=False), self.classes_.tolist()
        truth.refuse_gaps({"y": true.isna()}, pd.RangeIndex(len(true)))
        names = matched(true.categories.tolist(), classes)
        is_true = np.array([[name == known for known in classes] for name in names])[true.codes]
        weights = None if sample_weight is None else truth.weights(sample_weight)
        return float(np.average((probabilities * is_true).sum(axis=1), weights=weights))

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if self.prefit:
            twin.estimator = deepcopy(self.estimator)
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "rule_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = True
        return tags

    def _to_decide(self, X: Any, sensitive_features: Any, **others: Any) -> dict[str, Any]:
        check_is_fitted(self)
        if sensitive_features is None and not self.rule_.blind:
            raise InputError(
                f"sensitive_features is needed to decide.{_how_to_route()} cross_val_predict, a "
                f"search's own predict and scikit-learn's scorers pass none to predict, whatever "
                f"the routing. Call predict on the fitted model (a search's best_estimator_, or "
                f"cross_validate's with return_estimator=True), leave scoring= unset, or give "
                f"blind=True."
            )
        _check_rows(X, sensitive_features, **others)
        output = self._output(X, self.rule_)
        return dict(predictions=output, sensitive_features=sensitive_features, proxy=self._proxy(X))

    def _output(self, X: Any, rule: PostProcessor) -> Any:
        if rule.takes == "labels" and threshold_of(rule) == THRESHOLD:
            return self.estimator_.predict(X)
        if not hasattr(self.estimator_, "predict_proba"):
            raise InputError("A threshold needs a classifier with predict_proba.")
        classes = sorted(models.class_names(self.estimator_), key=sort_key)
        if rule.takes == "labels" and len(classes) == 2:
            classes = truth.ordered(classes, rule.pos_label)
        scores = models.outputs(self.estimator_, X, classes, decisions=False).probabilities
        return scores if rule.takes == "scores" else rule_input(rule, scores, classes)

    def _own_threshold(self, X: Any, rule: PostProcessor) -> float:
        """Where the classifier decides: what the rule measures its changes and any harm from."""
        classes = truth.ordered(models.class_names(self.estimator_), rule.pos_label)
        threshold = models.own_threshold([models.outputs(self.estimator_, X, classes)])
        if threshold is not None:
            return threshold
        cause = "No one threshold on predict_proba gives the decisions of predict"
        if rule.no_harm:
            raise InputError(
                f"{cause}, so no_harm cannot start from them. Use a LabelPostProcessor, which "
                f"does, or give the rule a threshold to start from."
            )
        note(f"{cause}, so the rule describes its changes from the likeliest class.")
        return THRESHOLD

    def _train_proxy(self, X: Any, groups: np.ndarray) -> Any:
        if self.proxy_estimator is not None:
            return clone(self.proxy_estimator).fit(X, groups)
        is_frozen = isinstance(self.estimator, FrozenEstimator)
        model = clone(self.estimator.estimator if is_frozen else self.estimator)
        for_labels = [
            name
            for name, v in model.get_params().items()
            if name.endswith("class_weight") and isinstance(v, dict)
        ]
        try:
            return model.set_params(**dict.fromkeys(for_labels)).fit(X, groups)
        except Exception as error:  # each library has errors of its own
            raise InputError(
                f"A group-unaware rule trains a copy of the classifier to tell the groups apart, "
                f"but its settings do not suit them ({error}). Give another as proxy_estimator=."
            ) from error

    def _proxy(self, X: Any) -> np.ndarray | None:
        model = getattr(self, "proxy_estimator_", None)  # a pickle of the first release has none
        for method in ("predict_proba", "decision_function", "predict"):
            if hasattr(model, method):
                return getattr(model, method)(X)
        return None


def _train(estimator: Any, X: Any, y: Any, weights: Any) -> Any:
    last, keyword = estimator, "sample_weight"
    steps = []
    while isinstance(last, Pipeline):
        name, last = last.steps[-1]
        steps.append(name)
    if weights is None or not has_fit_parameter(last, keyword):
        if weights is not None:
            note("The classifier's fit takes no sample_weight, so only the rule uses the weights.")
        return clone(estimator).fit(X, y)
    # With routing, every step of a pipeline would have to say whether it wants the weights.
    with config_context(enable_metadata_routing=False if steps else None):
        return clone(estimator).fit(X, y, **{"__".join([*steps, keyword]): weights})


def _how_to_route() -> str:
    if get_config()["enable_metadata_routing"]:
        return ""
    return (
        " To pass it through a pipeline, a search or cross-validation, first call "
        "sklearn.set_config(enable_metadata_routing=True)."
    )


def _check_rows(X: Any, sensitive_features: Any, **others: Any) -> pd.Index:
    # X may be anything that the classifier takes, and only pandas has an index to compare.
    rows = X if isinstance(X, pd.DataFrame | pd.Series) else None
    return values.check_aligned(X=rows, sensitive_features=sensitive_features, **others)
