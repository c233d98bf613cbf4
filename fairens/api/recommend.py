"""Whether to deploy a post-processing rule, and which. `choose` is the policy.

Notebook 08 builds it by hand, and docs/recommendation.md says how well it does.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import stdtrit
from sklearn.base import clone

from fairens.api.estimators import PostProcessor, sample_for, with_implied_costs
from fairens.core.counts import ratio
from fairens.errors import InputError, listed
from fairens.measure.bootstrap import LEVEL
from fairens.measure.task import FEW_ROWS
from fairens.postprocess import criteria
from fairens.postprocess.goal import CRITERION, Goal
from fairens.postprocess.grid import Cells, Grid, Labels, Ranges, Rows, Tilts
from fairens.postprocess.rule import Rule
from fairens.postprocess.sample import RECORDED_QUANTILES, Sample, hold_out_rows

USEFUL = 0.75  # of the model's `informedness`, which a rule must keep
# The shares of a rule's `worth` that we give up for a guarantee, and for a deterministic rule.
PRICE_OF_GUARANTEE, PRICE_OF_DETERMINISM = 0.1, 0.02
AIM = 0.25  # of the tolerance, for a rule with no guarantee: noise takes up the rest
LIKELY = 0.5  # the level of the intervals by which such a rule is expected to narrow the gap
MOST_GROUPS_SEARCHED = 6  # for deterministic thresholds that were not asked for


class Gap(NamedTuple):
    """The widest gap between two groups, and an interval for it.

    Under ``min_ratio`` the gap is 1 − the lowest ratio, so that less is always better.

    Attributes:
        value: The gap that was measured.
        low: The lower end of its interval.
        high: The upper end.
    """

    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Recommendation:
    """The result of `fairens.recommend`. Each gap is a `Gap`, with a 95% interval.

    Attributes:
        outcome: "no change" if the model's gap is within the limit, and "too few rows" if the rows
            cannot tell. Otherwise "holds" if the rule is guaranteed to meet the limit, "narrows"
            if it only narrows the gap, or "no useful rule".
        rule: The fitted post-processor to deploy, or None if there is no useful one. For the first
            two outcomes it makes the model's own decisions, or else has the one threshold that
            meets the costs and the budget.
        limit: The widest gap that was asked for: the tolerance, or 1 − ``min_ratio``.
        gap: The gap without mitigation, on all the rows.
        before: The same on the held-out rows.
        after: The rule's gap on the held-out rows, or None if there is no rule.
        held_out: Marks the rows that no rule was fitted to.
        rows_needed: Roughly how many more rows of the same kind would show whether a change is
            needed, or would allow a guarantee. None if rows are not what is lacking.
        reason: If there is no useful rule, a sentence or two on why, and what to try.
    """

    outcome: str
    rule: PostProcessor | None
    limit: float
    gap: Gap
    before: Gap
    after: Gap | None
    held_out: np.ndarray
    rows_needed: int | None = None
    reason: str = ""


def recommend(
    rule: PostProcessor,
    predictions: Any,
    y_true: Any,
    *,
    sensitive_features: Any,
    sample_weight: Any = None,
    proxy: Any = None,
    clusters: Any = None,
    fit_rows: Any = None,
    seed: int = 0,
) -> Recommendation:
    """Decide whether a model's gap calls for post-processing, and find a rule worth deploying.

    Rules are fitted and chosen on one part of the rows, and then tested on the rest.

    Args:
        rule: A post-processor whose options state the criterion, the constraints and the costs. It
            is not altered. Its ``chance``, ``confidence``, ``shrink`` and ``blind`` limit the kinds
            of rule that are tried.
        predictions: The model's scores, or for a `LabelPostProcessor` its predicted labels.
        y_true: Each row's true class.
        sensitive_features: Each row's group. Several columns are intersected.
        sample_weight: Each row's sampling weight.
        proxy: For a group-unaware (``blind``) rule, one or more columns of numbers that hint at
            the group, such as each group's estimated probability.
        clusters: Each row's person or household, if rows are not independent.
        fit_rows: True for each row on which rules may be fitted and chosen. The others are held
            out. By default it is half of each group and class, and a cluster stays whole.
        seed: The seed of that default split.

    Returns:
        A `~fairens.api.recommend.Recommendation`, with the ``outcome`` and the fitted ``rule``.

    Examples:
        >>> import fairens, numpy as np
        >>> scores = np.repeat([0.9, 0.7, 0.3, 0.1, 0.6, 0.4, 0.2, 0.1], 200)
        >>> y = np.repeat([1, 1, 0, 0, 1, 1, 0, 0], 200)
        >>> group = np.repeat(["a", "b"], 800)
        >>> wanted = fairens.ScorePostProcessor("equal_opportunity", tolerance=0.1)
        >>> advice = fairens.recommend(wanted, scores, y, sensitive_features=group)
        >>> advice.outcome, round(advice.gap.value, 2), round(advice.after.value, 2)
        ('holds', 0.5, 0.0)
    """
    columns = (predictions, y_true, sensitive_features, sample_weight, proxy, clusters)
    whole = sample_for(rule, *columns)
    rows, goal, limit = whole.rows, whole.goal, whole.goal.limit
    # A row of no weight is not among the sample's rows.
    counted = np.ones(len(y_true), bool) if sample_weight is None else np.ravel(sample_weight) > 0
    held_out = _held_out(rows, counted, fit_rows, seed)
    fitting, testing = rows.take(~held_out[counted]), rows.take(held_out[counted])

    model = _unmitigated(whole, fitting)
    outcome, chosen = choose(model, rows, Sample(fitting, with_implied_costs(whole)))
    gap, before = measure(model, rows), measure(model, testing)
    after = None if chosen is None else measure(chosen, testing)
    if chosen and after and chosen is not model:
        outcome, chosen = _claim(chosen, goal, gap, after)

    needed, reason = None, ""
    if outcome == "too few rows":  # a gap that is close to the limit would take any number
        room = max(abs(gap.value - limit), limit / 2)
        needed = _more_rows(len(rows.codes), gap.high - gap.value, room)
    elif outcome in ("narrows", "no useful rule"):
        fitted = measure(model, fitting)
        needed = _more_rows(len(rows.codes), fitted.high - fitted.value, limit)
    if chosen is None:
        after, reason = None, _why_no_rule(Sample(fitting, goal), needed)
    deployed = None if chosen is None else _deployable(chosen, rule)
    return Recommendation(outcome, deployed, limit, gap, before, after, held_out, needed, reason)


def choose(model: Rule, rows: Rows, fitting: Sample) -> tuple[str, Rule | None]:
    """The policy. All the ``rows`` judge the model, but only the ``fitting`` ones choose a rule."""
    gap, limit = measure(model, rows), model.goal.limit
    if gap.high <= limit:
        return "no change", model
    if gap.low <= limit:
        return "too few rows", model

    def is_safe(rule: Rule) -> bool:
        if informedness(rule) < USEFUL * informedness(model):
            return False
        return bool(rule.goal.confidence) or measure(rule, fitting.rows, LIKELY).high < at_least

    at_least = measure(model, rows, LIKELY).low
    guaranteed = _rules(fitting, limit, fitting.goal.confidence or LEVEL)
    for aim in (AIM * limit, gap.value / 2):  # if closing the gap costs too much, halve it
        if safe := list(filter(is_safe, [*guaranteed, *_rules(fitting, aim)])):
            best = max(safe, key=worth)
            return "holds" if best.goal.confidence else "narrows", best
    return "no useful rule", None


def informedness(rule: Rule) -> float:
    """Balanced accuracy, rescaled so that one answer for everybody has 0, and no mistakes 1."""
    pooled = rule.confusion().sum(axis=0)
    recalls = ratio(pooled.diagonal(), pooled.sum(axis=1))
    return float((np.nansum(recalls) - 1) / max(np.isfinite(recalls).sum() - 1, 1))


def worth(rule: Rule) -> float:
    """What a rule gains over the best single answer, less a price for each quality it lacks."""
    gains = criteria.gains(rule.tally.counts, rule.goal)
    gained, constants = (gains * rule.table).sum(), gains.sum(axis=(0, 1))
    # A budget or a floor can force a rule below the best single answer.
    stake = abs(gained - constants.max())
    price = (
        PRICE_OF_GUARANTEE * (not rule.goal.confidence) + PRICE_OF_DETERMINISM * rule.goal.chance
    )
    return float(gained - price * stake)


def measure(rule: Rule, rows: Rows, level: float = LEVEL) -> Gap:
    """A rule's gap on any rows. Its interval covers all pairs of groups and all classes at once.

    A group that has no rows for a rate is left out of the value, and could have any gap.
    """
    goal, n_groups = rule.goal, len(rule.groups)
    compared = criteria.limits(goal, rule.n_classes)[0]
    mix, decided = compared.mix, rule.probabilities(rows)
    by_rate = [
        _group_means(rows, decided[:, decision], among[rows.labels] * rows.mass)
        for among, decision in zip(compared.among, compared.decision, strict=True)
    ]
    means, covariance, people = map(np.array, zip(*by_rate, strict=True))
    first, second = np.nonzero(1 - np.eye(n_groups))
    grain = 1 / people  # a few rows that happen to agree show no variance of their own
    variance = covariance.diagonal(axis1=1, axis2=2) + grain**2
    contrasts = len(first) / 2 * len(mix) / len(CRITERION[goal.criterion].rates)
    freedom = np.minimum(people[:, first], people[:, second]).clip(2) - 1
    critical = stdtrit(freedom, 1 - (1 - level) / 2 / contrasts)

    def margin(slope: np.ndarray) -> np.ndarray:
        """Of the difference in some function of each rate, by (rate, pair)."""
        own = variance * slope**2
        shared = covariance[:, first, second] * slope[:, first] * slope[:, second]
        return critical * np.sqrt(own[:, first] + own[:, second] - 2 * shared)

    if goal.min_ratio is None:
        gaps, margins = means[:, first] - means[:, second], margin(np.ones(means.shape))
        gaps = np.array([weights[weights != 0] @ gaps[weights != 0] for weights in mix.T])
        margins = np.array([np.hypot.reduce((margins.T * w)[:, w != 0], axis=1) for w in mix.T])
        lows, highs = gaps - abs(margins), gaps + abs(margins)
    else:  # on the scale of logarithms, where half a row keeps a rate of 0 finite
        gaps = np.where(means[:, first] == 0, 0, 1 - ratio(means[:, second], means[:, first]))
        padded = means + grain / 2
        centre, spread = padded[:, second] / padded[:, first], np.exp(margin(1 / padded).clip(0, 9))
        lows, highs = 1 - centre * spread, np.maximum(1 - centre / spread, gaps)
    ends = (np.nan_to_num(gaps), np.nan_to_num(lows), np.nan_to_num(highs, nan=1))
    return Gap(*(float(end.max().clip(0, 1)) for end in ends))


def _group_means(rows: Rows, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each group's mean, the means' covariance, and how many independent people each rests on."""
    n_groups = len(rows.groups)

    def products(of_rows: np.ndarray) -> np.ndarray:
        """Add up by (cluster, group), and multiply the groups' columns."""
        if rows.clusters is None:
            return np.diag(np.bincount(rows.codes, of_rows**2, n_groups))
        shape = (rows.clusters.max(initial=0) + 1, n_groups)
        sums = sparse.csr_array((of_rows, (rows.clusters, rows.codes)), shape)
        return (sums.T @ sums).toarray()

    totals = np.bincount(rows.codes, weights, n_groups)
    means = ratio(np.bincount(rows.codes, weights * values, n_groups), totals)
    people = ratio(totals**2, products(weights).diagonal())
    residuals = weights * (values - np.nan_to_num(means)[rows.codes])
    scale = ratio(np.sqrt(people / (people.clip(2) - 1)), totals)
    return means, products(residuals) * np.outer(scale, scale), people


def _rules(fitting: Sample, limit: float, confidence: float | None = None) -> list[Rule]:
    """The best randomized and deterministic rules for a limit, where the goal allows them."""
    goal, rows = fitting.goal, fitting.rows
    if goal.confidence and not confidence:
        return []
    chances = [goal.chance]
    is_quick = rows.has_thresholds and rows.proxy is None
    if goal.chance and is_quick and len(rows.groups) <= MOST_GROUPS_SEARCHED:
        chances.append(False)
    rules = []
    for chance in chances:
        # Some options allow no guarantee. `_why_no_rule` reports any other refusal.
        with suppress(InputError):
            changes = _with_limit(goal, limit) | {"confidence": confidence, "chance": chance}
            rules.append(fitting.attempt(**changes))
    return [rule for rule in rules if rule is not None]


def _claim(rule: Rule, asked: Goal, gap: Gap, after: Gap) -> tuple[str, Rule | None]:
    """Let the held-out rows veto a rule, and make its goal say no more than they show."""
    limit = asked.limit
    if after.value >= gap.value:
        return "no useful rule", None
    if rule.goal.confidence and after.low <= limit:
        return "holds", rule
    if asked.confidence:
        return "no useful rule", None
    # The held-out rows may show the limit to be met, but they do not test a budget or a floor.
    is_shown = after.high <= limit and not (asked.constraints[1:] or asked.shrink)
    shown = _with_limit(asked, max(limit, math.ceil(1000 * after.high) / 1000))
    goal = replace(rule.goal, **shown, confidence=LEVEL if is_shown else None, bound="normal")
    return "holds" if is_shown else "narrows", replace(rule, goal=goal)


def _unmitigated(whole: Sample, fitting: Rows) -> Rule:
    """What would be deployed if no gap mattered. It keeps the limit, for `check` to watch."""
    plain = replace(whole.goal, blind=True, chance=False, confidence=None, shrink=False)
    rows = replace(whole.rows, proxy=None, columns=whole.rows.columns | {"proxy": []})
    own = _own_decisions(rows, plain)
    _, *floors = own.reached().values()
    if plain.costs is None and plain.loss == "unweighted" and all(each.is_met for each in floors):
        return own
    # Predicted labels cannot be ranked, so only a randomized rule can fill a budget.
    chance = whole.goal.chance and bool(floors) and not rows.has_thresholds
    free = replace(plain, chance=chance, criterion="demographic_parity", **_with_limit(plain, 1))
    one = Sample(replace(fitting, proxy=None, columns=rows.columns), free).fit()
    return replace(one, goal=replace(plain, chance=chance))


def _own_decisions(rows: Rows, goal: Goal) -> Rule:
    """The model's decisions as a group-unaware rule."""
    said, n_classes = rows.predictions, len(rows.classes)
    cells: Cells = Labels(n_classes)
    if said.ndim == 2:
        cells = Tilts(1.0, np.eye(n_classes), pairs=np.empty((0, 2), int))
    elif rows.has_thresholds:
        cells = Ranges.of_quantiles(np.sort(said), RECORDED_QUANTILES, goal.threshold)
    grid, chances = Grid([cells], len(rows.groups), blind=True), np.eye(n_classes)[cells.unadjusted]
    parts = (goal, rows.classes, rows.groups, grid, [chances], grid.count(rows))
    return Rule(*parts, rows.are_on_any_scale(goal.threshold), rows.columns).recounted(rows)


def _deployable(rule: Rule, asked: PostProcessor) -> PostProcessor:
    """A fitted copy of the user's post-processor, whose options are the rule's own."""
    names = ("tolerance", "min_ratio", "confidence", "chance", "blind", "shrink")
    options = {name: getattr(rule.goal, name) for name in names}
    if asked.costs is None and rule.goal.costs is not None:
        options["costs"] = {"fn": rule.goal.costs[1][0]}
    return clone(asked).set_params(**options)._adopt(rule)


def _why_no_rule(fitting: Sample, rows_needed: int | None) -> str:
    goal, rows = fitting.goal, fitting.rows
    try:
        fitting.fit()
    except InputError as error:
        return f"Among the rows set aside for fitting: {error}"
    ways = [f"a looser {goal.constraints[0]}"]
    sizes = np.zeros((len(rows.groups), len(rows.classes)))
    np.add.at(sizes, (rows.codes, rows.labels), 1)
    small = [group for group, n in zip(rows.groups, sizes, strict=True) if n.min() < FEW_ROWS / 2]
    if small and len(rows.groups) > 2:
        ways.insert(0, f"recoding the small groups ({listed(small)}) as part of a larger one")
    elif rows_needed:
        ways.insert(0, "more rows")
    if goal.costs is None:
        ways.append("giving costs")
    if goal.blind or goal.confidence or not goal.chance:
        ways.append("another kind of rule")
    return (
        f"Every rule either loses too much of the model's skill, or is too noisy to narrow the "
        f"gap. Try {', or '.join(ways)}."
    )


def _held_out(rows: Rows, counted: np.ndarray, fit_rows: Any, seed: int) -> np.ndarray:
    if fit_rows is None:
        mask = np.zeros(len(counted), bool)
        mask[counted] = hold_out_rows(rows, 0.5, seed)
    elif (given := np.asarray(fit_rows)).dtype == bool and given.shape == counted.shape:
        mask = ~given
    else:
        raise InputError(f"fit_rows needs True or False for each of the {len(counted):,} rows.")
    if mask[counted].all() or not mask[counted].any():
        raise InputError("Some rows are needed to fit a rule, and others to judge it.")
    return mask


def _more_rows(rows: int, margin: float, room: float) -> int | None:
    """How many more rows would shrink a margin to fit the room, to two digits."""
    if not 0 < room < margin:
        return None
    return math.ceil(float(f"{rows * ((margin / room) ** 2 - 1):.2g}"))


def _with_limit(goal: Goal, limit: float) -> dict[str, Any]:
    return {"tolerance": limit} if goal.min_ratio is None else {"min_ratio": round(1 - limit, 12)}
