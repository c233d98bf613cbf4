"""From checked rows to a rule: divide each part into cells, count, solve, and review the result."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fairens.core.counts import accuracy, count, ratio
from fairens.errors import InputError, listed, note, option
from fairens.postprocess import criteria, smoothing, tilt
from fairens.postprocess.goal import Goal
from fairens.postprocess.grid import (
    Bands,
    Cells,
    Grid,
    Labels,
    Ranges,
    Rows,
    Tally,
    Tilts,
    levelled,
    positions,
)
from fairens.postprocess.rule import Rule

# The quantiles at which a binary score is divided: under confidence; for a group-unaware rule, with
# finer tails for rare classes; and in the record of the fitted rows that a rule keeps.
CAUTIOUS_QUANTILES = np.arange(1, 31) / 31
BLIND_QUANTILES = np.sin(np.arange(1, 62) / 62 * np.pi / 2) ** 2
RECORDED_QUANTILES = np.arange(1, 100) / 100
# A deterministic rule picks among these, the ROC hull's corners, and edges below positive rows.
CANDIDATE_QUANTILES, CANDIDATE_CASES = np.arange(1, 1000) / 1000, 300
# Fractions of labels, as under ``shrink``, can give an ROC hull a corner for every row.
MOST_CORNERS = 500

FEWEST_ROWS = 3  # for a cell of multiclass scores; a smaller one would only learn its rows' labels
FEWEST_ROWS_WITH_CONFIDENCE = 20
BAND_ROWS = 500  # for each band of a proxy, on average
MOST_BANDS = 8  # for each group, up to four groups

Counted = tuple[Grid, Tally]

# A rule is constant if, of the rows that its usual decision is wrong for, it could reach no more.
CONSTANT = 0.1
# It ignores the model if it keeps less than this of the model's balanced accuracy above chance.
INFORMED = 0.1
NOTICEABLE = 0.01  # a loss of accuracy


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows and a goal. Fits that change only the constraints share their cells and counts."""

    rows: Rows
    goal: Goal
    _counted: dict[tuple[bool, bool], Counted] = field(default_factory=dict, init=False)
    _recordings: dict[Grid, Counted] = field(default_factory=dict, init=False)

    def fit(self, **changes: Any) -> Rule:
        """Find the best rule that meets the goal, or explain why there is none."""
        from fairens.postprocess import deterministic  # applying a rule needs no solver

        with deterministic.time_limit():
            if (rule := self.attempt(**changes)) is None:
                raise criteria.conflict(replace(self.goal, **changes), self._can_meet)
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
        grid, tally = self._divide(goal)
        if (solution := self._solve(goal, grid, tally)) is None:
            return None
        chances = list(map(levelled, grid.by_part(solution)))
        if grid.run and not (grid.bands or (goal.blind and goal.chance)):
            grid, tally, chances = self._recorded(grid, chances, goal.chance)
        parts = (goal, rows.classes, rows.groups, grid, chances, tally)
        any_scale = rows.are_on_any_scale(goal.threshold)
        rule = Rule(*parts, any_scale, rows.columns, clustered=rows.clusters is not None)
        if not rule.is_met:
            return None
        return rule.recounted(rows) if rule.clustered else rule  # for its `close_squares`

    def _solve(self, goal: Goal, grid: Grid, tally: Tally) -> np.ndarray | None:
        # Imported late, since applying a rule needs no solver.
        from fairens.postprocess import confidence, deterministic, program

        gain = criteria.gains(self._likely_labels(goal, grid, tally), goal)
        if not goal.chance:
            return deterministic.best(gain, tally, goal, grid)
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
        """The same rule on about a hundred ranges, which show drift and other thresholds."""
        parts: list[Any] = list(zip(grid.cells, chances, strict=True))
        if is_random:
            if grid not in self._recordings:
                self._recordings[grid] = self._refined(grid.cells)
            fine, tally = self._recordings[grid]
        else:  # of the many candidate thresholds, only those that the rule makes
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

    def _divide(self, goal: Goal) -> Counted:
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
            return self._quantiles(CAUTIOUS_QUANTILES)
        if goal.blind:
            return self._quantiles(BLIND_QUANTILES)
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
        return Sample(smoothing.shrunk(self.rows), self.goal)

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
        rows = self.rows
        parts = [rows.take(at) for at in positions(rows, self.goal.blind, self._bands)]
        return list(map(_by_score, parts)) if rows.has_thresholds and not self._bands else parts

    @cached_property
    def _origins(self) -> np.ndarray:
        """The rows by (part, group, true class)."""
        shape = (len(self.rows.groups), len(self.rows.classes))
        kinds = ((rows.codes * shape[1] + rows.labels, rows.weights) for rows in self._parts)
        return np.array([np.bincount(k, w, shape[0] * shape[1]).reshape(shape) for k, w in kinds])

    def _refined(self, cells: Sequence[Any]) -> Counted:
        pairs = zip(cells, self._quantiles(RECORDED_QUANTILES), strict=True)
        return self._count([a.union(b) for a, b in pairs])

    def _quantiles(self, shares: np.ndarray) -> list[Ranges]:
        """Each group's own, or for a group-unaware rule those of all the rows."""
        own = self.goal.threshold
        if self.goal.blind:
            shared = Ranges.of_quantiles(np.sort(self.rows.predictions), shares, own)
            return [shared] * len(self._parts)
        return [Ranges.of_quantiles(rows.predictions, shares, own) for rows in self._parts]

    def _count(self, cells: Sequence[Cells]) -> Counted:
        grid = Grid(cells, len(self.rows.groups), self.goal.blind, self._bands)
        if grid.run and not grid.blind and _are_plain(self.rows):
            counts = grid.by_group(list(map(_count_sorted, cells, self._parts))).transpose(0, 2, 1)
            return grid, Tally(counts, counts)
        return grid, grid.count_parts(self._parts)


def hold_out(codes: np.ndarray, labels: np.ndarray, share: Any, seed: Any) -> np.ndarray:
    """Mark a random share of each group and class, and leave some of it on each side if it can.

    With no seed the rows are still the same each time, so that a fit can be repeated.
    """
    if not (isinstance(share, float) and 0 < share < 1):
        raise InputError(f"held_out must be a share between 0 and 1, not {share!r}.")
    order = np.random.default_rng(0 if seed is None else seed).random(len(codes))
    strata = pd.Series(order).groupby([codes, labels])
    sizes = strata.transform("size")
    quota = np.minimum(np.ceil(share * sizes), sizes - 1)
    if not quota.any():
        raise InputError("There are too few rows to hold any out.")
    return (strata.rank(method="first") <= quota).to_numpy()


def hold_out_rows(rows: Rows, share: Any, seed: Any) -> np.ndarray:
    """`hold_out`, but each cluster goes where its first row does."""
    out = hold_out(rows.codes, rows.labels, share, seed)
    if rows.clusters is None:
        return out
    _, first, cluster = np.unique(rows.clusters, return_index=True, return_inverse=True)
    return out[first][cluster]


def _hull(rows: Rows, threshold: float) -> Ranges:
    """The ROC hull's corners; or if too many, quantiles of the rows and of the positive ones."""
    scores = rows.predictions
    hull = Ranges.of_roc_hull(scores, rows.labels, rows.weights, threshold)
    if len(hull.edges) <= MOST_CORNERS:
        return hull
    shares = np.linspace(0, 1, MOST_CORNERS // 2)[1:-1]
    positives = (rows.mass * rows.labels).cumsum()
    cases = positives.searchsorted(shares * positives[-1])
    below_cases = Ranges.of_cases(scores, cases, MOST_CORNERS, threshold)
    return Ranges.of_quantiles(scores, shares, threshold).union(below_cases)


def _candidates(rows: Rows, threshold: float) -> Ranges:
    """The thresholds that a deterministic rule picks among."""
    scores, cases = rows.predictions, np.flatnonzero(rows.labels)
    below_cases = Ranges.of_cases(scores, cases, CANDIDATE_CASES, threshold)
    quantiles = Ranges.of_quantiles(scores, CANDIDATE_QUANTILES, threshold)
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


def reviewed_fit(sample: Sample, as_is: bool) -> Rule:
    """Fit a rule for a user. One that would do harm is refused, unless it is wanted ``as_is``."""
    from fairens.postprocess import confidence, deterministic  # applying a rule needs no solver

    with deterministic.time_limit():
        rule, useful = sample.fit(), None
        if not rule.goal.chance:
            useful = deterministic.nearest_useful(rule, lambda goal: sample.attempt(**vars(goal)))
    if rule.grid.run:
        _backward_scores(rule)
        if rule.any_scale and not rule.confusion_before().sum(axis=(0, 1)).all():
            note(
                f"Every score is on one side of the threshold, {rule.goal.threshold:g}. Is it on "
                f"the scale of the scores?"
            )
    if rule.goal.confidence:
        confidence.warn_if_near_constant(rule)
    harm = _one_answer(rule) or _uninformed(rule)
    fault = _of_little_use(rule, useful) if useful else harm
    if harm and not as_is:
        raise InputError(f"{fault} To have this rule all the same, give {option('as_is', True)}.")
    if fault:
        note(fault)
    elif not as_is:
        _fits_noise(rule)
    return rule


def _of_little_use(rule: Rule, useful: Rule) -> str:
    measure = "accuracy" if rule.goal.costs is None else "cost"
    own, other = (each.summary()[f"{measure}_after"] for each in (rule, useful))
    return (
        f"The only deterministic rule found to meet the constraints is useless: it is nearer to "
        f"one answer for everybody than to the best thresholds, and its {measure} is {own:.3f} on "
        f"the fitted rows. The nearest that gives a useful one is "
        f"{criteria.stated(useful.goal, rule.goal.constraints[0])}, where it is {other:.3f}."
    )


def _uninformed(rule: Rule) -> str:
    """Say so if the decisions say little about the true class, where the model's said much."""
    if rule.goal.costs is not None or rule.goal.budget is not None:  # which may ask for just that
        return ""
    pooled = np.array([rule.confusion_before(), rule.confusion()]).sum(axis=1)
    recalls = ratio(pooled.diagonal(axis1=1, axis2=2), pooled.sum(axis=2))
    (before, after), chance = np.nanmean(recalls, axis=1), 1 / np.isfinite(recalls[0]).sum()
    if before <= chance or after - chance >= INFORMED * (before - chance):
        return ""
    return (
        f"The rule nearly ignores the model: balanced accuracy falls from {before:.3f} to "
        f"{after:.3f}, where guessing has {chance:.3f}. Loosen {option(rule.goal.constraints[0])}, "
        f"merge small groups, or give {option('loss', 'balanced')}."
    )


def _fits_noise(rule: Rule) -> None:
    """Warn if a rule gives up accuracy to close gaps that sampling error could explain."""
    goal, before = rule.goal, rule.confusion_before()
    if goal.confidence or goal.shrink or goal.costs is not None or goal.constraints[1:]:
        return
    lost, name = accuracy(before) - accuracy(rule.confusion()), goal.constraints[0]
    if lost < NOTICEABLE or goal.loss != "unweighted":
        return
    compared = criteria.limits(goal, rule.n_classes)[0]
    rates = criteria.compared_rates(before, goal.criterion, goal.is_mirrored(name))
    pooled = np.average(rates, axis=0, weights=compared.rows(rule.tally.counts).sum(axis=1))
    variance = pooled * (1 - pooled) / compared.sizes(rule.tally)
    z = -ndtri(0.05 / (rates.size * (len(rates) - 1)))  # for every pair of groups at once
    excess = goal.band[0] * rates[:, None] - rates - goal.band[1]
    if (excess <= z * np.sqrt(variance[:, None] + variance)).all():
        note(
            f"These rows are too few to show that the model misses the {name}, yet the rule gives "
            f"up {lost:.3f} of accuracy. It may fit noise, and widen the true gap. "
            f"fairens.recommend says whether a rule is called for."
        )


def _backward_scores(rule: Rule) -> None:
    """Name the groups whose AUROC is below one half by more than noise."""
    counts = rule.tally.counts.reshape(len(rule.groups), 2, -1, rule.grid.width).sum(axis=2)
    negative, positive = ratio(counts, counts.sum(axis=2, keepdims=True)).transpose(1, 0, 2)
    auroc = (positive * (negative.cumsum(axis=1) - negative / 2)).sum(axis=1)
    inverse_sizes = ratio(rule.tally.squares.sum(axis=2), counts.sum(axis=2) ** 2)
    backward = auroc < 0.5 - 2.5 * np.sqrt(inverse_sizes.sum(axis=1) / 12)
    if backward.any():
        remedy = f"Check {option('pos_label')}" if backward.all() else "Check how they were coded"
        note(
            f"The scores run backwards in group {listed(compress(rule.groups, backward))}: a "
            f"higher score makes {rule.classes[1]!r} less likely (AUROC {auroc[backward].min():.2f}"
            f"). A rule never favours a lower score, so it will do badly there. {remedy}, and "
            f"turn them round."
        )


def _one_answer(rule: Rule) -> str:
    """Say so if the gap is closed by giving nearly everybody one decision."""
    confusion = rule.confusion()
    pooled = confusion.sum(axis=0) / confusion.sum()
    usual = int(pooled.sum(axis=0).argmax())
    others, constant = max(0, 1 - pooled[:, usual].sum()), pooled[usual].sum()
    allowed = 1 if rule.goal.budget is None or usual else rule.goal.budget
    if others >= CONSTANT * min(1 - constant, allowed):
        return ""
    nearly = "almost " if others > 1e-6 else ""
    deed = f"gives {nearly}everybody the decision {rule.classes[usual]!r}"
    costs, balanced = option("costs"), option("loss", "balanced")
    ways = (
        f"give {costs} (such as fn=9, if a false negative costs nine false positives), "
        f"{option('min_recall')} or {balanced}"
    )
    if rule.n_classes == 2 and usual == 0:
        deed = f"flags {nearly}nobody"
    elif rule.n_classes == 2:
        ways = f"give {option('budget')}, {costs} with dearer false positives (fp), or {balanced}"
    return (
        f"The rule {deed}, so its small gap means nothing. Its accuracy is "
        f"{accuracy(confusion):.3f}, and always answering {rule.classes[usual]!r} has "
        f"{constant:.3f}. For a rule that tells cases apart, {ways}; or loosen "
        f"{option(rule.goal.constraints[0])}."
    )
