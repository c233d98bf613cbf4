"""The arguments of `fairens.audit` as a table for the reader: arrays, a DataFrame or models."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from fairens import inputs
from fairens.errors import InputError, listed, note
from fairens.inputs import name_key, value_key
from fairens.intake import truth
from fairens.intake.members import Slot, arrange
from fairens.intake.options import Reading
from fairens.intake.reader import Contents, Roles, assemble
from fairens.intake.table import select

_KEYWORDS = {
    "label": "y_true",
    "positive": "pos_label=",
    "logits": "logits=True",
    "drop_missing": "drop_missing=True",
}


@dataclass(frozen=True)
class _Keywords(Reading):
    """A ``Reading`` whose messages name keywords, not flags."""

    in_python: ClassVar[bool] = True
    order: Sequence[Hashable] = ()

    def say(self, option: str) -> str:
        return _KEYWORDS.get(option, f"{option}=")

    def class_names(self) -> list[str]:
        return list(map(str, self.order))


def gather(
    scores: Any,
    y_true: Any = None,
    sensitive_features: Any = None,
    *,
    pos_label: Hashable | None = None,
    members: str | Sequence[Hashable] | None = None,
    X: Any = None,
    classes: Sequence[Hashable] | None = None,
    logits: bool = False,
    intersect: bool = False,
    threshold: float | None = None,
    combine: str = "mean",
    sample_weight: Any = None,
    clusters: Any = None,
    missing: Any = (),
    drop_missing: bool = False,
    favourable: Hashable | None = None,
) -> Contents:
    """Check and arrange the arguments of `fairens.audit`, which describes them."""
    if sensitive_features is None:
        raise InputError("An audit needs sensitive_features beside the scores.")
    names: list[str] = []
    if isinstance(scores, Mapping):
        if all(not _is_model(part) and np.ndim(part) == 1 for part in scores.values()):
            scores = _frame(scores)
        else:
            names, scores = list(map(str, scores)), list(scores.values())
    frame = scores if isinstance(scores, pd.DataFrame) else None
    parts = list(scores) if isinstance(scores, list | tuple) else [scores]
    singles = {"y_true": y_true, "sample_weight": sample_weight, "clusters": clusters}
    beside = {f"scores[{i}]": p for i, p in enumerate(parts) if hasattr(p, "iloc")} | {"X": X}
    table, named, groups = _table(frame, sensitive_features, singles, beside)
    if parts and _is_model(parts[0]):
        scores, classes = _ask_models(parts, X)

    patterns = [members or "*"] if isinstance(members, str | None) else list(map(_name, members))
    reading = _Keywords(
        label=named.get("y_true", ""),
        groups=groups,
        members=patterns,
        positive="" if pos_label is None else str(pos_label),
        logits=logits,
        drop_missing=drop_missing,
        threshold=threshold,
        combine=combine,
        weight=named.get("sample_weight", ""),
        cluster=named.get("clusters", ""),
        missing=missing,
        favourable="" if favourable is None else str(favourable),
        classes="" if classes is None else ",".join(map(str, classes)),
        order=() if classes is None else list(classes),
    )
    if frame is None:
        array = _as_array(scores)
        if not (reading.label or reading.order) and array.ndim > 2 and array.shape[-1] > 1:
            is_last = array.shape[-1] == len(table)
            reading = reading if is_last else replace(reading, order=range(array.shape[-1]))
        reading = _with_order(reading, table)
        cells, slots = _array_columns(array, len(table), names, reading)
        table = pd.concat([table, cells], axis=1)
        roles = replace(
            Roles.among(list(table), replace(reading, members=list(cells))), slots=slots
        )
    else:
        reading = _with_order(reading, table)
        first = [name for name in patterns if name in table]  # a list's order may be the classes'
        roles = Roles.among([*first, *(name for name in table if name not in first)], reading)
    if intersect and len(groups) > 1:
        roles = replace(roles, groups=roles.groups | {inputs.GROUP_SEPARATOR.join(groups): groups})

    table = select(table, [*roles.names, *roles.spare])
    labels, found = truth.labels(table, roles.slots, reading)
    found = _as_given(found, reading.order)
    if len(found) > 2:
        found = list(dict.fromkeys([*(name for name in reading.order if name in found), *found]))
    if frame is not None:
        roles = replace(roles, slots=arrange(roles.slots, table, found, reading))
    contents = assemble(table, roles, labels, found, reading)
    attributes = contents.predictions.attributes
    for name, (column, *others) in roles.groups.items():
        if not others:
            given = _as_given(attributes[name].cat.categories.tolist(), table[column].unique())
            renamed = attributes[name].cat.rename_categories(given)
            attributes[name] = renamed.cat.reorder_categories(sorted(given, key=inputs.sort_key))
    target = contents.predictions.target.removesuffix(" (y_true)")
    return replace(contents, predictions=replace(contents.predictions, target=target))


def _table(
    frame: pd.DataFrame | None, features: Any, singles: dict[str, Any], beside: dict[str, Any]
) -> tuple[pd.DataFrame, dict[str, str], list[str]]:
    """One table of the DataFrame and the other arguments, and the names of their columns in it."""
    table = pd.DataFrame() if frame is None else frame.reset_index(drop=True)
    table.columns = list(map(_name, table.columns))
    named = {k: _name(v) for k, v in singles.items() if frame is not None and isinstance(v, str)}
    given = {k: v for k, v in singles.items() if v is not None and k not in named}
    features = [features] if isinstance(features, str) and frame is not None else features
    if frame is not None and isinstance(features, list | tuple) and len(features) < len(frame):
        groups, features = list(map(_name, features)), None
    elif isinstance(features, Mapping):
        features = _frame(features)
    inputs.check_aligned(**given, sensitive_features=features, **beside)

    added: dict[str, Any] = {}
    if features is not None:
        parts = inputs.split_columns(features)
        defaults = ["group"] if len(parts) == 1 else [f"group_{i}" for i in range(len(parts))]
        groups = list(map(_own_name, parts, defaults))
        added = dict(zip(groups, parts, strict=True))
    if len(set(groups)) < len(groups) and features is not None:
        raise InputError(f"Two of the attributes {listed(groups)} have one name. Rename one.")
    for argument, values in given.items():
        name = _own_name(values, "target" if argument == "y_true" else argument)
        column = inputs.one_column(values, argument)
        is_other = name in table and not table[name].equals(
            pd.Series(column).reset_index(drop=True)
        )
        named[argument] = f"{name} ({argument})" if is_other or name in {*added, *groups} else name
        added[named[argument]] = column
    columns = {
        name: pd.Series(v).reset_index(drop=True).infer_objects() for name, v in added.items()
    }
    table = pd.concat(
        [table.drop(columns=list(added), errors="ignore"), pd.DataFrame(columns)], axis=1
    )
    return table, named, groups


def _frame(columns: Mapping[Hashable, Any]) -> pd.DataFrame:
    inputs.check_aligned(**{str(name): values for name, values in columns.items()})
    return pd.DataFrame(
        {n: inputs.one_column(v, str(n)) for n, v in columns.items()}
    ).infer_objects()


def _name(label: Hashable) -> str:
    return label if isinstance(label, str) else f"column {label}"


def _own_name(values: Any, default: str) -> str:
    return str(getattr(values, "name", None) or default)


def _with_order(reading: _Keywords, table: pd.DataFrame) -> _Keywords:
    """Unless it is given, the classes' order is that of the sorted labels, as in scikit-learn."""
    if len(reading.order) or not reading.label:
        return reading
    column = select(table, [reading.label])[reading.label]
    values = column.value_counts().loc[lambda sizes: sizes > 0].index.tolist()
    if fractions := [v for v in values if isinstance(v, float) and not v.is_integer()]:
        raise InputError(
            f"y_true has {fractions[0]:g} in row {column.tolist().index(fractions[0])}, which "
            f"looks like a score or a total, not a class."
        )
    absent = truth.absent_labels(column, set(), reading)
    commonest = {key: v for v in reversed(values) if (key := value_key(v)) not in absent}
    return replace(reading, order=sorted(commonest.values(), key=inputs.sort_key))


def _as_given(names: Sequence[Hashable], values: Any) -> list[Hashable]:
    """The reader's names as the user's own values, which may be intervals, say, or the text "1"."""
    own = {value_key(v): v.item() if isinstance(v, np.generic) else v for v in values}
    found = [own.get(value_key(name), name) for name in names]
    return [
        n if isinstance(n, str) and isinstance(v, str) else v
        for n, v in zip(names, found, strict=True)
    ]


def _is_model(part: Any) -> bool:
    return hasattr(part, "predict") or hasattr(part, "predict_proba")


def _ask_models(models: Sequence[Any], X: Any) -> tuple[list[np.ndarray], list[Hashable]]:
    if X is None:
        raise InputError("To audit fitted models, pass the rows that they should predict as X=.")
    for i, model in enumerate(models):
        if not hasattr(model, "classes_"):
            raise InputError(f"Model {i} is not a fitted classifier: it has no classes_.")
        if list(model.classes_) != list(models[0].classes_):
            raise InputError(f"Models 0 and {i} were fitted on different classes.")
    method = "predict_proba" if all(hasattr(m, "predict_proba") for m in models) else "predict"
    return [getattr(m, method)(X) for m in models], np.asarray(models[0].classes_).tolist()


def _as_array(scores: Any) -> np.ndarray:
    try:
        if isinstance(scores, list | tuple) and scores and hasattr(scores[0], "shape"):
            return np.stack([inputs.as_array(part) for part in scores])
        return inputs.as_array(scores)
    except ValueError as error:
        raise InputError("The members' scores do not all have the same shape.") from error


def _array_columns(
    array: np.ndarray, n: int, names: list[str], reading: _Keywords
) -> tuple[pd.DataFrame, list[Slot]]:
    """A column for each run, member and class of an array, and what each one is."""
    rows_first, by_class = _layout(array, n, reading.order, reading.logits)
    n_runs, n_members = rows_first.shape[1:3]
    names = names if len(names) == n_members else [f"member {m}" for m in range(n_members)]
    cells, slots = {}, []
    for run, m, *c in np.ndindex(rows_first.shape[1:]):
        member = f"run {run} {names[m]}" if n_runs > 1 else names[m]
        of_class = reading.class_names()[c[0]] if by_class else None
        column = f"{member} {of_class}" if by_class else member
        cells[column] = rows_first[:, run, m, *c]
        slots.append(Slot(column, str(run), member, name_key(of_class) if by_class else None))
    return pd.DataFrame(cells, copy=False), slots


def _layout(
    array: np.ndarray, n: int, classes: Sequence[Hashable], logits: bool
) -> tuple[np.ndarray, bool]:
    """Find the rows. Return the axes (row, run, member[, class]), and whether there is a class."""
    if array.ndim > 2 and array.shape[-1] == 1:  # as a sigmoid unit gives
        array = array[..., 0]
    axes = [axis for axis, length in enumerate(array.shape) if length == n]
    if len(axes) != 1 or array.ndim > 4 or array.size == 0:
        raise InputError(
            f"The scores have the shape {array.shape}. They need at most four axes, and exactly "
            f"one of them as long as the other inputs ({n:,})."
        )
    by_class = axes[0] != array.ndim - 1 and array.shape[-1] == len(classes)
    if array.ndim == 2 and axes == [0]:  # one model's classes, or so many members?
        is_float = array.dtype.kind == "f"
        adds_up = is_float and np.mean(np.abs(array.sum(axis=1) - 1) < 0.02) > 0.9 and not logits
        if adds_up and not by_class and array.shape[1] > 1:
            raise InputError("The scores add up to 1 in each row. List their classes in classes=.")
        if by_class and logits and len(classes) == 2:
            note("Read two columns of logits as two members. For two classes, pass scores[None].")
        by_class = by_class and (adds_up or (is_float and len(classes) > 2))
    if not by_class and (array.ndim == 4 or (array.ndim == 3 and axes[0] != 2)):
        raise InputError(
            f"The scores have the shape {array.shape}, whose last axis should be the class, but "
            f"y_true has {listed(classes)}. If some never occur, list them all in classes=."
        )
    moved = np.moveaxis(array, axes[0], 0)
    return np.expand_dims(moved, tuple(range(1, 1 + (3 + by_class) - moved.ndim))), by_class
