"""The arguments of `fairens.audit`: scores in arrays, in a data frame, or still to be asked for."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.names import GROUP_SEPARATOR, name_key, sort_key
from fairens.core.predictions import Predictions
from fairens.core.truth import intersection
from fairens.errors import InputError, listed, note
from fairens.intake import arrays, columns, decoder, doubts, long, models, truth, values, vectors
from fairens.intake.decoder import Contents
from fairens.intake.members import Slot, match
from fairens.intake.options import Reading
from fairens.intake.reader import group_columns
from fairens.intake.table import select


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
    threshold: float | None = None,
    sample_weight: Any = None,
    clusters: Any = None,
    favourable: Any = None,
    unpack: bool = False,
    **options: Any,
) -> Contents:
    """Check and arrange the arguments of `fairens.audit`, which describes them."""
    if sensitive_features is None:
        raise InputError("An audit needs sensitive_features beside the scores.")
    scores, names = _without_dict(scores)
    parts = list(scores) if isinstance(scores, list | tuple) else [scores]
    beside = {f"scores[{i}]": part for i, part in enumerate(parts) if hasattr(part, "iloc")}
    are_models = models.are_models(parts) or unpack
    given = {"y_true": y_true, "sample_weight": sample_weight, "clusters": clusters}
    scores, made_of = values.in_pandas(scores), dict[str, list[str]]()
    if isinstance(scores, pd.Series) and vectors.first_vectors(scores):
        scores = scores.to_frame(scores.name or "scores")
    if isinstance(scores, pd.DataFrame):
        scores, beside = scores.rename(columns=_name), beside or {"scores": range(len(scores))}
        given = {k: _column(scores, v) if isinstance(v, str) else v for k, v in given.items()}
        sensitive_features, made_of = _named_groups(scores, sensitive_features)
    index = values.check_aligned(**given, sensitive_features=sensitive_features, X=X, **beside)
    singles = {
        name: values.column(column, name.replace("y_true", "target")).set_axis(index)
        for name, column in given.items()
        if column is not None
    }
    people = {n: c.set_axis(index) for n, c in truth.attributes(sensitive_features).items()}
    made_of = made_of or {name: [name] for name in people}
    if intersect and len(people) > 1:
        made_of[GROUP_SEPARATOR.join(people)] = list(people)

    reading = Reading(
        label=str(singles["y_true"].name) if y_true is not None else "",
        members=[members or "*"] if isinstance(members, str | None) else list(map(_name, members)),
        positive="" if pos_label is None else pos_label,
        favourable="" if favourable is None else favourable,
        classes=() if classes is None else pd.Index(classes).tolist(),
        threshold=threshold,
        **options,
    )
    slots, taken = list[Slot](), dict[str, list[str]]()
    if isinstance(scores, pd.DataFrame):
        scores, slots, taken = _members(scores.set_axis(index), singles, people, reading)
    most = max(decoder.MOST_CLASSES, len(index) // 2)
    true = decoder.labels(singles.get("y_true"), slots, reading, truth.categories, most)
    # Unless it is given, the classes' order is that of the sorted labels, as in scikit-learn.
    order = reading.declared() or ([] if true is None else truth.classes_of(true))
    if are_models:
        how = dict(pos_label=pos_label, threshold=threshold, logits=reading.logits, unpack=unpack)
        said = models.ask(parts, X, true, classes=classes, **how)
        reading = replace(reading, threshold=said.threshold, logits=False)
        scored = decoder.Scored(
            said.probabilities, said.classes, names or said.member_names, said.soft
        )
    elif slots:
        slots, found = decoder.layout(scores, slots, true, reading, order)
        scored = decoder.of_table(scores, slots, true, found, reading)
    else:
        scored = arrays.decode(scores, names, index, true, order, reading)

    groups = {name: _groups(column, reading) for name, column in people.items()}
    attributes = {n: intersection({p: groups[p] for p in each}) for n, each in made_of.items()}
    others = singles.get("sample_weight"), singles.get("clusters")
    known = truth.of(index, true, scored.classes, attributes, *others, reading.missing)
    kept = truth.complete(known.lacking() | scored.lacking(), index, reading.drop_missing)
    return Contents(
        decoder.predictions(known, scored, kept, reading), reading, slots, made_of, taken
    )


def with_setting(
    predictions: Predictions, *, missing: Any, drop_missing: bool, **fields: Any
) -> Predictions:
    """Predictions that were made earlier, with these ``fields`` and without missing groups."""
    for argument, field in {"sample_weight": "weights", "clusters": "clusters"}.items():
        if argument in fields:
            fields[field] = values.column(fields.pop(argument), argument).to_numpy()
    predictions = replace(predictions, **fields) if fields else predictions
    if not ((codes := Reading(missing=missing).missing) or drop_missing):
        return predictions
    lacking = {
        str(name): truth.categories(column, columns.codes(codes, name)).isna()
        for name, column in predictions.attributes.items()
    }
    kept = truth.complete(lacking, predictions.attributes.index, drop_missing)
    if not kept.any():
        raise InputError("Every row has a missing group, so none is left to audit.")
    if codes and kept.all():
        note(f"No group is called {listed(codes)}, so no row was left out as missing.")
    return predictions if kept.all() else predictions.take(kept)


def _without_dict(scores: Any) -> tuple[Any, list[str]]:
    """A dict of columns is a table. Any other gives a list of members, and their names."""
    if not isinstance(scores, Mapping):
        return scores, []
    if any(models.are_models(part) or np.ndim(part) != 1 for part in scores.values()):
        return list(scores.values()), list(map(str, scores))
    index = values.check_aligned(scores=scores)
    return pd.DataFrame(
        {c.name: c.infer_objects().set_axis(index) for c in values.columns(scores)}
    ), []


def _name(label: Hashable) -> str:
    return label if isinstance(label, str) else f"column {label}"


def _column(frame: pd.DataFrame, name: str) -> pd.Series:
    return select(frame, [name])[name]


def _named_groups(frame: pd.DataFrame, features: Any) -> tuple[Any, dict[str, list[str]]]:
    """If the attributes are given by name: their columns, and which of those make each one."""
    features = [features] if isinstance(features, str) else features
    if not (isinstance(features, list | tuple) and 0 < len(features) < max(len(frame), 2)):
        return features, {}
    made_of = group_columns(Reading(groups=list(map(_name, features))), list(frame))
    return {name: _column(frame, name) for parts in made_of.values() for name in parts}, made_of


def _members(
    frame: pd.DataFrame,
    singles: Mapping[str, pd.Series],
    people: Mapping[str, pd.Series],
    reading: Reading,
) -> tuple[pd.DataFrame, list[Slot], dict[str, list[str]]]:
    """The members' columns as a wide table, their slots, and all the columns by their role."""
    roles = {"y_true": "label", "sample_weight": "weight", "clusters": "cluster"}
    taken = {roles[argument]: [str(column.name)] for argument, column in singles.items()}
    others = {str(column.name): column for column in singles.values()}
    # A member may have the name of labels that are given apart from it.
    same = [n for n, c in others.items() if n not in frame or _column(frame, n).equals(c)]
    used = set(map(name_key, [*same, *people]))
    slots = match(reading.members, [name for name in frame if name_key(name) not in used])
    picked = {slot.column for slot in slots}
    in_order = dict.fromkeys([*reading.members, *frame])  # which may be that of the classes
    taken |= {"groups": list(people), "members": [name for name in in_order if name in picked]}
    frame = frame.assign(
        **{n: c.array for n, c in (others | dict(people)).items() if n not in frame}
    )
    # pandas.concat names the models that it stacks in the index.
    levels = frame.reset_index(allow_duplicates=True) if frame.index.nlevels > 1 else frame
    long.note_if_stacked(levels, taken, reading)
    return *long.wide(frame, taken, slots, reading)[:2], taken


def _groups(column: pd.Series, reading: Reading) -> pd.Categorical:
    found = truth.groups(column, columns.codes(reading.missing, column.name), to_audit=True)
    doubts.of_groups(column, found)
    return found.reorder_categories(sorted(found.categories, key=sort_key))
