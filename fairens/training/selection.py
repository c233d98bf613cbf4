"""Reading the parameters that select runs, members, targets and networks."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import NamedTuple

from fairens.errors import InputError, unknown

Names = str | Sequence[str] | None
Numbers = int | Sequence[int] | None
MOST_MEMBERS = 10_000  # in one run


class Seed(NamedTuple):
    """A member's place, from which all of its random numbers come."""

    run: int
    member: int

    def __str__(self) -> str:
        return f"run {self.run}, member {self.member}"

    @property
    def number(self) -> int:
        """The seed that ``fit`` starts from."""
        return (self.run * MOST_MEMBERS + self.member) % 2**31


def names(chosen: Names) -> list[str]:
    """A list of names, or names with commas between them, as a list without repeats."""
    parts = chosen.split(",") if isinstance(chosen, str) else chosen or []
    if not isinstance(parts, Sequence):
        raise InputError(f"Expected a name or a list of names, not {chosen!r}.")
    return list(dict.fromkeys(name for part in parts if (name := str(part).strip())))


def pick(kind: str, chosen: Names, known: Iterable[str]) -> list[str]:
    """The known names that were chosen, in their own order and spelling. No choice means all."""
    spellings = {name.casefold(): name for name in known}
    wanted = [name.casefold() for name in names(chosen)]
    for name in names(chosen):
        if name.casefold() not in spellings:
            raise unknown(kind, name, spellings.values())
    return [name for folded, name in spellings.items() if folded in wanted or not wanted]


def seeds(runs: Numbers, members: Numbers, seed: int = 0) -> list[list[Seed]]:
    """Each run's seeds. A number counts from 0, and a list names particular runs or members.

    Another ``seed`` gives other runs: those numbered from 1,000 times it.
    """
    if not _is_whole(seed):
        raise InputError(f"seed must be a whole number from 0 up, not {seed!r}.")
    places = _positions("members", members)
    if max(places) >= MOST_MEMBERS:
        raise InputError(f"A run can have at most {MOST_MEMBERS:,} members, numbered from 0.")
    numbers = [1000 * int(seed) + run for run in _positions("runs", runs)]
    return [[Seed(run, member) for member in places] for run in numbers]


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0


def _positions(kind: str, chosen: object) -> list[int]:
    values = range(chosen) if isinstance(chosen, Integral) and _is_whole(chosen) else chosen
    if not isinstance(values, Sequence) or not values or not all(map(_is_whole, values)):
        raise InputError(
            f"{kind} must be a count such as 5, or a list such as [0, 3], not {chosen!r}."
        )
    if len(set(values)) < len(values):
        raise InputError(f"{kind} names the same number twice: {chosen!r}.")
    return [int(value) for value in values]
