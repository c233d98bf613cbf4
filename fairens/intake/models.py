"""A fitted model's probabilities or votes, for `audit`, `train` and `FairClassifier` alike.

`outputs` reads one model, and `together` says how several decide. `ask` joins the two for an audit.
"""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairens.core.counts import THRESHOLD
from fairens.core.names import matched
from fairens.errors import InputError, listed, note
from fairens.intake import networks, truth, values
from fairens.intake.classes import match_classes
from fairens.intake.options import Reading

TIES_ARE_POSITIVE = THRESHOLD - 2**-23  # a threshold that float32 still tells from one half
_UNPACK = "For the members of a forest or a bag, give the model itself, with unpack=True."


class Outputs(NamedTuple):
    """One model's answers.

    Attributes:
        probabilities: By (row, class). If the model only votes, they are 0 or 1.
        decisions: The position of the class that its ``predict`` gives each row, if it has one.
    """

    probabilities: np.ndarray
    decisions: np.ndarray | None = None
    only_votes: bool = False

    def reordered(self, columns: list[int]) -> "Outputs":
        """The same, with the classes at these positions first, second and so on."""
        if columns == sorted(columns):
            return self
        decisions = None if self.decisions is None else np.argsort(columns)[self.decisions]
        return Outputs(self.probabilities[:, columns], decisions, self.only_votes)


class Answers(NamedTuple):
    """Several models' answers, ready for the fields of `Predictions` that have these names."""

    probabilities: np.ndarray
    classes: list[Hashable]
    threshold: float
    soft: bool
    member_names: list[str]


def outputs(
    model: Any,
    X: Any,
    classes: Sequence[Hashable],
    *,
    numbered: bool = False,
    logits: bool = False,
    lone: int = 1,
    decisions: bool = True,
) -> Outputs:
    """What a model says of each row of ``X``, with a column for each of the ``classes``.

    Outputs are matched to the classes by name, or else taken to be in their order.

    Args:
        numbered: Whether the model learnt each class as its position among the ``classes``.
        logits: Whether a torch module gives logits, even if they look like probabilities.
        lone: The position of the class that a module's only output is for.
        decisions: Whether to call ``predict`` on a model that has probabilities too.
    """
    _refuse_unreadable(model)
    names = class_names(model)
    columns = _columns(model, classes, numbered)
    with networks.evaluating(model):
        if hasattr(model, "predict_proba"):
            scores = values.as_array(model.predict_proba(X))
        elif networks.is_module(model):
            scores = networks.probabilities(model, X, logits, lone)
        else:
            scores = None
        # What a module calls predict need not give classes, or take X in this form.
        asks = hasattr(model, "classes_" if networks.is_module(model) else "predict")
        asks &= hasattr(model, "predict")
        votes = (
            values.as_array(model.predict(X)) if asks and (decisions or scores is None) else None
        )

    decided = None
    if votes is not None and votes.size == len(votes):
        codes, cast = pd.factorize(votes.ravel(), use_na_sentinel=False)
        place = dict(zip(names or columns, columns, strict=False))
        if place.keys() >= set(cast.tolist()):
            decided = np.array([place[name] for name in cast.tolist()], np.int16)[codes]
    if scores is None:
        if decided is None:
            raise InputError("it has no predict_proba, and its predict does not give the classes.")
        return Outputs(np.eye(len(classes))[decided], decided, only_votes=True)
    _check(scores, networks.count_rows(X), len(columns) or scores.shape[-1])
    if not classes:
        return Outputs(scores)
    probabilities = np.zeros((len(scores), len(classes)), np.result_type(scores, np.float32))
    probabilities[:, columns] = scores.clip(0, 1)  # a member that resamples may have missed a class
    return Outputs(probabilities, decided)


def class_names(model: Any) -> list[Hashable]:
    """What a model calls its outputs: scikit-learn's ``classes_``, or Hugging Face's labels."""
    if hasattr(model, "classes_"):
        return np.asarray(model.classes_).tolist()
    labels = getattr(getattr(model, "config", None), "id2label", None) or {}
    names = [labels[number] for number in sorted(labels, key=int)]
    return [] if len(names) < 2 or names[0] == "LABEL_0" else names


def own_threshold(members: Sequence[Outputs]) -> float | None:
    """The threshold at which the probabilities give the models' own decisions, if any does."""
    if not (members := [member for member in members if member.decisions is not None]):
        return THRESHOLD
    scores = np.concatenate([member.probabilities for member in members])
    decided = np.concatenate([np.asarray(member.decisions) for member in members])
    if (scores[np.arange(len(decided)), decided] >= scores.max(axis=1) - 1e-6).all():
        wins_ties = scores.shape[1] == 2 and decided[scores[:, 1] == THRESHOLD].any()
        return TIES_ARE_POSITIVE if wins_ties else THRESHOLD
    low, high = scores[decided == 0, 1].max(initial=0), scores[decided == 1, 1].min(initial=1)
    if scores.shape[1] > 2 or low >= high:
        return None
    middle = (low + high) / 2  # which may round up to `high`
    note(f"predict decides at a threshold of about {middle:.3g}, so that is used in place of 0.5.")
    return float(middle if middle < high else low)


def together(members: Sequence[Outputs]) -> tuple[np.ndarray, float]:
    """Scores by (member, row, class), and a threshold, with which each decides as it does alone."""
    scores = np.stack([member.probabilities for member in members])
    if not any(member.only_votes for member in members):
        if (threshold := own_threshold(members)) is not None:
            return scores, threshold
        note(
            "No one threshold on predict_proba gives the decisions of predict, so those decisions "
            "are used, as votes. For the scores, give fairens.audit the models, with threshold=."
        )
    votes = [
        m.probabilities.argmax(axis=1) if m.decisions is None else m.decisions for m in members
    ]
    return np.eye(scores.shape[-1], dtype=scores.dtype)[votes], THRESHOLD


def are_models(given: Any) -> bool:
    """Whether this is a model, a list or dict of them, or a list of such lists."""
    first = next(iter(_runs(given)[0]), None)
    is_table = isinstance(first, pd.DataFrame | pd.Series)  # it answers for a column of any name
    predicts = not is_table and (hasattr(first, "predict") or hasattr(first, "predict_proba"))
    return predicts or networks.is_module(first)


def ask(given: Any, X: Any, unpack: bool, reading: Reading, true: pd.Series | None) -> Answers:
    """Ask the models of `fairens.audit`, whose arguments these are. ``true`` is categorical."""
    runs = _runs(given)
    models = [model for run in runs for model in run]
    if X is None or not are_models(given):
        raise InputError("To audit fitted models, give them first, and their rows as X=.")
    if len(set(map(len, runs))) > 1:
        raise InputError("Each list of models is one run, so all need as many members.")
    if _are_drawn_trees(models, int) and not reading.as_is:
        raise InputError(
            f"These trees look like a bag's, and only the bag knows which features each one saw. "
            f"{_UNPACK} If each takes all of X, give as_is=True."
        )
    of_dataset = [] if reading.classes else networks.dataset_order(X, true)
    own, numbered = _classes(models, X, true, of_dataset or reading.declared())
    ordered = truth.ordered(own, None if reading.positive == "" else reading.positive)
    columns = [own.index(name) for name in ordered]
    lone = 1 if of_dataset else columns[1]

    answers = []
    for number, model in enumerate(models):
        try:
            answer = outputs(model, X, own, numbered=numbered, logits=reading.logits, lone=lone)
        except (RuntimeError, TypeError, ValueError) as error:
            way = f" {_UNPACK}" if len(models) > 1 and "is expecting" in str(error) else ""
            raise InputError(f"Model {number} cannot be read: {error}{way}") from error
        answers.append(answer.reordered(columns))
    threshold = reading.threshold
    are_votes = not unpack and any(answer.only_votes for answer in answers)
    if threshold is not None and (are_votes or not 0 <= reading.scoring.threshold <= 1):
        raise InputError(
            "A threshold for models lies from 0 to 1, and needs predict_proba. To apply one to a "
            "decision_function, give its values as the scores."
        )

    if unpack:
        scores = _unpacked(models, answers, X, own, numbered, columns)
        means = zip(answers, scores.mean(axis=1), strict=True)
        if threshold is None:
            threshold = own_threshold([Outputs(mean, whole.decisions) for whole, mean in means])
        if threshold is None:
            raise InputError("No one threshold gives these models' decisions. Give threshold=.")
    else:
        scores = np.stack([answer.probabilities for answer in answers])
        if threshold is None:
            scores, threshold = together(answers)
            if _are_drawn_trees(models, float) and columns == [1, 0]:
                threshold = TIES_ARE_POSITIVE  # a forest gives a tie to its first class
        scores = scores.reshape(len(runs), -1, *scores.shape[1:])
    names = [f"member {number}" for number in range(scores.shape[1])]
    if len(scores) > 1:
        names = [f"run {run} {name}" for run in range(len(scores)) for name in names]
    if isinstance(given, Mapping) and len(given) == len(names):
        names = list(map(str, given))
    soft = unpack or _are_drawn_trees(models, float)
    return Answers(scores, ordered, threshold, soft, names)


def _runs(given: Any) -> list[Sequence[Any]]:
    parts = list(given.values()) if isinstance(given, Mapping) else given
    parts = parts if networks.is_list(parts) else [parts]
    return list(parts) if len(parts) and all(map(networks.is_list, parts)) else [parts]


def _are_drawn_trees(models: Sequence[Any], kind: type) -> bool:
    """Whether a parent drew these trees' seeds. A forest's classes are floats, and a bag's not."""
    seeds: list[Any] = [getattr(model, "random_state", None) for model in models]
    if not all(hasattr(m, "tree_") and isinstance(m.random_state, Integral) for m in models):
        return False
    names = class_names(models[0])
    is_numbered = names == list(range(len(names))) and all(type(name) is kind for name in names)
    return len(models) > 1 and is_numbered and bool(np.median(seeds) > 1e6)


def _classes(
    models: Sequence[Any], X: Any, true: pd.Series | None, given: list[Hashable]
) -> tuple[list[Hashable], bool]:
    """The classes, in the order of any nameless outputs, and whether the models number them."""
    labels = [] if true is None else truth.classes_of(true)
    if any(np.ndim(name) for model in models for name in getattr(model, "classes_", ())):
        raise InputError("The model predicts several targets. Audit the scores of one.")
    names = list(dict.fromkeys(name for model in models for name in class_names(model)))
    are_forests = _are_drawn_trees(models, float)
    if given:
        classes = matched(given, labels)
        return classes, are_forests or not set(_respelt(names, classes)) <= set(classes)
    if are_forests and len(labels) == len(names):
        return labels, True
    if not names:
        return labels or list(range(outputs(models[0], X, ()).probabilities.shape[1])), True
    classes = _respelt(names, labels)
    if set(labels) <= set(classes):
        return classes, False
    if not hasattr(models[0], "classes_") and set(labels) <= set(range(len(names))):
        return list(range(len(names))), True  # Hugging Face's data sets hold the numbers
    raise InputError(
        f"The labels are {listed(labels)}, but the models know the classes as {listed(names)}. "
        f"Mend the labels, or list the classes in the models' order in classes=."
    )


def _respelt(names: list[Hashable], classes: Sequence[Hashable]) -> list[Hashable]:
    """A model's names as the classes spell them. Numbers are not taken for positions here."""
    if names and all(isinstance(name, str) for name in names):
        with suppress(InputError):  # the model may know more classes, or fewer
            return [classes[each] for each in np.argsort(match_classes(names, classes))]
    return matched(names, classes)


def _columns(model: Any, classes: Sequence[Hashable], numbered: bool) -> list[int]:
    """The position among the classes of each of a model's outputs."""
    names, positions = class_names(model), list(range(len(classes)))
    if numbered and names and set(names) <= set(positions):
        return list(map(positions.index, names))  # type: ignore[arg-type]
    if names and set(spelt := _respelt(names, classes)) <= set(classes):
        return [classes.index(name) for name in spelt]
    if not names or (numbered and not hasattr(model, "classes_")):
        return positions
    raise InputError(
        f"it knows the classes as {listed(names)}, which are neither {listed(classes)} nor their "
        f"positions from 0."
    )


def _refuse_unreadable(model: Any) -> None:
    if not are_models([model]):
        raise InputError(
            f"{'nothing' if model is None else f'a {type(model).__name__}'} is no model. That is "
            f"a torch module, or anything with predict_proba or predict."
        )
    last = model.steps[-1][1] if hasattr(model, "steps") else model
    is_blind = getattr(getattr(last, "rule_", None), "blind", False)
    keywords = inspect.signature(last.predict).parameters if hasattr(last, "predict") else ()
    if "sensitive_features" in keywords and not is_blind:
        raise InputError(
            f"a {type(last).__name__} decides by group, and an average of such rules keeps none of "
            f"their constraints. Use the classifier alone, and fit a post-processor to the "
            f"ensemble. To measure one rule, give its decisions to fairness_gaps."
        )


def _check(scores: np.ndarray, rows: int, width: int) -> None:
    if scores.shape != (rows, width):
        raise InputError(
            f"its outputs have the shape {scores.shape}, but {rows:,} rows and {width} classes "
            f"need {rows, width}. If no row has some class, an audit takes them all in classes=."
        )
    if faulty := (~np.isfinite(scores)).any(axis=1).sum():
        raise InputError(
            f"its outputs are NaN or infinite in {faulty:,} of {rows:,} rows. Look for such "
            f"values in X, or lower the learning rate."
        )
    if scores.min() < -1e-6 or not np.allclose(scores.sum(axis=1), 1, atol=0.01):
        raise InputError("predict_proba gave rows that are negative, or do not add up to 1.")


def _unpacked(
    models: Sequence[Any],
    answers: list[Outputs],
    X: Any,
    own: list[Hashable],
    numbered: bool,
    columns: list[int],
) -> np.ndarray:
    """The members of each model, by (model, member, row, class), if it is their plain average."""
    runs = []
    for model, whole in zip(models, answers, strict=True):
        classes = class_names(model)
        try:
            members = np.stack([each.probabilities for each in _members(model, X, classes)])
            members = members @ np.eye(len(own))[_columns(model, own, numbered)][:, columns]
            mean = members.mean(axis=0)
            if whole.only_votes:
                is_mean = np.allclose((mean * whole.probabilities).sum(axis=1), mean.max(axis=1))
            else:
                is_mean = np.allclose(mean, whole.probabilities, atol=1e-6)
        except (AttributeError, TypeError, ValueError):  # its parts are no classifiers of X
            is_mean = False
        if not is_mean:
            raise InputError(
                f"unpack=True needs the plain average of some estimators_, such as a forest or a "
                f"bag. This {type(model).__name__} is none, so leave unpack out to audit it whole."
            )
        runs.append(members)
    if len(set(map(len, runs))) > 1:
        raise InputError("Each model is one run, so all need as many members.")
    return np.stack(runs)


def _members(model: Any, X: Any, classes: list[Hashable]) -> list[Outputs]:
    """Each member's outputs, from within any search, pipeline, selector or other wrapper."""
    from sklearn.utils import check_array

    while not hasattr(model, "estimators_"):
        if hasattr(model, "steps"):
            X, model = model[:-1].transform(X) if len(model.steps) > 1 else X, model[-1]
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        else:
            X, model = model.transform(X) if hasattr(model, "support_") else X, model.estimator_
    if getattr(model, "voting", "") == "hard":
        return [Outputs(np.eye(len(classes))[member.predict(X)]) for member in model.estimators_]
    if not hasattr(model, "voting"):  # whose members alone see the columns' names
        X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    chosen = getattr(model, "estimators_features_", None)
    return [
        outputs(
            member,
            X if chosen is None else X[:, chosen[i]],
            classes,
            numbered=True,
            decisions=False,
        )
        for i, member in enumerate(model.estimators_)
    ]
