"""The one place that knows what a label, a group, a weight and a cluster are.

Spellings that differ only in case or spaces are one name, and a blank is no value. A pandas
categorical is taken exactly as given. A name that a rule knows stays the rule's.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fairens.core.names import (
    GROUP_SEPARATOR,
    NOT_AVAILABLE,
    commonest,
    matched,
    sort_key,
    value_key,
)
from fairens.core.truth import Truth, check_groups, check_weights
from fairens.errors import InputError, counted, listed, note, option, rows
from fairens.intake import columns, values

MOST_CODES = 20  # a column with more different numbers than this may be a measurement
# (negative, positive). "0" and "1" stand for False and True too.
_OBVIOUS_PAIRS = (
    ("0", "1"),
    ("0.000", "1.000"),
    ("-1", "1"),
    ("-1", "+1"),
    ("no", "yes"),
    ("-", "+"),
)

# From a column and the keys that mean no value, to categories. A file has its own way.
Reader = Callable[[pd.Series, Collection[str]], pd.Categorical]


def categories(
    column: pd.Series, absent: Collection[str] = (), *, merge: bool = True
) -> pd.Categorical:
    """A column's own values as categories: sorted, unless it has categories already."""
    is_given = isinstance(column.dtype, pd.CategoricalDtype)
    codes, found = _distinct(column)
    if merge and not is_given and not all(isinstance(name, Real) for name in found):
        sizes = np.bincount(codes + 1, minlength=len(found) + 1)[1:]
        chosen = commonest(found, sizes, absent, column.name)
        found = [chosen.get(value_key(name)) for name in found]
    elif absent:
        found = [None if value_key(name) in absent else name for name in found]
    names = [name for name in dict.fromkeys(found) if name is not None and name == name]
    names = names if is_given else sorted(names, key=sort_key)
    place = {name: code for code, name in enumerate(names)}
    recoded = np.array([*(place.get(name, -1) for name in found), -1], dtype=np.int32)[codes]
    return pd.Categorical.from_codes(recoded, pd.Index(names, tupleize_cols=False), validate=False)


def labels(
    given: Any, name: str, absent: Collection[str] | None = None, read: Reader = categories
) -> pd.Series:
    """A column of true or predicted classes, as categories.

    None may be missing, unless the caller says which keys are ``absent``, and so deals with gaps.
    """
    column = values.column(given, name)
    found = read(column, absent or ())
    if absent is None:
        refuse_gaps({name: found.isna()}, column.index)
    classes = [] if column.dtype == "category" else found.categories.tolist()
    if fractions := [c for c in classes if isinstance(c, float) and not c.is_integer()]:
        raise InputError(
            f"{name} has values such as {fractions[0]:g}, in "
            f"{rows(column.index, found == fractions[0])}, which look like scores, measurements "
            f"or totals. It needs two or more classes: apply a threshold first."
        )
    if _are_many_numbers(classes) and not _are_codes(classes, found):
        note(
            f"{name} has {len(classes):,} different numbers, and each is taken as a class. If "
            f"they are measurements, as in a regression, the gaps say nothing of them: cut them "
            f"into a few classes first."
        )
    return pd.Series(found, column.index, name=column.name)


def groups(column: pd.Series, absent: Collection[str] = (), *, to_audit: bool) -> pd.Categorical:
    """One attribute's groups. A measurement gets a note, but an audit could not show it."""
    found = categories(column, absent)
    if column.dtype != "category" and _are_many_numbers(names := found.categories.tolist()):
        doubt = (
            f"{column.name!r} makes {len(names):,} groups, one for each number. Up to {MOST_CODES} "
            f"would pass for codes, but it has {len(names):,}. Cut a number such as age into "
            f"bands with pandas.cut, or make codes categorical."
        )
        if to_audit:
            raise InputError(doubt)
        note(doubt)
    return found


def attributes(sensitive_features: Any) -> dict[str, pd.Series]:
    """Each column of the protected attributes, under its own name or one that is made up."""
    if sensitive_features is None:
        raise InputError("sensitive_features is needed: it says which group each row is in.")
    parts = values.columns(sensitive_features)
    defaults = ["group"] if len(parts) == 1 else [f"group_{i}" for i in range(len(parts))]
    names = [str(part.name or default) for part, default in zip(parts, defaults, strict=True)]
    if len(set(names)) < len(names):
        raise InputError(f"Two of the attributes {listed(names)} have one name. Rename one.")
    return {name: part.rename(name) for name, part in zip(names, parts, strict=True)}


def classes_of(true: pd.Series, predicted: pd.Series | None = None) -> list[Hashable]:
    """The sorted classes of the `labels`, with any others that are predicted."""
    own = true.cat.categories.tolist()
    if predicted is None:
        return sorted(own, key=sort_key)
    others = matched(predicted.cat.categories.tolist(), own)
    classes = sorted({*own, *others}, key=sort_key)
    found = f"{true.name} has {listed(own, 4)}; {predicted.name} has {listed(others, 4)}"
    if set(own).isdisjoint(others) and len(classes) > 2:
        raise InputError(f"The labels have no class in common: {found}.")
    n = len(own)
    codings = [set(range(n)), set(range(1, n + 1)), {-1, 1}]
    if len(classes) > n == len(others) > 1 and set(own) in codings and set(others) in codings:
        raise InputError(f"The classes are coded in two ways: {found}. Recode one of them.")
    return classes


def ordered(classes: Sequence[Hashable], pos_label: Hashable | None) -> list[Hashable]:
    """The classes with the positive one of two second. It is never guessed from their order."""
    if len(classes) < 2:
        raise InputError(
            f"Two classes are needed, but the labels have {listed(classes) or 'none'}."
        )
    positive = obvious(classes) if pos_label is None else named("pos_label", pos_label, classes)
    if len(classes) > 2:
        if pos_label is not None:
            note(f"{option('pos_label')} is for two classes, so {listed(classes)} ignore it.")
        return list(classes)
    if positive is None:
        raise InputError(
            f"Which of {listed(classes)} is the positive class, the one that any scores are for? "
            f"Say so with {option('pos_label')}."
        )
    return sorted(classes, key=lambda name: name == positive)


def obvious(classes: Sequence[Hashable]) -> Hashable | None:
    """The positive class of 0 and 1, −1 and 1, booleans, no and yes, or − and +."""
    pairs = (matched(pair, classes) for pair in _OBVIOUS_PAIRS)
    return next((pair[1] for pair in pairs if set(pair) == set(classes)), None)


def named(keyword: str, name: Hashable, classes: Sequence[Hashable]) -> Hashable:
    """The class that an option names, however it is spelt."""
    [found] = matched([name], classes)
    if found not in classes:
        raise InputError(f"{option(keyword)} is {name!r}, but the classes are {listed(classes)}.")
    return classes[classes.index(found)]


def positions(column: pd.Series, known: Sequence[Hashable], kind: str = "class") -> np.ndarray:
    """Each row's place among names that are settled, or −1 if it has no value."""
    codes, found = _distinct(column)
    names, place = matched(found, known), {name: i for i, name in enumerate(known)}
    for code, name in enumerate(names):
        if name not in place:
            raise InputError(
                f"{column.name!r}: there is no {kind} {name!r}, in "
                f"{rows(column.index, codes == code)}, among those known: {listed(known)}."
            )
    return np.array([*(place.get(name, -1) for name in names), -1], dtype=np.intp)[codes]


def of(
    index: pd.Index,
    true: pd.Series | None,
    classes: Sequence[Hashable],
    found: Mapping[str, pd.Categorical],
    sample_weight: Any = None,
    clusters: Any = None,
    missing: Sequence[str] = (),
) -> Truth:
    """Join the `labels` and each attribute's `groups` to the weights and clusters, gaps and all."""
    return Truth(
        index,
        np.zeros(len(index), np.intp) if true is None else positions(true, classes),
        tuple(classes),
        found,
        None if sample_weight is None else weights(sample_weight, missing),
        None if clusters is None else _clusters(clusters, missing),
        "target" if true is None else str(true.name),
        true is not None,
    )


def read(
    index: pd.Index,
    true: pd.Series,
    classes: Sequence[Hashable],
    sensitive_features: Any,
    sample_weight: Any = None,
    clusters: Any = None,
    *,
    to_audit: bool = False,
) -> Truth:
    """The truth from a function's arguments, in which no value may be missing."""
    parts = attributes(sensitive_features)
    found = {name: groups(part, to_audit=to_audit) for name, part in parts.items()}
    known = of(index, true, classes, found, sample_weight, clusters)
    refuse_gaps(known.lacking(), index)
    return known


def compared(known: Truth) -> tuple[np.ndarray, list[Hashable]]:
    """The groups that a rule or a gap compares: those of all the attributes together."""
    codes, names = known.groups()
    check_groups(GROUP_SEPARATOR.join(known.attributes), names)
    return codes, names


def refuse_gaps(lacking: Mapping[str, np.ndarray], index: pd.Index) -> None:
    """For the functions that cannot leave rows out."""
    for name, faulty in lacking.items():
        if faulty.any():
            raise InputError(f"{name} is missing in {rows(index, faulty)}.")


def complete(lacking: Mapping[str, np.ndarray], index: pd.Index, drop_missing: bool) -> np.ndarray:
    """The rows that lack no value. The others are located, and refused or else left out."""
    faulty = np.logical_or.reduce([np.zeros(len(index), dtype=bool), *lacking.values()])
    if faulty.any():
        places = [
            f"{name!r} in {rows(index, gaps)}" for name, gaps in lacking.items() if gaps.any()
        ]
        found = "; ".join(places[:6] + ["and others"] * (len(places) > 6)) + "."
        if any(gaps.mean() >= 0.5 and not gaps[0] for gaps in lacking.values()):
            found += " If cells were merged in a sheet, unmerge them and fill each value down."
        count = counted(faulty.sum(), "row")
        if not drop_missing:
            raise InputError(
                f"Values are NaN or missing in {count}: {found} "
                f"{option('drop_missing', True)} leaves such rows out."
            )
        note(f"Left out {count}, for missing values: {found}")
    return ~faulty


def weights(given: Any, missing: Sequence[str] = ()) -> np.ndarray:
    """Each row's sampling weight, or NaN if it has none."""
    column = values.column(given, "sample_weight")
    column = column.infer_objects() if column.dtype == object else column
    absent = columns.codes(missing, column.name, genuine=(0, np.inf))
    found = columns.numbers(column, absent, may_be_large=True)
    check_weights(found, column.index, column.name)
    if not np.nansum(found):
        raise InputError(f"No row has a weight above 0 in {column.name!r}.")
    return found


def _distinct(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each row's place among the values that occur (−1 for none), and those as Python's own."""
    cells = column.array
    if isinstance(cells, pd.Categorical):
        if np.count_nonzero(np.bincount(cells.codes + 1)[1:]) < len(cells.categories):
            cells = cells.remove_unused_categories()
        return cells.codes, cells.categories.tolist()
    is_numpy = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufO"
    try:
        codes, uniques = pd.factorize(np.asarray(cells) if is_numpy else cells)
    except (TypeError, pa.ArrowException) as error:
        raise InputError(f"{column.name!r} needs one number or one text in each row.") from error
    return codes, list(map(_plain, uniques.tolist()))


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return value.item() if isinstance(value, np.generic) else value


def _clusters(given: Any, missing: Sequence[str]) -> np.ndarray:
    column = values.column(given, "clusters")
    absent = columns.codes(missing, column.name, genuine=(0, np.inf))
    if column.dtype.kind in "iuf" and not absent:
        return pd.factorize(column)[0]
    ids = columns.texts(column).str.strip()
    is_absent = ids.str.lower().str.removesuffix(".0").isin(["", *NOT_AVAILABLE, *absent])
    return pd.factorize(ids.mask(is_absent))[0]


def _are_many_numbers(names: list[Any]) -> bool:
    return len(names) > MOST_CODES and all(isinstance(name, Real) for name in names)


def _are_codes(classes: list[Any], found: pd.Categorical) -> bool:
    """Numbered classes run on from 0 or 1, and do not thin out at the end as a measurement does."""
    sizes = found.value_counts().to_numpy()
    return (
        classes[0] in (0, 1)
        and np.ptp(classes) == len(classes) - 1
        and sizes[-3:].mean() > sizes.mean() / 3
    )
