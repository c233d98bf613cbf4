"""The one door: a table, from a file or from Python, becomes `Predictions` or a rule's new rows."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.counts import THRESHOLD
from fairens.core.names import (
    BLANKS,
    GROUP_SEPARATOR,
    NOT_AVAILABLE,
    find,
    matched,
    name_key,
    natural,
    sort_key,
    tidy,
    value_key,
)
from fairens.core.predictions import TUNING_SPLITS, Predictions
from fairens.core.scoring import are_hard
from fairens.core.truth import MOST_GROUPS, Truth, intersection
from fairens.errors import InputError, as_flag, listed, note, option, rows, spelling
from fairens.intake import abstentions, checks, layouts, scores, truth
from fairens.intake.columns import (
    as_number,
    as_numbers,
    as_text,
    categories,
    distinct,
    plain,
    written,
)
from fairens.intake.files import MOST_ROWS, Table, explained, open_table
from fairens.intake.layouts import Roles, Slot, Wide
from fairens.intake.models import Answers
from fairens.intake.options import ONE_COLUMN, Reading
from fairens.postprocess.rule import Rule

MOST_SCORES = 250_000_000  # rows × columns of scores
MOST_CELLS = 1_000_000_000  # members × rows × classes
MOST_CLASSES = 100  # of a file, or with no labels to go by
MOST_MEMBERS = 1_000  # of a file, in all runs together
MOST_SPLITS = 20
_FOR_FITTING = {"validation", "valid", "val", "calibration", "calib", "cal", "dev", "fit", "tune"}
_FOR_TRAINING = {"train", "training"}
_TOTALS = {"total", "totals", "grand total", "subtotal", "sum"}
_UNUSED = "(unused)"


@dataclass(frozen=True, eq=False)
class Contents:
    """Predictions, and what else was read with them.

    Attributes:
        reading: The options in force, with any that a saved file brought along.
        slots: What each of the members' columns was taken for.
        group_columns: The columns that make each attribute.
        taken: The columns that were read, by their role.
        proxy: The proxy columns for a group-unaware rule, with the axes (row, column).
    """

    predictions: Predictions
    reading: Reading
    slots: list[Slot] = field(default_factory=list)
    group_columns: dict[str, list[str]] = field(default_factory=dict)
    taken: dict[str, list[str]] = field(default_factory=dict)
    proxy: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class NewRows:
    """Some people for a fitted rule, less those who lack a value. What was not read is None.

    Attributes:
        ensemble: The members' combined scores, by (person, class).
        labels: The true classes, which may have gaps. So may a group-unaware rule's ``groups``.
        clusters: The ids themselves, which hold from one file to the next.
        used: Which of the table's rows these are.
        person: For each used row, its place in ``ensemble``. In a long table, they repeat.
        layout: The slots, and whether they hold votes.
    """

    ensemble: np.ndarray
    groups: pd.Categorical | None
    labels: pd.Categorical | None
    weights: np.ndarray | None
    clusters: Any
    proxy: pd.DataFrame | None
    keys: Any
    decisions: pd.Categorical | None
    used: np.ndarray
    person: np.ndarray
    layout: tuple[list[Slot], bool]


def is_file(study: str) -> bool:
    """Whether a notebook's ``study`` parameter names a file, not one of our studies."""
    path = Path(study)
    is_folder = path.name != study and path.is_dir()  # a bare name is a study's
    return bool(path.suffix) or path.is_file() or is_folder


@spelling(as_flag)
def load(path: Path | str, flags: str = "", **options: Any) -> Predictions:
    """Read any file of predictions that ``fairens audit`` reads.

    Args:
        path: A table of scores, or the ``.npz`` file that `fairens.Predictions.save` wrote, which
            needs no other argument.
        flags: The flags that ``fairens audit --help`` lists under "reading the file", as one text.
        **options: The same flags as keywords, such as ``drop_missing=True`` for ``--drop-missing``.
            ``--group`` and ``--cut`` become the lists ``groups`` and ``cuts``.

    Returns:
        The file's `~fairens.Predictions`.

    Examples:
        >>> from fairens.intake import reader
        >>> path = "data/example/adult_scores.csv.gz"  # in a clone of fairens
        >>> reader.load(path, "--label over_50k --group sex --members 'model_*'")
        Predictions of 'over_50k': 1 run × 10 members × 16,281 rows × 2 classes
        >>> reader.load(path, label="over_50k", groups=["sex"], members="model_*").classes
        ('no', 'yes')
    """
    return read(path, replace(Reading.from_flags(flags), **options)).predictions


@spelling(as_flag)
def read(path: Path | str, reading: Reading) -> Contents:
    """Read a file of predictions."""
    if saved := open_saved(path):
        return _saved(saved, reading)
    if not (reading.groups and reading.members):
        raise InputError(
            "To read a file of predictions, give --group, --members and, if the true classes are "
            "known, --label, as in: --label outcome --group sex --members 'model_*'"
        )
    file = open_for(path, reading)
    roles = Roles.among(file.columns, reading)
    _refuse_many_members(roles.slots)
    most = min(MOST_ROWS, MOST_SCORES // len(roles.slots))
    wide, _ = layouts.of_table(file.whole(roles.names, most), roles, reading, file.decimal)

    def unused() -> pd.DataFrame:
        names = pd.Index(file.columns).drop_duplicates(keep=False)
        names = names[~names.map(name_key).isin(["", *map(name_key, roles.names)])]
        ends = list(dict.fromkeys([*names[:10], *names[-10:]]))  # where models' names are put
        return file.whole(ends).apply(plain) if ends else pd.DataFrame()

    return decode(wide, roles, reading, unused, is_file=True)


def open_saved(path: Path | str) -> Predictions | None:
    """What `Predictions.save` wrote, if it did. The first entry tells, even in a damaged file."""
    if not (path := Path(path).expanduser()).is_file():
        return None
    with explained(path), path.open("rb") as stream:
        return Predictions.load(path) if stream.read(41)[30:] == b"fairens.npy" else None


def open_for(path: Path | str, reading: Reading) -> Table:
    """Open a file at the header that has the columns which ``reading`` names."""
    _ = reading.scoring  # or refuse, before a long wait
    named = [name for role in ONE_COLUMN if (name := getattr(reading, role))]
    parts = [part for group in reading.groups for part in [group, *re.split("[+&]", group)]]
    expected = [*named, *parts, *reading.members, *reading.proxy]
    return open_table(path, expected, sheet=reading.sheet, encoding=reading.encoding)


def decode(
    wide: Wide,
    roles: Roles,
    reading: Reading,
    unused: Callable[[], pd.DataFrame] = pd.DataFrame,
    *,
    is_file: bool = False,
    ask: Callable[[pd.Series | None], Answers] | None = None,
) -> Contents:
    """An audit's predictions, which have passed the checks.

    Args:
        unused: Gives the table's other columns, one of which may show that it is stacked.
        ask: Gives models' answers for the labels' classes, in place of columns of scores.
    """
    true = _labels(wide, reading, is_file)
    parts = {name: _groups(column, reading, is_file) for name, column in wide.groups.items()}
    attributes = {n: intersection({p: parts[p] for p in each}) for n, each in roles.groups.items()}
    if ask and reading.abstain:
        raise abstentions.not_votes()
    if said := ask(true) if ask else None:
        classes, slots = said.classes, wide.slots
        scored = scores.Scored(said.probabilities, said.member_names)
        reading = replace(reading, threshold=said.threshold, logits=False)
    else:
        classes, slots, scored = _scored(wide, true, reading, is_file)
    known = _with_setting(truth.of(wide.index, true, classes, attributes), wide, reading)
    taken = roles.taken
    if known.clusters is None and "key" in wide.others:
        known = replace(known, clusters=truth.clusters_of_keys(wide.others["key"]))
        taken = taken if known.clusters is None else taken | {"cluster": [reading.key]}
    if len(scored.names) == 1 and not (
        reading.as_is or reading.is_long or "cluster" in wide.others
    ):
        checks.check_stacking(known, unused)

    split, proxy = _split(wide, reading), _proxy(wide, reading)
    gaps = {reading.split: split.isna(), **{name: np.isnan(c.array) for name, c in proxy.items()}}
    lacking = known.lacking() | scored.lacking() | gaps
    voters = scored.names if are_hard(np.nan_to_num(scored.probabilities[:, :, :100])) else ()
    used = truth.complete(lacking, wide.index, reading.drop_missing, attributes, voters)
    used &= np.asarray(split != _UNUSED)
    if not used.any():
        raise InputError("Every row lacks a value, so there is nothing to audit.")
    unlabelled = scored.names[0] if len(scored.names) == 1 else "decision"
    known = replace(
        known,
        index=pd.RangeIndex(len(used)) if is_file else known.index,
        target=tidy(known.target if known.has_labels else unlabelled),
    )
    probabilities, favoured = scored.probabilities, reading.favourable
    if not used.all():
        known, probabilities, split = known.take(used), probabilities[:, :, used], split[used]
    predictions = Predictions.of(
        known,
        probabilities,
        split,
        threshold=float(reading.scoring.threshold),
        combine=reading.scoring.combine,
        favourable=None if favoured == "" else truth.named("favourable", favoured, classes),
        member_names=tuple(scored.names),
        soft=bool(said and said.soft),
    )
    if reading.abstain and not (predictions.abstains or known.has_labels):
        note(f"No vote is {listed(reading.abstain)}. The classes are {listed(classes)}.")
    if reading.combine == "logit":
        predictions.addends(probabilities)  # or refuse scores that have no logits
    if not (reading.as_is or said):
        scores.check_scale(wide.scores, probabilities, reading)
    checks.check(predictions, reading.as_is, is_audit=True)
    hints = proxy.to_numpy()[used] if wide.proxy else None
    return Contents(predictions, reading, slots, roles.groups, taken, hints)


def new_rows(
    wide: Wide,
    person: np.ndarray,
    reading: Reading,
    rule: Rule,
    slots: Sequence[Slot] = (),
    like: NewRows | None = None,
) -> NewRows:
    """Read a table, or a chunk of one, in a rule's own classes and groups.

    Args:
        wide: Its people. One of the other columns may hold the "decisions" that were really made.
        person: Each of its rows' place among them.
        slots: The members' columns and their classes, if the rule recorded them.
        like: The previous chunk's result, so that all of one file is read in one way.
    """
    wide, silent = abstentions.blanked(wide, reading.abstain)
    classes, index = rule.classes, wide.index
    abstentions.check_classes(reading.abstain, classes)
    if like:
        slots, votes = like.layout
    else:
        slots = [replace(slot, column=find(slot.column, wide.scores)) for slot in slots]
        slots = slots or scores.arrange(wide.scores, wide.slots, classes, reading, is_file=True)
        votes = rule.takes == "labels" and scores.are_votes(wide.scores, slots, classes, reading)
    scored = scores.read(wide.scores, slots, classes, reading, votes)
    scored = abstentions.marked(scored, slots, silent, reading.abstain)

    def classes_in(column: pd.Series) -> pd.Categorical:
        absent = (NOT_AVAILABLE | reading.codes(column.name)).difference(map(value_key, classes))
        named = truth.labels(column, str(column.name), absent, written)
        return pd.Categorical.from_codes(truth.positions(named, classes), classes)

    known = _with_setting(truth.of(index, None, classes, {}), wide, reading)
    proxy, others = _proxy(wide, reading), wide.others
    lacking = known.lacking() | scored.lacking() | {n: np.isnan(c.array) for n, c in proxy.items()}
    if silent:
        lacking["any member's answer"] = ~scored.probabilities[0].any(axis=(0, 2))
    joint = decided = None
    # Up to version 3, an audit cut a code such as 999 like any other number.
    grouping = replace(reading, as_is=True) if rule.version <= 3 else reading
    if parts := {n: _groups(c, grouping, True, rule.groups) for n, c in wide.groups.items()}:
        joint = pd.Series(intersection(parts), index, name=GROUP_SEPARATOR.join(parts))
        lacking |= {} if rule.goal.blind else {str(joint.name): joint.isna().to_numpy()}
    if "decisions" in others:
        decided = classes_in(others["decisions"])
        lacking[str(others["decisions"].name)] = decided.isna()
    if "key" in others:
        lacking[reading.key] = (as_text(others["key"]).str.strip() == "").to_numpy(bool)
    whole = truth.complete(lacking, index, reading.drop_missing, parts)

    first_run, scoring = scored.probabilities[:1, :, whole], reading.scoring
    if (rule.takes == "labels" or silent) and are_hard(first_run):
        scoring = replace(scoring, kind="votes")
    codes = None if joint is None else truth.positions(joint[whole], rule.groups, "group")
    return NewRows(
        scoring.ensemble(first_run)[0] if whole.any() else np.empty((0, len(classes))),
        None if codes is None else pd.Categorical.from_codes(codes, rule.groups),
        classes_in(others["label"])[whole] if "label" in others else None,
        None if known.weights is None else known.weights[whole],
        as_text(others["cluster"]).str.strip()[whole].array if "cluster" in others else None,
        proxy[whole] if wide.proxy else None,
        others["key"][whole].array if "key" in others else None,
        None if decided is None else decided[whole],
        used=whole[person],
        person=(np.cumsum(whole) - 1)[person[whole[person]]],
        layout=(slots, votes),
    )


def _labels(wide: Wide, reading: Reading, is_file: bool) -> pd.Series | None:
    """The true classes. "NA" is a missing one, unless it is declared or has columns of scores."""
    if (column := wide.others.get("label")) is None:
        return None
    most = MOST_CLASSES if is_file else max(MOST_CLASSES, len(column) // 2)
    if (count := len(names := distinct(column)[1])) <= 3 * most:
        real = {name_key(name).rpartition("_")[2] for name in [*wide.scores, *reading.declared()]}
        present = set(map(value_key, names))
        absent = NOT_AVAILABLE - {"none", *real} - ({"-"} if "+" in present else set())
        if len(present - BLANKS - absent) != 2:  # of the two classes −1 and 1, neither is a code
            absent |= reading.codes(column.name)
        read = written if is_file else categories
        true = truth.labels(column, str(column.name), absent, read)
        if (count := len(true.cat.categories)) <= most:
            return true
    raise InputError(
        f"{column.name!r} has {count:,} values, which look like ids, scores or measurements. It "
        f"needs from 2 to {most:,} classes."
    )


def _scored(
    wide: Wide, true: pd.Series | None, reading: Reading, is_file: bool
) -> tuple[list[Hashable], list[Slot], scores.Scored]:
    """The classes in their final order, the arranged slots, and the members' scores."""
    wide, silent = abstentions.blanked(wide, reading.abstain)
    classes = _classes(wide, true, reading, is_file)
    abstentions.check_classes(reading.abstain, classes)
    slots = scores.arrange(wide.scores, wide.slots, classes, reading, is_file)
    classes = truth.ordered(classes, None if reading.positive == "" else reading.positive)
    if is_file:
        _refuse_large(len(scores.by_member(slots)), len(wide.index), len(classes))
    votes = scores.are_votes(wide.scores, slots, classes, reading)
    if true is not None and len(classes) > 2:
        _check_labels(wide, true, slots, votes, reading)
    scored = scores.read(wide.scores, slots, classes, reading, votes)
    return classes, slots, abstentions.marked(scored, slots, silent, reading.abstain)


def _classes(wide: Wide, true: pd.Series | None, reading: Reading, is_file: bool) -> list[Hashable]:
    """Those of the labels, and any more that are declared or that the members' columns name."""
    declared, marks = reading.declared(), {s.of_class for s in wide.slots if s.of_class}
    marked: list[Hashable] = [
        int(mark) if mark.isdecimal() else mark for mark in sorted(marks, key=natural)
    ]
    if true is None:
        classes = declared or marked or _predicted(wide, reading)
        if not 2 <= len(classes) <= MOST_CLASSES:
            raise InputError(
                f"The members predict {listed(classes) or 'nothing'}. From 2 to {MOST_CLASSES} "
                f"classes are needed: list them with {option('classes')}."
            )
        return classes
    classes = truth.classes_of(true)
    if set(classes) <= set(declared := matched(declared, classes)):
        return list(dict.fromkeys([*classes, *declared])) if is_file else declared
    if marks > (keys := set(map(name_key, classes))):  # some class is nobody's true class
        return classes + [mark for mark in marked if name_key(mark) not in keys]
    return classes


def _predicted(wide: Wide, reading: Reading) -> list[Hashable]:
    """The classes that members vote for. Scores are for 0 and 1, unless the positive is named."""
    votes = pd.Series(scores.cast(wide.scores), dtype=object, name=wide.slots[0].column)
    absent = NOT_AVAILABLE - {"none", "-" if "+" in votes.array else ""}
    if len(cast := written(votes, absent).categories.tolist()) != 2:
        cast = written(votes, absent | reading.codes(votes.name)).categories.tolist()
    is_text = all(as_number(name) is None for name in cast if name != "-")
    if not is_text and value_key(reading.positive) not in {"", "0", "1", *map(value_key, cast)}:
        return [f"not {reading.positive}", reading.positive]
    is_pair = len(cast) == 2 and all(isinstance(name, int) for name in cast)
    return cast if is_text or (is_pair and reading.threshold is None) else [0, 1]


def _check_labels(
    wide: Wide, true: pd.Series, slots: list[Slot], votes: bool, reading: Reading
) -> None:
    """Of three or more classes, one that the members know nothing of may be a code or a slip."""
    classes = true.cat.categories.tolist()
    said = [*(scores.cast(wide.scores) if votes else {s.of_class or "" for s in slots})]
    known = set(map(name_key, matched([*said, *reading.declared()], classes)))
    predicted = [name for name in classes if name_key(name) in known]
    if not (reading.as_is or reading.classes):
        checks.check_labels(true, predicted, wide.scores[slots[0].column] if votes else None)
    sizes = true.value_counts()
    rarest, size = sizes.index.tolist()[-1], sizes.iloc[-1]
    if rarest not in predicted and size <= max(1, len(true) / 1000):
        message = (
            f"{true.name!r} has {rarest!r} in {rows(true.index, true == rarest)}, a class that no "
            f"member predicts. If that is a slip or a total, mend it, and if it means no value, "
            f"name it with {option('missing')}."
        )
        if not votes:
            raise InputError(f"{message} If it is a class, every member needs scores for it.")
        note(message)


def _groups(
    column: pd.Series, reading: Reading, is_file: bool, known: Sequence[Hashable] = ()
) -> pd.Categorical:
    """The groups that one column makes. Those that are ``known`` to a rule are not questioned."""
    name, absent = str(column.name), reading.codes(column.name)
    points = {name_key(n): p for n, p in reading.cut_points().items()}.get(name_key(name))
    if points:
        numbers = as_numbers(column, absent)
        if not reading.as_is:
            checks.check_codes(column, numbers)
        return cut_into_bands(numbers, points)
    if len(set(map(value_key, known))) < len(known):  # a rule that tells "a" from "A"
        return categories(as_text(column), absent, merge=False)
    if known:
        return written(column, absent)
    if is_file:
        _refuse_many_groups(column, may_be_numeric=points is not None)
        groups = written(column, absent)
    else:
        groups = truth.groups(column, absent, to_audit=True)
        groups = groups.reorder_categories(sorted(groups.categories, key=sort_key))
    for group in groups.categories:
        if value_key(group) in _TOTALS and (groups == group).sum() == 1 and not reading.as_is:
            raise checks.refusal(
                f"{name!r} has {group!r} in {rows(column.index, groups == group)}, which seems to "
                f"sum up the others. Delete that row."
            )
    for code in checks.codes_among(groups.categories.tolist()):
        note(
            f"{name!r} has {str(code)!r} in {rows(column.index, groups == code)}, which is audited "
            f"as a group of its own. To leave it out, name it with {option('missing')} and give "
            f"{option('drop_missing', True)}."
        )
    return groups


def cut_into_bands(numbers: np.ndarray, points: Sequence[float]) -> pd.Categorical:
    """Cut numbers into named bands. A value on a cut point belongs to the band above."""
    edges = [f"{point:.12g}" for point in points]
    between = [f"{low} to under {high}" for low, high in pairwise(edges)]
    bands = np.where(np.isnan(numbers), -1, np.searchsorted(points, numbers, side="right"))
    return pd.Categorical.from_codes(
        bands, pd.Index([f"under {edges[0]}", *between, f"{edges[-1]} and over"])
    )


def _with_setting(known: Truth, wide: Wide, reading: Reading) -> Truth:
    """Add any weights and clusters, in which a bare code spares the numbers from 0 up."""
    if (column := wide.others.get("weight")) is not None:
        absent = reading.codes(column.name, (0, np.inf))
        known = replace(known, weights=truth.weights(column, absent))
    if (column := wide.others.get("cluster")) is not None:
        absent = reading.codes(column.name, (0, np.inf))
        known = replace(known, clusters=truth.clusters(column, absent))
    return known


def _proxy(wide: Wide, reading: Reading) -> pd.DataFrame:
    return pd.DataFrame(
        {name: as_numbers(c, reading.codes(name, (0, 1))) for name, c in wide.proxy.items()}
    )


def _split(wide: Wide, reading: Reading) -> pd.Categorical:
    """Rows to fit on become "validation", and training rows are unused. Others are test sets."""
    if not reading.split:
        if reading.fit_on:
            raise InputError("--fit-on names a value of the --split column, so give --split too.")
        return pd.Categorical.from_codes(np.zeros(len(wide.index), np.int8), pd.Index(["test"]))
    split = written(wide.others["split"], reading.codes(reading.split))
    fitting = {value_key(reading.fit_on)} if reading.fit_on else _FOR_FITTING
    if fitting <= _FOR_TRAINING and not reading.as_is:
        raise checks.refusal(
            "A rule that is fitted on rows which the members were trained on does not hold on new "
            "ones. Leave out --fit-on, and half of the other rows fit it."
        )
    special = {"validation": "validation set"} | dict.fromkeys(_FOR_TRAINING, _UNUSED)
    keys = map(value_key, split.categories)
    names = ["validation" if key in fitting else special.get(key, key) for key in keys]
    is_divided = "validation" in names or (_UNUSED in names and not reading.fit_on)
    if not is_divided or not 0 < len(set(names) - {*TUNING_SPLITS, _UNUSED}) <= MOST_SPLITS:
        raise InputError(
            f"--split {reading.split!r} has {listed(split.categories)}. It needs a value for the "
            f"rows that fit the rule (name it with --fit-on), and 1 to {MOST_SPLITS} others."
        )
    if _UNUSED in names:
        halved = "" if "validation" in names else " A rule is fitted on half of the others."
        note(f"Left out the training rows: the members have seen them.{halved}")
    codes, levels = pd.factorize(np.array(names))
    return pd.Categorical.from_codes(np.append(codes, -1)[split.codes], pd.Index(levels))


def _saved(predictions: Predictions, reading: Reading) -> Contents:
    """Saved predictions, under the few options that can still apply to them."""
    given, table = reading.given(), predictions.attributes
    changes = {n: given.pop(n) for n in ("threshold", "combine", "favourable") if n in given}
    if others := {name: value for name, value in given.items() if name not in ("groups", "as_is")}:
        raise InputError(
            f"Saved predictions know their own columns, so leave out {Reading(**others).flags()}."
        )
    groups = layouts.group_columns(reading, table) or {name: [name] for name in table}
    attributes = {
        name: intersection({p: table[find(p, table.columns, "attribute")].array for p in parts})
        for name, parts in groups.items()
    }
    if "favourable" in changes:
        changes["favourable"] = truth.named("favourable", reading.favourable, predictions.classes)
    saved = replace(predictions, attributes=pd.DataFrame(attributes, table.index), **changes)
    if not reading.as_is:
        checks.check_decisions(saved)
    # A rule that is fitted to these must combine new members' scores in the same way.
    if saved.threshold != THRESHOLD or (saved.has_scores and not saved.has_probabilities):
        reading = replace(reading, threshold=saved.threshold)
    reading = replace(reading, combine="" if saved.combine == "mean" else saved.combine)
    names = saved.member_names or [f"member {m}" for m in range(saved.n_members)]
    taken = {"label": [saved.target]} if saved.has_labels else {}
    taken |= {} if saved.weights is None else {"weight": ["weights"]}
    taken |= {} if saved.clusters is None else {"cluster": ["clusters"]}
    return Contents(saved, reading, [], groups, taken | {"groups": [*groups], "members": [*names]})


def _refuse_many_groups(column: pd.Series, may_be_numeric: bool) -> None:
    names = column.dropna().unique()
    numbers = pd.Series(map(as_number, names[: 100 * MOST_GROUPS]), dtype=float)
    if not may_be_numeric and numbers.nunique() > checks.MOST_CODES and numbers.isna().mean() < 0.2:
        points = option("cuts", f"{column.name}={numbers.median():.4g}")
        raise InputError(
            f"{column.name!r} is numeric, from {numbers.min():g} to {numbers.max():g}, and would "
            f"make {len(names):,} groups. Give cut points, as in {points}, or "
            f"{option('cuts', f'{column.name}=each')} if every value is a group."
        )
    if len(names) > 10 * MOST_GROUPS:
        raise InputError(
            f"{column.name!r} has {len(names):,} values. It may have at most {MOST_GROUPS}."
        )


def _refuse_many_members(slots: list[Slot]) -> None:
    """Refuse far too many members by their names alone, before any of their cells is read."""
    endings = {s.of_class or re.sub(r".*?(\d+|[^\W\d_]*)\]?$", r"\1", s.member) for s in slots}
    fewest = len(slots) // (len(endings) if len(endings) <= MOST_CLASSES else 1)
    if fewest > 2 * MOST_MEMBERS:
        _refuse_large(fewest, 0, 0)


def _refuse_large(n_members: int, n_rows: int, n_classes: int) -> None:
    if n_members > MOST_MEMBERS:
        raise InputError(f"There are {n_members:,} members. The limit is {MOST_MEMBERS:,}.")
    if n_members * n_rows * n_classes > MOST_CELLS:
        raise InputError(
            f"{n_members:,} members × {n_rows:,} rows × {n_classes} classes are over the limit of "
            f"{MOST_CELLS:,}. Use a random sample of the rows."
        )
