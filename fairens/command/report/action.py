"""One attribute's recommendation, and what its rule does to the held-out rows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairens.api.estimators import LabelPostProcessor, PostProcessor, ScorePostProcessor, rule_input
from fairens.api.recommend import Recommendation, recommend
from fairens.command import recorded
from fairens.command.report.options import Options
from fairens.core.counts import ratio
from fairens.core.names import GROUP_SEPARATOR, name_key
from fairens.errors import InputError
from fairens.files import safe_name
from fairens.intake.reader import Contents
from fairens.postprocess.explanation import Explanation

MOST_TERMS = 5_000  # groups × classes², beyond which the fits take minutes


@dataclass(frozen=True, eq=False)
class Action:
    """A recommendation that has a rule, with that rule's ``effects`` on the held-out rows.

    ``name`` is the attribute as part of a file's name.
    """

    name: str
    advice: Recommendation
    rule: PostProcessor
    effects: Explanation

    @property
    def file(self) -> str:
        return f"rule_{self.name}.json"

    @property
    def mitigates(self) -> bool:
        return self.advice.outcome in ("holds", "narrows")

    @property
    def changes_decisions(self) -> bool:
        """False if the rule only writes down the model's own decisions."""
        rule = self.effects.fitted
        return not np.array_equal(rule.table, rule.table_before)

    def selection_rates(self, selected: Any) -> pd.DataFrame:
        """The share of each group that gets this class, before and after the rule."""
        rule = self.effects.judged
        decided = np.array([rule.confusion_before(), rule.confusion()]).sum(axis=2)
        rates = ratio(decided[..., rule.classes.index(selected)], decided.sum(axis=2))
        return pd.DataFrame(rates.T, rule.groups, ["before", "after"])

    def record(self) -> dict[str, Any]:
        """A row of repairs.csv."""
        about = {"outcome": self.advice.outcome, "rows_needed": self.advice.rows_needed}
        return about | self.effects.summary.to_dict()

    def save(self, folder: Path, contents: Contents, attribute: str) -> None:
        """Write the rule, with how the audited file was read."""
        columns = contents.group_columns[attribute]
        recorded.save(self.rule, folder / self.file, columns, contents.reading, contents.slots)


def action_for(contents: Contents, attribute: str, options: Options) -> Action:
    """Recommend an action for the first run's ensemble, or raise the reason why there is no rule.

    Hard votes get a rule on the majority's label.
    """
    whole = contents.predictions
    classes, (codes, groups) = whole.classes, whole.groups(attribute)
    if not whole.has_labels:
        raise InputError("A rule is fitted to true labels: give --label.")
    if len(groups) * len(classes) ** 2 > MOST_TERMS:
        raise InputError(
            f"{len(groups)} groups of {len(classes)} classes are too many. Try merging some."
        )
    asked = (ScorePostProcessor if whole.has_scores else LabelPostProcessor)(
        **options.repair,
        costs=options.named_costs(classes),
        pos_label=classes[1] if len(classes) == 2 else None,
        threshold=whole.ensemble_threshold,
        favourable=whole.favourable,
        as_is=options.reading.as_is,
    )
    ensemble = replace(whole, probabilities=whole.probabilities[:1]).ensemble()[0]
    truth = pd.Categorical.from_codes(whole.labels, classes)
    columns = {
        "sensitive_features": pd.Categorical.from_codes(codes, groups),
        "sample_weight": whole.weights,
        "proxy": contents.proxy,
    }

    def arguments(rows: np.ndarray, **others: Any) -> dict[str, Any]:
        named = {name: c[rows] for name, c in (columns | others).items() if c is not None}
        return dict(
            named, predictions=rule_input(asked, ensemble[rows], classes), y_true=truth[rows]
        )

    rows = np.flatnonzero(whole.split != "fairness")  # those chose the members' weights
    fit_rows = whole.split == "validation" if "validation" in whole.split else None
    given = arguments(rows, clusters=whole.clusters, fit_rows=fit_rows)
    advice = recommend(asked, **given, seed=options.seed)
    if advice.rule is None:
        raise InputError(advice.reason)
    if not advice.rule.needs_proxy:
        del columns["proxy"]
    effects = advice.rule.explain(**arguments(rows[advice.held_out]))
    return Action(_file_name(attribute, list(whole.attributes)), advice, advice.rule, effects)


def _file_name(attribute: str, attributes: list[str]) -> str:
    """The attribute as part of a file's name, which no other attribute shares."""
    names = {a: "_and_".join(map(name_key, a.split(GROUP_SEPARATOR))) for a in attributes}
    is_unique = list(names.values()).count(names[attribute]) == 1
    return safe_name(names[attribute] if is_unique else attribute)
