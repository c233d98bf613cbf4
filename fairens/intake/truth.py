"""The one place that knows what a label, a group, a weight and a cluster are.

Spellings that differ only in case or spaces are one name, and a blank is no value. A pandas
categorical is taken exactly as given. A name that a rule knows stays the rule's.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.names import GROUP_SEPARATOR, NOT_AVAILABLE, matched, sort_key
from fairens.core.truth import Truth, check_groups, check_weights
from fairens.errors import InputError, counted, listed, note, option, rows
from fairens.intake import checks, values
from fairens.intake.classes import obvious
from fairens.intake.columns import as_numbers, as_text, categories, distinct

MOST_NAMED = 20  # groups, among those that lose rows

Categorise = Callable[[pd.Series, Collection[str]], pd.Categorical]


def labels(
    given: Any, name: str, absent: Collection[str] | None = None, read: Categorise = categories
) -> pd.Series:
    """A column of true or predicted classes, as categories.

    None may be missing, unless the caller says which keys are ``absent``, and so deals with gaps.
    """
    column = values.column(given, name)
    named = read(column, absent or ())
    if absent is None:
        refuse_gaps({name: named.isna()}, column.index)
    classes = [] if column.dtype == "category" else named.categories.tolist()
    if fractions := [c for c in classes if isinstance(c, float) and not c.is_integer()]:
        raise InputError(
            f"{name} has values such as {fractions[0]:g}, in "
            f"{rows(column.index, named == fractions[0])}, which look like scores, measurements "
            f"or totals. It needs two or more classes: apply a threshold first."
        )
    return pd.Series(named, column.index, name=column.name)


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


def groups(column: pd.Series, absent: Collection[str] = (), *, to_audit: bool) -> pd.Categorical:
    """One attribute's groups. A measurement gets a note, but an audit could not show it."""
    named = categories(column, absent)
    if column.dtype != "category" and checks.are_many_numbers(names := named.categories.tolist()):
        message = (
            f"{column.name!r} makes {len(names):,} groups, one for each number. Up to "
            f"{checks.MOST_CODES} would pass for codes, but it has {len(names):,}. Split a number "
            f"such as age into bands with pandas.cut, or make codes categorical."
        )
        if to_audit:
            raise InputError(message)
        note(message)
    return named


def classes_of(true: pd.Series, predicted: pd.Series | None = None) -> list[Hashable]:
    """The sorted classes of the `labels`, with any others that are predicted."""
    own = true.cat.categories.tolist()
    if predicted is None:
        return sorted(own, key=sort_key)
    others = matched(predicted.cat.categories.tolist(), own)
    classes, n = sorted({*own, *others}, key=sort_key), len(own)
    both = f"{true.name} has {listed(own, 4)}; {predicted.name} has {listed(others, 4)}"
    if set(own).isdisjoint(others) and len(classes) > 2:
        raise InputError(f"The labels have no class in common: {both}.")
    codings = [set(range(n)), set(range(1, n + 1)), {-1, 1}]
    if len(classes) > n == len(others) > 1 and set(own) in codings and set(others) in codings:
        raise InputError(f"The classes are coded in two ways: {both}. Recode one of them.")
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


def named(keyword: str, name: Hashable, classes: Sequence[Hashable]) -> Hashable:
    """The class that an option names, however it is spelt."""
    [spelt] = matched([name], classes)
    if spelt not in classes:
        raise InputError(f"{option(keyword)} is {name!r}, but the classes are {listed(classes)}.")
    return classes[classes.index(spelt)]


def positions(column: pd.Series, known: Sequence[Hashable], kind: str = "class") -> np.ndarray:
    """Each row's place among names that are settled, or −1 if it has no value."""
    codes, names = distinct(column)
    names, place = matched(names, known), {name: i for i, name in enumerate(known)}
    for code, name in enumerate(names):
        if name not in place:
            raise InputError(
                f"{column.name!r}: there is no {kind} {name!r}, in "
                f"{rows(column.index, codes == code)}, among those known: {listed(known)}."
            )
    return np.array([*map(place.get, names), -1], dtype=np.intp)[codes]


def weights(given: Any, absent: Collection[str] = ()) -> np.ndarray:
    """Each row's sampling weight, or NaN if it has none."""
    column = values.column(given, "sample_weight")
    numbers = as_numbers(column, absent)
    check_weights(numbers, column.index, column.name)
    if not np.nansum(numbers):
        raise InputError(f"No row has a weight above 0 in {column.name!r}.")
    return numbers


def clusters(given: Any, absent: Collection[str] = ()) -> np.ndarray:
    """A number for each row's person or household, or −1 if it has none."""
    column = values.column(given, "clusters")
    if column.dtype.kind in "iuf" and not absent:
        return pd.factorize(column)[0]
    ids = as_text(column).str.strip()
    is_absent = ids.str.lower().str.removesuffix(".0").isin(["", *NOT_AVAILABLE, *absent])
    return pd.factorize(ids.mask(is_absent))[0]


def clusters_of_keys(keys: Any) -> np.ndarray | None:
    """A key that repeats is the cluster. A row that lacks its key stands alone."""
    codes = clusters(keys)
    codes = np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)
    return codes if codes.max() + 1 < len(codes) else None


def of(
    index: pd.Index,
    true: pd.Series | None,
    classes: Sequence[Hashable],
    groups: Mapping[str, pd.Categorical],
    sample_weight: Any = None,
    cluster_ids: Any = None,
) -> Truth:
    """Join the `labels` and each attribute's `groups` to the weights and clusters, gaps and all."""
    return Truth(
        index,
        np.zeros(len(index), np.intp) if true is None else positions(true, classes),
        tuple(classes),
        groups,
        None if sample_weight is None else weights(sample_weight),
        None if cluster_ids is None else clusters(cluster_ids),
        "target" if true is None else str(true.name),
        true is not None,
    )


def read(
    index: pd.Index,
    true: pd.Series,
    classes: Sequence[Hashable],
    sensitive_features: Any,
    sample_weight: Any = None,
    cluster_ids: Any = None,
    *,
    to_audit: bool = False,
) -> Truth:
    """The truth from a function's arguments, in which no value may be missing."""
    parts = attributes(sensitive_features)
    grouped = {name: groups(part, to_audit=to_audit) for name, part in parts.items()}
    known = of(index, true, classes, grouped, sample_weight, cluster_ids)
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


def complete(
    lacking: Mapping[str, np.ndarray],
    index: pd.Index,
    drop_missing: bool,
    attributes: Mapping[str, pd.Categorical],
    voters: Collection[str] = (),
) -> np.ndarray:
    """The rows that lack no value. The others are located, and refused or else left out.

    Leaving out the rows on which ``voters`` gave no answer would distort what their vote gains.
    """
    faulty = np.logical_or.reduce([np.zeros(len(index), dtype=bool), *lacking.values()])
    if places := [f"{n!r} in {rows(index, gaps)}" for n, gaps in lacking.items() if gaps.any()]:
        where = "; ".join(places[:6] + ["and others"] * (len(places) > 6)) + "."
        if any(gaps.mean() >= 0.5 and not gaps[0] for gaps in lacking.values()):
            where += " If cells were merged in a sheet, unmerge them and fill each value down."
        if any(lacking[name].any() for name in voters):
            where += f" If members gave no answer, {option('abstain', '')} keeps those rows."
        count = counted(faulty.sum(), "row")
        if not drop_missing:
            raise InputError(
                f"Values are NaN or missing in {count}: {where} "
                f"{option('drop_missing', True)} leaves such rows out."
            )
        losses = (_losses(name, groups, faulty) for name, groups in attributes.items())
        note(" ".join([f"Left out {count}, for missing values: {where}", *filter(None, losses)]))
    return ~faulty


def _losses(attribute: str, groups: pd.Categorical, faulty: np.ndarray) -> str:
    """How many rows each group loses, the hardest hit first."""
    tally = pd.Series(faulty).groupby(groups, observed=True).agg(["sum", "size", "mean"])
    hit = tally[tally["sum"] > 0].sort_values("mean", ascending=False, kind="stable")
    parts = [f"{lost:,} of {n:,} from {group!r}" for group, lost, n, _ in hit.itertuples()]
    if rest := hit[MOST_NAMED:]["sum"].sum():
        parts[MOST_NAMED:] = [f"{rest:,} from {len(hit) - MOST_NAMED} other groups"]
    if spared := tally.index[tally["sum"] == 0].tolist():
        parts.append(f"none from {listed(spared)}")
    return f"By {attribute!r}, that is {', '.join(parts)}." if len(hit) else ""
