"""`fairens apply`: add a rule's decisions to a table, a bounded number of rows at a time."""

from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from fairens.errors import InputError, listed
from fairens.inputs import GROUP_SEPARATOR
from fairens.postprocess.estimators import PostProcessor, load_rule, rule_input
from fairens.reading import columns, long, members, reader, recorded, truth
from fairens.reading.columns import name_key, value_key
from fairens.reading.options import Reading
from fairens.reading.writing import write_table


def apply(rule_file: Path, path: Path, out: Path, flags: Reading, seed: int | None) -> str:
    """Write the table with each row's decision and its probabilities. Describe what was done."""
    for given in (rule_file, path):
        if out.exists() and given.exists() and out.samefile(given):
            raise InputError(f"--out would overwrite {given}. Choose another name.")
    rule = load_rule(rule_file)
    if seed is not None:
        rule.set_params(random_state=seed)
    reading = recorded.merge(rule, flags)
    file, roles, slots = reader.open_for(path, reading)
    groups = [name for names in truth.group_columns(reading, file).values() for name in names]
    needed = list(dict.fromkeys([*roles, *(slot.column for slot in slots)]))
    positions = [file.columns.index(columns.find(name, file.columns)) for name in needed]
    added = _new_columns(rule, file.columns)
    classes, tally = rule.rule_.classes, Counter[str]()

    def decided() -> Iterator[pd.DataFrame]:
        layout = None
        # The rows of one person may lie anywhere in a long table, so it is read whole.
        for chunk in [file.read()] if reading.is_long else file.chunks():
            table, found = chunk.iloc[:, positions].set_axis(needed, axis=1), slots
            person = np.arange(len(chunk))
            if reading.is_long:
                table, found, person = long.widen(table, slots, reading)
            layout = layout or recorded.layout(
                rule, found, table, reading, as_saved=not flags.members
            )
            scores = members.probabilities(
                layout[0], table, classes, logits=reading.logits, votes=layout[1]
            )
            group = truth.attribute(table, groups, reading)
            gaps = {GROUP_SEPARATOR.join(groups): group.isna()}
            if reading.key:
                keys = columns.texts(table[reading.key]).str.strip()
                gaps[reading.key] = (keys == "").to_numpy(bool)
            kept = ~reader.missing(gaps, scores, layout[0], table, drop=reading.drop_missing)
            if not kept.any():
                continue

            ensemble = rule_input(rule, scores[0].mean(axis=0)[kept], classes)
            known = _known_groups(group[kept], table.index[kept], rule)
            ids = table[reading.key][kept].array if reading.key else None
            decision = rule.predict(ensemble, sensitive_features=known, keys=ids)
            chances = rule.predict_proba(ensemble, sensitive_features=known)
            new = pd.DataFrame(dict(zip(added, [decision, *chances.T], strict=True)))
            rows = kept[person]
            new = new.iloc[(np.cumsum(kept) - 1)[person[rows]]].set_axis(chunk.index[rows])
            tally.update(rows=len(new), chance=int((new[added[1:]].max(axis=1) < 1).sum()))
            yield pd.concat([chunk[rows], new], axis=1)
        if not tally:
            raise InputError(f"Every row of {path} lacks a value.")

    write_table(decided(), out)
    advice = " Give --key to tie them to each person's id, not to the order of the rows."
    advice = advice if tally["chance"] and not reading.key else ""
    return (
        f"Wrote {tally['rows']:,} rows to {out}, with the new columns {listed(added)}.\n"
        f"{tally['chance']:,} of the decisions were drawn by chance.{advice}"
    )


def _known_groups(groups: pd.Categorical, index: pd.Index, rule: PostProcessor) -> pd.Categorical:
    """The rule's own name for each row's group, however the file spells it."""

    def key(name: object) -> tuple[str, ...]:
        return tuple(map(value_key, str(name).split(GROUP_SEPARATOR)))

    known = {key(name): i for i, name in enumerate(rule.groups_)}
    if len(known) < len(rule.groups_):
        raise InputError(
            f"Some of the rule's groups differ only in case or spacing, which a table does not "
            f"keep apart: {listed(rule.groups_)}. Rename them and fit the rule again."
        )
    codes = np.array([known.get(key(name), -1) for name in groups.categories])[groups.codes]
    if (codes < 0).any():
        name = groups.categories.tolist()[groups.codes[codes.argmin()]]
        where = columns.rows(index, np.asarray(groups == name))
        raise InputError(
            f"The rule has no group {name!r}, found in {where}. It has {listed(rule.groups_)}."
        )
    return pd.Categorical.from_codes(codes, rule.groups_)


def _new_columns(rule: PostProcessor, present: list[str]) -> list[str]:
    """The names to add, after as many "fair_" as keep them apart from the table's own."""
    names = ["decision", *(f"probability_{name}" for name in rule.classes_.tolist())]
    taken = set(map(name_key, present))
    choices = (["fair_" * n + name for name in names] for n in count())
    return next(choice for choice in choices if taken.isdisjoint(map(name_key, choice)))
