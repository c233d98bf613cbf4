"""A two-class rule as one SQL expression, or as a Python module that needs no other package."""

import json
import math
import re
import textwrap
from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from fairens.core.names import GROUP_SEPARATOR, name_key
from fairens.errors import InputError, listed, unknown
from fairens.intake.columns import as_number
from fairens.intake.options import Reading
from fairens.intake.reader import cut_into_bands
from fairens.intake.scores import SLACK
from fairens.postprocess import explanation, rulefile
from fairens.postprocess.grid import Ranges, in_full
from fairens.postprocess.rule import Rule

LARGEST = 1e308  # above any real value, but below infinity, PostgreSQL's NaN and SQLite's text

# This repeats `core.names.matched` and `postprocess.draws`, and the tests compare it with both.
_FUNCTIONS = r'''

def decide(score, group, key=None):
    """The decision. With a key, such as a person's id, the same input always gets the same one."""
    positive = probability(score, group)
    draw = random.SystemRandom().random() if key is None else _draw(key)
    is_positive = draw < positive if FAVOURS_NEGATIVE else draw >= 1 - positive
    return POSITIVE if is_positive else NEGATIVE


def probability(score, group):
    """The probability of the positive decision."""
    steps = RULE[None] if None in RULE else RULE[_known(_group(group), RULE, "group")]
    if SCORE_RANGE is None:
        return dict(steps)[_known(score, [NEGATIVE, POSITIVE], "class")]
    number, (lowest, highest) = _number(score), SCORE_RANGE
    if not lowest <= number <= highest:
        raise ValueError(f"The score must be a number in {SCORE_RANGE}, not {score!r}.")
    number = SAME_SCORE.get(number, number)
    return next(positive for top, positive in steps if number <= top)


def _number(value):
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _group(group):
    """The group's name, from a value for each column. A name is left as it is."""
    values = list(group) if isinstance(group, (list, tuple)) else [group]
    if any(value is None or value != value for value in values):
        raise ValueError(f"The group is missing a value: {group!r}.")
    for column, (points, names, missing) in BANDS.items():
        number = _number(values[column]) if len(values) == len(COLUMNS) else math.nan
        if math.isfinite(number) and number not in missing:
            values[column] = names[sum(point <= number for point in points)]
    return values[0] if len(values) == 1 else " & ".join(map(str, values))


def _known(name, names, kind):
    """The one of the names that is meant."""
    if name in names:
        return name
    matches = [known for known in names if _spelling(known) == _spelling(name)]
    if len(matches) != 1 or name is None:
        raise ValueError(f"There is no {kind} {name!r} among those known: {list(names)}.")
    return matches[0]


def _spelling(name):
    """Letter case, stray spaces and invisible marks do not count, and 1, 1.0 and True are alike."""
    parts = []
    for text in unicodedata.normalize("NFC", str(name)).split(" & "):
        text = re.sub(r"\x1b\[[\d;]*m|[\x00\u00ad\u200b\u200e\u200f\u2060\ufeff]", "", text)
        text = re.sub(r"^'(?=[=+\-@])", "", " ".join(text.split()))
        if re.fullmatch(r"-?\d\.\d+[eE]\+0\d", text) and float(text).is_integer():
            text = str(int(float(text)))
        text = re.sub(r"^(-?\d+)[.,](0{1,2}|0{4,})$", r"\1", text)
        text = re.sub(r"\.$", "", unicodedata.normalize("NFKC", text).casefold())
        parts.append({"false": "0", "true": "1"}.get(text, text))
    return parts


def _draw(key):
    """A number in [0, 1): the key's FNV-1a hash, mixed with the seed. 7, 7.0 and "007" are one."""
    text = (key.decode() if isinstance(key, bytes) else str(key)).strip()
    if not text or key != key:
        raise ValueError(f"The key is missing: {key!r}.")
    if isinstance(key, float) and abs(key) >= 2**53:
        raise ValueError(f"The key {key!r} is too long for a float. Give it as text.")
    state = 0xCBF29CE484222325
    for byte in re.sub(r"^(?:\+|(-))?0*([0-9]+)(?:\.0*)?$", r"\1\2", text).encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return (_splitmix(state ^ _splitmix(SEED)) >> 11) / 2**53


def _splitmix(state):
    state = (state + 0x9E3779B97F4A7C15) % 2**64
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ (state >> 27)) * 0x94D049BB133111EB % 2**64
    return state ^ (state >> 31)
'''


class Column(NamedTuple):
    """A column of groups. If numbers are cut: the cut points, the bands, the codes for no value."""

    name: str
    points: list[float]
    bands: list[str]
    missing: list[float]


def export(rule: Rule, to: str, seed: int, record: Mapping[str, Any]) -> str:
    """A rule as source code, given the seed of its keyed draws and how its input is read."""
    if to not in ("sql", "python"):
        raise unknown("language to export to", to, ("sql", "python"))
    instead = "Use `fairens apply` or fairens.load_rule instead."
    if rule.n_classes > 2:
        raise InputError(
            f"Only a rule for two classes can be exported, and this one has {rule.n_classes}. "
            f"{instead}"
        )
    if rule.grid.bands is not None:
        raise InputError(
            f"This rule decides by a proxy, but an exported rule reads only a score and a group. "
            f"{instead}"
        )
    rule = rulefile.parse(json.loads(rulefile.to_json(rule)))  # as saved: plain names, no counts
    reading = Reading.from_flags(record.get("flags", ""))
    names = [] if rule.goal.blind else record.get("groups") or rule.columns["groups"] or ["group"]
    columns = [_column(name, record.get("cuts", {}), reading) for name in names]
    about = [explanation.describe_guarantee(rule), _describe_score(rule, record, reading)]
    return _sql(rule, columns, about) if to == "sql" else _python(rule, columns, about, seed)


def _column(name: str, cuts: Mapping[str, list[float]], reading: Reading) -> Column:
    points = sorted({p for other in cuts if name_key(other) == name_key(name) for p in cuts[other]})
    bands = cut_into_bands(np.empty(0), points).categories.tolist() if points else []
    codes = map(as_number, reading.codes(name))
    return Column(name, points, bands, sorted(c for c in codes if c is not None and np.isfinite(c)))


def _describe_score(rule: Rule, record: Mapping[str, Any], reading: Reading) -> str:
    """Say how to compute `score`, as `fairens apply` would from the members' columns."""
    (negative, positive), threshold = rule.classes, in_full(rule.goal.threshold)
    if rule.takes == "labels":
        text = f"`score` is the model's predicted class, {negative!r} or {positive!r}."
    else:
        scale = "on the scale that the rule was fitted on" if rule.any_scale else "from 0 to 1"
        text = f"`score` is the model's score for {positive!r}, {scale}."
    if not (members := record.get("members")):
        return text
    combined = {
        "mean": "the mean of the members' scores",
        "logit": "the sigmoid of the mean of the members' log-odds",
        "vote": f"the share of the members whose score is above {threshold}",
    }[reading.scoring.combine]
    if rule.takes == "labels":
        combined = f"{positive!r} if {combined} is above {threshold}, counting votes as 0 and 1"
    text += f" It is {combined}. The members' columns are {listed(members, 20)}."
    if any(record.get("member_classes", ())) or reading.class_column:
        text += f" Where a member scores each class, use its score for {positive!r}."
    if reading.member_column:
        text += f" Each member has its own row, named in {reading.member_column!r}."
    if reading.logits:
        text += (
            " They hold logits: turn each member's into a probability first, by the sigmoid, or by"
            " the softmax if it has a logit for each class."
        )
    return text


def _steps(rule: Rule) -> dict[Any, list[tuple[Any, float]]]:
    """By group, or under None for everybody: (highest score or class, P(positive decision))."""
    steps = {}
    groups = [None] if rule.goal.blind else rule.groups
    for group, cells, chances in zip(groups, rule.grid.cells, rule.chances, strict=True):
        positive = chances[:, 1]
        if isinstance(cells, Ranges):
            ends = np.append(np.diff(positive) != 0, True)
            tops, positive = cells.tops[ends].tolist(), positive[ends]
        else:
            tops = rule.classes
        steps[group] = list(zip(tops, positive.tolist(), strict=True))
    return steps


def _score_range(rule: Rule) -> tuple[float, float]:
    return (-LARGEST, LARGEST) if rule.any_scale else (-SLACK, 1 + SLACK)


def _same_score(rule: Rule) -> dict[float, float]:
    """`predict` takes the model's threshold, once rounded to float32, for the threshold itself."""
    threshold = float(rule.goal.threshold)
    rounded = float(np.float32(threshold))
    return {rounded: threshold} if rounded != threshold and math.isfinite(rounded) else {}


def _comment(mark: str, paragraphs: list[str]) -> list[str]:
    """Lines of comment, which no character in a user's names can end."""
    lines = []
    for paragraph in paragraphs:
        text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in paragraph)
        lines += [*textwrap.wrap(text, 96, break_long_words=False, break_on_hyphens=False), ""]
    return [f"{mark} {line}".rstrip() for line in lines[:-1]]


def _python(rule: Rule, columns: list[Column], about: list[str], seed: int) -> str:
    names = [column.name for column in columns]
    group = f"a tuple of the values of {listed(names, 20)}, in that order"
    if len(names) < 2:
        group = f"the value of {names[0]!r}" if names else "ignored: the rule is group-unaware"
    first = "predicted class" if rule.takes == "labels" else "highest score"
    favours_negative = rule.goal.favourable_index == 0
    lines = [
        '"""A decision rule, exported by fairens. Call decide(score, group, key=None)."""',
        "",  # Python would look for an encoding in a comment on this line
        *_comment("#", [*about, f"`group` is {group}."]),
        "",
        *(f"import {module}" for module in ("math", "random", "re", "unicodedata")),
        "",
        f"# For each group: ({first}, probability of the positive decision).",
        "RULE = {",
    ]
    for name, steps in _steps(rule).items():
        pairs = [f"        ({_python_value(top)}, {positive!r})," for top, positive in steps]
        lines += [f"    {_python_value(name)}: [", *pairs, "    ],"]
    bands = {place: tuple(column[1:]) for place, column in enumerate(columns) if column.points}
    scores = None if rule.takes == "labels" else _score_range(rule)
    lines += [
        "}",
        f"NEGATIVE, POSITIVE = {', '.join(map(_python_value, rule.classes))}",
        f"COLUMNS = {names!r}",
        f"BANDS = {bands!r}  # by column: cut points, the bands' names, codes for no value",
        f"SCORE_RANGE = {scores!r}  # None if the score is a class",
        f"SAME_SCORE = {_same_score(rule)!r}  # the model's threshold, if float32 rounds it",
        f"FAVOURS_NEGATIVE = {favours_negative}  # a high draw gives the favourable class",
        f"SEED = {seed}",
    ]
    return "\n".join(lines) + "\n" + _FUNCTIONS


def _python_value(value: Any) -> str:
    return repr(value).replace("inf", "math.inf") if isinstance(value, float) else repr(value)


def _sql(rule: Rule, columns: list[Column], about: list[str]) -> str:
    if any(name_key(column.name) == "score" for column in columns):
        raise InputError(
            "The SQL reads the score from a column `score`, but that is the name of this rule's "
            "group column. Rename the column and fit again, or export to Python."
        )
    result = (
        f"A decision rule, exported by fairens as standard SQL. It gives the probability of the "
        f"decision {rule.classes[1]!r}: make that decision if a uniform random number in [0, 1) "
        f"is below it. It is "
        f"NULL if the score is missing or out of range"
        f"{', or if the group is not spelt as it is here' if columns else ''}."
    )
    lines = [*_comment("--", [result, *about]), "CASE"]
    if rule.takes == "scores":
        lowest, highest = map(_sql_value, _score_range(rule))
        lines.append(f"  WHEN score IS NULL OR score < {lowest} OR score > {highest} THEN NULL")
    for group, steps in _steps(rule).items():
        branches = _sql_branches(rule, steps)
        if columns:
            ways = list(_sql_conditions(group, columns))
            if not ways:
                names = listed([column.name for column in columns])
                raise InputError(f"No values of the columns {names} make the group {group!r}.")
            inner = [f"  {branch}" for branch in branches]
            branches = [f"WHEN {' OR '.join(ways)} THEN CASE", *inner, "END"]
        lines += [f"  {branch}" for branch in branches]
    text = "\n".join([*lines, "END\n"])
    if character := re.search("[\0\ud800-\udfff]", text):
        raise InputError(f"A name holds {character[0]!r}, which SQL cannot. Export to Python.")
    return text


def _sql_branches(rule: Rule, steps: list[tuple[Any, float]]) -> list[str]:
    def branch(sign: str, score: Any, positive: float) -> str:
        return f"WHEN score {sign} {_sql_value(score)} THEN {positive}"

    def at(score: float) -> float:
        return next(positive for top, positive in steps if score <= top)

    if rule.takes == "labels":
        return [branch("=", *step) for step in steps]
    same = [branch("=", a, at(b)) for a, b in _same_score(rule).items() if at(a) != at(b)]
    if len(steps) == 1:
        return [f"WHEN score IS NOT NULL THEN {steps[0][1]}"]
    below = [branch("<=", *step) for step in steps[:-1]]
    return [*same, *below, f"ELSE {steps[-1][1]}"]


def _sql_conditions(group: Any, columns: list[Column]) -> Iterator[str]:
    """Each way for the columns to make a group. There are several only if a value holds " & "."""
    words = str(group).split(GROUP_SEPARATOR)
    for breaks in combinations(range(1, len(words)), len(columns) - 1):
        parts = [GROUP_SEPARATOR.join(words[a:b]) for a, b in pairwise([0, *breaks, len(words)])]
        values = list(map(_typed, parts)) if len(columns) > 1 else [group]
        pairs = list(zip(columns, values, strict=True))
        if all(value in column.bands for column, value in pairs if column.points):
            yield " AND ".join(_sql_test(column, value) for column, value in pairs)


def _typed(part: str) -> Any:
    """The value that one part of an intersection's name, such as "1 & True", stands for."""
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]*[1-9]|\.0)?", part):
        return json.loads(part)
    return {"True": True, "False": False}.get(part, part)


def _sql_test(column: Column, value: Any) -> str:
    name = '"' + column.name.replace('"', '""') + '"'
    if not column.points:
        return f"{name} = {_sql_value(value)}"
    band = column.bands.index(value)
    low, high = [-LARGEST, *column.points, LARGEST][band : band + 2]
    tests = [f"{name} >= {_sql_value(low)}"] if band else []
    tests.append(f"{name} < {_sql_value(high)}")
    tests += [f"{name} <> {_sql_value(code)}" for code in column.missing if low <= code < high]
    return " AND ".join(tests)


def _sql_value(value: Any) -> str:
    if isinstance(value, int):
        return str(value).upper()  # also TRUE and FALSE
    if not (isinstance(value, float) and math.isfinite(value)):
        return "'" + str(value).replace("'", "''") + "'"
    # Older SQLite rounds twice, and so misreads a decimal that lies about midway between floats.
    error = abs(Fraction(repr(value)) - Fraction(value)) / Fraction(math.ulp(value))
    return repr(value) if error < 0.495 else f"{value:.17g}"
