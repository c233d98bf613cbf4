"""When two spellings are one name: of a group, a class or a column."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from numbers import Real
from typing import Any

from fairens.errors import InputError, listed, note, unknown

GROUP_SEPARATOR = " & "
# "NA" and "None" are good names for groups, so only a cell like these is never a value.
BLANKS = {"", '"', "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
NOT_AVAILABLE = {"na", "n/a", "nan", "null", "none", "<na>", "?", "-"}

_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def tidy(value: Any) -> str:
    """A value as text, without stray spaces or invisible marks, and with 12.0 as 12."""
    text = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", str(value))).split())
    text = re.sub(r"^'(?=[=+\-@])", "", text)  # the apostrophe that keeps a formula text
    if re.fullmatch(r"-?\d\.\d+[eE]\+0\d", text) and float(text).is_integer():
        return str(int(float(text)))
    return re.sub(r"^(-?\d+)[.,](0{1,2}|0{4,})$", r"\1", text)  # 1.000 may be a thousand


def value_key(value: Any) -> str:
    """What two spellings of one value share. Letter case and a final full stop do not count."""
    return unicodedata.normalize("NFKC", tidy(value)).casefold().removesuffix(".")


def name_key(name: Any) -> str:
    """What two spellings of one column name share: "Model 1" is model_1."""
    if isinstance(name, str) and name.isascii() and name.isidentifier():
        return name.lower()  # the same, sooner: a header may have 250,000 names
    return value_key(name).replace(" ", "_")


def sort_key(value: Any) -> tuple[bool, Any]:
    """Sorts numbers by size, and then all else by its spelling."""
    return (False, value) if isinstance(value, Real) else (True, str(value))


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key that puts model_2 before model_10."""
    return [(len(p), p) if p.isdigit() else (0, p) for p in re.split(r"(\d+)", name_key(text))]


def find(name: str, names: Collection[str], kind: str = "column") -> str:
    """The one of ``names`` that is meant."""
    if name in names:
        return name
    matches = {other for other in names if name_key(other) == name_key(name)}
    if not matches:
        raise unknown(kind, name, filter(None, names))
    if len(matches) > 1:
        raise InputError(f"{len(matches)} {kind}s are called {name!r}. Rename or remove one.")
    return matches.pop()


def commonest(
    spellings: Sequence[Any], counts: Iterable[int], absent: Collection[str], column: Any
) -> dict[str, Any]:
    """One name for each `value_key`, bar blanks and the ``absent``: its commonest spelling."""
    chosen: dict[str, Any] = {}
    merged = {}
    ranked = sorted(
        zip(counts, spellings, strict=True), key=lambda s: (-s[0], tidy(s[1]), len(str(s[1])))
    )
    for _, spelling in ranked:
        key = value_key(spelling)
        if key not in BLANKS and key not in absent and chosen.setdefault(key, spelling) != spelling:
            merged[spelling] = f"{spelling!r} as {chosen[key]!r}"
    if merged:
        note(f"Column {column!r}: read {', '.join(sorted(merged.values())[:8])}.")
    return chosen


def matched(given: Iterable[Hashable], known: Sequence[Hashable]) -> list[Hashable]:
    """Each name as it is known, if it is only spelt otherwise: "1 & a" for "1.0 & A"."""

    def key(name: Hashable) -> tuple[str, ...]:
        parts = map(value_key, str(name).split(GROUP_SEPARATOR))
        return tuple({"false": "0", "true": "1"}.get(part, part) for part in parts)

    names = list(given)
    if (exact := set(known)).issuperset(names):
        return names
    uses = Counter(map(key, known))
    spelt = {key(name): name for name in known if uses[key(name)] == 1}
    return [name if name in exact else spelt.get(key(name), name) for name in names]


def column_order(given: Sequence[str], fitted: Sequence[str]) -> list[int]:
    """Where each fitted column is among those given. Wholly new names go by position."""
    keys, wanted = list(map(name_key, given)), list(map(name_key, fitted))
    if sorted(keys) == sorted(wanted) and len(set(keys)) == len(keys):
        return [keys.index(key) for key in wanted]
    if any(key != other and key in wanted for key, other in zip(keys, wanted, strict=False)):
        raise InputError(
            f"The rule was fitted on the columns {listed(fitted)}, but is given {listed(given)}. "
            f"Give them the same names, or the same order."
        )
    return list(range(len(keys)))
