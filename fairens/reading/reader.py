"""A user's own predictions: from a file and a ``Reading`` to ``Predictions``."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairens.errors import InputError, listed
from fairens.inputs import MOST_GROUPS
from fairens.predictions import Predictions
from fairens.reading import columns, long, members, splits, truth
from fairens.reading.columns import name_key, note
from fairens.reading.formats import MOST_ROWS, Table, open_table
from fairens.reading.members import Slot
from fairens.reading.options import Reading

MOST_SCORES = 250_000_000  # rows × columns of scores


@dataclass(frozen=True, eq=False)
class Contents:
    """A file's predictions, and the columns that they came from."""

    predictions: Predictions
    slots: list[Slot]
    group_columns: dict[str, list[str]]
    taken: dict[str, list[str]] = field(default_factory=dict)
    proxy: np.ndarray | None = None
    keys: np.ndarray | None = None


def is_file(study: str) -> bool:
    """Whether a notebook's ``study`` parameter names a file, not one of our studies."""
    return bool(Path(study).suffix) or Path(study).is_file()


def load(path: Path | str, flags: str = "", **options: Any) -> Predictions:
    """Read a file of predictions, given the flags of `fairens audit` or ``Reading``'s fields.

    Examples:
        load("scores.csv", "--label outcome --group sex --members 'model_*'")
        load("scores.csv", label="outcome", groups=["sex"], members="model_*")
    """
    return read(path, replace(Reading.from_flags(flags), **options)).predictions


def read(path: Path | str, reading: Reading) -> Contents:
    """Read a file of predictions. Also say what each of the members' columns was taken for."""
    if not (reading.label and reading.groups and reading.members):
        raise InputError(
            "To read a file of predictions, give --label, --group and --members, as in: "
            "--label outcome --group sex --members 'model_*'"
        )
    file, roles, slots = open_for(path, reading)
    most = min(MOST_ROWS, MOST_SCORES // len(slots))
    table = file.read([*roles, *(slot.column for slot in slots)], most)
    if reading.is_long:
        table, slots, _ = long.widen(table, slots, reading)
    labels, classes = truth.labels(table[reading.label], slots, reading)
    slots = members.arrange(slots, table, classes, reading)
    scored, seen = {slot.of_class or "" for slot in slots}, set(map(name_key, classes))
    if scored > seen:  # some class has scores, but is nobody's true class
        classes += [int(name) if name.isdecimal() else name for name in sorted(scored - seen)]
    votes = not reading.logits and members.are_votes(slots, table, classes)
    probabilities = members.probabilities(slots, table, classes, logits=reading.logits, votes=votes)

    groups = truth.group_columns(reading, file)
    attributes = {name: truth.attribute(table, parts, reading) for name, parts in groups.items()}
    split = splits.from_column(table, reading)
    needed = {reading.label: labels, **attributes, reading.split: split}
    gaps = {name: values.isna() for name, values in needed.items()}
    complete = ~missing(gaps, probabilities, slots, table, drop=reading.drop_missing)

    others = set(map(name_key, file.columns)) - set(map(name_key, roles))
    if probabilities.shape[1] == 1 and others & {"model", "member", "seed"}:
        note("This was read as one model. If the table is long, give --member-column and --key.")
    elif reading.key and (again := table[reading.key].duplicated().to_numpy()).any():
        note(
            f"{reading.key!r} repeats in {columns.rows(table.index, again)}. The intervals take "
            f"rows to be independent, so they may be too narrow."
        )

    predictions = Predictions(
        probabilities,
        pd.Index(classes, dtype=object).get_indexer(labels.categories.astype(object))[labels.codes],
        tuple(classes),
        pd.DataFrame(attributes),
        split,
        target=reading.label,
        threshold=0.5 if reading.threshold is None else reading.threshold,
        combine=reading.combine or "mean",
    )
    keep = complete & np.asarray(split != splits.UNUSED)
    if not keep.any():
        raise InputError(f"Every row of {path} lacks a value.")
    predictions = predictions if keep.all() else predictions.take(keep)
    _check(predictions)
    return Contents(predictions, slots, groups, {"members": [slot.column for slot in slots]})


def open_for(path: Path | str, reading: Reading) -> tuple[Table, list[str], list[Slot]]:
    """Open a file, and find the columns with a role (label, group and so on) and the members'."""
    named = [reading.label, reading.split, reading.key]
    named += [reading.member_column, reading.run_column, reading.class_column]
    roles = [name for name in named if name]
    parts = [part for group in reading.groups for part in [group, *re.split("[+&]", group)]]
    expected = [*roles, *parts, *reading.members]
    file = open_table(path, expected, sheet=reading.sheet, encoding=reading.encoding)
    roles += [part for parts in truth.group_columns(reading, file).values() for part in parts]
    taken = {columns.find(name, file.columns) for name in roles}
    return file, roles, members.match(reading.members, [c for c in file.columns if c not in taken])


def missing(
    gaps: dict[str, np.ndarray],
    probabilities: np.ndarray,
    slots: list[Slot],
    table: pd.DataFrame,
    *,
    drop: bool,
) -> np.ndarray:
    """The rows that lack a value. They are counted and located, and refused unless ``drop``."""
    lacking = np.isnan(probabilities[..., 0]).reshape(-1, len(table))
    owners: dict[tuple[str, str], list[str]] = {}
    for slot in slots:
        owners.setdefault((slot.run, slot.member), []).append(slot.column)
    gaps = gaps | dict(zip(map(" or ".join, owners.values()), lacking, strict=True))
    faulty = np.logical_or.reduce(list(gaps.values()))
    if faulty.any():
        places = [
            f"{name!r} in {columns.rows(table.index, rows)}"
            for name, rows in gaps.items()
            if rows.any()
        ]
        found = "; ".join(places[:6] + ["and others"] * (len(places) > 6))
        count = f"{faulty.sum():,} row{'s' * int(faulty.sum() > 1)}"
        if not drop:
            advice = " Fill them in, or give --drop-missing."
            raise InputError(f"Values are missing in {count}: {found}.{advice}")
        note(f"Left out {count}, for missing values: {found}.")
    return faulty


def _check(predictions: Predictions) -> None:
    for name in predictions.attributes:
        groups = predictions.groups(name)[1]
        if not 2 <= len(groups) <= MOST_GROUPS:
            raise InputError(
                f"{name!r} needs at least two groups and at most {MOST_GROUPS}, but has "
                f"{listed(groups)}."
            )
    if len(predictions.classes) == 2 and 0 < predictions.labels.mean() < 1:
        score, positive = predictions.probabilities[0, 0, :, 1], predictions.labels == 1
        if score[positive].mean() < score[~positive].mean() - 0.01:
            note(
                f"The scores are lower for {predictions.classes[1]!r} than for "
                f"{predictions.classes[0]!r}. Check that they are for the positive class."
            )
