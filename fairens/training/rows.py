"""Checking the rows that ``fairens.train`` is given."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.predictions import TUNING_SPLITS, Predictions
from fairens.errors import InputError, listed, note
from fairens.intake import truth, values

_TURNS = ["train", "test", "train", "validation", "train"]


def describe(
    X: Any, y: Any, sensitive_features: Any, split: Any, pos_label: Hashable | None
) -> Predictions:
    """All that is known of every row, as the ``Predictions`` of no members."""
    if not isinstance(X, list | tuple) and len(getattr(X, "shape", ())) == 0:
        raise InputError(
            "X must be a tensor, an array, a DataFrame, a list, a mapping of tensors or a torch "
            f"Dataset, not a {type(X).__name__}."
        )
    if y is None or sensitive_features is None:
        raise InputError("y and sensitive_features each need a value for every row.")
    index = values.check_aligned(X=X, y=y, sensitive_features=sensitive_features, split=split)
    labels = truth.labels(y, "y")
    columns = values.columns(sensitive_features)
    named = [
        column.rename(f"group {number}" if len(columns) > 1 else "group")
        if column.name is None
        else column.rename(str(column.name))
        for number, column in enumerate(columns, start=1)
    ]
    attributes = pd.concat([column.set_axis(index) for column in named], axis=1)
    known = truth.read(index, labels, _classes(labels, y, pos_label), attributes, to_audit=True)
    classes = pd.Categorical.from_codes(known.labels, known.classes)
    given = values.column(_default_split(classes) if split is None else split, "split")
    parts = truth.categories(given, merge=False).rename_categories(str)
    truth.refuse_gaps({"split": parts.isna()}, index)
    _check_split(parts, classes)
    name = values.columns(y)[0].name
    known = replace(known, target="target" if name is None else str(name))
    return Predictions.of(known, np.empty((0, 0, len(index), len(known.classes))), parts)


def _classes(labels: pd.Series, y: Any, pos_label: Hashable | None) -> list[Hashable]:
    """The classes. Training needs no positive one, so where none is obvious it takes the second."""
    classes = labels.cat.categories.tolist()
    if pos_label is None and len(classes) == 2 and truth.obvious(classes) is None:
        pos_label = classes[1]
        is_chosen = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype) and (
            y.dtype.ordered or str(classes[0]).casefold() > str(classes[1]).casefold()
        )
        if not is_chosen:
            note(f"Taking {pos_label!r} as the positive class. pos_label= chooses it.")
    return truth.ordered(classes, pos_label)


def _default_split(labels: pd.Categorical) -> np.ndarray:
    """Deal each class's rows out in turn. NumPy promises that RandomState will never change."""
    shuffled = pd.Series(labels.codes).sample(frac=1, random_state=np.random.RandomState(0))
    turn = shuffled.groupby(shuffled).cumcount().sort_index()
    return np.take(_TURNS, turn % len(_TURNS))


def _check_split(split: pd.Categorical, labels: pd.Categorical) -> None:
    names = split.categories.tolist()
    if "train" not in names or set(names) <= {"train", *TUNING_SPLITS}:
        raise InputError(
            f"split needs some rows called 'train' and some in a test set, such as 'test', but "
            f"has only {listed(names)}."
        )
    for name in set(names) - {"train", *TUNING_SPLITS}:
        if name.strip().casefold().startswith(("train", "val")):
            note(f"The rows of {name!r} are a test set: only 'train' and 'validation' are not.")
    if absent := labels.categories.difference(labels[split == "train"].unique()).tolist():
        raise InputError(f"No training row has the class {listed(absent)}.")
