"""New rows for a saved rule: what `fairens apply` decides, and `fairens check` examines."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairens.api.estimators import PostProcessor, rule_input
from fairens.command import recorded
from fairens.core.predictions import Predictions
from fairens.errors import InputError, listed, note
from fairens.inputs import GROUP_SEPARATOR, match_groups, name_key, value_key
from fairens.intake import columns, long, members, reader, scores, truth
from fairens.intake.options import Reading
from fairens.intake.table import select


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
    names = None if to_decide else roles.names
    # The rows of one person may lie anywhere in a long table, so it is read whole.
    chunks = file.chunks() if to_decide and not reading.is_long else [file.read(names)]
    arranged: list[members.Slot] = []
    classes, votes, is_empty = rule.rule_.classes, False, True
    for chunk in chunks:
        table, slots, person = select(chunk, roles.names), roles.slots, np.arange(len(chunk))
        if reading.is_long:
            table, slots, person = long.widen(table, slots, reading)
        if not arranged:  # settled once for a file
            saved = [] if flags.members or reading.is_long else recorded.slots(rule, list(table))
            arranged = saved or members.arrange(slots, table, classes, reading)
            votes = rule.takes == "labels" and members.are_votes(arranged, table, classes, reading)
        if batch := _batch(
            rule, table, replace(roles, slots=arranged), votes, reading, chunk, person
        ):
            is_empty = False
            yield batch
    if is_empty:
        raise InputError(f"Every row of {path} lacks a value.")


def _batch(
    rule: PostProcessor,
    table: pd.DataFrame,
    roles: reader.Roles,
    votes: bool,
    reading: Reading,
    chunk: pd.DataFrame,
    person: np.ndarray,
) -> Batch | None:
    classes, gaps = rule.rule_.classes, {}
    probabilities = scores.probabilities(roles.slots, table, classes, reading, votes=votes)
    numeric = reader.numeric_columns(table, roles, reading)
    if parts := roles.taken.get("groups"):
        groups = truth.attribute(table, parts, reading, known=True)
        gaps[GROUP_SEPARATOR.join(parts)] = groups.isna()
    if reading.label:
        absent = columns.NOT_AVAILABLE | columns.codes(reading.missing, reading.label)
        found = columns.categories(table[reading.label], absent - set(map(value_key, classes)))
        labels = columns.class_codes(found, classes, table[reading.label])
        gaps[reading.label] = labels < 0
    if reading.key:
        gaps[reading.key] = (columns.texts(table[reading.key]).str.strip() == "").to_numpy(bool)
    kept = ~reader.missing(gaps, numeric, probabilities, roles.slots, table, reading)
    if not kept.any():
        return None
    weights, clusters, proxy = reader.arranged(numeric, roles, reading, kept)
    if proxy is not None:  # named, so that the rule can put its columns in order
        proxy = pd.DataFrame(proxy, columns=roles.taken["proxy"])
    return Batch(
        rule_input(rule, _ensemble(probabilities[:1, :, kept], rule, reading), classes),
        _known_groups(groups[kept], table.index[kept], rule) if parts else None,
        pd.Categorical.from_codes(labels[kept], classes) if reading.label else None,
        weights,
        clusters,
        proxy,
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


def _ensemble(probabilities: np.ndarray, rule: PostProcessor, reading: Reading) -> np.ndarray:
    """The members, combined as they were in the audit."""
    n = probabilities.shape[2]
    rows = Predictions(
        probabilities,
        np.zeros(n, dtype=np.intp),
        tuple(rule.rule_.classes),
        pd.DataFrame(index=range(n)),
        pd.Categorical.from_codes(np.zeros(n, np.int8), ["test"]),
        threshold=0.5 if reading.threshold is None else reading.threshold,
        combine=reading.combine or "mean",
        has_labels=False,
    )
    # A few scores that happen to be 0 and 1 are not thereby votes.
    is_combined = rows.has_scores or rows.combine == "vote"
    return rows.ensemble()[0] if is_combined else probabilities[0].mean(axis=0)


def _known_groups(groups: pd.Categorical, index: pd.Index, rule: PostProcessor) -> pd.Categorical:
    """The rule's own name for each row's group, however the file spells it."""
    if len(set(map(value_key, rule.groups_))) < len(rule.groups_):
        raise InputError(
            f"Some of the rule's groups differ only in case or spacing, which a table does not "
            f"keep apart: {listed(rule.groups_)}. Rename them and fit the rule again."
        )
    groups = groups.remove_unused_categories()
    names = match_groups(groups.categories.tolist(), rule.groups_)
    for code, name in enumerate(names):
        if name not in rule.groups_:
            raise InputError(
                f"The rule has no group {name!r}, found in "
                f"{columns.rows(index, groups.codes == code)}. It has {listed(rule.groups_)}."
            )
    codes = np.array([rule.groups_.index(name) for name in names])
    return pd.Categorical.from_codes(codes[groups.codes], rule.groups_)
