"""`fairens apply`: read rows, decide them by a saved rule, and write them with their decisions."""

from collections import Counter
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import pandas as pd

from fairens.api.estimators import PostProcessor, load_rule
from fairens.command import batch
from fairens.core.names import name_key
from fairens.errors import InputError, listed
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
    tally, added = Counter[str](), list[str]()

    def decided(rows: batch.Batch) -> pd.DataFrame:
        about = {"sensitive_features": rows.groups, "proxy": rows.proxy}
        decisions = rule.predict(rows.values, keys=rows.keys, places=places, **about)[rows.person]
        chances = rule.predict_proba(rows.values, **about)[rows.person]
        by_chance = int((chances.max(axis=1) < 1).sum())
        tally.update(
            rows=len(decisions), chance=by_chance, by_order=by_chance * (rows.keys is None)
        )
        added[:] = _new_columns(rule, list(rows.table.columns))
        return rows.table.assign(**dict(zip(added, [decisions, *chances.T], strict=True)))

    write_table(map(decided, batch.to_decide(rule, path, flags, whole=places is not None)), out)
    advice = " Give --key to tie them to each person's id, not to the order of the rows."
    return (
        f"Wrote {tally['rows']:,} rows to {out}, with the new columns {listed(added)}.\n"
        f"{tally['chance']:,} of the decisions were drawn by chance."
        f"{advice if tally['by_order'] else ''}"
        f"{'' if places is None else ' The probabilities are those before the cap on places.'}"
    )


def _new_columns(rule: PostProcessor, present: Sequence[str]) -> list[str]:
    """The names to add, after as many "fair_" as keep them apart from the table's own."""
    names = ["decision", *(f"probability_{name}" for name in rule.classes_.tolist())]
    taken = set(map(name_key, present))
    choices = (["fair_" * n + name for name in names] for n in count())
    return next(choice for choice in choices if taken.isdisjoint(map(name_key, choice)))
