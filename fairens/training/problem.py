"""One thing to predict: from data sets to a plan, and from its outcome to ``Predictions``."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairens.core.predictions import Predictions
from fairens.datasets.dataset import Dataset
from fairens.training.plan import Examples, Network, Plan, Recipe


@dataclass(frozen=True, eq=False)
class Problem:
    """A target, and how to learn it.

    Attributes:
        datasets: Members learn from the first one's training rows, and predict all other rows.
        performance: "accuracy" or "auroc".
        most_rows: If given, each split is thinned evenly to at most this many rows.
    """

    target: str
    attributes: Sequence[str]
    datasets: Sequence[Dataset]
    recipe: Recipe
    performance: str = "accuracy"
    most_rows: int | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.datasets[0].table[self.target].cat.categories)

    def plan(self, name: str, network: Network) -> Plan:
        """How to train the network that goes by this name."""
        first = self.datasets[0]
        return Plan(
            name=f"the {name} for {self.target} on {first.name}",
            network=network,
            recipe=self.recipe,
            classes=len(self.classes),
            training=self._examples(first, "train"),
            validation=self._examples(first, "validation"),
            tests=tuple(self._examples(dataset, split) for dataset, split in self._predicted()),
        )

    def predictions(self, probabilities: np.ndarray) -> Predictions:
        """Join probabilities of shape (run, member, example, class) to each row's truth."""
        parts = [data.table.iloc[self._rows(data, split)] for data, split in self._predicted()]
        table = pd.concat(parts, ignore_index=True)
        names = table["split"].astype(str)
        return Predictions(
            probabilities=probabilities,
            labels=table[self.target].cat.codes.to_numpy(np.intp),
            classes=self.classes,
            attributes=table[list(self.attributes)],
            split=pd.Categorical(names, names.unique()),
            target=self.target,
            performance=self.performance,
            clusters=self._clusters(),
        )

    def _clusters(self) -> np.ndarray | None:
        """Each predicted row's person. A data set that knows its people is never one of several."""
        if (people := self.datasets[0].people) is None:
            return None
        rows = np.concatenate([self._rows(data, split) for data, split in self._predicted()])
        return pd.factorize(people.iloc[rows])[0]

    def _predicted(self) -> list[tuple[Dataset, str]]:
        return [
            (dataset, split)
            for dataset in self.datasets
            for split in dataset.table["split"].cat.remove_unused_categories().cat.categories
            if split != "train"
        ]

    def _rows(self, dataset: Dataset, split: str) -> np.ndarray:
        rows = np.flatnonzero(dataset.table["split"] == split)
        if self.most_rows is None or len(rows) <= self.most_rows:
            return rows
        return rows[np.arange(self.most_rows) * len(rows) // self.most_rows]

    def _examples(self, dataset: Dataset, split: str) -> Examples:
        rows = self._rows(dataset, split)
        labels = dataset.table[self.target].cat.codes.to_numpy()[rows]
        return Examples(dataset.path, dataset.fingerprint, rows.astype(np.int32), labels)
