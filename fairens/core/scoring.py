"""What a model's scores are, and how they become decisions."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal, Self

import numpy as np

from fairens.core.counts import THRESHOLD, decide, one_hot
from fairens.errors import InputError, option, unknown

COMBINATIONS = ("mean", "logit", "vote")


@dataclass(frozen=True)
class Scoring:
    """The kind of score, the threshold, and the way of combining members.

    Attributes:
        kind: "probabilities"; "logits", which become those; "points", on any scale; or "votes".
        threshold: Of two classes, a score above this is a positive decision.
        combine: "mean", "logit" or "vote".
    """

    kind: Literal["probabilities", "logits", "points", "votes"] = "probabilities"
    threshold: float = THRESHOLD
    combine: str = "mean"

    def __post_init__(self) -> None:
        if self.combine not in COMBINATIONS:
            raise unknown("way to combine members", self.combine, COMBINATIONS)
        if not (isinstance(self.threshold, Real) and np.isfinite(self.threshold)):
            raise InputError(f"The threshold must be a number, not {self.threshold!r}.")
        if self.kind == "logits" and not 0 < self.threshold < 1:
            raise InputError(
                f"Logits become probabilities, so the threshold must lie between 0 and 1. To apply "
                f"{self.threshold:g} to the logits themselves, leave out {option('logits', True)}."
            )

    @classmethod
    def given(cls, threshold: float | None = None, combine: str = "", logits: bool = False) -> Self:
        """What a user's options mean. Any threshold that is given, even 0.5, frees the scale."""
        kind = "logits" if logits else "probabilities" if threshold is None else "points"
        threshold = THRESHOLD if threshold is None else threshold
        return cls(kind, threshold, combine or "mean")  # type: ignore[arg-type]

    def check_classes(self, n_classes: int) -> None:
        """Refuse a threshold that would be ignored."""
        if self.threshold != THRESHOLD and n_classes > 2:
            raise InputError(
                f"A threshold needs two classes. Of {n_classes}, the likeliest is chosen."
            )

    @property
    def by_votes(self) -> bool:
        """Whether the ensemble decides by a majority of its members' decisions."""
        return self.combine == "vote" or self.kind == "votes"

    def decisions(self, scores: np.ndarray) -> np.ndarray:
        """True at each decision, by (..., class). A voter whose scores are all 0 makes none."""
        decided = one_hot(decide(scores, self.threshold), scores.shape[-1])
        if self.kind == "votes":
            decided &= scores.any(axis=-1, keepdims=True)
        return decided

    def addends(self, scores: np.ndarray) -> np.ndarray:
        """What is averaged in place of scores by (..., class): themselves, votes or logs."""
        if self.by_votes:
            return self.decisions(scores)
        if self.combine == "mean":
            return scores
        if scores.min() < 0 or scores.max() > 1:
            raise InputError(
                'Combining by "logit" needs probabilities, since only probabilities have logits, '
                'and these scores do not lie from 0 to 1. Combine them by "mean" or "vote".'
            )
        # Clip at the precision that numbers have just below 1, so that both classes fare alike.
        return np.log(np.maximum(scores, np.finfo(scores.dtype).epsneg), dtype=float)

    def ensemble(self, members: np.ndarray) -> np.ndarray:
        """Scores by (run, member, row, class), combined into (run, row, class).

        That is their average (Eq. 1 of the ensembles paper), the softmax of their average logits,
        or each class's share of the votes that they cast.
        """
        if self.by_votes:
            votes = self.addends(members).sum(axis=1, dtype=np.float64)
            return votes / np.maximum(votes.sum(axis=-1, keepdims=True), 1)
        scores = self.addends(members).mean(axis=1, dtype=np.float64)
        if self.combine == "logit":
            scores = np.exp(scores)
            scores /= scores.sum(axis=-1, keepdims=True)
        if scores.shape[-1] == 2:  # rounding lifts the mean of 0.1, 0.1 and 0.1 above 0.1
            cut, positive = float(self.threshold), scores[..., 1]
            runs, rows = np.nonzero((positive > cut) & (positive < cut + 1e-6 * abs(cut)))
            lifted = (members[runs, :, rows, 1] <= cut).all(axis=1)
            scores[runs[lifted], rows[lifted], 1] = cut
        return scores


def are_hard(scores: np.ndarray) -> bool:
    """Whether every score by (run, member, row, class) is 0 or 1."""
    first_rows = scores[:, :, :100]  # which nearly always settle it
    return not any(((p != 0) & (p != 1)).any() for p in (first_rows, *scores))
