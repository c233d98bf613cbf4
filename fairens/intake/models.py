"""What fitted classifiers say of some rows, and at which threshold they decide."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from fairens.core.counts import THRESHOLD
from fairens.errors import InputError, note
from fairens.intake import truth, values


def is_model(part: Any) -> bool:
    return hasattr(part, "predict") or hasattr(part, "predict_proba")


def ask(
    models: Sequence[Any], X: Any, pos_label: Hashable | None, threshold: float | None
) -> tuple[list[np.ndarray], list[Hashable], float | None]:
    """Each model's scores or votes, their classes, and the threshold: their own, by default."""
    if X is None:
        raise InputError("To audit fitted models, pass the rows that they should predict as X=.")
    for i, model in enumerate(models):
        if not hasattr(model, "classes_"):
            raise InputError(f"Model {i} is not a fitted classifier: it has no classes_.")
        if list(model.classes_) != list(models[0].classes_):
            raise InputError(f"Models 0 and {i} were fitted on different classes.")
    classes = np.asarray(models[0].classes_).tolist()
    if not all(hasattr(model, "predict_proba") for model in models):
        return [model.predict(X) for model in models], classes, threshold
    scores = [model.predict_proba(X) for model in models]
    if threshold is None and all(hasattr(model, "predict") for model in models):
        votes = [model.predict(X) for model in models]
        threshold = own_threshold(scores, votes, classes, pos_label)
        if threshold is None:
            note(
                "No one threshold on predict_proba gives the decisions of predict, so those "
                "decisions are audited, as votes. To audit the scores, give threshold=."
            )
            return votes, classes, None
    return scores, classes, threshold


def own_threshold(
    scores: Sequence[Any], votes: Sequence[Any], classes: list[Hashable], pos_label: Hashable | None
) -> float | None:
    """The threshold at which some models' probabilities give their own decisions, if any does."""
    chances = np.concatenate([values.as_array(each) for each in scores])
    decided = np.concatenate([truth.positions(values.column(v, "predict"), classes) for v in votes])
    if (chances[np.arange(len(decided)), decided] >= chances.max(axis=1) - 1e-6).all():
        return THRESHOLD
    if len(classes) > 2:
        return None
    side = classes.index(truth.ordered(classes, pos_label)[1])
    low = chances[decided != side, side].max(initial=0)
    high = chances[decided == side, side].min(initial=1)
    if low >= high:
        return None
    cut = float(low + high) / 2
    note(f"predict decides at a threshold of about {cut:.3g}, not 0.5, so that threshold is used.")
    return cut
