"""New rows for a saved rule: what `fairens apply` decides, and `fairens check` examines."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairens.api.estimators import PostProcessor, rule_input
from fairens.command import recorded
from fairens.core.names import GROUP_SEPARATOR, NOT_AVAILABLE, name_key, value_key
from fairens.core.scoring import are_hard
from fairens.errors import InputError, note
from fairens.intake import columns, decoder, long, members, reader, scores, truth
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
    reading = _as_far_as_present(rule, reading, flags, file.columns, bool(decisions))
    made = {"decisions": [columns.find(decisions, file.columns)]} if decisions else {}
    roles = reader.Roles.among([n for n in file.columns if [n] not in made.values()], reading)
    roles = replace(roles, taken=roles.taken | made)
    table = file.read([*roles.names, *long.telling(file, roles.names)])
    [batch] = _batches(rule, path, [table], roles, reading, flags)
    return batch


def to_decide(
    rule: PostProcessor, path: Path | str, flags: Reading, *, whole: bool = False
) -> Iterator[Batch]:
    """A bounded number of rows at a time, with every column. Only what decides is interpreted."""
    reading = replace(recorded.merge(rule, flags), weight="", cluster="")
    reading = replace(reading, groups=(), cuts=()) if rule.blind else reading
    file = reader.open_for(path, reading)
    roles = reader.Roles.among(file.columns, reading)
    # The rows of one person may lie anywhere in a long table, so it is read whole.
    chunks = [file.read()] if whole or reading.is_long else file.chunks()
    yield from _batches(rule, path, chunks, roles, reading, flags)


def _batches(
    rule: PostProcessor,
    path: Path | str,
    chunks: Iterable[pd.DataFrame],
    roles: reader.Roles,
    reading: Reading,
    flags: Reading,
) -> Iterator[Batch]:
    arranged: list[members.Slot] = []
    classes, votes, is_empty = rule.rule_.classes, False, True
    for chunk in chunks:
        table, slots, person = long.wide(chunk, roles.taken, roles.slots, reading)
        if not arranged:  # settled once for a file
            saved = [] if flags.members or reading.is_long else recorded.slots(rule, list(table))
            arranged = saved or members.arrange(slots, table, classes, reading)
            lone = [table[slot.column] for slot in arranged if not slot.of_class]
            votes = (
                rule.takes == "labels" and bool(lone) and scores.are_votes(lone, classes, reading)
            )
        scored = decoder.of_table(table, arranged, None, classes, reading, votes)
        if batch := _batch(rule, table, roles, scored, reading, chunk, person):
            is_empty = False
            yield batch
    if is_empty:
        raise InputError(f"Every row of {path} lacks a value.")


def _batch(
    rule: PostProcessor,
    table: pd.DataFrame,
    roles: reader.Roles,
    scored: decoder.Scored,
    reading: Reading,
    chunk: pd.DataFrame,
    person: np.ndarray,
) -> Batch | None:
    def classes_in(name: str) -> pd.Categorical:
        absent = NOT_AVAILABLE | columns.codes(reading.missing, name)
        absent -= set(map(value_key, scored.classes))
        named = truth.labels(table[name], name, absent, columns.categories)
        return pd.Categorical.from_codes(truth.positions(named, scored.classes), scored.classes)

    labels = classes_in(reading.label) if reading.label else None
    gaps, groups, decisions = dict[str, np.ndarray](), None, None
    if parts := roles.taken.get("groups"):
        name = GROUP_SEPARATOR.join(parts)
        attribute = pd.Series(reader.attribute(table, parts, reading, rule.groups_), table.index)
        gaps |= {} if rule.blind else {name: attribute.isna().to_numpy()}
    for column in roles.taken.get("decisions", []):
        decisions = classes_in(column)
        gaps[column] = decisions.isna()
    if reading.key:
        gaps[reading.key] = (columns.texts(table[reading.key]).str.strip() == "").to_numpy(bool)
    known, proxy, complete = reader.decode(table, roles, reading, None, scored, {}, gaps)
    if not complete.any():
        return None
    if parts:  # under the rule's own names
        codes = truth.positions(attribute.rename(name)[complete], rule.groups_, "group")
        groups = pd.Categorical.from_codes(codes, rule.groups_)
    first_run, scoring = scored.probabilities[:1, :, complete], scores.scoring_of(reading)
    if rule.takes == "labels" and are_hard(first_run):
        scoring = replace(scoring, kind="votes")
    return Batch(
        rule_input(rule, scoring.ensemble(first_run)[0], scored.classes),
        groups,
        None if labels is None else labels[complete],
        known.take(complete).weights,
        columns.texts(table[reading.cluster]).str.strip()[complete].array
        if reading.cluster
        else None,
        None if proxy is None else proxy[complete],
        keys=table[reading.key][complete].array if reading.key else None,
        decisions=None if decisions is None else decisions[complete],
        table=chunk[complete[person]],
        person=(np.cumsum(complete) - 1)[person[complete[person]]],
    )


def _as_far_as_present(
    rule: PostProcessor, reading: Reading, flags: Reading, names: list[str], has_decisions: bool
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
    needs_key = reading.is_long or (has_decisions and name_key(reading.key) in present)
    return reading if needs_key else replace(reading, key=flags.key)
