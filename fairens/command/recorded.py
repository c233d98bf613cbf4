"""What a saved rule records about its input, so that a new file is read as the audited one was."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from fairens.api.estimators import PostProcessor
from fairens.core.names import column_order, name_key
from fairens.errors import InputError, note
from fairens.intake import reader
from fairens.intake.columns import plain
from fairens.intake.files import Table
from fairens.intake.layouts import Roles, Slot, of_table
from fairens.intake.options import LONG, Reading
from fairens.intake.values import select

# The options that a rule keeps. Those of the layout do not hold for other members than its own.
_LAYOUT = ("logits", "abstain", "member_column", "run_column", "class_column")
_SETTING = ("key", "threshold", "combine", "weight", "cluster", "missing", "proxy", "as_is")


def save(
    rule: PostProcessor, path: Path, names: list[str], reading: Reading, slots: list[Slot]
) -> None:
    """Save a rule with all that `fairens apply` needs to read a file like the audited one."""
    first_run = [slot for slot in slots if slot.run == slots[0].run]
    cuts = {name_key(name): points for name, points in reading.cut_points().items() if points}
    flags = _only(reading, *_LAYOUT, *_SETTING)
    record: dict[str, Any] = {
        "groups": names,
        "cuts": {name: cuts[name_key(name)] for name in names if name_key(name) in cuts},
    }
    if reading.label:
        record["label"] = reading.label
    if reading.is_long:
        record["members"], flags = reading.members, replace(flags, classes=reading.classes)
    else:
        record["members"] = [slot.column for slot in first_run]
        record["member_classes"] = [slot.of_class or "" for slot in first_run]
    rule.save(path, reading=record | {"flags": flags.flags()})


def merge(rule: PostProcessor, flags: Reading) -> Reading:
    """What the rule recorded about its input, overridden by the flags that were given."""
    recorded = rule.reading_
    stored = Reading.from_flags(recorded.get("flags", ""))
    fitted = rule.rule_.columns  # those of the DataFrames, if it was fitted in Python
    names, groups = recorded.get("groups") or fitted["groups"], list(flags.groups)
    parts = [part.strip() for group in groups for part in re.split("[+&]", group)]
    groups = parts if len(parts) == len(names) else groups
    renamed = {}  # so that a recorded cut follows its column to a new name
    if len(groups) == len(names):
        groups = [groups[i] for i in column_order(groups, names)]
        renamed = dict(zip(names, groups, strict=True))

    base = replace(
        _only(stored, *_SETTING) if flags.members else stored,
        members=recorded.get("members", ()),
        proxy=stored.proxy or recorded.get("proxy") or fitted["proxy"],
    )
    reading = replace(replace(base, **flags.given()), groups=groups or names)
    cuts = [
        f"{renamed.get(name, name)}={','.join(map(repr, points))}"
        for name, points in recorded.get("cuts", {}).items()
        if any(name_key(renamed.get(name, name)) in name_key(group) for group in reading.groups)
    ]
    lacking = {
        "--members": not reading.members,
        "--group": not (reading.groups or rule.blind),
        "--proxy": rule.needs_proxy and not reading.proxy,
    }
    if wanted := [flag for flag, lacks in lacking.items() if lacks]:
        raise InputError(
            f"This rule does not record which columns it reads. Give {' and '.join(wanted)}."
        )
    if stored.logits and not reading.logits:
        note("The rule's own members gave logits. If these do too, give --logits.")
    if reading.threshold is None and (rule.threshold != 0.5 or rule.rule_.any_scale):
        reading = replace(reading, threshold=rule.threshold)
    return replace(
        reading, cuts=flags.cuts or cuts, proxy=reading.proxy if rule.needs_proxy else ()
    )


def new_rows(
    rule: PostProcessor, file: Table, chunks: Iterable[pd.DataFrame], roles: Roles, reading: Reading
) -> Iterator[tuple[pd.DataFrame, reader.NewRows]]:
    """Each chunk's cells and its people as the rule takes them, less those who lack a value."""
    is_own = list(reading.members) == list(rule.reading_.get("members", [])) and not reading.is_long
    slots, rows, is_empty = _slots(rule) if is_own else [], None, True
    for chunk in chunks:
        is_keyless = reading.is_long and not reading.key and rule.rule_.version <= 3
        ids = _unnamed_key(file, chunk, roles, reading) if is_keyless else None
        wide, person = of_table(chunk, roles, reading, file.decimal, by_order=True, ids=ids)
        rows = reader.new_rows(wide, person, reading, rule.rule_, slots, like=rows)
        if rows.used.any():
            is_empty = False
            yield chunk[rows.used], rows
    if is_empty:
        raise InputError(f"Every row of {file.path} lacks a value.")


def _unnamed_key(
    file: Table, table: pd.DataFrame, roles: Roles, reading: Reading
) -> pd.Series | None:
    """The unused column by which the first three releases matched a long table's rows, if any.

    It has each person once for each member, and always with the same group and label.
    """
    table = pd.DataFrame({name: plain(select(table, name)) for name in roles.names})
    traits = [table[name] for role in ("label", "groups") for name in roles.taken.get(role, [])]
    cases = [table[name] for role in LONG if (name := getattr(reading, role))]
    used, once = set(map(name_key, roles.names)), pd.Index(file.columns).drop_duplicates(keep=False)
    if not traits or not (unused := [name for name in once if name_key(name) not in used]):
        return None
    others, n_cases = file.whole(unused), table.groupby(cases).ngroups
    kinds = table.groupby(traits, dropna=False).ngroup()

    def rank(name: str) -> tuple[bool, int]:
        """An index comes last, since it may have been numbered afresh."""
        is_index = re.fullmatch(r"(unnamed.*|index|__index_level.*)?", name_key(name))
        return bool(is_index), -others[name].astype(str).nunique()

    for name in sorted(others, key=rank):
        ids = pd.Series(pd.factorize(others[name].astype(str))[0], table.index)
        is_shared = 2 < ids.nunique() <= 1.5 * len(table) / n_cases
        is_once_each = is_shared and table.groupby([ids, *cases]).ngroups == len(table)
        if is_once_each and kinds.groupby(ids).nunique().max() == 1:
            note(f"The members' rows were matched by {name!r}. If that is wrong, give --key.")
            return ids
    return None


def _slots(rule: PostProcessor) -> list[Slot]:
    """The members' columns with their classes, if the rule recorded those."""
    members, of_class = (rule.reading_.get(entry, []) for entry in ("members", "member_classes"))
    if len(members) != len(of_class):
        return []
    matched, seen = [], Counter[str]()
    for column, name in zip(members, of_class, strict=True):
        seen[name] += 1
        matched.append(Slot(column, "", str(seen[name]), name or None))
    return matched


def _only(reading: Reading, *options: str) -> Reading:
    return Reading(**{option: getattr(reading, option) for option in options})
