"""The one reader: from a table and a ``Reading`` to ``Predictions``."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from fairens.core.predictions import Predictions
from fairens.errors import InputError, counted, listed, note
from fairens.inputs import MOST_GROUPS, name_key, tidy
from fairens.intake import columns, doubts, long, members, scores, splits, truth
from fairens.intake.formats import open_table
from fairens.intake.members import Slot
from fairens.intake.options import Reading
from fairens.intake.table import MOST_ROWS, Table

MOST_SCORES = 250_000_000  # rows × columns of scores, in a file

# The options that name one column each.
_ONE_COLUMN = (
    *("label", "weight", "cluster", "split", "key"),
    *("member_column", "run_column", "class_column"),
)


@dataclass(frozen=True, eq=False)
class Contents:
    """Predictions, and what else was read with them.

    Attributes:
        slots: What each of the members' columns was taken for.
        group_columns: The columns that make each attribute.
        taken: The columns that were read, by their role.
        proxy: The proxy columns for a blind rule, with the axes (row, column).
        keys: Each row's id.
    """

    predictions: Predictions
    slots: list[Slot]
    group_columns: dict[str, list[str]]
    taken: dict[str, list[str]]
    proxy: np.ndarray | None = None
    keys: np.ndarray | None = None


@dataclass(frozen=True)
class Roles:
    """Which columns of a table a ``Reading`` picks. ``spare`` ones only show if it is long."""

    taken: dict[str, list[str]]
    groups: dict[str, list[str]]
    slots: list[Slot]
    spare: list[str]

    @classmethod
    def among(cls, names: Sequence[str], reading: Reading) -> Self:
        groups = truth.group_columns(reading, names)
        taken = {role: [name] for role in _ONE_COLUMN if (name := getattr(reading, role))}
        taken["groups"] = list(dict.fromkeys(name for parts in groups.values() for name in parts))
        used = {columns.find(name, names) for found in taken.values() for name in found}
        taken["proxy"] = [s.column for p in reading.proxy for s in members.match([p], names)]
        used.update(taken["proxy"])
        slots = members.match(reading.members, [name for name in names if name not in used])
        picked = {slot.column for slot in slots}
        taken["members"] = [name for name in dict.fromkeys(names) if name in picked]
        others = [name for name in names if name not in used and name not in picked]
        spare = [] if reading.is_long else doubts.may_name_models(others, len(slots))
        return cls({role: found for role, found in taken.items() if found}, groups, slots, spare)

    @property
    def names(self) -> list[str]:
        return [name for found in self.taken.values() for name in found]


def is_file(study: str) -> bool:
    """Whether a notebook's ``study`` parameter names a file, not one of our studies."""
    path = Path(study)
    is_folder = path.name != study and path.is_dir()  # a bare name is a study's
    return bool(path.suffix) or path.is_file() or is_folder


def load(path: Path | str, flags: str = "", **options: Any) -> Predictions:
    """Read a file of predictions, given the flags of `fairens audit` or ``Reading``'s fields.

    Examples:
        load("scores.csv", "--label outcome --group sex --members 'model_*'")
        load("scores.csv", label="outcome", groups=["sex"], members="model_*")
    """
    return read(path, replace(Reading.from_flags(flags), **options)).predictions


def read(path: Path | str, reading: Reading) -> Contents:
    """Read a file of predictions."""
    if not (reading.groups and reading.members):
        raise InputError(
            "To read a file of predictions, give --group, --members and, if the true classes are "
            "known, --label, as in: --label outcome --group sex --members 'model_*'"
        )
    file = open_for(path, reading)
    roles = Roles.among(file.columns, reading)
    slots = roles.slots
    table = file.read([*roles.names, *roles.spare], min(MOST_ROWS, MOST_SCORES // len(slots)))
    if reading.is_long:
        table, slots, _ = long.widen(table, slots, reading)
    labels, classes = truth.labels(table, slots, reading)
    slots = members.arrange(slots, table, classes, reading)
    return assemble(table, replace(roles, slots=slots), labels, classes, reading)


def open_for(path: Path | str, reading: Reading) -> Table:
    """Open a file at the header that has the columns which ``reading`` names."""
    named = [name for role in _ONE_COLUMN if (name := getattr(reading, role))]
    parts = [part for group in reading.groups for part in [group, *re.split("[+&]", group)]]
    expected = [*named, *parts, *reading.members, *reading.proxy]
    return open_table(path, expected, sheet=reading.sheet, encoding=reading.encoding)


def assemble(
    table: pd.DataFrame,
    roles: Roles,
    labels: pd.Categorical | None,
    classes: list[Hashable],
    reading: Reading,
) -> Contents:
    """Make predictions of a wide table, once its classes and its members' columns are known."""
    slots = roles.slots
    scored, seen = {slot.of_class or "" for slot in slots}, set(map(name_key, classes))
    if scored > seen:  # some class has scores, but is nobody's true class
        classes = classes + [int(c) if c.isdecimal() else c for c in sorted(scored - seen)]
    votes = members.are_votes(slots, table, classes, reading)
    codes, stray = np.zeros(len(table), dtype=np.intp), ""
    if labels is not None:
        column = table[reading.label]
        codes = columns.class_codes(labels, classes, column)
        stray = truth.stray(column, labels, labels.categories.tolist(), reading)
        if stray and votes and not reading.classes:
            truth.check_voted(column, labels, members.votes_cast(slots, table), reading)
    try:
        probabilities = scores.probabilities(slots, table, classes, reading, votes=votes)
    except InputError as error:  # whose cause may be a class too many
        raise InputError(f"{stray}{error}") from None
    attributes = {name: truth.attribute(table, of, reading) for name, of in roles.groups.items()}
    split = splits.from_column(table, reading)
    numeric = numeric_columns(table, roles, reading)

    gaps = {reading.label: codes < 0, reading.split: split.isna()}
    gaps |= {name: groups.isna() for name, groups in attributes.items()}
    complete = ~missing(gaps, numeric, probabilities, slots, table, reading)
    keep = complete & np.asarray(split != splits.UNUSED)
    if not keep.any():
        raise InputError("Every row lacks a value, so there is nothing to audit.")
    kept = slice(None) if keep.all() else keep
    weights, clusters, proxy = arranged(numeric, roles, reading, kept)
    names = [members.name_of(own) for own in members.by_member(slots)]
    predictions = Predictions(
        probabilities[:, :, kept],
        codes[kept],
        tuple(classes),
        pd.DataFrame({name: groups[kept] for name, groups in attributes.items()}),
        split[kept],
        target=tidy(reading.label or (names[0] if len(names) == 1 else "decision")),
        threshold=0.5 if reading.threshold is None else reading.threshold,
        combine=reading.combine or "mean",
        weights=weights,
        clusters=clusters,
        favourable=(
            None if reading.favourable == "" else truth.named_class("favourable", classes, reading)
        ),
        has_labels=labels is not None,
        member_names=tuple(names),
    )
    _check_groups(predictions)
    doubts.of_members(predictions, names, reading)
    people = [codes, *(groups.codes for groups in attributes.values())]
    doubts.of_length(table[roles.spare], people, reading)
    if reading.key and not reading.cluster:
        doubts.of_keys(table[reading.key])
    keys = columns.texts(table[reading.key]).to_numpy(object)[kept] if reading.key else None
    return Contents(predictions, slots, roles.groups, roles.taken, proxy, keys)


def numeric_columns(table: pd.DataFrame, roles: Roles, reading: Reading) -> dict[str, np.ndarray]:
    """The weights, clusters and proxies that there are, by column, with NaN for no value."""
    found = {}
    for name in roles.taken.get("proxy", []):
        found[name] = columns.numbers(table[name], columns.codes(reading.missing, name, (0, 1)))
    if reading.weight:
        found[reading.weight] = truth.weights(table, reading)
    if reading.cluster:
        found[reading.cluster] = truth.clusters(table, reading)
    return found


def arranged(
    numeric: dict[str, np.ndarray], roles: Roles, reading: Reading, kept: Any
) -> tuple[np.ndarray | None, ...]:
    """The weights, the clusters numbered from 0, and the proxy, of the rows that are kept."""
    proxies = [numeric[name][kept] for name in roles.taken.get("proxy", [])]
    return (
        numeric[reading.weight][kept] if reading.weight else None,
        pd.factorize(numeric[reading.cluster][kept])[0] if reading.cluster else None,
        np.column_stack(proxies) if proxies else None,
    )


def missing(
    gaps: dict[str, np.ndarray],
    numeric: dict[str, np.ndarray],
    probabilities: np.ndarray,
    slots: list[Slot],
    table: pd.DataFrame,
    reading: Reading,
) -> np.ndarray:
    """The rows that lack a value. They are counted and located, and refused or else noted."""
    is_merged = any(rows.mean() >= 0.5 and not rows[0] for rows in gaps.values())
    owners = [" or ".join(slot.column for slot in own) for own in members.by_member(slots)]
    lacking = np.isnan(probabilities[..., 0]).reshape(-1, len(table))
    every = [*gaps.items(), *zip(owners, lacking, strict=True)]
    every += [(name, np.isnan(values)) for name, values in numeric.items()]
    faulty = np.logical_or.reduce([rows for _, rows in every])
    if faulty.any():
        places = [f"{n!r} in {columns.rows(table.index, rows)}" for n, rows in every if rows.any()]
        found = "; ".join(places[:6] + ["and others"] * (len(places) > 6)) + "."
        if is_merged and not reading.in_python:
            found += " If cells were merged in a sheet, unmerge them and fill each value down."
        count = counted(faulty.sum(), "row")
        if not reading.drop_missing:
            raise InputError(
                f"Values are {'NaN or ' * reading.in_python}missing in {count}: {found} Fill them "
                f"in, or give {reading.say('drop_missing')}."
            )
        note(f"Left out {count}, for missing values: {found}")
    return faulty


def _check_groups(predictions: Predictions) -> None:
    for name, column in predictions.attributes.items():
        if not 2 <= column.nunique() <= MOST_GROUPS:
            raise InputError(
                f"{name!r} needs at least two groups and at most {MOST_GROUPS}, but has "
                f"{listed(predictions.groups(name)[1])}."
            )
