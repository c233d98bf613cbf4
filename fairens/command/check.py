"""`fairens check`: a saved rule against one file of new rows, or a series of them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairens.api.check import check
from fairens.api.estimators import PostProcessor, rule_input
from fairens.command import recorded
from fairens.core.names import find, name_key
from fairens.errors import InputError, note
from fairens.files import write_csv
from fairens.intake import reader
from fairens.intake.layouts import Roles
from fairens.intake.options import Reading
from fairens.postprocess import explanation
from fairens.postprocess.monitor import Check

TABLE, CHART = "check.csv", "check.png"


def check_files(
    rule: PostProcessor, paths: Sequence[Path], flags: Reading, decisions: str
) -> Check:
    """Each file is a batch. Outcomes come late, so only some files need the column of labels.

    That column is the one that the rule was fitted to, unless the flags name another.
    """
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A file is given twice, and its rows would count twice.")
    label, reading = flags.label or rule.reading_.get("label", ""), recorded.merge(rule, flags)
    labelled = [
        path
        for path in paths
        if label and name_key(label) in map(name_key, reader.open_for(path, reading).columns)
    ]
    parts = []
    for path in paths:
        try:  # a label that was asked for, and is in no file, is refused
            own = replace(flags, label=label if path in labelled else "") if labelled else flags
            parts.append(read_batch(rule, path, own, decisions))
        except InputError as error:
            raise InputError(f"In {path}: {error}") if len(paths) > 1 else error from None
    sizes = [len(part.ensemble) for part in parts]

    def joined(field: str) -> Any:
        columns = [getattr(part, field) for part in parts]
        if all(column is None for column in columns):
            return None
        pieces = (
            pd.DataFrame(index=range(n)) if column is None else pd.DataFrame(column)
            for column, n in zip(columns, sizes, strict=True)
        )
        return pd.concat(pieces, ignore_index=True).squeeze(axis=1)

    names = [path.name for path in paths]
    return check(
        rule,
        rule_input(rule, np.concatenate([part.ensemble for part in parts]), rule.rule_.classes),
        joined("labels"),
        sensitive_features=joined("groups"),
        sample_weight=joined("weights"),
        proxy=joined("proxy"),
        clusters=joined("clusters"),
        decisions=joined("decisions"),
        keys=joined("keys") if all(part.keys is not None for part in parts) else None,
        batches=np.repeat(names if len(set(names)) == len(names) else [*map(str, paths)], sizes),
    )


def read_batch(
    rule: PostProcessor, path: Path | str, flags: Reading, decisions: str = ""
) -> reader.NewRows:
    """A whole file. It may lack those of the rule's columns that a check can do without."""
    reading = recorded.merge(rule, flags)
    file = reader.open_for(path, reading)
    present = set(map(name_key, file.columns))
    for role in ("weight", "cluster"):
        name = getattr(reading, role)
        if name and not getattr(flags, role) and name_key(name) not in present:
            note(f"The rule was fitted with the {role} {name!r}, which this file does not have.")
            without: dict[str, Any] = {role: ""}
            reading = replace(reading, **without)
    if rule.blind and not flags.groups and not present.issuperset(map(name_key, reading.groups)):
        reading = replace(reading, groups=(), cuts=())
    if not reading.is_long and name_key(reading.key) not in present:
        reading = replace(reading, key=flags.key)
    made = {"decisions": [find(decisions, file.columns)]} if decisions else {}
    roles = Roles.among([name for name in file.columns if [name] not in made.values()], reading)
    roles = replace(roles, taken=roles.taken | made)
    [(_, rows)] = recorded.new_rows(rule, file, [file.whole(roles.names)], roles, reading)
    return rows


def write(rule: PostProcessor, result: Check, out: Path) -> None:
    """Write the history and its chart. Only those of an earlier check are replaced."""
    from fairens.plots import new_data, style

    table, chart, header = out / TABLE, out / CHART, ",".join(result.history.columns).encode()
    is_ours = table.is_file() and table.read_bytes().startswith(header)
    if not is_ours and (table.exists() or chart.exists()):
        raise InputError(
            f"{out} holds a {TABLE} or {CHART} that no check wrote. Choose another --out."
        )
    write_csv(result.history, table)
    clauses = {
        name: explanation.describe_constraint(rule.rule_, name)
        for name in rule.rule_.goal.constraints
    }
    style.save(new_data.over_time(result.history, clauses), chart)
