"""`fairens check`: a saved rule against one file of new rows, or a series of them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairens.api.check import check
from fairens.api.estimators import PostProcessor
from fairens.command import batch
from fairens.core.names import name_key
from fairens.errors import InputError
from fairens.files import write_csv
from fairens.intake import reader
from fairens.intake.options import Reading
from fairens.postprocess import explanation
from fairens.postprocess.monitor import Check

TABLE, CHART = "check.csv", "check.png"


def check_files(
    rule: PostProcessor, paths: Sequence[Path], flags: Reading, decisions: str
) -> Check:
    """Each file is a batch. Outcomes come late, so only some files need the column of labels."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A file is given twice, and its rows would count twice.")
    labelled = list(paths)
    if flags.label and len(paths) > 1:
        headers = {path: map(name_key, reader.open_for(path, flags).columns) for path in paths}
        labelled = [path for path in paths if name_key(flags.label) in headers[path]] or labelled
    parts = []
    for path in paths:
        try:
            own = flags if path in labelled else replace(flags, label="")
            parts.append(batch.read(rule, path, own, decisions))
        except InputError as error:
            raise InputError(f"In {path}: {error}") if len(paths) > 1 else error from None
    sizes = [len(part.values) for part in parts]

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
        joined("values"),
        joined("labels"),
        sensitive_features=joined("groups"),
        sample_weight=joined("weights"),
        proxy=joined("proxy"),
        clusters=joined("clusters"),
        decisions=joined("decisions"),
        keys=joined("keys") if all(part.keys is not None for part in parts) else None,
        batches=np.repeat(names if len(set(names)) == len(names) else [*map(str, paths)], sizes),
    )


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
    promises = {
        wish: explanation.describe_constraint(rule.rule_, wish)
        for wish in rule.rule_.goal.constraints
    }
    style.save(new_data.over_time(result.history, promises), chart)
