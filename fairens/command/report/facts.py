"""An audit's facts: everything that its tables, its first screen, its page and its gate state."""

import hashlib
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fairens.command.report import verdicts
from fairens.command.report.options import Options
from fairens.core.counts import ratio
from fairens.errors import InputError, as_flag, spelling
from fairens.files import sha256
from fairens.intake import reader
from fairens.measure.audit import Audit
from fairens.measure.tables import LEAST_SHARE
from fairens.measure.task import FEW_ROWS, Task
from fairens.postprocess import criteria
from fairens.postprocess.goal import CRITERION, Goal
from fairens.wording import named_tasks, rows_of

if TYPE_CHECKING:
    from fairens.command.report.action import Action


@dataclass(frozen=True, eq=False)
class Finding:
    """One row of the first screen: an attribute, on one test set.

    Attributes:
        gaps: Those in the criterion's rates, the worst first.
        impact: The adverse-impact table by group, if any class counts as being selected.
        action: None if there is no rule. Then ``no_rule`` says why, unless none was sought.
    """

    name: str
    task: Task
    gaps: list[verdicts.Gap]
    impact: pd.DataFrame | None
    action: "Action | None"
    no_rule: str

    @property
    def unjudged(self) -> str:
        """Why these rows allow no verdict, if they do not."""
        decided = self.task.decisions.after.mean(axis=0).sum(axis=0)
        if not self.gaps:
            return "no two groups have the rows that the criterion compares"
        if all(gap.too_small for gap in self.gaps):
            return f"no two groups have {FEW_ROWS} rows behind a rate"
        if decided.sum() - decided.max() < FEW_ROWS and self.gaps[0].verdict != "beyond":
            return f"under {FEW_ROWS} rows get another decision than the rest. Check --threshold"
        return ""

    @property
    def compared(self) -> pd.DataFrame:
        """The rows of `impact` that count: known groups that are not both few and rare."""
        if self.impact is None:
            return pd.DataFrame(columns=["ratio", "below_ratio"])
        people = self.impact["people"]
        counts = ~self.impact["too_small"] | (people >= LEAST_SHARE * people.sum())
        return self.impact[counts & self.impact["ratio"].notna()].sort_values("ratio")


@dataclass(frozen=True, eq=False)
class Facts:
    """All that a report says. ``goal`` has the criterion that is judged, if the one asked for
    cannot be. ``warnings`` are those of reading, measuring and fitting.
    """

    options: Options
    contents: reader.Contents
    report: Audit
    goal: Goal
    findings: list[Finding]
    warnings: list[str]

    @property
    def actions(self) -> dict[str, "Action"]:
        return {each.task.attribute: each.action for each in self.findings if each.action}

    @property
    def selected(self) -> Hashable | None:
        """The class that counts as being selected: the favourable one, or else the positive."""
        whole = self.contents.predictions
        if whole.favourable is None and len(whole.classes) == 2:
            return whole.classes[1]
        return whole.favourable

    @cached_property
    def checksum(self) -> str:
        """The file's SHA-256. For a folder, that of a list of its files' checksums and names."""
        path = self.options.file
        if not path.is_dir():
            return sha256(path)
        names = sorted(f.relative_to(path).as_posix() for f in path.rglob("*") if f.is_file())
        listing = "".join(f"{sha256(path / name)}  {name}\n" for name in names)
        return hashlib.sha256(listing.encode()).hexdigest()

    def verdicts(self) -> pd.DataFrame:
        """Every figure that is judged. Those in the unit "share" are for ``--fail-above``."""
        rows = []
        for finding in self.findings:
            about = finding.task.key | {"decided_by": "model", "rows": "all"}
            rows += [about | gap.record() for gap in finding.gaps]
            gate = {"rate": self.options.goal.criterion, "unit": "share"}
            rows.append(about | gate | {"value": self._gate_gap(finding.task)})
        return pd.DataFrame(rows)

    def failures(self, limit: float) -> list[str]:
        """A line for each task whose gap, over all groups, is too wide or cannot be judged."""
        lines = []
        for finding in self.findings:
            name = f"the gap in {self.options.goal.criterion} by {finding.name}"
            gap = round(self._gate_gap(finding.task), 8)  # so that 0.4 − 0.1 is not above 0.3
            if np.isnan(gap):
                lines.append(
                    f"{name} is undefined. It needs true labels, and rows of each class in every "
                    f"group. Without those, give --criterion demographic_parity."
                )
            elif gap > limit:
                lines.append(
                    f"{name} is {gap:.4g}, which is above {limit:g}. Small groups count too."
                )
            elif finding.unjudged:
                lines.append(f"{name} cannot be judged: {finding.unjudged}.")
        return lines

    def _gate_gap(self, task: Task) -> float:
        name, runs = self.options.goal.criterion, task.confusions[:, -1]
        # As in the summary, signed differences are averaged over runs before taking their size.
        counts = runs if CRITERION[name].averaged else runs.sum(axis=0)
        if name != self.goal.criterion:
            return np.nan
        gap = criteria.gap(counts, name).mean()
        if task.decisions.answered is not None:
            decided = runs.sum(axis=(0, 2))
            gap = np.maximum(gap, np.ptp(ratio(decided[:, -1], decided.sum(axis=1))))
        return float(gap)


@spelling(as_flag)
def examine(options: Options) -> Facts:
    """Read the file, audit it and, unless only the tables are wanted, recommend the actions."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        contents = reader.read(options.file, options.reading)
        whole = contents.predictions
        report = Audit.of([whole], options.resamples, options.seed, options.reference_groups)
        actions, no_rule = ({}, {}) if options.tables_only else _actions(contents, options)
    heard = [str(each.message) for each in caught if issubclass(each.category, UserWarning)]

    goal = options.goal
    if goal.min_ratio is not None:
        report = replace(report, min_ratio=goal.min_ratio)
    if not whole.has_labels:
        goal = replace(goal, criterion="demographic_parity")
    elif goal.criterion == "term_by_term" and len(whole.classes) > verdicts.MOST_MIXED:
        goal = replace(goal, criterion="equalized_odds")
    if goal.criterion != options.goal.criterion:
        cause = "for so many classes" if whole.has_labels else "without true labels"
        heard.append(f"{options.goal.criterion} cannot be judged {cause}, so {goal.criterion} is.")

    findings = []
    for (name, task), sample in zip(named_tasks(report).items(), report.samples, strict=True):
        impact = None
        if "adverse_impact" in report.available:
            impact = rows_of(report.adverse_impact, task).set_index("group")
        outcome = actions.get(task.attribute), no_rule.get(task.attribute, "")
        gaps = verdicts.gaps(sample, goal)
        findings.append(Finding(name.removeprefix("By "), task, gaps, impact, *outcome))
    return Facts(options, contents, report, goal, findings, list(dict.fromkeys(heard)))


def _actions(contents: reader.Contents, options: Options) -> tuple[dict, dict[str, str]]:
    """The attributes' actions, and for those that get no rule, the reason."""
    from fairens.command.report.action import action_for  # late: the tables need no solver

    options.named_costs(contents.predictions.classes)  # bad costs stop the audit, not just a rule
    actions, reasons = {}, {}
    for attribute in contents.predictions.attributes:
        try:
            actions[attribute] = action_for(contents, attribute, options)
        except InputError as error:
            reasons[attribute] = str(error)
    return actions, reasons
