"""What an ensemble said: the one container between training and analysis."""

import json
import os
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from fairens.core.counts import THRESHOLD, decide, one_hot, shared_votes
from fairens.core.scoring import Scoring, are_hard
from fairens.core.truth import Truth, check_weights, in_use
from fairens.errors import InputError, counted, unknown
from fairens.files import atomic

TUNING_SPLITS = ("validation", "fairness")
FORMAT = 2  # of a saved file. It adds abstentions to 1, which is still written if there are none.


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """Every member's class probabilities for one target, with the truth about each row.

    `train` returns one, and `audit` accepts one. Each argument is also an attribute.

    Args:
        probabilities: Shape (run, member, row, class). A run is one ensemble. A hard vote is 1
            for one class and 0 for the rest, and a voter who abstains has 0 for all.
        labels: Each row's true class, as a position in ``classes``.
        classes: The class names. Of two classes, the second is the positive one.
        attributes: A categorical column for each protected attribute, with the index of the
            rows that they came from, or else their positions.
        split: What each row is for. "validation" rows fit rules, "fairness" rows weight
            members, and any other value names a test set.
        target: The name of what is predicted.
        performance: "accuracy" or "auroc".
        threshold: Of two classes, a score above this is a positive decision. Scores on another
            scale, such as deciles, stand as given in the positive class's place, beside 1 − score.
        combine: How members become an ensemble: "mean", "logit" or "vote".
        weights: Each row's sampling weight, if rows do not count equally.
        clusters: Each row's person or household, numbered from 0, if rows are not independent.
        favourable: The class that benefits a person, if known.
        has_labels: False if the true classes are unknown. ``labels`` is then all 0.
        member_names: What the members are called, run after run, if they have names.
        randomised: True if each run is one randomized rule, and its probabilities are those of
            each decision. Every measure is then an expected value.
        soft: True if the scores are to be averaged even where all are 0 or 1, as a forest does
            with its trees'. Otherwise those are votes, which share a tied row.

    Examples:
        >>> import fairens, numpy as np, pandas as pd
        >>> predictions = fairens.Predictions(
        ...     probabilities=np.array([[[[0.8, 0.2], [0.4, 0.6]], [[0.6, 0.4], [0.2, 0.8]]]]),
        ...     labels=np.array([0, 1]),
        ...     classes=("no", "yes"),
        ...     attributes=pd.DataFrame({"sex": ["f", "m"]}, dtype="category"),
        ...     split=pd.Categorical(["test", "test"]),
        ... )
        >>> predictions.ensemble().round(2).tolist()
        [[[0.7, 0.3], [0.3, 0.7]]]
        >>> predictions.save("predictions.npz")
        >>> fairens.Predictions.load("predictions.npz")
        Predictions of 'target': 1 run × 2 members × 2 rows × 2 classes
    """

    SETTINGS: ClassVar = (
        *("target", "performance", "threshold", "combine"),
        *("favourable", "has_labels", "randomised", "soft"),
    )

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
    member_names: tuple[str, ...] = ()
    randomised: bool = False
    soft: bool = False

    def __post_init__(self) -> None:
        shape, expected = self.probabilities.shape, (len(self.labels), len(self.classes))
        if len(shape) != 4 or shape[2:] != expected:
            raise InputError(
                f"Probabilities need the shape (runs, members, {expected[0]} rows, "
                f"{expected[1]} classes), but have {shape}."
            )
        if not len(self.attributes) == len(self.split) == len(self.labels):
            raise InputError("Labels, attributes and split need one entry for each row.")
        self._check_decisions()
        if self.weights is not None:
            object.__setattr__(self, "weights", _weights(self.weights, len(self.labels)))
        if self.clusters is not None:
            object.__setattr__(self, "clusters", _clusters(self.clusters, len(self.labels)))

    def _check_decisions(self) -> None:
        Scoring("points", self.threshold, self.combine).check_classes(len(self.classes))
        as_given = (1, "mean", THRESHOLD)
        if self.randomised and (self.n_members, self.combine, self.threshold) != as_given:
            raise InputError(
                "Randomized predictions are decisions already, so they take one member in each "
                'run, combine="mean" and threshold=0.5. To let random rules vote, draw their '
                "decisions and give those as hard votes."
            )

    @classmethod
    def of(
        cls, truth: Truth, probabilities: np.ndarray, split: pd.Categorical, **others: Any
    ) -> Self:
        """Join the truth about some rows to what was said of them."""
        truth.check_groups()
        return cls(
            probabilities,
            truth.labels,
            truth.classes,
            pd.DataFrame(truth.attributes, truth.index),
            split,
            truth.target,
            weights=truth.weights,
            clusters=truth.clusters,
            has_labels=truth.has_labels,
            **others,
        )

    def __repr__(self) -> str:
        *sizes, classes = self.probabilities.shape
        axes = " × ".join(map(counted, sizes, ["run", "member", "row"]))
        return f"Predictions of {self.target!r}: {axes} × {classes} classes"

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
        return self.soft or not are_hard(self.probabilities)

    @property
    def has_probabilities(self) -> bool:
        """False for hard votes, and for scores on another scale than 0 to 1."""
        return self.has_scores and self.probabilities.min() >= 0 and self.probabilities.max() <= 1

    @property
    def abstains(self) -> bool:
        """Whether some member casts no vote on some row."""
        return not (self.has_scores or self.probabilities.any(axis=-1).all())

    @property
    def scoring(self) -> Scoring:
        """How these scores become decisions."""
        kind = "points" if self.randomised or self.has_scores else "votes"
        return Scoring(kind, self.threshold, self.combine)  # type: ignore[arg-type]

    @property
    def votes(self) -> bool:
        """Whether the ensemble decides by a majority of its members' decisions."""
        return self.scoring.by_votes

    @property
    def ensemble_threshold(self) -> float:
        """The threshold for `ensemble`: one half if that is a share of votes."""
        return THRESHOLD if self.votes else float(self.threshold)

    def addends(self, probabilities: np.ndarray) -> np.ndarray:
        """What `combine` averages in place of these probabilities: themselves, votes or logs."""
        return self.scoring.addends(probabilities)

    def ensemble(self) -> np.ndarray:
        """Combine each run's members, as ``combine`` says.

        Returns:
            An array of shape (run, row, class).
        """
        return self.scoring.ensemble(self.probabilities)

    def member_decisions(self) -> np.ndarray:
        """Each row's share in each decision, shape (run, member, row, class)."""
        if self.randomised:
            return self.probabilities
        return self.scoring.decisions(self.probabilities)

    def ensemble_decisions(self) -> np.ndarray:
        """The same for the ensemble, shape (run, row, class). Classes that tie share the row."""
        scores = self.ensemble()
        if self.randomised:
            return scores
        if self.votes:
            return shared_votes(scores)
        return one_hot(decide(scores, self.threshold), len(self.classes))

    def groups(self, attribute: str) -> tuple[np.ndarray, list[Hashable]]:
        """Each row's group as a position in the list of group names, and that list."""
        if attribute not in self.attributes:
            raise unknown("attribute", attribute, self.attributes)
        groups = in_use(self.attributes[attribute].array)
        return groups.codes.astype(np.intp), groups.categories.tolist()

    def only(self, split: str) -> Self:
        """Select the rows of one split.

        Args:
            split: Its name, such as "test".

        Returns:
            The `Predictions` of those rows.
        """
        rows = np.asarray(self.split == split)
        if not rows.any():
            raise unknown("split", split, self.split.unique())
        return self if rows.all() else self.take(rows)

    def with_tuning_rows(self, *, fairness: bool = False, seed: int = 0) -> Self:
        """Set rows aside for fitting, where the split has none.

        Half of the rows become "validation", evenly in each class and group. With ``fairness``,
        half of those then become "fairness", on which notebook 04 weights the members. The rows
        of one cluster stay together.
        """
        strata = [column.cat.codes for _, column in self.attributes.items()]
        shuffled = np.random.default_rng(seed).random(len(self.labels))
        order = np.lexsort([shuffled, self.labels, *reversed(strata)])
        person = np.arange(len(order)) if self.clusters is None else self.clusters
        split = self.split.copy()
        for new in ["validation", "fairness"] if fairness else ["validation"]:
            if new not in split.unique():
                pool = split.isin(["validation"] if new == "fairness" else self.test_sets)
                split = split.set_categories(split.categories.union([new]))
                people = pd.unique(person[order[pool[order]]])
                split[pool & np.isin(person, people[::2])] = new
        return replace(self, split=split)

    def take(self, rows: np.ndarray) -> Self:
        """Select some rows.

        Args:
            rows: A boolean mask, or the rows' positions.

        Returns:
            The `Predictions` of those rows.
        """
        rows = np.asarray(rows)
        return replace(
            self,
            probabilities=self.probabilities[:, :, rows],
            labels=self.labels[rows],
            attributes=self.attributes.iloc[rows],
            split=self.split[rows],
            weights=None if self.weights is None else self.weights[rows],
            clusters=None if self.clusters is None else self.clusters[rows],
        )

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        """Read what `save` wrote. Nothing is unpickled.

        Args:
            path: The ``.npz`` file.

        Returns:
            The `Predictions` that were saved.
        """
        with np.load(path, allow_pickle=False) as arrays:
            about = dict(json.loads(arrays["fairens"].item()))
            if about["version"] > FORMAT:
                raise InputError(f"{path} was saved by a newer fairens. Upgrade to read it.")
            levels = [arrays[f"index_{level}"] for level in range(len(about["index"]))]
            index = pd.MultiIndex.from_arrays(levels, names=about["index"])
            groups = {
                name: pd.Categorical.from_codes(codes, names)
                for (name, names), codes in zip(about["attributes"], arrays["groups"], strict=True)
            }
            saved = cls(
                arrays["probabilities"],
                arrays["labels"],
                tuple(about["classes"]),
                pd.DataFrame(groups, index if index.nlevels > 1 else index.get_level_values(0)),
                pd.Categorical.from_codes(arrays["split"], about["splits"]),
                weights=arrays.get("weights"),
                clusters=arrays.get("clusters"),
                member_names=tuple(about["member_names"]),
                **{name: about[name] for name in cls.SETTINGS},
            )
        is_class = np.isin(saved.labels, range(len(saved.classes)))
        if not (is_class.all() and np.isfinite(saved.probabilities).all()):
            raise InputError(f"{path} has labels that are no class, or scores that are no number.")
        return saved

    def save(self, path: str | os.PathLike) -> None:
        """Write an ``.npz`` file, from which `fairens audit` makes a report with no other flag.

        Names and index labels that are neither numbers nor text, such as intervals, become text.

        Args:
            path: The file to write.
        """
        table, index = self.attributes, self.attributes.index
        about = {name: getattr(self, name) for name in (*self.SETTINGS, "classes", "member_names")}
        about["version"] = FORMAT if self.abstains else 1
        about |= {"index": index.names, "splits": self.split.categories.tolist()}
        about["attributes"] = [(name, c.cat.categories.tolist()) for name, c in table.items()]
        text = json.dumps(
            about, default=lambda v: v.item() if isinstance(v, np.number | np.bool) else str(v)
        )
        arrays: dict[str, Any] = {
            "fairens": text,
            "groups": [column.cat.codes for _, column in table.items()],
            "split": self.split.codes,
            **{n: getattr(self, n) for n in ("probabilities", "labels", "weights", "clusters")},
        }
        for level in range(index.nlevels):
            labels = np.asarray(index.get_level_values(level))
            arrays[f"index_{level}"] = labels.astype(str) if labels.dtype == object else labels
        with atomic(Path(path).expanduser()) as scratch, scratch.open("wb") as stream:
            np.savez(stream, **{name: a for name, a in arrays.items() if a is not None})


def _weights(given: Any, n: int) -> np.ndarray:
    try:
        weights = np.asarray(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Weights must be numbers: {error}.") from error
    if weights.shape != (n,):
        raise InputError(f"Weights need one number for each of {n:,} rows, not {weights.shape}.")
    if len(bad := np.flatnonzero(np.isnan(weights))):
        raise InputError(f"Row {bad[0]} has no weight.")
    check_weights(weights, range(n))
    return weights


def _clusters(given: np.ndarray, n: int) -> np.ndarray:
    clusters = np.asarray(given)
    if clusters.shape != (n,):
        raise InputError(f"Clusters need one value for each of {n:,} rows, not {clusters.shape}.")
    if len(bad := np.flatnonzero(pd.isna(given))):
        raise InputError(f"Row {bad[0]} has no cluster. Give such a row a cluster of its own.")
    return clusters if clusters.dtype.kind in "iu" else pd.factorize(clusters)[0]
