"""From checked rows to a rule: cut each part into cells, count, and solve."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fairens.core.counts import count
from fairens.errors import InputError
from fairens.postprocess import criteria, smoothing, tilt, wishes
from fairens.postprocess.cells import Cells, Labels, Ranges, Tilts
from fairens.postprocess.goal import Goal
from fairens.postprocess.grid import Bands, Grid, Rows, Tally, positions
from fairens.postprocess.rule import Rule

# Where a binary score is cut, as shares of the rows: under confidence; for a blind rule, whose
# tails are cut finer for rare classes; and in the record of the fitted rows that a rule keeps.
CAUTIOUS_CUTS = np.arange(1, 31) / 31
BLIND_CUTS = np.sin(np.arange(1, 62) / 62 * np.pi / 2) ** 2
RECORDED_CUTS = np.arange(1, 100) / 100
# A rule without chance picks among these, the ROC hull's corners, and cuts below positive rows.
CANDIDATE_CUTS, CANDIDATE_CASES = np.arange(1, 1000) / 1000, 300

FEWEST_ROWS = 3  # for a cell of multiclass scores; a smaller one would only learn its rows' labels
FEWEST_ROWS_WITH_CONFIDENCE = 20
BAND_ROWS = 500  # for each band of a proxy, on average
MOST_BANDS = 8  # for each group, up to four groups

Counted = tuple[Grid, Tally]


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows and a goal. Fits that change only the goal's wishes share their cells and counts."""

    rows: Rows
    goal: Goal
    _counted: dict[tuple[bool, bool], Counted] = field(default_factory=dict, init=False)
    _recordings: dict[Grid, Counted] = field(default_factory=dict, init=False)

    def fit(self, **changes: Any) -> Rule:
        """Find the best rule that meets the goal, or explain why there is none."""
        if (rule := self.attempt(**changes)) is None:
            raise wishes.conflict(replace(self.goal, **changes), self._can_meet)
        return rule

    def attempt(self, **changes: Any) -> Rule | None:
        """Find the best rule that meets the goal, if there is one. Every rule is verified here."""
        goal, rows = replace(self.goal, **changes), self.rows
        criteria.check_defined(self._origins.sum(axis=0), goal, rows.groups, rows.classes)
        if not goal.shrink:
            return self._verified(goal)
        if (rule := self._shrunk._verified(goal)) is None:
            return None
        return replace(rule.recounted(rows), shrunk=rule.tally.counts)

    def _verified(self, goal: Goal) -> Rule | None:
        rows = self.rows
        grid, tally = self._cut(goal)
        if (solution := self._solve(goal, grid, tally)) is None:
            return None
        chances = grid.by_part(solution)
        if grid.run and not (grid.bands or (goal.blind and goal.chance)):
            grid, tally, chances = self._recorded(grid, chances, goal.chance)
        parts = (goal, rows.classes, rows.groups, grid, chances, tally)
        rule = Rule(*parts, self._any_scale, rows.columns, clustered=rows.clusters is not None)
        return rule if wishes.are_met(goal, tally.counts, rule.table, grid.unadjusted) else None

    def _solve(self, goal: Goal, grid: Grid, tally: Tally) -> np.ndarray | None:
        from fairens.postprocess import confidence, cuts, program  # applying a rule needs no solver

        gain = criteria.gains(self._likely_labels(goal, grid, tally), goal)
        if not goal.chance:
            return cuts.best(gain, tally, goal, grid)
        if goal.confidence:
            return confidence.solve(gain, tally, goal, grid)
        problem = (gain, tally.counts, goal, grid.unadjusted, grid.run)
        if grid.bands and self.rows.predictions.dtype.kind == "f":
            # Among so many cells, a gap can be closed by picking those where a small group's
            # rows happen to lie. So the rule is held to the expected groups too, if it can be.
            expected = smoothing.groups_by_cell(grid, tally, grid.bands)
            if (solution := program.optimum(*problem, also_fair_on=expected)) is not None:
                return solution
        return program.optimum(*problem)

    def _recorded(
        self, grid: Grid, chances: list[np.ndarray], is_random: bool
    ) -> tuple[Grid, Tally, list[np.ndarray]]:
        """The same rule on about a hundred ranges, which show drift and where a cut could go."""
        parts: list[Any] = list(zip(grid.cells, chances, strict=True))
        if is_random:
            if grid not in self._recordings:
                self._recordings[grid] = self._refined(grid.cells)
            fine, tally = self._recordings[grid]
        else:  # of the many candidate cuts, only those that the rule makes
            fine, tally = self._refined([ranges.steps(table)[0] for ranges, table in parts])
        tops = [ranges.tops for ranges in fine.cells if isinstance(ranges, Ranges)]
        pairs = zip(parts, tops, strict=True)
        return fine, tally, [table[ranges.locate(top)] for (ranges, table), top in pairs]

    def _likely_labels(self, goal: Goal, grid: Grid, tally: Tally) -> np.ndarray:
        if grid.run and (goal.confidence or (goal.blind and goal.chance)):
            return smoothing.labels_by_curve(grid, tally)
        if grid.bands and self.rows.predictions.ndim == 2:
            return smoothing.labels_by_scores(grid, tally, self._parts, self._calibrations)
        return tally.counts

    def _can_meet(self, goal: Goal) -> bool:
        sample = self if goal.blind == self.goal.blind else Sample(self.rows, goal)
        return sample.attempt(**vars(goal)) is not None

    def _cut(self, goal: Goal) -> Counted:
        if self.rows.predictions.ndim == 2:  # these cells depend on the whole goal
            return self._count(self._tilts(goal))
        kind = (goal.chance, bool(goal.confidence))
        if kind not in self._counted:
            self._counted[kind] = self._count(self._labels_or_ranges(goal))
        return self._counted[kind]

    def _labels_or_ranges(self, goal: Goal) -> Sequence[Cells]:
        if self.rows.predictions.dtype.kind == "i":
            return [Labels(len(self.rows.classes))] * len(self._parts)
        if not (goal.chance or self._bands):
            return [_candidates(rows, goal.threshold) for rows in self._parts]
        if goal.confidence:
            return self._quantiles(CAUTIOUS_CUTS)
        if goal.blind:
            return self._quantiles(BLIND_CUTS)
        return [_hull(rows, goal.threshold) for rows in self._parts]

    def _tilts(self, goal: Goal) -> Sequence[Cells]:
        if goal.confidence and goal.bound == "distribution_free":
            # The proof needs cells that are fixed in advance, so only the likeliest class counts.
            likeliest = Tilts(1.0, np.eye(len(self.rows.classes)), pairs=np.empty((0, 2), int))
            return [likeliest] * len(self._parts)
        # A margin will take up part of the tolerance. Under shrink, the stronger tilt does better.
        if goal.confidence or goal.shrink:
            goal = replace(goal, tolerance=goal.tolerance / 2)
        fewest = FEWEST_ROWS_WITH_CONFIDENCE if goal.confidence else FEWEST_ROWS
        origins = self._origins
        if self._bands:
            by_band = smoothing.groups_by_band(origins.transpose(1, 2, 0), self._bands)
            origins = by_band.transpose(2, 0, 1)
        payoffs = tilt.payoffs(self._calibrations, origins, self._before, goal)
        parts = zip(self._parts, self._calibrations, payoffs, strict=True)
        return [Tilts.seen_in(r.predictions, fit.power, pay, fewest) for r, fit, pay in parts]

    @cached_property
    def _shrunk(self) -> "Sample":
        from fairens.postprocess.shrinking import shrunk  # applying a rule needs no calibration

        return Sample(shrunk(self.rows), self.goal)

    @cached_property
    def _calibrations(self) -> list[tilt.Calibration]:
        return list(map(tilt.calibrate, self._parts))

    @cached_property
    def _before(self) -> np.ndarray:
        rows, (_, n_groups, n_classes) = self.rows, self._origins.shape
        shape = (n_groups, n_classes, n_classes)
        return count(rows.codes, rows.labels, rows.predictions.argmax(axis=1), shape, rows.weights)

    @cached_property
    def _bands(self) -> Bands | None:
        rows = self.rows
        if rows.proxy is None or not self.goal.blind:
            return None
        most = MOST_BANDS * min(len(rows.groups), 4)
        return Bands.of(rows.proxy, int(np.clip(len(rows.proxy) // BAND_ROWS, most // 4, most)))

    @cached_property
    def _parts(self) -> list[Rows]:
        parts = [self.rows.take(at) for at in positions(self.rows, self.goal.blind, self._bands)]
        is_binary = self.rows.predictions.dtype.kind == "f" and self.rows.predictions.ndim == 1
        return list(map(_by_score, parts)) if is_binary and not self._bands else parts

    @cached_property
    def _origins(self) -> np.ndarray:
        """The rows by (part, group, true class)."""
        shape = (len(self.rows.groups), len(self.rows.classes))
        kinds = ((rows.codes * shape[1] + rows.labels, rows.weights) for rows in self._parts)
        return np.array([np.bincount(k, w, shape[0] * shape[1]).reshape(shape) for k, w in kinds])

    @cached_property
    def _any_scale(self) -> bool:
        scores = self.rows.predictions
        ends = (scores.min(), scores.max(), self.goal.threshold)
        return scores.dtype.kind == "f" and bool(min(ends) < 0 or max(ends) > 1)

    def _refined(self, cells: Sequence[Any]) -> Counted:
        pairs = zip(cells, self._quantiles(RECORDED_CUTS), strict=True)
        return self._count([a.union(b) for a, b in pairs])

    def _quantiles(self, cuts: np.ndarray) -> list[Ranges]:
        """Each group's own, or for a blind rule those of all the rows."""
        own = self.goal.threshold
        if self.goal.blind:
            shared = Ranges.of_quantiles(np.sort(self.rows.predictions), cuts, own)
            return [shared] * len(self._parts)
        return [Ranges.of_quantiles(rows.predictions, cuts, own) for rows in self._parts]

    def _count(self, cells: Sequence[Cells]) -> Counted:
        grid = Grid(cells, len(self.rows.groups), self.goal.blind, self._bands)
        if grid.run and not grid.blind and _are_plain(self.rows):
            counts = grid.by_group(list(map(_count_sorted, cells, self._parts))).transpose(0, 2, 1)
            return grid, Tally(counts, counts)
        return grid, grid.count_parts(self._parts)


def hold_out(codes: np.ndarray, labels: np.ndarray, share: Any, seed: Any) -> np.ndarray:
    """Mark a random share of each group and class, and leave some of it on each side if it can."""
    if not (isinstance(share, float) and 0 < share < 1):
        raise InputError(f"held_out must be a share between 0 and 1, not {share!r}.")
    strata = pd.Series(np.random.default_rng(seed).random(len(codes))).groupby([codes, labels])
    sizes = strata.transform("size")
    quota = np.minimum(np.ceil(share * sizes), sizes - 1)
    if not quota.any():
        raise InputError("There are too few rows to hold any out.")
    return (strata.rank(method="first") <= quota).to_numpy()


def _hull(rows: Rows, threshold: float) -> Ranges:
    return Ranges.of_roc_hull(rows.predictions, rows.labels, rows.weights, threshold)


def _candidates(rows: Rows, threshold: float) -> Ranges:
    """The cuts that a rule without chance picks among."""
    scores, cases = rows.predictions, np.flatnonzero(rows.labels)
    below_cases = Ranges.of_cases(scores, cases, CANDIDATE_CASES, threshold)
    quantiles = Ranges.of_quantiles(scores, CANDIDATE_CUTS, threshold)
    return _hull(rows, threshold).union(below_cases, quantiles)


def _are_plain(rows: Rows) -> bool:
    return rows.weights is None and rows.clusters is None


def _count_sorted(cells: Any, rows: Rows) -> np.ndarray:
    """Count sorted rows by (range, true class), without looking each one up."""
    ends = np.append(0, rows.predictions.searchsorted(cells.tops, side="right"))
    positives = np.diff(np.flatnonzero(rows.labels).searchsorted(ends))
    return np.column_stack([np.diff(ends) - positives, positives]).astype(float)


def _by_score(rows: Rows) -> Rows:
    """Sort one part's rows. A float from 0 up sorts as its bits do, which can save an argsort."""
    if not _are_plain(rows) or rows.predictions.min() < 0 or np.ptp(rows.codes):
        return rows.take(rows.predictions.argsort())
    packed = np.sort(rows.predictions.view(np.uint64) << 1 | rows.labels.view(np.uint64))
    return replace(
        rows, predictions=(packed >> 1).view(np.float64), labels=(packed & 1).view(np.int64)
    )
