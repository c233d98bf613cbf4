"""Members that give no answer: find those cells before the votes are read, and mark them after."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from fairens.core.names import BLANKS, NOT_AVAILABLE, value_key
from fairens.core.scoring import are_hard
from fairens.errors import InputError, option
from fairens.intake.columns import distinct
from fairens.intake.layouts import Slot, Wide
from fairens.intake.scores import Scored, by_member

MOST_ANSWERS = 10_000  # different ones, from one member


def blanked(wide: Wide, abstain: Sequence[str]) -> tuple[Wide, dict[str, np.ndarray]]:
    """The table with its abstentions blank, and where they were in each member's column."""
    keys, columns, places = set(map(value_key, abstain)), dict(wide.scores), {}
    for name, column in wide.scores.items() if keys else ():
        codes, answers = distinct(column)
        if len(answers) > MOST_ANSWERS:
            raise not_votes()
        places[name] = np.array([*(value_key(answer) in keys for answer in answers), False])[codes]
        columns[name] = column.mask(places[name])
    return replace(wide, scores=columns), places


def marked(
    scored: Scored, slots: list[Slot], places: dict[str, np.ndarray], abstain: Sequence[str]
) -> Scored:
    """The votes that were read, with 0 for every class wherever `blanked` found an abstention.

    A file does not keep "NA" apart from an empty cell, so any such word covers all missing votes.
    """
    if not places:
        return scored
    silent = [np.any([places[slot.column] for slot in own], axis=0) for own in by_member(slots)]
    votes = scored.probabilities
    votes[np.reshape(silent, votes.shape[:3])] = 0
    if (BLANKS | NOT_AVAILABLE).intersection(map(value_key, abstain)):
        np.nan_to_num(votes, copy=False)
    if not are_hard(np.nan_to_num(votes)):
        raise not_votes()
    return scored


def check_classes(abstain: Sequence[str], classes: Sequence[Hashable]) -> None:
    """Refuse a value that would be both an answer and none."""
    for name in classes:
        if value_key(name) in map(value_key, abstain):
            raise InputError(
                f"{name!r} is one of the classes, so it cannot also mean no answer. Leave it out "
                f"of {option('abstain')}, or write the abstentions another way."
            )


def not_votes() -> InputError:
    return InputError(
        f"{option('abstain')} is for members that vote, and needs their predicted classes. These "
        f"members are models, or give scores."
    )
