"""What a saved rule records about its input, so that `fairens apply` reads a file as before."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from fairens.errors import InputError
from fairens.postprocess.estimators import PostProcessor
from fairens.reading import columns, members
from fairens.reading.columns import name_key
from fairens.reading.members import Slot
from fairens.reading.options import Reading


def save(
    rule: PostProcessor, path: Path, names: list[str], reading: Reading, slots: list[Slot]
) -> None:
    """Save a rule with all that `fairens apply` needs to read a file like the audited one."""
    first_run = [slot for slot in slots if slot.run == slots[0].run]
    cuts = {name_key(name): points for name, points in reading.cut_points().items() if points}
    long = {
        name: getattr(reading, name) for name in ("member_column", "run_column", "class_column")
    }
    flags = Reading(logits=reading.logits, key=reading.key, **long)
    record: dict[str, Any] = {
        "groups": names,
        "cuts": {name: cuts[name_key(name)] for name in names if name_key(name) in cuts},
    }
    if reading.is_long:
        record |= {
            "members": reading.members,
            "flags": replace(flags, classes=reading.classes).flags(),
        }
    else:
        record["members"] = [slot.column for slot in first_run]
        record["member_classes"] = [slot.of_class or "" for slot in first_run]
        record["flags"] = flags.flags()
    rule.save(path, reading=record)


def merge(rule: PostProcessor, flags: Reading) -> Reading:
    """What the rule recorded about its input, overridden by the flags that were given."""
    recorded = rule.reading_
    stored = Reading.from_flags(recorded.get("flags", ""))
    base = Reading() if flags.members else stored  # other members may be laid out otherwise
    base = replace(base, members=recorded.get("members", ()), groups=recorded.get("groups", ()))
    reading = replace(base, **{name: value for name, value in vars(flags).items() if value})
    for flag, value in {"--members": reading.members, "--group": reading.groups}.items():
        if not value:
            raise InputError(f"This rule does not record which columns it reads. Give {flag}.")

    # A recorded cut follows its column to a new name given with --group.
    names = recorded.get("groups", [])
    renamed = dict(zip(names, flags.groups, strict=True)) if len(names) == len(flags.groups) else {}
    cuts = [
        f"{renamed.get(name, name)}={','.join(map(repr, points))}"
        for name, points in recorded.get("cuts", {}).items()
        if any(name_key(renamed.get(name, name)) in name_key(group) for group in reading.groups)
    ]
    if stored.logits and not reading.logits:
        columns.note("The rule's own members gave logits. If these do too, give --logits.")
    return replace(reading, cuts=flags.cuts or cuts, key=flags.key or stored.key)


def layout(
    rule: PostProcessor, slots: list[Slot], table: pd.DataFrame, reading: Reading, *, as_saved: bool
) -> tuple[list[Slot], bool]:
    """Each column's member and class, and whether they are votes. Settled once for a file."""
    classes, of_class = rule.rule_.classes, rule.reading_.get("member_classes", [])
    if as_saved and len(of_class) == len(reading.members) and not reading.is_long:
        seen: Counter[str] = Counter()
        slots = []
        for column, name in zip(reading.members, of_class, strict=True):
            seen[name] += 1
            slots.append(Slot(columns.find(column, list(table)), "", str(seen[name]), name or None))
    else:
        slots = members.arrange(slots, table, classes, reading)
    may_vote = rule.takes == "labels" and not reading.logits
    return slots, may_vote and members.are_votes(slots, table, classes)
