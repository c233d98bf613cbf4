"""The arguments of `fairens.audit`, laid out for the door that files go through."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.names import GROUP_SEPARATOR, name_key
from fairens.core.predictions import Predictions
from fairens.errors import InputError, listed, note
from fairens.intake import checks, layouts, models, truth, values
from fairens.intake.layouts import Columns, Roles, Slot, Wide
from fairens.intake.options import Reading
from fairens.intake.reader import Contents, decode

_ROLES = {"y_true": "label", "sample_weight": "weight", "clusters": "cluster"}


def gather(
    scores: Any,
    y_true: Any = None,
    sensitive_features: Any = None,
    *,
    pos_label: Any = None,
    members: str | Sequence[Hashable] | None = None,
    X: Any = None,
    classes: Sequence[Hashable] | None = None,
    intersect: bool = False,
    sample_weight: Any = None,
    clusters: Any = None,
    favourable: Any = None,
    unpack: bool = False,
    **options: Any,
) -> Contents:
    """Check and arrange the arguments of `fairens.audit`, which describes them."""
    if sensitive_features is None:
        raise InputError("An audit needs sensitive_features beside the scores.")
    reading = Reading(
        members=[members or "*"] if isinstance(members, str | None) else list(map(_name, members)),
        positive="" if pos_label is None else pos_label,
        favourable="" if favourable is None else favourable,
        classes=() if classes is None else pd.Index(classes).tolist(),
        **options,
    )
    names = list(map(str, scores)) if isinstance(scores, Mapping) else []
    parts = list(scores.values()) if names else scores
    parts = list(parts) if isinstance(parts, list | tuple) else [parts]
    are_models = unpack or models.are_models(parts)
    table = None if are_models else _table(scores, parts, names)

    given = {"y_true": y_true, "sample_weight": sample_weight, "clusters": clusters}
    beside = {f"scores[{i}]": part for i, part in enumerate(parts) if hasattr(part, "iloc")}
    made_of = dict[str, list[str]]()
    if table is not None:
        beside = beside or {"scores": range(len(table))}
        given = {k: values.select(table, v) if isinstance(v, str) else v for k, v in given.items()}
        sensitive_features, made_of = _named_groups(table, sensitive_features)
    index = values.check_aligned(**given, sensitive_features=sensitive_features, X=X, **beside)
    others = {
        _ROLES[name]: values.column(column, name.replace("y_true", "target")).set_axis(index)
        for name, column in given.items()
        if column is not None
    }
    groups = {n: c.set_axis(index) for n, c in truth.attributes(sensitive_features).items()}
    made_of = made_of or {name: [name] for name in groups}
    if intersect and len(groups) > 1:
        made_of[GROUP_SEPARATOR.join(groups)] = list(groups)

    def unused() -> pd.DataFrame:
        """The table's other columns, and its index, in which pandas.concat names what it stacks."""
        levels = pd.DataFrame(
            {f"index {i}": index.get_level_values(i) for i in range(index.nlevels)}
        )
        rest = [] if table is None else [table.drop(columns=picked).reset_index(drop=True)]
        return pd.concat([levels, *rest], axis=1).drop(columns=[*groups], errors="ignore")

    columns, slots, picked = Columns(), list[Slot](), list[str]()
    if table is not None:
        columns, slots = _members(table.set_axis(index), others, groups, reading)
        picked = list(columns)
        columns, slots = layouts.spread(columns, slots, others.get("label"))
    elif not are_models:
        columns, slots = layouts.of_array(parts if names else scores, names, index)
    taken = {role: [str(column.name)] for role, column in others.items()}
    roles = Roles(taken | {"groups": list(groups), "members": picked}, made_of, slots)
    wide = Wide(index, columns, slots, groups, others)
    ask = partial(models.ask, scores if names else parts, X, unpack, reading)
    return decode(wide, roles, reading, unused, ask=ask if are_models else None)


def with_setting(
    predictions: Predictions, *, missing: Any, drop_missing: bool, as_is: bool, **fields: Any
) -> Predictions:
    """Predictions that were made earlier, with these ``fields`` and without missing groups."""
    for argument, field in {"sample_weight": "weights", "clusters": "clusters"}.items():
        if argument in fields:
            fields[field] = values.column(fields.pop(argument), argument).to_numpy()
    predictions = replace(predictions, **fields) if fields else predictions
    if not as_is:
        checks.check_decisions(predictions)
    if not ((reading := Reading(missing=missing)).missing or drop_missing):
        return predictions
    attributes = {
        str(name): truth.categories(column, reading.codes(name))
        for name, column in predictions.attributes.items()
    }
    lacking = {name: groups.isna() for name, groups in attributes.items()}
    whole = truth.complete(lacking, predictions.attributes.index, drop_missing, attributes)
    if not whole.any():
        raise InputError("Every row has a missing group, so none is left to audit.")
    if reading.missing and whole.all():
        note(f"No group is called {listed(reading.missing)}, so no row was left out as missing.")
    return predictions if whole.all() else predictions.take(whole)


def _table(scores: Any, parts: list[Any], names: list[str]) -> pd.DataFrame | None:
    """Scores that have names, as one table whose names are text. None for an array."""
    if names and all(np.ndim(part) == 1 for part in parts):
        index = values.check_aligned(scores=scores)
        scores = pd.DataFrame(
            {c.name: c.infer_objects().set_axis(index) for c in values.columns(scores)}
        )
    elif (names or isinstance(scores, list | tuple)) and parts and all(map(_has_names, parts)):
        keys = names or [f"member {m}" for m in range(len(parts))]
        frames = dict(zip(keys, map(values.in_pandas, parts), strict=True))
        values.check_aligned(scores=frames)
        scores = pd.concat(frames, axis=1)
    scores = values.in_pandas(scores)
    if isinstance(scores, pd.Series) and scores.dtype.kind not in "biuf":  # perhaps of vectors
        scores = scores.to_frame(scores.name or "scores")
    if not isinstance(scores, pd.DataFrame):
        return None
    return scores.set_axis(list(map(_name, scores.columns)), axis=1)


def _has_names(part: Any) -> bool:
    columns = getattr(part, "columns", None)
    return columns is not None and not pd.RangeIndex(len(columns)).equals(columns)


def _name(label: Hashable) -> str:
    """A column's name as text. Levels, such as the member and the class, are joined."""
    if isinstance(label, tuple):
        return "_".join(str(level) for level in label if level != "")
    return label if isinstance(label, str) else f"column {label}"


def _named_groups(table: pd.DataFrame, features: Any) -> tuple[Any, dict[str, list[str]]]:
    """If the attributes are given by name: their columns, and which of those make each one."""
    features = [features] if isinstance(features, str) else features
    if not (isinstance(features, list | tuple) and 0 < len(features) < max(len(table), 2)):
        return features, {}
    made_of = layouts.group_columns(Reading(groups=list(map(_name, features))), table.columns)
    return {n: values.select(table, n) for parts in made_of.values() for n in parts}, made_of


def _members(
    table: pd.DataFrame, others: Columns, groups: Columns, reading: Reading
) -> tuple[Columns, list[Slot]]:
    """The members' columns. One may have the name of labels that are given apart from it."""
    named = {str(column.name): column for column in others.values()}
    same = [n for n, c in named.items() if n not in table or values.select(table, n).equals(c)]
    used = set(map(name_key, [*same, *groups]))
    slots = layouts.match(reading.members, [name for name in table if name_key(name) not in used])
    picked = layouts.in_given_order(slots, [*reading.members, *table])
    return {name: values.select(table, name) for name in picked}, slots
