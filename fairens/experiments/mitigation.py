"""Calibration, thresholds and post-processing, over a whole study. See notebook 04."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from fairens.api.estimators import ScorePostProcessor
from fairens.core.predictions import Predictions
from fairens.errors import InputError, listed, note, summarised_notes, unknown
from fairens.measure.curves import decision_score, threshold_sweep
from fairens.measure.scores import Models
from fairens.measure.task import GAPS, KEYS, Task, tasks_of, widest_gaps

_CLOSED_BY = {"spd": "demographic_parity", "eod": "equal_opportunity", "aod": "average_odds"}


def ready(target: Predictions, seed: int = 0, against_rest: Hashable | None = None) -> Predictions:
    """Give a target two classes, scores from 0 to 1 and rows to fit on. Note what that changes.

    Of many classes, ``against_rest`` names the one to set against the others. By default that is
    the commonest.
    """
    if not target.has_labels:
        raise InputError("A rule is fitted to the true classes, so name their column: --label.")
    if target.abstains:
        raise InputError("Each member is repaired too, so each needs an answer for every row.")
    if len(target.classes) > 2:
        c, names = int(np.bincount(target.labels).argmax()), list(map(str, target.classes))
        if against_rest is not None:
            if str(against_rest) not in names:
                raise unknown("class", against_rest, names)
            c = names.index(str(against_rest))
        name, labels = target.classes[c], (target.labels == c).astype(np.intp)
        two: dict[str, Any] = {"classes": (f"not {name}", name), "favourable": None}
        target = _with_scores(target, target.probabilities[..., c], labels=labels, **two)
        note(
            f"The target {target.target} has more than two classes, so here we set {name!r} "
            "against the rest. To choose another, give `ready` its name as `against_rest`. "
            "Notebooks 07 and 08 post-process all classes at once."
        )
    if not target.has_scores:
        note("These members cast hard votes, so the ensemble's score is its share of the votes.")
    elif not target.has_probabilities:
        scores = target.probabilities[..., 1].astype(float)
        low, high = min(scores.min(), target.threshold), max(scores.max(), target.threshold)
        threshold = (target.threshold - low) / (high - low) + 1e-9  # so that rounding lifts no tie
        target = _with_scores(target, (scores - low) / (high - low), threshold=threshold)
        note(
            f"Scores from {low:g} to {high:g} are rescaled to run from 0 to 1, and the threshold "
            f"with them, to {threshold:.3f}. Any calibration shown here is that of the "
            "rescaled scores."
        )
    target = target.with_tuning_rows(fairness=True, seed=seed)
    for attribute in target.attributes:
        task = Task(target.only("validation"), attribute)
        complete = [g for g, n in zip(task.group_names, task.sizes, strict=True) if n.all()]
        usable = target.attributes[attribute].isin(complete).to_numpy()
        if not usable.all():
            lacking = listed(target.attributes[attribute][~usable].unique())
            problem = f"By {attribute}, {lacking} has too few rows of a class to fit a rule on"
            if len(complete) < 2:
                raise InputError(f"{problem}. Add rows, or leave that attribute out.")
            note(f"{problem}, so those {(~usable).sum():,} rows are left out of every result here.")
            target = target.take(usable)
    return target


def labelled(task: Task) -> dict[str, Any]:
    """A task's true classes, groups and weights, as a rule's ``fit`` takes them."""
    rows, groups = task.predictions, task.predictions.attributes[task.attribute]
    return {"y_true": rows.labels, "sensitive_features": groups, "sample_weight": rows.weights}


def under(rule: ScorePostProcessor, task: Task, scores: np.ndarray) -> np.ndarray:
    """A task's expected counts by (group, class, decision), when a rule decides on its scores."""
    order = [rule.groups_.index(group) for group in task.group_names]
    return rule.confusion(scores, **labelled(task))[order]


def threshold_table(study: Sequence[Predictions], models: Models) -> pd.DataFrame:
    """Figs. 6b and 25: each kind of model's performance by threshold, on the validation rows."""
    sweeps = []
    for target in study:
        rows = np.asarray(target.split == "validation")
        scores = {name: p[:, :, rows] for name, p in models[target.target].items()}
        sweeps += [threshold_sweep(Task(target.take(rows), a), scores) for a in target.attributes]
    return pd.concat(sweeps, ignore_index=True)


@summarised_notes()
def repair_table(study: Sequence[Predictions], tolerance: float) -> pd.DataFrame:
    """Tables 4-18: members and ensemble, before and after Hardt post-processing.

    Each model gets its own rule, fitted on the validation rows, and that rule serves every test
    set. ``held`` is the share of the rules whose test gap is within the ``limit`` they were given.
    """
    rows: list[dict] = []
    for validation, tests in with_validation(study):
        fitting = validation.predictions
        loss = "balanced" if fitting.performance == "auroc" else "unweighted"
        members_gap = validation.gaps(validation.confusions[:, :-1])
        scores = {task: _model_scores(task.predictions) for task in (validation, *tests)}
        models = {"member": range(fitting.n_members), "ensemble": [-1]}
        thresholds = {"member": fitting.threshold, "ensemble": fitting.ensemble_threshold}
        for metric, run in product(GAPS, range(fitting.n_runs)):
            cases = [
                ("member", "none", np.nan),
                ("ensemble", "none", np.nan),
                ("ensemble", "members' gap", abs(members_gap[metric][run].mean())),
                ("ensemble", "tolerance", tolerance),
                ("member", "tolerance", tolerance),
            ]
            for model, kind, limit in cases:
                rule = ScorePostProcessor(
                    _CLOSED_BY[metric], limit, loss, threshold=thresholds[model], as_is=True
                ).set_params(costs={"fn": 1})  # whatever the threshold would imply
                case = {"metric": metric, "model": model, "rule": kind, "limit": limit}
                for m in models[model]:
                    counts = [test.confusions[run, m] for test in tests]
                    if kind != "none":
                        rule.fit(scores[validation][run, m], **labelled(validation))
                        counts = [under(rule, test, scores[test][run, m]) for test in tests]
                    rows += map(partial(_record, case), tests, counts)
    return over_models(rows, study, ["metric", "model", "rule"])


def with_validation(study: Sequence[Predictions]) -> Iterator[tuple[Task, list[Task]]]:
    """Each target and attribute's validation task, with its tasks on the test sets."""
    for target in study:
        validation, tests = target.only("validation"), list(tasks_of([target]))
        for name in target.attributes:
            yield Task(validation, name), [test for test in tests if test.attribute == name]


def widest(task: Task, confusions: np.ndarray, metric: str) -> np.ndarray:
    """The widest gap between groups that are large enough to judge, for many models at once."""
    return widest_gaps(confusions[..., task.judged(metric)[:, 1], :, :])[metric]


def judge(task: Task, confusion: np.ndarray, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Performance and gap. With many groups a rule can move the widest pair, so seek it anew."""
    is_pair = len(task.group_names) == 2
    gap = task.gaps(confusion)[metric] if is_pair else widest(task, confusion, metric)
    return decision_score(task.predictions, confusion)[()], gap[()]


def over_models(rows: list[dict], study: Sequence[Predictions], by: list[str]) -> pd.DataFrame:
    """Means and standard deviations for each task and case, in the order of the test sets."""
    values = pd.DataFrame(rows).groupby([*KEYS, *by], sort=False)
    table = values.mean().join(values[["performance", "gap"]].std(), rsuffix="_std").reset_index()
    test_sets = list(dict.fromkeys(name for target in study for name in target.test_sets))
    in_order = table["test_set"].map(test_sets.index).argsort(kind="stable")
    return table.iloc[in_order].reset_index(drop=True)


def _record(case: dict[str, Any], test: Task, confusion: np.ndarray) -> dict[str, Any]:
    performance, gap = judge(test, confusion, case["metric"])
    held = np.nan if case["rule"] == "none" else float(abs(gap) <= case["limit"])
    return test.key | case | {"performance": performance, "gap": gap, "held": held}


def _model_scores(rows: Predictions) -> np.ndarray:
    """Scores by (run, model, row): each member's, and then the ensemble's."""
    return np.concatenate([rows.probabilities[..., 1], rows.ensemble()[:, None, :, 1]], axis=1)


def _with_scores(target: Predictions, scores: np.ndarray, **changes: Any) -> Predictions:
    return replace(target, probabilities=np.stack([1 - scores, scores], axis=-1), **changes)
