"""Fitting a rule for one attribute on some rows, judging it on the others, and saying so."""

import math
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from fairens.api.estimators import (
    LabelPostProcessor,
    PostProcessor,
    ScorePostProcessor,
    rule_input,
)
from fairens.api.frontier import frontier
from fairens.command.report.opening import compared_rates, people
from fairens.command.report.source import noting
from fairens.core.counts import decide
from fairens.core.names import GROUP_SEPARATOR, name_key
from fairens.core.predictions import TUNING_SPLITS, Predictions
from fairens.errors import InputError, listed
from fairens.files import safe_name
from fairens.measure.task import Task
from fairens.postprocess import criteria
from fairens.postprocess.criteria import MEANINGS as MEANINGS
from fairens.postprocess.explanation import Explanation
from fairens.wording import points, signed

MOST_TERMS = 5_000  # groups × classes², beyond which a frontier takes many minutes


@dataclass(frozen=True, eq=False)
class Repair:
    """A fitted rule, and what it does to rows that it was not fitted on."""

    rule: PostProcessor
    judged: Explanation
    frontier: pd.DataFrame
    margin: float  # half the width of the 95% interval of the change in accuracy
    noise: float  # the most that sampling moves a gap on the judged rows, 19 times in 20
    cautions: list[str]
    rows: Predictions  # the judged ones
    small: list[Hashable]  # the groups that are too small to judge

    def cost(self) -> str:
        """What the rule achieves and costs, for the report's first screen."""
        found, counted, n = self.judged.summary, self.judged.judged, len(self.rows.labels)
        both = np.array([counted.confusion_before(), counted.confusion()])
        large = [group not in self.small for group in counted.groups]
        before, after = criteria.gap(both[:, large], self.rule.criterion)
        gap = "the widest gap" + " between groups large enough to judge" * bool(self.small)
        effect = f"takes {gap} from {points(before)} to {points(after)} points"
        if not after < before:
            effect = f"does not narrow {gap}: {points(before)} points become {points(after)}"
        old, new = n * both.sum(axis=1) / both[0].sum()
        sentences = [
            f"tried on {n:,} {people(self.rows)} that it was not fitted on, a rule "
            f"{'leaves a gap that cannot be measured' if np.isnan(after) else effect}. It changes "
            f"{found.changed * n:,.0f} decisions and leaves {found.randomised * n:,.0f} to chance.",
            f"Mistakes go from {n - old.trace():,.0f} to {n - new.trace():,.0f}.",
        ]
        if len(counted.classes) == 2:
            sentences.append(
                f"Of those, missed cases go from {old[1, 0]:,.0f} to {new[1, 0]:,.0f}, and wrong "
                f"predictions of “{counted.classes[1]}” from {old[0, 1]:,.0f} to {new[0, 1]:,.0f}."
            )
        if self.rule.min_ratio is not None:
            was, now = criteria.lowest_ratio(both[:, large], self.rule.criterion)
            sentences.append(f"The lowest rate goes from {was:.0%} of the highest to {now:.0%}.")
        if self.rule.costs is not None:
            was, now = found.cost_before, found.cost_after
            sentences.append(f"The average cost of a decision goes from {was:.3g} to {now:.3g}.")
        if self.rows.votes and Task(self.rows, self.rows.attributes.columns[0]).ties:
            sentences.append("Here a tied vote starts as the first class, and not as half of each.")
        if self.small:
            sentences.append("Fitting the small groups too can raise its cost.")
        return " ".join(sentences + ["Mind the warning above."] * bool(self.cautions))

    def sentences(self) -> list[str]:
        """The same for a statistician: over all groups, and with the uncertainty."""
        found, rule = self.judged.summary, self.rule
        change = found.accuracy_after - found.accuracy_before
        gap = "Its gap on the other rows is undefined, because a group there lacks some class."
        if not np.isnan(found.gap_after):
            side = "within" if found.gap_after <= rule.tolerance else "over"
            gap = (
                f"On rows that it was not fitted on, the rule takes the gap over all groups from "
                f"{found.gap_before:.3f} to {found.gap_after:.3f}"
                + f", which is {side} the tolerance of {rule.tolerance:g}"
                * (rule.min_ratio is None)
                + ". On this many rows, a gap between two groups is uncertain by up to "
                + f"{self.noise:.3f}."
                + " The widest of many gaps tends to be overstated." * (len(rule.groups_) > 2)
            )
        sentences = [
            gap,
            f"Accuracy goes from {found.accuracy_before:.3f} to {found.accuracy_after:.3f} (95% "
            f"interval of the change: {signed(change - self.margin)} to "
            f"{signed(change + self.margin)}).",
        ]
        if self.judged.goal.wishes == ["tolerance"] and rule.costs is None:
            if found.gap_after >= found.gap_before:
                sentences.append("The gap did not narrow, so these rows give no reason for a rule.")
            if rule.explain().summary.gap_before <= rule.tolerance:
                sentences.append("On the fitted rows, the model met the tolerance with no rule.")
        if rule.confidence is None and rule.tolerance > 0:
            sentences.append(
                "The promise is made only for the fitted rows. To be about 95% sure that it holds "
                "on new data, give --confidence 0.95."
            )
        return sentences + self.cautions


def repair(
    predictions: Predictions,
    attribute: str,
    seed: int = 0,
    *,
    proxy: np.ndarray | None = None,
    **goal: Any,
) -> Repair:
    """Repair the first run's ensemble: fit on the "validation" rows, judge on the test rows.

    ``goal`` holds a post-processor's options. Hard votes get a rule on the majority's label.
    """
    classes, (codes, groups) = predictions.classes, predictions.groups(attribute)
    if not predictions.has_labels:
        raise InputError("A rule is fitted to true labels, and there are none.")
    if len(groups) * len(classes) ** 2 > MOST_TERMS:
        raise InputError(f"{len(groups)} groups of {len(classes)} classes are too many to repair.")
    rule = (ScorePostProcessor if predictions.has_scores else LabelPostProcessor)(
        **goal | {"costs": named_costs(goal.get("costs"), classes)},
        random_state=seed,
        pos_label=classes[1] if len(classes) == 2 else None,
        threshold=predictions.ensemble_threshold,
        favourable=predictions.favourable,
    )
    ensemble = predictions.ensemble()[0]

    def rows(mask: np.ndarray) -> tuple[Any, Any, Any, dict[str, Any]]:
        truth = pd.Categorical.from_codes(predictions.labels[mask], classes)
        group = pd.Categorical.from_codes(codes[mask], groups)
        others = {"sample_weight": predictions.weights, "proxy": proxy}
        given = {name: values[mask] for name, values in others.items() if values is not None}
        return rule_input(rule, ensemble[mask], classes), truth, group, given

    testing = ~predictions.split.isin(TUNING_SPLITS)
    (values, truth, group, others), test = rows(predictions.split == "validation"), rows(testing)
    with noting() as cautions:
        try:
            rule.fit(values, truth, sensitive_features=group, **others)
        except InputError as error:
            raise InputError(f"Among the rows set aside for fitting: {error}") from error
    with warnings.catch_warnings(action="ignore"):  # the frontier would repeat each caution
        explanation = rule.explain(*test[:2], sensitive_features=test[2], **test[3])
        others |= {"tolerances": _tolerances(rule), "held_out": test}
        curve = frontier(rule, values, truth, sensitive_features=group, **others)

    cautions += _leaves_threshold(rule, predictions)
    held_out, whole = predictions.take(testing), Task(predictions, attribute)
    chances = rule.predict_proba(test[0], sensitive_features=test[2], proxy=test[3].get("proxy"))
    right = chances[np.arange(len(chances)), test[1].set_categories(rule.classes_.tolist()).codes]
    gain = right - (decide(ensemble[testing], rule.threshold) == held_out.labels)
    rates = compared_rates(rule.criterion)
    small = [name for name in groups if any(name in whole.left_out(rate) for rate in rates)]
    uncertainty = _uncertainty(Task(held_out, attribute), gain, rates)
    small = small if len(small) <= len(groups) - 2 else []
    return Repair(rule, explanation, curve, *uncertainty, cautions, held_out, small)


def named_costs(costs: Any, classes: Sequence[Hashable]) -> Any:
    """Costs as a rule takes them, from texts such as "fn=9" or "cat:dog=9". Other forms pass."""
    texts = costs.split(",") if isinstance(costs, str) else costs
    if texts is None or isinstance(texts, Mapping) or not all(isinstance(t, str) for t in texts):
        return costs
    pairs = list(product(classes, classes))
    names = {f"{true}:{decision}".casefold(): (true, decision) for true, decision in pairs}
    if len(classes) == 2:
        names |= dict(zip(["tn", "fp", "fn", "tp"], pairs, strict=True))
    named = {}
    for text in texts:
        name, _, number = (part.strip() for part in text.casefold().rpartition("="))
        cost = float(pd.to_numeric(number, errors="coerce"))
        if name not in names or not math.isfinite(cost):
            raise InputError(
                f"A cost is TRUE:DECISION=X, with a number and two of the classes "
                f"{listed(classes)}, not {text!r}. Of two classes, fn=X and fp=X name the errors."
            )
        named[names[name]] = cost
    return named or None


def short_name(attribute: str, among: Sequence[str]) -> str:
    """An attribute as part of a file name, which no other attribute shares."""
    names = {a: "_and_".join(map(name_key, a.split(GROUP_SEPARATOR))) for a in among}
    is_unique = list(names.values()).count(names[attribute]) == 1
    return safe_name(names[attribute] if is_unique else attribute)


def _leaves_threshold(rule: PostProcessor, predictions: Predictions) -> list[str]:
    """Warn if a rule buys accuracy by giving up a quarter of the cases that the model finds."""
    if len(rule.classes_) > 2 or rule.costs is not None or rule.budget is not None:
        return []
    tables = (rule.rule_.confusion_before(), rule.rule_.confusion())
    before, after = (table[:, 1, 1].sum() / table[:, 1].sum() for table in tables)
    if not 0 < after < 0.75 * before:
        return []
    cut, advice = rule.threshold, "--cost fn=9, say"
    if predictions.has_probabilities and 0 < cut < 0.5:
        advice = f"--cost fn={(1 - cut) / cut:.2g}, as a threshold of {cut:g} implies"
    return [
        f"It finds {after:.0%} of the true cases, where the model alone finds {before:.0%}. If a "
        f"miss is worse than a false alarm, give {advice}; or give --no-harm."
    ]


def _tolerances(rule: PostProcessor) -> list[float]:
    """The frontier's steps, up to the model's own gap. A ratio counts as its distance from 1."""
    fitted = rule.explain().summary
    own, widest = rule.tolerance, fitted["gap_before"]
    if rule.min_ratio is not None:
        own, widest = 1 - rule.min_ratio, 1 - fitted["ratio_before"]
    steps = np.linspace(0, max(widest, 0.02), 13 if len(rule.classes_) == 2 else 4)
    return sorted({*steps[bool(rule.confidence) :].round(4).tolist(), own})


def _uncertainty(task: Task, gain: np.ndarray, rates: list[str]) -> tuple[float, float]:
    """`Repair`'s margin, from each row's paired gain, and its noise, from the smallest groups."""
    shares, clusters = task.weights / task.weights.sum(), task.predictions.clusters
    surprise = shares * (gain - shares @ gain)
    by_cluster = surprise if clusters is None else np.bincount(clusters, surprise)
    sizes = np.hstack([task.effective_rows[rate][:, task.judged_classes] for rate in rates])
    variance = (0.25 / np.sort(sizes, axis=0)[:2].clip(1)).sum(axis=0).max()
    return 1.96 * float(np.linalg.norm(by_cluster)), min(1, 1.96 * np.sqrt(variance))
