"""The two sides of a comparison on the same rows: what was decided before, and what after."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairens.core.predictions import Predictions


@dataclass(frozen=True, eq=False)
class Decisions:
    """The members' decisions and then their ensemble's, or a ``baseline`` ensemble's and then its.

    A decision is the row's share in each class. It is a fraction where votes tie, or where a rule
    decides by chance, so those cases need no code of their own in any measure.
    """

    predictions: Predictions
    baseline: Predictions | None = None

    @cached_property
    def before(self) -> np.ndarray:
        """Shape (run, model, row, class)."""
        if self.baseline is None:
            return self.predictions.member_decisions()
        return self.baseline.ensemble_decisions()[:, None]

    @cached_property
    def after(self) -> np.ndarray:
        """Shape (run, row, class)."""
        return self.predictions.ensemble_decisions()

    @cached_property
    def sides(self) -> np.ndarray:
        """The average model before, and the one after: shape (class, run, side, row)."""
        classes = range(self.after.shape[-1])
        sides = [[self.before[..., c].mean(1, dtype=float), self.after[..., c]] for c in classes]
        return np.array(sides).swapaxes(1, 2)

    @property
    def correct(self) -> np.ndarray:
        """The share of each decision that is right, by (run, side, row)."""
        return np.take_along_axis(self.sides, self.predictions.labels[None, None, None], 0)[0]

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """A number for each row, the same for rows that every model decides alike."""
        rng, total = np.random.default_rng(0), np.zeros(len(self.predictions.labels))
        for models in self.models():
            for model in models:
                for shares in model.T[1:]:
                    total += rng.random() * shares
        return total

    def models(self) -> list[list[np.ndarray]]:
        """Every model's decisions by run, those before and then the one after."""
        return [[*before, after] for before, after in zip(self.before, self.after, strict=True)]

    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        """The scores behind each side's decisions, both by (run, model, row, class)."""
        after = self.predictions.ensemble()[:, None]
        if self.baseline is None:
            return self.predictions.probabilities, after
        return self.baseline.ensemble()[:, None], after
