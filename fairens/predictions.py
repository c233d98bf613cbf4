"""What an ensemble said: the one container between training and analysis."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from fairens.errors import InputError, unknown

TUNING_SPLITS = ("validation", "fairness")


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """Every member's class probabilities for one target, with the truth about each row.

    Attributes:
        probabilities: Shape (run, member, row, class). A run is one ensemble.
        labels: Each row's true class, as a position in ``classes``.
        classes: The class names. Of two classes, the second is the positive one.
        attributes: A categorical column for each protected attribute.
        split: What each row is for. "validation" rows fit repairs, "fairness" rows weight
            members, and any other value names a test set.
        target: The name of what is predicted.
        performance: "accuracy" or "auroc".
        threshold: Of two classes, a score above this is a positive decision. Scores on another
            scale, such as deciles, stand as given in the positive class's place, beside 1 − score.
        combine: How members become an ensemble: "mean", "logit" or "vote".
        weights: Each row's sampling weight, if rows do not count equally.
        clusters: Each row's person or household, numbered from 0, if rows are not independent.
        favourable: The class that a person would wish for, if known.
        has_labels: False if the true classes are unknown. ``labels`` is then all 0.
    """

    probabilities: np.ndarray
    labels: np.ndarray
    classes: tuple[Hashable, ...]
    attributes: pd.DataFrame
    split: pd.Categorical
    target: str = "target"
    performance: str = "accuracy"
    _: KW_ONLY
    threshold: float = 0.5
    combine: str = "mean"
    weights: np.ndarray | None = None
    clusters: np.ndarray | None = None
    favourable: Hashable | None = None
    has_labels: bool = True

    def __post_init__(self) -> None:
        shape, expected = self.probabilities.shape, (len(self.labels), len(self.classes))
        if len(shape) != 4 or shape[2:] != expected:
            raise InputError(
                f"Probabilities need the shape (runs, members, {expected[0]} rows, "
                f"{expected[1]} classes), but have {shape}."
            )
        if not len(self.attributes) == len(self.split) == len(self.labels):
            raise InputError("Labels, attributes and split need one entry for each row.")

    def __repr__(self) -> str:
        runs, members, rows, classes = self.probabilities.shape
        return (
            f"Predictions of {self.target!r}: {runs} runs × {members} members × "
            f"{rows:,} rows × {classes} classes"
        )

    @property
    def n_runs(self) -> int:
        return self.probabilities.shape[0]

    @property
    def n_members(self) -> int:
        return self.probabilities.shape[1]

    @property
    def test_sets(self) -> list[str]:
        """The names of the splits that results are reported on, in order of appearance."""
        return [name for name in self.split.unique() if name not in TUNING_SPLITS]

    @property
    def has_scores(self) -> bool:
        """False if the members cast hard votes: every probability is 0 or 1."""
        return any(((p > 0) & (p < 1)).any() for run in self.probabilities for p in run)

    def ensemble(self) -> np.ndarray:
        """The members' average (Eq. 1 of the ensembles paper), shape (run, row, class)."""
        return self.probabilities.mean(axis=1, dtype=np.float64)

    def groups(self, attribute: str) -> tuple[np.ndarray, list[Hashable]]:
        """Each row's group as a position in the list of group names, and that list."""
        if attribute not in self.attributes:
            raise unknown("attribute", attribute, self.attributes)
        column = self.attributes[attribute].cat.remove_unused_categories()
        return column.cat.codes.to_numpy(np.intp), column.cat.categories.tolist()

    def only(self, split: str) -> Self:
        """The rows of one split."""
        rows = np.asarray(self.split == split)
        if not rows.any():
            raise unknown("split", split, self.split.unique())
        return self if rows.all() else self.take(rows)

    def with_tuning_rows(self, *, fairness: bool = False, seed: int = 0) -> Self:
        """Set rows aside for fitting, where the split has none.

        Half of the rows become "validation", evenly in each class and group. With ``fairness``,
        half of those then become "fairness", on which notebook 04 weights the members.
        """
        strata = [column.cat.codes for _, column in self.attributes.items()]
        shuffled = np.random.default_rng(seed).random(len(self.labels))
        order = np.lexsort([shuffled, self.labels, *reversed(strata)])
        split = self.split.copy()
        for new in ["validation", "fairness"] if fairness else ["validation"]:
            if new not in split.unique():
                pool = split.isin(["validation"] if new == "fairness" else self.test_sets)
                split = split.set_categories(split.categories.union([new]))
                split[order[pool[order]][::2]] = new
        return replace(self, split=split)

    def take(self, rows: np.ndarray) -> Self:
        """The rows picked by a mask or by positions."""
        return replace(
            self,
            probabilities=self.probabilities[:, :, rows],
            labels=self.labels[rows],
            attributes=self.attributes.iloc[rows].reset_index(drop=True),
            split=self.split[rows],
            weights=None if self.weights is None else self.weights[rows],
            clusters=None if self.clusters is None else self.clusters[rows],
        )
