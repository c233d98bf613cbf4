"""Checking the rows that ``fairens.train`` is given."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fairens import inputs
from fairens.core.predictions import TUNING_SPLITS, Predictions
from fairens.errors import InputError, listed, note

_TURNS = ["train", "test", "train", "validation", "train"]


def describe(
    X: Any, y: Any, sensitive_features: Any, split: Any, pos_label: Hashable | None
) -> Predictions:
    """All that is known of every row, as the ``Predictions`` of no members."""
    if not isinstance(X, list | tuple) and len(getattr(X, "shape", ())) == 0:
        raise InputError(
            f"X must be a tensor, an array, a DataFrame or a list, not a {type(X).__name__}."
        )
    if y is None or sensitive_features is None:
        raise InputError("y and sensitive_features each need a value for every row.")
    if isinstance(sensitive_features, Mapping):
        sensitive_features = pd.DataFrame(sensitive_features)
    sized = range(X.shape[0]) if hasattr(X, "tocsr") else X
    inputs.check_aligned(X=sized, y=y, sensitive_features=sensitive_features, split=split)
    labels = _labels(y, pos_label)
    parts = _categories(_default_split(labels) if split is None else split, "split")
    parts = parts.rename_categories(str)
    _check_split(parts, labels)
    return Predictions(
        probabilities=np.empty((0, 0, len(labels), len(labels.categories))),
        labels=labels.codes.astype(np.intp),
        classes=tuple(labels.categories.tolist()),
        attributes=_attributes(sensitive_features),
        split=parts,
        target=_name(inputs.split_columns(y)[0], "target"),
    )


def _name(column: Any, otherwise: str) -> str:
    name = getattr(column, "name", None)
    return otherwise if name is None else str(name)


def _categories(values: Any, name: str) -> pd.Categorical:
    """One column's values, sorted unless they are categories with an order of their own."""
    codes, levels = inputs.encode(values, name)
    column = pd.Categorical.from_codes(codes, pd.Index(levels))
    if isinstance(given := getattr(values, "dtype", None), pd.CategoricalDtype):
        return column.reorder_categories(given.categories[given.categories.isin(levels)])
    return column


def _labels(y: Any, pos_label: Hashable | None) -> pd.Categorical:
    """The classes, with the positive one of two second."""
    labels = _categories(y, "y")
    classes = labels.categories.tolist()
    if len(classes) < 2 or any(isinstance(c, float) and not c.is_integer() for c in classes):
        raise InputError(f"y needs two or more classes, such as 0 and 1, not {listed(classes, 3)}.")
    if len(classes) > 2:
        if pos_label is not None:
            raise InputError(f"pos_label is for two classes, but y has {listed(classes)}.")
        return labels
    try:
        positive = inputs.positive_class(classes, pos_label)
    except InputError:
        if pos_label is not None:
            raise
        positive = 1
        is_chosen = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype) and (
            y.dtype.ordered or str(classes[0]).casefold() > str(classes[1]).casefold()
        )
        if not is_chosen:
            note(f"Taking {classes[1]!r} as the positive class. pos_label= chooses it.")
    return labels.reorder_categories([classes[1 - positive], classes[positive]])


def _attributes(sensitive_features: Any) -> pd.DataFrame:
    columns = inputs.split_columns(sensitive_features)
    attributes = {}
    for number, column in enumerate(columns, start=1):
        name = _name(column, "group" if len(columns) == 1 else f"group {number}")
        if name in attributes:
            raise InputError(f"Two attributes are called {name!r}. Rename or remove one.")
        attributes[name] = _categories(column, f"The attribute {name!r}")
        groups = attributes[name].categories
        is_measured = groups.dtype.kind in "iuf" and column.dtype != "category"
        most = inputs.MOST_CODES if is_measured else inputs.MOST_GROUPS
        if not 2 <= len(groups) <= most:
            raise InputError(
                f"The attribute {name!r} needs 2 to {most} groups, but has {len(groups):,}. Cut a "
                f"number such as age into bands with pandas.cut, or make codes categorical."
            )
    return pd.DataFrame(attributes)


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
