"""What a user's table says of the rows of a study: the target, the groups, and the split."""

from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fairens.core.truth import MOST_GROUPS, check_groups
from fairens.datasets.labels import check_values, random_split
from fairens.errors import InputError, listed
from fairens.intake import truth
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


def checked(labels: pd.DataFrame, target: str, pos_label: Hashable, table: Path) -> pd.DataFrame:
    """See that there is something to learn and to compare, and put the positive class second."""
    if empty := [s for s in ("train", "validation", "test") if s not in set(labels["split"])]:
        raise InputError(f"{table} leaves no row for {listed(empty)}, and each split needs some.")
    for name, column in labels.drop(columns=[target, "split"]).items():
        check_groups(str(name), column.unique().tolist(), MOST_GROUPS)
    classes = truth.ordered(labels[target].cat.categories.tolist(), pos_label)
    return labels.assign(**{target: labels[target].cat.reorder_categories(classes)})
