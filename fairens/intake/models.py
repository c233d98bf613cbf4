"""What fitted classifiers say of some rows, and at which threshold they decide."""

import sys
from collections.abc import Hashable, Mapping, Sequence, Sized
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairens.core.counts import THRESHOLD
from fairens.core.names import NOT_AVAILABLE, sort_key
from fairens.errors import InputError, listed, note
from fairens.intake import truth, values

_UNPACK = " For the members of a forest or a bag, give the model itself, with unpack=True."


def is_model(part: Any) -> bool:
    return hasattr(part, "predict") or hasattr(part, "predict_proba") or is_module(part)


def is_module(part: Any) -> bool:
    """Whether this is a torch module that does not pass for a scikit-learn classifier."""
    torch = sys.modules.get("torch")  # importing it would take seconds
    return bool(torch and isinstance(part, torch.nn.Module) and not hasattr(part, "classes_"))


def runs_of(given: Any, X: Any) -> list[list[Any]]:
    """A model, a list or dict of them, or a list of such lists, by [run][member]. Else empty."""
    parts = list(given.values()) if isinstance(given, Mapping) else given
    is_list = isinstance(parts, list | tuple) or type(parts).__name__ == "ModuleList"
    parts = parts if is_list else [parts]
    runs = parts if len(parts) and isinstance(parts[0], list | tuple) else [parts]
    if not (len(runs[0]) and is_model(runs[0][0])):
        return []
    if X is None:
        raise InputError("To audit fitted models, pass the rows that they should predict as X=.")
    if not all(isinstance(run, Sized) and len(run) == len(runs[0]) for run in runs):
        raise InputError("Each list of models is one run, so all need as many members.")
    if len({is_module(model) for run in runs for model in run}) > 1:
        raise InputError("Torch modules cannot share a list with other models. Give their scores.")
    return [list(run) for run in runs]


def note_order(classes: Sequence[Hashable]) -> None:
    """A module does not name its outputs, so only labels from 0 up settle their order."""
    if set(classes) != set(range(len(classes))):
        note(
            f"The modules' outputs were read in the order {listed(sorted(classes, key=sort_key))}. "
            "classes= gives another, such as the .classes of what fairens.train returned."
        )


class Said(NamedTuple):
    """The members' scores or votes, their classes, the threshold, and `Predictions.soft`."""

    scores: Any
    classes: list[Hashable]
    threshold: float | None
    soft: bool = False


def ask(
    models: Sequence[Any],
    X: Any,
    pos_label: Hashable | None,
    threshold: float | None,
    y_true: Any = None,
    classes: Sequence[Hashable] | None = None,
) -> Said:
    """Ask a list of models. Unless a threshold is given, they decide as their ``predict`` does."""
    own = _classes(models, X)
    if named := _numbered(models, own, y_true, classes):
        return Said([_widened(model, X, len(named)) for model in models], named, threshold, True)
    if len(other := np.flatnonzero([each != own[0] for each in own])):
        raise InputError(f"Models 0 and {other[0]} were fitted on different classes.{_UNPACK}")
    if isinstance(pos_label, str) and own[0] == [0, 1] and not pos_label.isdecimal():
        raise InputError(
            "These models know the classes only as 0 and 1. Name them in that order in classes=."
        )
    if not all(hasattr(model, "predict_proba") for model in models):
        return Said([model.predict(X) for model in models], own[0], threshold)
    scores = [model.predict_proba(X) for model in models]
    if threshold is None and all(hasattr(model, "predict") for model in models):
        votes = [model.predict(X) for model in models]
        threshold = own_threshold(scores, votes, own[0], pos_label)
        if threshold is None:
            note(
                "No one threshold on predict_proba gives the decisions of predict, so those "
                "decisions are audited, as votes. To audit the scores, give threshold=."
            )
            return Said(votes, own[0], None)
    return Said(scores, own[0], threshold)


def unpacked(
    models: Sequence[Any], X: Any, pos_label: Hashable | None, threshold: float | None
) -> Said:
    """Ask the members of a forest, a bag or a voting classifier. Several of those are runs."""
    classes, *others = _classes(models, X)
    runs = [_members(model, X, len(classes)) for model in models]
    if any(each != classes for each in others) or len(set(map(len, runs))) > 1:
        raise InputError("Each model is one run, so all need the same classes and as many members.")
    means, votes = [run.mean(axis=0) for run in runs], [model.predict(X) for model in models]
    for model, mean, decided in zip(models, means, votes, strict=True):
        if hasattr(model, "predict_proba"):
            is_their_mean = np.allclose(mean, model.predict_proba(X), atol=1e-6)
        else:
            is_their_mean = np.array_equal(np.array(classes)[mean.argmax(axis=1)], decided)
        if not is_their_mean:
            raise _not_an_average(model)
    if threshold is None:
        threshold = own_threshold(means, votes, classes, pos_label)
    return Said(np.stack(runs), classes, threshold, True)


def own_threshold(
    scores: Sequence[Any], votes: Sequence[Any], classes: list[Hashable], pos_label: Hashable | None
) -> float | None:
    """The threshold at which some models' probabilities give their own decisions, if any does."""
    chances = np.concatenate([values.as_array(each) for each in scores])
    decided = np.concatenate([truth.positions(values.column(v, "predict"), classes) for v in votes])
    is_likeliest = (chances[np.arange(len(decided)), decided] >= chances.max(axis=1) - 1e-6).all()
    if len(classes) > 2:
        return THRESHOLD if is_likeliest else None
    side = classes.index(truth.ordered(classes, pos_label)[1])
    if is_likeliest:  # a tie goes to the first class, which may be the positive one
        wins_ties = (decided[chances[:, side] == THRESHOLD] == side).any()
        return THRESHOLD - 1e-9 if wins_ties else THRESHOLD
    low = chances[decided != side, side].max(initial=0)
    high = chances[decided == side, side].min(initial=1)
    if low >= high:
        return None
    cut = float(low + high) / 2
    note(f"predict decides at a threshold of about {cut:.3g}, not 0.5, so that threshold is used.")
    return cut


def _classes(models: Sequence[Any], X: Any) -> list[list[Hashable]]:
    for i, model in enumerate(models):
        if not hasattr(model, "classes_"):
            raise InputError(f"Model {i} is not a fitted classifier: it has no classes_.")
        if np.ndim(model.classes_[0]):
            raise InputError(f"Model {i} predicts several targets. Audit the scores of one.")
        wanted, given = getattr(model, "n_features_in_", 0), getattr(X, "shape", ())[1:]
        if len(models) > 1 and given and 0 < wanted < given[0] and not hasattr(X, "columns"):
            raise InputError(f"Model {i} takes {wanted} of X's {given[0]} features.{_UNPACK}")
    return [np.asarray(model.classes_).tolist() for model in models]


def _numbered(
    models: Sequence[Any], own: list[list[Any]], y_true: Any, classes: Sequence[Hashable] | None
) -> list[Hashable]:
    """The classes' names, if these models know them only by number, as an ensemble's members do."""
    known = {name for each in own for name in each}
    # A parent draws its members' seeds. A forest's trees number the classes 0.0, 1.0, and so on.
    seeds: list[Any] = [getattr(model, "random_state", None) for model in models]
    are_seeds = len(seeds) > 1 and all(isinstance(seed, Integral) for seed in seeds)
    are_drawn = are_seeds and np.median(seeds) > 1e6
    are_trees = are_drawn and all(isinstance(name, float) for name in known)
    if are_drawn and not are_trees and known <= set(range(len(known))):
        note(
            "If these models are a bag's members, each may expect its own choice of the features, "
            f"which only the bag knows.{_UNPACK}"
        )
    if classes is None and are_trees and y_true is not None:
        classes = truth.classes_of(truth.labels(y_true, "y_true", absent=NOT_AVAILABLE))
        classes = classes if len(classes) == len(known) else None
    names = [] if classes is None else pd.Index(classes).tolist()
    is_numbered = known <= set(range(len(names))) and (are_trees or not known <= set(names))
    return names if is_numbered else []


def _widened(member: Any, X: Any, n_classes: int) -> np.ndarray:
    """A member's probability of each numbered class, of which it may have missed some."""
    if not hasattr(member, "predict_proba"):
        return np.eye(n_classes)[np.asarray(member.predict(X), dtype=int)]
    return member.predict_proba(X) @ np.eye(n_classes)[np.asarray(member.classes_, dtype=int)]


def _members(whole: Any, X: Any, n_classes: int) -> np.ndarray:
    """Probabilities by (member, row, class), from within any search, pipeline or wrapper."""
    from sklearn.utils import check_array

    model = whole
    while not hasattr(model, "estimators_"):
        if hasattr(model, "steps"):
            X, model = model[:-1].transform(X) if len(model.steps) > 1 else X, model[-1]
        elif hasattr(model, "best_estimator_") or hasattr(model, "estimator_"):
            model = getattr(
                model, "best_estimator_" if hasattr(model, "best_estimator_") else "estimator_"
            )
        else:
            raise _not_an_average(whole)
    members, numbers = list(model.estimators_), set(range(n_classes))
    if not all(set(getattr(member, "classes_", [None])) <= numbers for member in members):
        raise _not_an_average(whole)
    if getattr(model, "voting", "") == "hard":
        return np.eye(n_classes)[[member.predict(X) for member in members]]
    if not hasattr(model, "voting"):  # whose members alone see the columns' names
        X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    chosen = getattr(model, "estimators_features_", None)
    seen = (X if chosen is None else X[:, chosen[i]] for i in range(len(members)))
    return np.stack([_widened(m, rows, n_classes) for m, rows in zip(members, seen, strict=True)])


def _not_an_average(model: Any) -> InputError:
    return InputError(
        f"unpack=True needs a model that is the plain average of its estimators_, such as a forest "
        f"or a bag. This {type(model).__name__} is not, so leave unpack out to audit it whole."
    )
