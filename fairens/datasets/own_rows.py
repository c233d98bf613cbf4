"""What a user's table says of the rows of a study: the target, the groups, and the split."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fairens.datasets.labels import check_values, random_split
from fairens.errors import InputError, listed
from fairens.inputs import positive_class, tidy
from fairens.intake.columns import categories, texts

_SPLITS = ["train", "test", "validation", "fairness"]


def named(column: pd.Series, table: Path) -> pd.Categorical:
    """A column in which every row has a value, as categories of text."""
    values = categories(column)
    check_values(column, values.codes >= 0, "a value", table)
    return values.rename_categories(str)


def splits(
    given: pd.Series | None, units: pd.Series, held_out: Sequence[str], table: Path
) -> pd.Categorical:
    """The split that a column gives, or else a random one that keeps each unit's rows together."""
    if given is None:
        return pd.Categorical(random_split(units, held_out).tolist())
    names = texts(given).str.strip().str.lower().tolist()
    check_values(given, np.isin(names, _SPLITS), f"one of {listed(_SPLITS)}", table)
    return pd.Categorical(names)


def checked(labels: pd.DataFrame, target: str, pos_label: object, table: Path) -> pd.DataFrame:
    """See that there is something to learn and to compare, and put the positive class second."""
    if empty := [s for s in ("train", "validation", "test") if s not in set(labels["split"])]:
        raise InputError(f"{table} leaves no row for {listed(empty)}, and each split needs some.")
    for name, column in labels.items():
        if column.nunique() < 2:
            raise InputError(
                f"{table}: {name!r} needs two values, but is always {column.iloc[0]!r}."
            )
    classes = list(labels[target].cat.categories)
    if len(classes) == 2:
        positive = positive_class(classes, None if pos_label is None else tidy(pos_label))
        ordered = labels[target].cat.reorder_categories([classes[1 - positive], classes[positive]])
        return labels.assign(**{target: ordered})
    if pos_label is not None:
        raise InputError(
            f"The target has the classes {listed(classes)}, and only one of two can be positive. "
            "Leave out the positive label, or make a target of two classes."
        )
    return labels
