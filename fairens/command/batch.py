"""New rows for a saved rule: what `fairens apply` decides, and `fairens check` examines."""

from collections.abc import Iterator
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
        table: The file's rows that were read, less those that lack a value.
        person: For each row of ``table``, its place in ``values``. In a long table, they repeat.
    """

    values: Any
    groups: pd.Categorical | None
    labels: pd.Categorical | None
    weights: np.ndarray | None
    clusters: np.ndarray | None
    proxy: Any
    keys: Any
    table: pd.DataFrame
    person: np.ndarray


def read(rule: PostProcessor, path: Path | str, flags: Reading) -> Batch:
    """A whole file, with what it has of the groups, weights and clusters that the rule knows."""
    [batch] = _batches(rule, path, recorded.merge(rule, flags), flags, to_decide=False)
    return batch


def to_decide(rule: PostProcessor, path: Path | str, flags: Reading) -> Iterator[Batch]:
    """A bounded number of rows at a time, with every column. Only what decides is interpreted."""
    reading = replace(recorded.merge(rule, flags), weight="", cluster="")
    reading = replace(reading, groups=(), cuts=()) if rule.blind else reading
    return _batches(rule, path, reading, flags, to_decide=True)


def _batches(
    rule: PostProcessor, path: Path | str, reading: Reading, flags: Reading, *, to_decide: bool
) -> Iterator[Batch]:
    file = reader.open_for(path, reading)
    if not to_decide:
        reading = _as_far_as_present(rule, reading, flags, file.columns)
    roles = reader.Roles.among(file.columns, reading)
    names = None if to_decide else [*roles.names, *long.telling(file, roles.names)]
    # The rows of one person may lie anywhere in a long table, so it is read whole.
    chunks = file.chunks() if to_decide and not reading.is_long else [file.read(names)]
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
    true, attributes, gaps, groups = None, {}, {}, None
    if reading.label:
        absent = NOT_AVAILABLE | columns.codes(reading.missing, reading.label)
        absent -= set(map(value_key, scored.classes))
        true = truth.labels(table[reading.label], reading.label, absent, columns.categories)
    if parts := roles.taken.get("groups"):
        attributes[GROUP_SEPARATOR.join(parts)] = reader.attribute(
            table, parts, reading, rule.groups_
        )
    if reading.key:
        gaps[reading.key] = (columns.texts(table[reading.key]).str.strip() == "").to_numpy(bool)
    known, proxy, kept = reader.decode(table, roles, reading, true, scored, attributes, gaps)
    if not kept.any():
        return None
    known = known.take(kept)
    for name, found in known.attributes.items():  # under the rule's own names
        codes = truth.positions(pd.Series(found, known.index, name=name), rule.groups_, "group")
        groups = pd.Categorical.from_codes(codes, rule.groups_)
    first_run, scoring = scored.probabilities[:1, :, kept], scores.scoring_of(reading)
    if rule.takes == "labels" and are_hard(first_run):
        scoring = replace(scoring, kind="votes")
    return Batch(
        rule_input(rule, scoring.ensemble(first_run)[0], scored.classes),
        groups,
        None if true is None else pd.Categorical.from_codes(known.labels, scored.classes),
        known.weights,
        known.clusters,
        None if proxy is None else proxy[kept],
        keys=table[reading.key][kept].array if reading.key else None,
        table=chunk[kept[person]],
        person=(np.cumsum(kept) - 1)[person[kept[person]]],
    )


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
    return reading if reading.is_long else replace(reading, key=flags.key)
