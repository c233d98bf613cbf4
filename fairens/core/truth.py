"""What is known of each row, whatever a model says of it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fairens.core.names import GROUP_SEPARATOR, sort_key
from fairens.errors import InputError, listed

MOST_GROUPS = 100  # of one attribute, in an audit


@dataclass(frozen=True, eq=False)
class Truth:
    """Labels, groups, weights and clusters. `fairens.intake.truth` makes it of a user's input.

    Attributes:
        index: What the user calls each row.
        labels: Each row's true class as a position in ``classes``.
        classes: The class names. Of two classes, the second is the positive one.
        attributes: Each row's group, for each protected attribute.
        weights: Each row's sampling weight, if rows do not count equally.
        clusters: A number for each row's person or household, if rows are not independent.
        target: The name of the labels.
        has_labels: False if the true classes are unknown. ``labels`` is then all 0.
    """

    index: pd.Index
    labels: np.ndarray
    classes: tuple[Hashable, ...]
    attributes: Mapping[str, pd.Categorical]
    weights: np.ndarray | None = None
    clusters: np.ndarray | None = None
    target: str = "target"
    has_labels: bool = True

    def lacking(self) -> dict[str, np.ndarray]:
        """The rows that have no value (−1 or NaN), by what they lack."""
        masks = {self.target: self.labels < 0}
        masks |= {name: groups.codes < 0 for name, groups in self.attributes.items()}
        if self.weights is not None:
            masks["sample weight"] = np.isnan(self.weights)
        if self.clusters is not None:
            masks["cluster id"] = self.clusters < 0
        return masks

    def take(self, mask: np.ndarray) -> Self:
        """The rows under a mask, with their clusters numbered from 0 again."""
        return replace(
            self,
            index=self.index[mask],
            labels=self.labels[mask],
            attributes={name: groups[mask] for name, groups in self.attributes.items()},
            weights=None if self.weights is None else self.weights[mask],
            clusters=None if self.clusters is None else pd.factorize(self.clusters[mask])[0],
        )

    def groups(self) -> tuple[np.ndarray, list[Hashable]]:
        """All the attributes as one: each row's position among the sorted groups, and those."""
        joint = intersection(self.attributes)
        names = joint.categories.tolist()
        order = sorted(range(len(names)), key=lambda code: sort_key(names[code]))
        return np.argsort(order)[joint.codes], [names[code] for code in order]

    def check_groups(self) -> None:
        """Refuse an attribute that an audit could not compare, or could not show."""
        for name, groups in self.attributes.items():
            check_groups(name, in_use(groups).categories.tolist(), MOST_GROUPS)


def in_use(values: pd.Categorical) -> pd.Categorical:
    """The same values, less any categories that have no row. pandas sorts the rows to find out."""
    is_used = np.bincount(values.codes + 1, minlength=len(values.categories) + 1)[1:] > 0
    return values if is_used.all() else values.remove_unused_categories()


def check_groups(attribute: str, groups: list[Hashable], most: float = np.inf) -> None:
    """Refuse a lone group, and more than the ``most``."""
    if len(groups) < 2:
        raise InputError(
            f"{attribute!r} needs two values or more, but every row has the value "
            f"{listed(groups)}: at least two groups are needed."
        )
    if len(groups) > most:
        advice = " Give its parts as separate attributes: the table of slices combines them."
        raise InputError(
            f"{attribute!r} has {len(groups):,} groups, and may have at most {most}."
            f"{advice * (GROUP_SEPARATOR in attribute)}"
        )


def intersection(parts: Mapping[str, pd.Categorical]) -> pd.Categorical:
    """The groups that several attributes make together, with names like "female & old"."""
    joint, *others = parts.values()
    for other in others:
        firsts, seconds = joint.categories.tolist(), other.categories.tolist()
        pairs = joint.codes.astype(np.intp) * len(seconds) + other.codes
        is_whole = (joint.codes >= 0) & (other.codes >= 0)
        codes = np.full(len(pairs), -1)
        codes[is_whole], present = pd.factorize(pairs[is_whole], sort=True)
        places = (divmod(pair, len(seconds)) for pair in present)
        names = [f"{firsts[a]}{GROUP_SEPARATOR}{seconds[b]}" for a, b in places]
        if len(set(names)) < len(names):
            raise InputError(
                f"Joining {listed(parts)} with {GROUP_SEPARATOR!r} gives two groups the same "
                f"name. Rename the values that contain it."
            )
        joint = pd.Categorical.from_codes(codes, names)
    return joint


def check_weights(weights: np.ndarray, index: Any, column: Any = None) -> None:
    """Refuse weights that cannot be counted with. NaN is left to whoever deals with gaps."""
    subject = "The weights" if column is None else f"The weights in {column!r}"
    if len(bad := np.flatnonzero((weights < 0) | np.isinf(weights))):
        raise InputError(
            f"{subject} must be numbers from 0 up, but row {index[bad[0]]} has {weights[bad[0]]:g}."
        )
