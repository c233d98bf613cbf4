"""A fitted rule as plain data."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fairens.core.counts import accuracy, ratio
from fairens.postprocess import criteria
from fairens.postprocess.goal import Goal
from fairens.postprocess.grid import Cells, Grid, Ranges, Rows, Tally

VERSION = 4  # of the rule file


class GroupRule(NamedTuple):
    """One group's part of a rule, as the first release pickled it."""

    cells: Cells
    probabilities: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True, eq=False)
class Rule:
    """Each decision's probability in each cell of a grid.

    Of two classes, the second is the positive one. The methods take rows that an estimator has
    checked and encoded.

    Attributes:
        chances: For each part of the grid, the probabilities by (cell, decision).
        tally: The rows that the summaries describe: the fitted ones, unless `recounted`.
        any_scale: Whether the scores may lie outside 0 to 1.
        columns: As in `Rows`.
        version: That of the rule file when the rule was fitted. Saving it again keeps this.
        clustered: Whether the tally allows for clusters.
        shrunk: Under ``shrink``, the counts that the rule was fitted to.
        records: Of a rule that was saved, each group's rounded counts, as in `disclosure`. The
            tally is then an estimate from those.
        close_squares: Of clustered rows, the tally's squares if a cluster were only its rows of one
            group, class and model's decision. They tell a count of many clusters from one of few.
        was_met: Of such a rule, `is_met` as it was on the exact counts.
        seed_is_given: Whether a user chose the seed that the rule is saved with. Only then does it
            also fix the draws that have no key.
    """

    goal: Goal
    classes: list[Hashable]
    groups: list[Hashable]
    grid: Grid
    chances: list[np.ndarray]
    tally: Tally
    any_scale: bool = False
    columns: dict[str, list[str]] = field(default_factory=lambda: {"groups": [], "proxy": []})
    version: int = VERSION
    clustered: bool = False
    shrunk: np.ndarray | None = None
    records: list[dict[str, Any]] | None = None
    close_squares: np.ndarray | None = None
    was_met: bool = True
    seed_is_given: bool = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open a pickle. One of the first release has a `GroupRule` for each group."""
        if parts := state.pop("parts", None):
            grid = Grid([p.cells for p in parts], len(parts))
            counts = grid.by_group([p.counts.T.astype(float) for p in parts]).transpose(0, 2, 1)
            chances, tally = [p.probabilities for p in parts], Tally(counts, counts)
            state = vars(Rule(**state, grid=grid, chances=chances, tally=tally, version=1))
        vars(self).update(state)

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def takes(self) -> str:
        return "labels" if self.grid.cells[0].kind == "labels" else "scores"

    @property
    def basis(self) -> np.ndarray:
        """The counts on which a fitted rule meets its constraints."""
        return self.tally.counts if self.shrunk is None else self.shrunk

    @property
    def is_met(self) -> bool:
        """Whether the constraints hold on the fitted rows. A "no change" rule may violate them."""
        if self.records:
            return self.was_met
        return criteria.are_met(self.goal, self.basis, self.table, self.grid.unadjusted)

    @cached_property
    def table(self) -> np.ndarray:
        """The chances by (group, cell, decision), as the tally is laid out."""
        return self.grid.by_group(self.chances, empty=np.eye(self.n_classes)[1])

    @cached_property
    def table_before(self) -> np.ndarray:
        """The model's own decisions, in the same form."""
        return np.eye(self.n_classes)[self.grid.unadjusted]

    def probabilities(self, rows: Rows) -> np.ndarray:
        """Each row's decision probabilities."""
        return self.table[rows.codes, self.grid.locate(rows)]

    def recounted(self, rows: Rows) -> Self:
        """The same rule with the counts of other rows, which its summaries then describe."""
        close = None
        if rows.clusters is not None:
            own = self.grid.unadjusted[rows.codes, self.grid.locate(rows)]
            keys = (rows.clusters, rows.codes, rows.labels, own)
            alike = np.ravel_multi_index(keys, [key.max() + 1 for key in keys])
            parts = np.unique(alike, return_inverse=True)[1]
            close = self.grid.count(replace(rows, clusters=parts)).squares
        counted = replace(self, tally=self.grid.count(rows), shrunk=None, records=None)
        return replace(counted, clustered=close is not None, close_squares=close)

    def merged(self) -> Self:
        """The same rule with no edge but the model's threshold and those at which it changes."""
        if not self.grid.run:
            return self
        fine: list[Any] = list(self.grid.cells)
        cells, chances = zip(*map(Ranges.steps, fine, self.chances), strict=True)
        grid = replace(self.grid, cells=cells)
        # Where each old cell goes. Padding holds no rows, so it may go anywhere.
        starts = grid.width * np.arange(len(cells)) * grid.blind
        places = self.grid.by_group(
            [at + new.locate(old.tops) for at, new, old in zip(starts, cells, fine, strict=True)]
        )
        sums = np.zeros((2, len(self.groups), self.n_classes, grid.unadjusted.shape[1]))
        for group, place in enumerate(places):
            np.add.at(sums[:, group].T, place, np.array([table[group] for table in self.tally]).T)
        coarse = replace(self, grid=grid, chances=list(chances), tally=Tally(*sums))
        return replace(coarse, shrunk=None, close_squares=None)

    def confusion(self) -> np.ndarray:
        """The expected counts of (group, true class, decision) under the rule."""
        return self.tally.counts @ self.table

    def confusion_before(self) -> np.ndarray:
        """The counts of (group, true class, decision) under the model's own decisions."""
        return self.tally.counts @ self.table_before

    def reached(self) -> dict[str, criteria.Reached]:
        """How each constraint fares on the tally's rows."""
        return criteria.reached(self.goal, self.confusion_before(), self.confusion())

    def changed(self) -> dict[str, np.ndarray]:
        """By group, the rows that are expected to be changed, and those randomized."""
        rows = self.tally.counts.sum(axis=1)
        unchanged = (self.table * self.table_before).sum(axis=2)
        return {
            "changed": (rows * (1 - unchanged)).sum(axis=1),
            "randomised": (rows * (self.table.max(axis=2) < 1)).sum(axis=1),
        }

    def measures(self, confusion: np.ndarray) -> dict[str, np.ndarray]:
        """The accuracy and gap of confusion arrays, and their ratio and cost if the goal asks."""
        goal = self.goal
        by_name = {"accuracy": accuracy(confusion), "gap": criteria.gap(confusion, goal.criterion)}
        if goal.min_ratio is not None:
            by_name["ratio"] = criteria.lowest_ratio(confusion, goal)
        if goal.costs is not None:
            pooled = confusion.sum(axis=-3)
            by_name["cost"] = (pooled * goal.costs).sum(axis=(-2, -1)) / pooled.sum(axis=(-2, -1))
        return by_name

    def summary(self) -> dict[str, float]:
        """The `measures` before and after, and the shares changed and randomized."""
        figures, confusions = {}, np.array([self.confusion_before(), self.confusion()])
        for name, both in self.measures(confusions).items():
            figures[f"{name}_before"], figures[f"{name}_after"] = both.tolist()
        for name, rows in self.changed().items():
            figures[name] = float(ratio(rows.sum(), self.tally.counts.sum()))
        return figures
