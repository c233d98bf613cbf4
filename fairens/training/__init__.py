"""What ``fairens.train`` rests on: the only part of fairens that needs torch.

``members`` serves members from the cache, under a ``fingerprint`` of ``fit`` and its data. It sends
the missing ones to a ``pool`` of workers, where ``member`` fits each. The studies' own ``fit`` is
in ``recipes``, and its torch in ``loop``.
"""

from typing import NamedTuple

MOST_MEMBERS = 10_000  # in one run


class TrainingError(RuntimeError):
    """Training cannot go on. Members that were finished stay in the cache."""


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
