"""``fairens.train``: a user's own function as a cached, parallel, resumable ensemble."""

import inspect
import os
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.predictions import TUNING_SPLITS, Predictions
from fairens.errors import InputError, listed, note
from fairens.intake import checks, models, networks, truth, values
from fairens.intake.classes import obvious
from fairens.training import MOST_MEMBERS, Seed, kept, member
from fairens.training.members import Order, get

_TURNS = ["train", "test", "train", "validation", "train"]


def train(
    fit: Callable[..., Any],
    X: Any,
    y: Any,
    *,
    sensitive_features: Any,
    split: Any = None,
    runs: int | Sequence[int] = 1,
    members: int | Sequence[int] = 10,
    scheduler: str = "",
    seed: int = 0,
    pos_label: Hashable | None = None,
    name: str = "",
    keep: str | os.PathLike | None = None,
    as_is: bool = False,
) -> Predictions:
    """Call ``fit`` once for each member, and return the members' predictions of the other rows.

    Members are cached. They are trained again if the data, ``fit``, or any function, class, value,
    file or package that it uses has changed, or if that cannot be told.

    Args:
        fit: ``fit(X, y)`` gets the training rows: ``X`` in the form given, and ``y`` as class
            positions, in a tensor if it was one and otherwise in an array. It also gets
            ``sensitive_features`` and ``seed`` if it has those keywords. It returns a torch
            module, or anything with ``predict_proba`` or ``predict``, which is read as `audit`
            reads it. If it returns a list of those, such as snapshots, it is called once for each
            run, and they are its members.
        X: A tensor, an array, a DataFrame, a sparse matrix, a list, a mapping of tensors or a
            torch ``Dataset``, with an entry for each row.
        y: Each row's class. A named Series gives the target its name.
        sensitive_features: Each row's group, or a table with a column for each attribute.
        split: Each row's part: "train", "validation", "fairness", or the name of a test set. By
            default 60% of each class are drawn to train, 20% to validate and 20% to test.
        runs: How many ensembles to train, or a list of particular ones, numbered from 0.
        members: Likewise, the members of each. torch, NumPy and ``random`` are seeded with
            ``10_000 * run + member``.
        scheduler: The address of a Dask scheduler. By default it is the environment variable
            ``FAIRENS_SCHEDULER``, and without that this machine trains.
        seed: Another seed gives other members: its runs are numbered from ``1000 * seed``.
        pos_label: The positive one of two classes, unless it is obvious, or ``y`` is categorical
            in an order that you chose. Then it is the second.
        name: What to call this work in the lines of progress.
        keep: A folder that gets every fitted member, for ``fairens.load_members``. The cache holds
            only predictions, so a member that this folder lacks is trained again.
        as_is: Whether to accept labels and members that look misread.

    Returns:
        The `Predictions` of every row that was not trained on, ready for `audit`.

    Examples:
        >>> import fairens
        >>> from sklearn.datasets import make_classification
        >>> from sklearn.ensemble import RandomForestClassifier
        >>> X, y = make_classification(500, random_state=0)
        >>> def fit(X, y):
        ...     return RandomForestClassifier(5).fit(X, y)
        >>> fairens.train(fit, X, y, sensitive_features=X[:, 0] > 0, members=2)
        Predictions of 'target': 1 run × 2 members × 200 rows × 2 classes
    """
    seeds, keywords = _seeds(runs, members, seed), _keywords(fit)
    rows = describe(X, y, sensitive_features, split, pos_label, as_is)
    learnt, classes = np.asarray(rows.split == "train"), list(rows.classes)
    true = pd.Series(pd.Categorical.from_codes(rows.labels, pd.Index(classes)))
    # If a Dataset numbers the classes, y does so alike, and fit may learn from either.
    numbering = networks.dataset_order(X, true) or classes
    labels = np.array([numbering.index(each) for each in classes], np.int64)[rows.labels[learnt]]
    torch = sys.modules.get("torch")  # importing it would take seconds
    job = member.Job(
        fit=fit,
        X=_take(X, learnt),
        y=torch.from_numpy(labels) if torch and torch.is_tensor(y) else labels,
        sensitive_features=(
            values.take(sensitive_features, learnt) if "sensitive_features" in keywords else None
        ),
        wants_seed="seed" in keywords,
        default_dtype=str(torch.get_default_dtype()).removeprefix("torch.") if torch else "float32",
        unseen=_take(X, ~learnt),
        classes=numbering,
    )
    name = name or f"{getattr(fit, '__name__', 'fit')} for {rows.target}"
    folder = None if keep is None else kept.prepare(keep)
    scheduler = scheduler or os.environ.get("FAIRENS_SCHEDULER", "")
    order = Order(job, seeds, scheduler, name, folder)
    records, columns = get(order), [numbering.index(each) for each in classes]

    answers = [member.outputs(records[each]).reordered(columns) for each in order.seeds]
    scores, threshold = models.together(answers)
    scores = np.ascontiguousarray(scores).reshape(len(seeds), -1, *scores.shape[1:])
    predictions = replace(rows.take(~learnt), probabilities=scores, threshold=threshold)
    if not as_is:  # only the mistakes tell numbered classes from measurements
        decided = pd.Series(classes).take(scores.mean(axis=(0, 1)).argmax(axis=1))
        checks.check_labels(
            true[~learnt].rename(rows.target), classes, decided.set_axis(true.index[~learnt])
        )
    _review(predictions, numbering, name, as_is)
    return predictions


def describe(
    X: Any,
    y: Any,
    sensitive_features: Any,
    split: Any = None,
    pos_label: Hashable | None = None,
    as_is: bool = False,
) -> Predictions:
    """All that is known of every row, as the ``Predictions`` of no members."""
    if not (
        np.ndim(getattr(X, "shape", 0))
        or isinstance(X, list | tuple | Mapping)
        or networks.is_dataset(X)
    ):
        raise InputError(
            "X must be a tensor, an array, a DataFrame, a list, a mapping of tensors or a torch "
            f"Dataset, not a {type(X).__name__}."
        )
    if y is None or sensitive_features is None:
        raise InputError("y and sensitive_features each need a value for every row.")
    index = values.check_aligned(X=X, y=y, sensitive_features=sensitive_features, split=split)
    true = truth.labels(y, "y")
    if not as_is:
        checks.check_labels(true)
    classes = true.cat.categories.tolist()
    if pos_label is None and len(classes) == 2 and obvious(classes) is None and _is_in_order(y):
        pos_label = classes[1]
    known = truth.read(
        index, true, truth.ordered(classes, pos_label), sensitive_features, to_audit=True
    )
    known = replace(known, target=str(values.column(y, "target").name))
    parts = _split(split, pd.Categorical.from_codes(known.labels, known.classes), index)
    return Predictions.of(known, np.empty((0, 0, len(index), len(classes))), parts)


def _is_in_order(y: Any) -> bool:
    """Whether somebody chose the order of y's categories, and not merely the alphabet."""
    kind = getattr(y, "dtype", None)
    if not isinstance(kind, pd.CategoricalDtype):
        return False
    return (
        bool(kind.ordered) or not kind.categories.astype(str).str.casefold().is_monotonic_increasing
    )


def _split(split: Any, labels: pd.Categorical, index: pd.Index) -> pd.Categorical:
    """Each row's part. By default, each class's rows are shuffled and dealt out in turn."""
    if split is None:  # NumPy guarantees that RandomState will never change
        shuffled = pd.Series(labels.codes).sample(frac=1, random_state=np.random.RandomState(0))
        split = np.take(_TURNS, shuffled.groupby(shuffled).cumcount().sort_index() % len(_TURNS))
    parts = truth.categories(values.column(split, "split"), merge=False).rename_categories(str)
    truth.refuse_gaps({"split": parts.isna()}, index)
    test_sets = parts.categories.difference(["train", *TUNING_SPLITS])
    if "train" not in parts.categories or test_sets.empty:
        raise InputError(
            f"split needs some rows called 'train' and some in a test set, such as 'test', but "
            f"has only {listed(parts.categories)}."
        )
    for name in test_sets[test_sets.str.match(r"\s*(train|val)", case=False)]:
        note(f"The rows of {name!r} are a test set: only 'train' and 'validation' are not.")
    if absent := labels.categories.difference(labels[parts == "train"].unique()).tolist():
        raise InputError(f"No training row has the class {listed(absent)}.")
    return parts


def _take(X: Any, chosen: np.ndarray) -> Any:
    if networks.is_dataset(X):
        return sys.modules["torch"].utils.data.Subset(X, np.flatnonzero(chosen).tolist())
    return values.take(X, chosen)


def _review(predictions: Predictions, numbering: list[Hashable], name: str, as_is: bool) -> None:
    """Apply an audit's checks, with the causes that they can have here."""
    try:
        checks.check(predictions, as_is)
    except InputError as error:
        raise checks.refusal(
            f"{str(error).partition('. ')[0]}. Did fit learn from the y that it was given, and "
            f"did training converge? A Hugging Face model's id2label must name the classes as y "
            f"numbers them, which is {listed(numbering)}."
        ) from None
    scores = predictions.probabilities
    if predictions.n_members > 1 and (scores == scores[:, :1]).all():
        note(
            f"Every member gives the same predictions in {name!r}, so averaging changes nothing. "
            "Does fit fix its own seed, or use no randomness? Leave random_state unset. For "
            "snapshots, list a copy.deepcopy of each. A module predicts in eval mode, so for "
            "dropout passes, list objects whose predict_proba turns dropout on."
        )


def _seeds(runs: Any, members: Any, seed: Any) -> list[list[Seed]]:
    if not _is_whole(seed):
        raise InputError(f"seed must be a whole number from 0 up, not {seed!r}.")
    places = _positions("members", members)
    if max(places) >= MOST_MEMBERS:
        raise InputError(f"A run can have at most {MOST_MEMBERS:,} members, numbered from 0.")
    numbers = [1000 * int(seed) + run for run in _positions("runs", runs)]
    return [[Seed(run, place) for place in places] for run in numbers]


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0


def _positions(kind: str, chosen: object) -> list[int]:
    numbers = range(chosen) if isinstance(chosen, Integral) and _is_whole(chosen) else chosen
    if not isinstance(numbers, Sequence) or not numbers or not all(map(_is_whole, numbers)):
        raise InputError(
            f"{kind} must be a count such as 5, or a list such as [0, 3], not {chosen!r}."
        )
    if len(set(numbers)) < len(numbers):
        raise InputError(f"{kind} names the same number twice: {chosen!r}.")
    return [int(number) for number in numbers]


def _keywords(fit: Callable[..., Any]) -> set[str]:
    """Which of the optional arguments ``fit`` asks for."""
    try:
        signature = inspect.signature(fit)
        wanted = {"sensitive_features", "seed"} & signature.parameters.keys()
        signature.bind("X", "y", **dict.fromkeys(wanted))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"fit must be a function that takes X and y, and returns a trained model: {error}. "
            "Give it any other arguments with functools.partial."
        ) from None
    return wanted
