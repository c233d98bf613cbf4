"""Fitting rules for one attribute on some rows, and judging them on the others."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from fairens.api.estimators import (
    LabelPostProcessor,
    PostProcessor,
    ScorePostProcessor,
    rule_input,
    threshold_of,
)
from fairens.api.frontier import frontier
from fairens.command import recorded
from fairens.command.report import verdicts
from fairens.command.report.options import Options
from fairens.command.report.words import noting
from fairens.core.counts import decide, one_hot
from fairens.core.names import GROUP_SEPARATOR, name_key
from fairens.core.predictions import TUNING_SPLITS, Predictions
from fairens.errors import InputError
from fairens.files import safe_name
from fairens.intake.reader import Contents
from fairens.measure.bootstrap import Bootstrap
from fairens.measure.task import Task
from fairens.postprocess import explanation
from fairens.postprocess.explanation import Explanation

MOST_TERMS = 5_000  # groups × classes², beyond which a frontier takes many minutes


@dataclass(frozen=True, eq=False)
class Trial:
    """One way to decide the held-out rows: the model's own, or a ``rule`` that is ``judged``."""

    gaps: list[verdicts.Gap]  # the worst first
    right: np.ndarray  # each row's chance of the right decision
    rule: Any = None
    judged: Any = None
    notes: Sequence[str] = ()  # of its fit


@dataclass(frozen=True, eq=False)
class Repair:
    """A rule and its rivals, on the held-out rows of ``task``.

    The ``trials`` are "model", "rule" and, where they exist, "rule without chance" and "one cut".
    ``lacking`` says why one of those does not.
    """

    task: Task
    trials: dict[str, Trial]
    lacking: dict[str, str]
    frontier: pd.DataFrame
    cautions: list[str]

    @property
    def rule(self) -> PostProcessor:
        return self.trials["rule"].rule

    @property
    def judged(self) -> Explanation:
        return self.trials["rule"].judged

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval of the rule's change in accuracy."""
        gain = self.trials["rule"].right - self.trials["model"].right
        shares = self.task.weights / self.task.weights.sum()
        clusters = self.task.predictions.clusters
        surprise = shares * (gain - shares @ gain)
        by_cluster = surprise if clusters is None else np.bincount(clusters, surprise)
        return 1.96 * float(np.linalg.norm(by_cluster))

    @property
    def name(self) -> str:
        """The attribute as part of a file's name, which no other attribute shares."""
        attribute, every = self.task.attribute, self.task.predictions.attributes
        names = {a: "_and_".join(map(name_key, a.split(GROUP_SEPARATOR))) for a in every}
        is_unique = list(names.values()).count(names[attribute]) == 1
        return safe_name(names[attribute] if is_unique else attribute)

    @property
    def files(self) -> dict[str, str]:
        """The file that each trial is saved as, if it is."""
        stems = {"rule": "rule", "rule without chance": "no_chance"}
        return {t: f"{stem}_{self.name}.json" for t, stem in stems.items() if t in self.trials}

    @property
    def prize(self) -> Hashable | None:
        """The decision that people are said to gain and lose. With None, it is the right one."""
        index = explanation.favourable_class(self.rule.rule_)
        return None if index is None else self.rule.rule_.classes[index]

    @property
    def before(self) -> dict[str, verdicts.Gap]:
        """The model's own gap in each rate."""
        return {gap.rate: gap for gap in self.trials["model"].gaps}

    @property
    def widened(self) -> list[verdicts.Gap]:
        """The gaps that the rule widens, to beyond the limit or beyond the model's worst."""
        least = min(0, max((gap.shortfall for gap in self.before.values()), default=0))
        after = self.trials["rule"].gaps
        return [gap for gap in after if gap.shortfall > max(least, self.before[gap.rate].shortfall)]

    def spelt(self, trial: str) -> list[str]:
        """A rule's promise and its cuts, with each class named beside its column."""
        rule, target = self.trials[trial].rule.rule_, self.task.predictions.target
        rule = replace(rule, classes=[f"{target} = {name}" for name in rule.classes])
        return [explanation.describe_guarantee(rule), *explanation.describe_parts(rule)]

    def save_rules(self, folder: Path, contents: Contents) -> None:
        """Write each rule, with how the audited file was read."""
        columns = contents.group_columns[self.task.attribute]
        for trial, file in self.files.items():
            rule = self.trials[trial].rule
            recorded.save(rule, folder / file, columns, contents.reading, contents.slots)


def repair(
    predictions: Predictions, attribute: str, options: Options, proxy: np.ndarray | None = None
) -> Repair:
    """Repair the first run's ensemble: fit on the "validation" rows, judge on the test rows.

    Hard votes get a rule on the majority's label.
    """
    classes, (codes, groups) = predictions.classes, predictions.groups(attribute)
    if not predictions.has_labels:
        raise InputError("A rule is fitted to true labels, and there are none.")
    if len(groups) * len(classes) ** 2 > MOST_TERMS:
        raise InputError(f"{len(groups)} groups of {len(classes)} classes are too many to repair.")
    rule = (ScorePostProcessor if predictions.has_scores else LabelPostProcessor)(
        **options.repair,
        costs=options.named_costs(classes),
        random_state=options.seed,
        pos_label=classes[1] if len(classes) == 2 else None,
        threshold=predictions.ensemble_threshold,
        favourable=predictions.favourable,
        as_is=options.reading.as_is,
    )
    first = replace(predictions, probabilities=predictions.probabilities[:1])
    ensemble, testing = first.ensemble()[0], ~predictions.split.isin(TUNING_SPLITS)
    sample = Bootstrap(Task(first.take(testing), attribute), options.resamples, options.seed)

    def rows(mask: np.ndarray, **others: Any) -> tuple[Any, Any, Any, dict[str, Any]]:
        truth = pd.Categorical.from_codes(predictions.labels[mask], classes)
        group = pd.Categorical.from_codes(codes[mask], groups)
        others["sample_weight"] = predictions.weights
        given = {name: values[mask] for name, values in others.items() if values is not None}
        return rule_input(rule, ensemble[mask], classes), truth, group, given

    def trial(chances: np.ndarray, *about: Any) -> Trial:
        gaps = verdicts.gaps(sample, chances[None], rule.rule_.goal, "held out")
        right = chances[np.arange(len(chances)), sample.task.predictions.labels]
        return Trial(verdicts.worst(gaps), right, *about)

    def tried(rule: PostProcessor, proxy: np.ndarray | None) -> Trial:
        *fit, group, others = rows(fitting, proxy=proxy, clusters=clusters)
        with noting() as notes:
            rule.fit(*fit, sensitive_features=group, **others)
        values, truth, group, others = rows(testing, proxy=proxy)
        judged = rule.explain(values, truth, sensitive_features=group, **others)
        chances = rule.predict_proba(values, sensitive_features=group, proxy=others.get("proxy"))
        order = list(map(rule.classes_.tolist().index, classes))
        return trial(chances[:, order], rule, judged, notes)

    fitting = predictions.split == "validation"
    clusters = predictions.clusters if rule.confidence else None
    own = one_hot(decide(ensemble[testing], threshold_of(rule)), len(classes)).astype(float)
    with warnings.catch_warnings(action="ignore"):  # the frontier would repeat each fit's notes
        try:
            main = tried(rule, proxy)
        except InputError as error:
            raise InputError(f"Among the rows set aside for fitting: {error}") from error
        trials, lacking = {"model": trial(own), "rule": main}, {}
        for name, changes in _rivals(rule).items():
            try:
                rival = clone(rule).set_params(**changes)
                trials[name] = tried(rival, None if name == "one cut" else proxy)
            except InputError as error:
                lacking[name] = str(error)
        *fit, group, others = rows(fitting, proxy=proxy, clusters=clusters)
        others |= {"tolerances": _tolerances(rule), "held_out": rows(testing, proxy=proxy)}
        curve = frontier(rule, *fit, sensitive_features=group, **others)
    cautions = [*main.notes, *_leaves_threshold(rule, first)]
    return Repair(sample.task, trials, lacking, curve, cautions)


def _rivals(rule: PostProcessor) -> dict[str, dict[str, Any]]:
    """The options by which each rival differs. One cut keeps only the aim and the budget."""
    rivals: dict[str, dict[str, Any]] = {}
    if rule.explain().summary["randomised"] > 0:
        rivals["rule without chance"] = {"chance": False}
    if rule.takes == "scores" and len(rule.classes_) == 2:
        unfair = dict(
            tolerance=1.0, min_ratio=None, min_recall=None, no_harm=False, confidence=None
        )
        rivals["one cut"] = dict(unfair, blind=True, chance=False, shrink=False)
    return rivals


def _leaves_threshold(rule: PostProcessor, predictions: Predictions) -> list[str]:
    """Warn if a rule buys accuracy by giving up a quarter of the cases that the model finds."""
    if len(rule.classes_) > 2 or rule.costs is not None or rule.budget is not None:
        return []
    tables = (rule.rule_.confusion_before(), rule.rule_.confusion())
    before, after = (table[:, 1, 1].sum() / table[:, 1].sum() for table in tables)
    if not 0 < after < 0.75 * before:
        return []
    cut, advice = threshold_of(rule), "--cost fn=9, say"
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
