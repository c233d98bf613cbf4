"""A classifier and its repair as one scikit-learn estimator."""

from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, indexable
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from fairens import inputs
from fairens.api.estimators import (
    LabelPostProcessor,
    PostProcessor,
    ScorePostProcessor,
    rule_input,
)
from fairens.core.counts import THRESHOLD
from fairens.errors import InputError, note
from fairens.postprocess.sample import hold_out


@dataclass(eq=False, repr=False)
class FairClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Wrap any classifier, and repair its decisions with a post-processor.

    With ``sklearn.set_config(enable_metadata_routing=True)``, pipelines, searches and
    cross-validation pass ``sensitive_features`` on to it.

    Args:
        estimator: The classifier. A copy of it is trained, unless it is ``prefit``.
        rule: A post-processor, of which a copy is fitted. By default it is the default
            `ScorePostProcessor`, or `LabelPostProcessor` if the classifier has no probabilities.
        prefit: Whether the classifier is trained already, so that every row can go to the rule.
            It then stays trained through ``clone`` and cross-validation.
        held_out: Otherwise, the share of each group and class that is kept from the classifier to
            fit the rule on. A classifier's own training rows would flatter it.
        blind: Whether to decide without the groups, which a ``rule`` that is blind implies. A
            second classifier then learns them from ``X``, on rows kept from the rule, and its
            probabilities are the rule's proxy. ``X`` should not hold the attribute itself.
        proxy_estimator: That second classifier. By default it is an untrained ``estimator``.

    Attributes:
        estimator_: The trained classifier.
        proxy_estimator_: The trained classifier of the groups, or None.
        rule_: The fitted post-processor.
    """

    # These are requested by default.
    __metadata_request__fit: ClassVar = {"sensitive_features": True, "sample_weight": True}
    __metadata_request__predict: ClassVar = {"sensitive_features": True, "keys": True}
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
        self, X: Any, y: Any, *, sensitive_features: Any = None, sample_weight: Any = None
    ) -> Self:
        """Train the classifiers that need it, and fit the rule on rows that they have not seen."""
        _check_rows(X, sensitive_features, y=y, sample_weight=sample_weight)
        has_scores = hasattr(self.estimator, "predict_proba")
        default = ScorePostProcessor() if has_scores else LabelPostProcessor()
        rule = default if self.rule is None else clone(self.rule)
        rule.blind = rule.blind or self.blind
        if rule.takes == "scores" and not has_scores:
            raise InputError("The classifier has no predict_proba, so use a LabelPostProcessor.")
        is_frozen = isinstance(self.estimator, FrozenEstimator)
        self.estimator_, self.proxy_estimator_ = self.estimator, None
        if rule.blind or not (self.prefit or is_frozen):
            codes, labels = inputs.encode_groups(sensitive_features)[0], inputs.encode(y, "y")[0]
            out = hold_out(codes, labels, self.held_out, rule.random_state)
            columns = indexable(X, y, sensitive_features, sample_weight)
            seen, truth, _, weights = (inputs.take(column, ~out) for column in columns)
            X, y, sensitive_features, sample_weight = (inputs.take(c, out) for c in columns)
            if not (self.prefit or is_frozen):
                self.estimator_ = _train(self.estimator, seen, truth, weights)
            if rule.blind:
                like = self.estimator.estimator if is_frozen else self.estimator
                chosen = like if self.proxy_estimator is None else self.proxy_estimator
                self.proxy_estimator_ = _train(chosen, seen, codes[~out], None)
                if (self.proxy_estimator_.predict(X) == codes[out]).all():
                    note("X gives every row's group away, so the rule is blind only in name.")
        given = dict(sensitive_features=sensitive_features, sample_weight=sample_weight)
        self.rule_ = rule.fit(self._output(X, rule), y, proxy=self._proxy(X), **given)
        self.classes_ = self.rule_.classes_
        return self

    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> np.ndarray:
        """The exact probability of each decision. These are not probabilities of the true class."""
        given = self._to_decide(X, sensitive_features)
        return self.rule_.predict_proba(**given)

    def predict(self, X: Any, *, sensitive_features: Any = None, keys: Any = None) -> np.ndarray:
        """Draw a decision for each row, as the post-processor's ``predict`` does."""
        given = self._to_decide(X, sensitive_features, keys=keys)
        return self.rule_.predict(**given, keys=keys)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None
    ) -> float:
        """The expected accuracy, computed exactly, so that no search is swayed by lucky draws."""
        given = self._to_decide(X, sensitive_features, y=y, sample_weight=sample_weight)
        probabilities = self.rule_.predict_proba(**given)
        labels, found = inputs.encode(y, "y")
        is_true = np.array([[name == known for known in self.classes_.tolist()] for name in found])
        return float(
            np.average((probabilities * is_true[labels]).sum(axis=1), weights=sample_weight)
        )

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
        _check_rows(X, sensitive_features, optional=self.rule_.blind, **others)
        output = self._output(X, self.rule_)
        return dict(predictions=output, sensitive_features=sensitive_features, proxy=self._proxy(X))

    def _output(self, X: Any, rule: PostProcessor) -> Any:
        if rule.takes == "labels" and rule.threshold == THRESHOLD:
            return self.estimator_.predict(X)
        if not hasattr(self.estimator_, "predict_proba"):
            raise InputError("A threshold needs a classifier with predict_proba.")
        codes, classes = inputs.encode(self.estimator_.classes_, "classes_")
        scores = self.estimator_.predict_proba(X)[:, codes.argsort()]
        if rule.takes == "scores":
            return scores
        if len(classes) == 2 and inputs.positive_class(classes, rule.pos_label) == 0:
            scores, classes = scores[:, ::-1], classes[::-1]
        return rule_input(rule, scores, classes)

    def _proxy(self, X: Any) -> np.ndarray | None:
        model = getattr(self, "proxy_estimator_", None)  # a pickle of the first release has none
        for method in ("predict_proba", "decision_function", "predict"):
            if hasattr(model, method):
                return getattr(model, method)(X)
        return None


def _train(estimator: Any, X: Any, y: Any, weights: Any) -> Any:
    if weights is not None and has_fit_parameter(estimator, "sample_weight"):
        return clone(estimator).fit(X, y, sample_weight=weights)
    if weights is not None:
        note("The classifier's fit takes no sample_weight, so only the rule uses the weights.")
    return clone(estimator).fit(X, y)


def _check_rows(X: Any, sensitive_features: Any, optional: bool = False, **others: Any) -> None:
    if sensitive_features is None and not optional:
        raise InputError(
            "sensitive_features is needed. To pass it through a pipeline, a search or "
            "cross-validation, first call sklearn.set_config(enable_metadata_routing=True), "
            "and leave scoring= unset: scikit-learn's scorers do not pass it to predict."
        )
    # Only pandas has an index to compare, and a sparse matrix has no length.
    rows = X if isinstance(X, pd.DataFrame | pd.Series) else None
    inputs.check_aligned(X=rows, sensitive_features=sensitive_features, **others)
