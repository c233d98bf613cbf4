"""New rows for a saved rule: what `fairens apply` decides, and `fairens check` examines."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairens.api.estimators import PostProcessor, rule_input
from fairens.command import recorded
from fairens.core.names import find, name_key
from fairens.errors import InputError, note
from fairens.intake import reader
from fairens.intake.files import Table
from fairens.intake.layouts import Roles
from fairens.intake.options import Reading


@dataclass(frozen=True, eq=False)
class Batch:
    """Some people, as a rule takes them. What was not read is None.

    Attributes:
        values: The ensemble's scores or labels.
        labels: The true classes, which may have gaps. So may a blind rule's ``groups``.
        clusters: The ids themselves, which hold from one file to the next.
        table: The file's rows that were read, less those that lack a value.
        person: For each row of ``table``, its place in ``values``. In a long table, they repeat.
    """

    values: Any
    groups: pd.Categorical | None
    labels: pd.Categorical | None
    weights: np.ndarray | None
    clusters: Any
    proxy: Any
    keys: Any
    decisions: pd.Categorical | None
    table: pd.DataFrame
    person: np.ndarray


def read(rule: PostProcessor, path: Path | str, flags: Reading, decisions: str = "") -> Batch:
    """A whole file, with what it has of the groups, weights and clusters that the rule knows."""
    reading = recorded.merge(rule, flags)
    file = reader.open_for(path, reading)
    reading = _as_far_as_present(rule, reading, flags, file.columns)
    made = {"decisions": [find(decisions, file.columns)]} if decisions else {}
    roles = Roles.among([n for n in file.columns if [n] not in made.values()], reading)
    roles = replace(roles, taken=roles.taken | made)
    [batch] = _batches(rule, file, [file.whole(roles.names)], roles, reading, flags)
    return batch


def to_decide(
    rule: PostProcessor, path: Path | str, flags: Reading, *, whole: bool = False
) -> Iterator[Batch]:
    """A bounded number of rows at a time, with every column. Only what decides is interpreted."""
    reading = replace(recorded.merge(rule, flags), weight="", cluster="")
    reading = replace(reading, groups=(), cuts=()) if rule.blind else reading
    file = reader.open_for(path, reading)
    roles = Roles.among(file.columns, reading)
    # The rows of one person may lie anywhere in a long table, so it is read whole.
    chunks = [file.whole()] if whole or reading.is_long else file.chunks()
    yield from _batches(rule, file, chunks, roles, reading, flags)


def _batches(
    rule: PostProcessor,
    file: Table,
    chunks: Iterable[pd.DataFrame],
    roles: Roles,
    reading: Reading,
    flags: Reading,
) -> Iterator[Batch]:
    slots = [] if flags.members or reading.is_long else recorded.slots(rule)
    rows, is_empty = None, True
    for chunk in chunks:
        table = file.typed(chunk, roles.names, text=roles.naming(reading))
        rows = reader.new_rows(table, roles, reading, rule.rule_, slots, like=rows)
        if rows.used.any():
            is_empty = False
            yield Batch(
                rule_input(rule, rows.ensemble, rule.rule_.classes),
                *(rows.groups, rows.labels, rows.weights, rows.clusters, rows.proxy, rows.keys),
                rows.decisions,
                chunk[rows.used],
                rows.person,
            )
    if is_empty:
        raise InputError(f"Every row of {file.path} lacks a value.")


def _as_far_as_present(
    rule: PostProcessor, reading: Reading, flags: Reading, names: list[str]
) -> Reading:
    """Do without those recorded columns that a check does not need, and the file does not have."""
    present = set(map(name_key, names))
    for option in ("weight", "cluster"):
        name = getattr(reading, option)
        if name and not getattr(flags, option) and name_key(name) not in present:
            note(f"The rule was fitted with the {option} {name!r}, which this file does not have.")
            without: dict[str, Any] = {option: ""}
            reading = replace(reading, **without)
    if rule.blind and not flags.groups and not present.issuperset(map(name_key, reading.groups)):
        reading = replace(reading, groups=(), cuts=())
    needs_key = reading.is_long or name_key(reading.key) in present
    return reading if needs_key else replace(reading, key=flags.key)
