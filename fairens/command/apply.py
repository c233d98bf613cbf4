"""`fairens apply`: read rows, decide them by a saved rule, and write them with their decisions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, starmap
from pathlib import Path

import pandas as pd

from fairens.api.estimators import PostProcessor, load_rule, rule_input
from fairens.command import recorded
from fairens.core.names import name_key
from fairens.errors import InputError, listed
from fairens.intake import reader
from fairens.intake.layouts import Roles
from fairens.intake.options import Reading
from fairens.intake.writing import write_table


def apply(
    rule_file: Path,
    path: Path,
    out: Path,
    flags: Reading,
    seed: int | None,
    places: int | None = None,
) -> str:
    """Write the table with each row's decision and its probabilities. Describe what was done."""
    for given in (rule_file, path):
        if out.exists() and given.exists() and out.samefile(given):
            raise InputError(f"--out would overwrite {given}. Choose another name.")
    if path.is_dir() and out.resolve().is_relative_to(path.resolve()):
        raise InputError(f"--out would become a part of the table in {path}. Choose another place.")
    rule = load_rule(rule_file)
    if seed is not None:
        rule.set_params(random_state=seed)
    reading = replace(recorded.merge(rule, flags), weight="", cluster="")
    reading = replace(reading, groups=(), cuts=()) if rule.blind else reading
    file = reader.open_for(path, reading)
    roles = Roles.among(file.columns, reading)
    # Places are shared over all rows, and one person's rows may lie anywhere in a long table.
    chunks = [file.whole()] if places is not None or reading.is_long else file.chunks()
    tally, added = Counter[str](), _new_columns(rule, file.columns)

    def decided(cells: pd.DataFrame, rows: reader.NewRows) -> pd.DataFrame:
        values = rule_input(rule, rows.ensemble, rule.rule_.classes)
        about = {"sensitive_features": rows.groups, "proxy": rows.proxy}
        decisions = rule.predict(values, keys=rows.keys, places=places, **about)[rows.person]
        chances = rule.predict_proba(values, **about)[rows.person]
        by_chance = int((chances.max(axis=1) < 1).sum())
        tally.update(rows=len(decisions), chance=by_chance, keyless=by_chance * (rows.keys is None))
        return cells.assign(**dict(zip(added, [decisions, *chances.T], strict=True)))

    write_table(starmap(decided, recorded.new_rows(rule, file, chunks, roles, reading)), out)
    advice = " Give --key to tie each draw to a person's id, so that it can be repeated."
    return (
        f"Wrote {tally['rows']:,} rows to {out}, with the new columns {listed(added)}.\n"
        f"{tally['chance']:,} of the decisions were randomized."
        f"{advice if tally['keyless'] else ''}"
        f"{'' if places is None else ' The probabilities are those before the cap on places.'}"
    )


def _new_columns(rule: PostProcessor, present: Sequence[str]) -> list[str]:
    """The names to add, after as many "fair_" as keep them apart from the table's own."""
    names = ["decision", *(f"probability_{name}" for name in rule.classes_.tolist())]
    taken = set(map(name_key, present))
    choices = (["fair_" * n + name for name in names] for n in count())
    return next(choice for choice in choices if taken.isdisjoint(map(name_key, choice)))
