"""`check`: a deployed rule against a new batch."""

from typing import Any

from fairens.api.estimators import PostProcessor
from fairens.errors import InputError
from fairens.intake.rules import to_apply
from fairens.postprocess.monitor import Check, examine


def check(
    rule: PostProcessor,
    predictions: Any,
    y_true: Any = None,
    *,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    proxy: Any = None,
    clusters: Any = None,
) -> Check:
    """Test a fitted rule on a new batch, with true classes or without.

    A blind rule can also be checked without the groups. ``clusters`` names each row's person or
    household, if rows are not independent, and the fitted rows are then taken to be as clustered.
    On batches from the source of the fitted rows, at most 5% of checks raise any alarm.
    """
    if not (isinstance(rule, PostProcessor) and hasattr(rule, "rule_")):
        raise InputError("check's first argument is a fitted post-processor, as from load_rule.")
    others = (sensitive_features, sample_weight, proxy, clusters)
    rows = to_apply(rule.rule_, predictions, y_true, *others)
    return examine(rule.rule_, rows, y_true is not None, sensitive_features is not None)
