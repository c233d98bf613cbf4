"""Which scores are for which class. Wherever scores have names, the names decide."""

import re
from collections.abc import Hashable, Sequence

from fairens.core.names import matched, name_key, sort_key
from fairens.errors import InputError, listed

# (negative, positive). "0" and "1" stand for False and True too.
_OBVIOUS_PAIRS = (
    *(("0", "1"), ("0.000", "1.000"), ("-1", "1"), ("-1", "+1")),
    *(("no", "yes"), ("-", "+")),
)
_NO_AND_YES = (("no", "yes"), ("false", "true"), ("neg", "pos"), ("negative", "positive"))

Members = dict[str, list[int]]  # by what a member's names share: their positions, by class


def match_classes(names: Sequence[Hashable] | int | None, classes: Sequence[Hashable]) -> list[int]:
    """For each class, the position of its scores among one model's ``names``.

    A name is its class, perhaps within words that all the names share. Scores that have no names
    (None, or their count) or that are only numbered from 0 follow the sorted classes.

    >>> match_classes(["prob_low", "prob_medium", "prob_high"], ["high", "low", "medium"])
    [2, 0, 1]
    >>> match_classes(2, ["good", "bad"])
    [1, 0]
    """
    if names is None or isinstance(names, int):
        names = range(len(classes) if names is None else names)
    if len(names) != len(classes):
        raise InputError(
            f"The scores need a column for each of the {len(classes)} classes "
            f"({listed(classes)}), but have {len(names)}: {listed(names)}."
        )
    if set(spelt := matched(names, classes)) == set(classes):
        return [spelt.index(name) for name in classes]
    in_order = sorted(classes, key=sort_key)
    if members := by_name(names, classes) or by_number(names, classes, in_order):
        return members.popitem()[1]
    raise InputError(
        f"The scores are called {listed(names)}, which does not say which is for which of the "
        f"classes {listed(classes)}. Put each class in the name of its scores, or give an array "
        f"in the order of the sorted classes."
    )


def by_name(names: Sequence[Hashable], classes: Sequence[Hashable]) -> Members:
    """Each member's positions by class, if its names differ only in the class. Else nothing."""
    spellings = [list(map(name_key, classes))]
    if (positive := obvious(classes)) is not None:
        spellings += [
            [yes if name == positive else no for name in classes] for no, yes in _NO_AND_YES
        ]
    return next(filter(None, (_members(names, marks) for marks in spellings)), {})


def by_number(
    names: Sequence[Hashable], classes: Sequence[Hashable], order: Sequence[Hashable]
) -> Members:
    """The same for names that end in 0, 1, 2 and so on, for the classes in this ``order``."""
    order = matched(order, classes)
    if set(order) != set(classes):
        return {}
    return _members(names, [str(order.index(name)) for name in classes])


def obvious(classes: Sequence[Hashable]) -> Hashable | None:
    """The positive class of 0 and 1, −1 and 1, booleans, no and yes, or − and +."""
    pairs = (matched(pair, classes) for pair in _OBVIOUS_PAIRS if len(classes) == 2)
    return next((pair[1] for pair in pairs if set(pair) == set(classes)), None)


def _members(names: Sequence[Hashable], marks: list[str]) -> Members:
    """Divide the names into sets that are alike but for one of the ``marks``, if all can be."""
    left = {name_key(name): position for position, name in enumerate(names)}
    if len(left) < len(names) or len(set(marks)) < len(marks):
        return {}
    # A number within a name is more often a member's or a run's, so only a final one counts.
    patterns = [rf"(?<!\d){m}(?=[\])]?$)" if m.isdecimal() else re.escape(m) for m in marks]
    members = {}
    while left:
        first = next(iter(left))
        hits = [hit for pattern in patterns for hit in re.finditer(pattern, first)]
        for hit in sorted(hits, key=re.Match.end, reverse=True):
            siblings = [first[: hit.start()] + mark + first[hit.end() :] for mark in marks]
            if all(name in left for name in siblings):
                members[first[: hit.start()] + first[hit.end() :]] = list(map(left.pop, siblings))
                break
        else:
            return {}
    return members
