"""An audit's facts: everything that its tables, its page and its gate state."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fairens.command.report import verdicts, words
from fairens.command.report.options import Options
from fairens.command.report.words import noting
from fairens.errors import InputError, as_flag, spelling
from fairens.files import sha256
from fairens.intake import reader
from fairens.measure.audit import Audit
from fairens.measure.bootstrap import Bootstrap
from fairens.postprocess import criteria
from fairens.postprocess.goal import CRITERION, Goal
from fairens.wording import named_tasks

if TYPE_CHECKING:
    from fairens.command.report.repair import Repair

_ALONE = {"pr": "demographic_parity", "tpr": "equal_opportunity", "fpr": "predictive_equality"}


@dataclass(frozen=True, eq=False)
class Facts:
    """All that a report says. ``doubts`` are the notes of reading and measuring the file."""

    options: Options
    contents: reader.Contents
    report: Audit
    doubts: list[str]
    repairs: dict[str, "Repair"]
    refusals: dict[str, str]  # why an attribute has no rule

    @property
    def goal(self) -> Goal:
        return self.options.goal

    @property
    def tasks(self) -> dict[str, Any]:
        return named_tasks(self.report)

    @cached_property
    def checksum(self) -> str:
        """The file's SHA-256. For a folder, that of a list of its files' checksums and names."""
        path = self.options.file
        if not path.is_dir():
            return sha256(path)
        names = sorted(f.relative_to(path).as_posix() for f in path.rglob("*") if f.is_file())
        listing = "".join(f"{sha256(path / name)}  {name}\n" for name in names)
        return hashlib.sha256(listing.encode()).hexdigest()

    @property
    def criterion(self) -> str:
        """The goal's criterion if it can be judged, or else the nearest that can."""
        whole, asked = self.contents.predictions, self.goal.criterion
        if asked == "term_by_term" and len(whole.classes) > verdicts.MOST_MIXED:
            asked = "equalized_odds"
        return asked if whole.has_labels else _ALONE["pr"]

    @cached_property
    def gaps(self) -> dict[Any, tuple[list[verdicts.Gap], list[verdicts.Gap]]]:
        """For each task, the criterion's gaps with the worst first, and those of other rates."""
        return {sample.task: self._gaps(sample) for sample in self.report.samples}

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """Every figure that is judged. Those in the unit "share" are for ``--fail-above``."""
        rows, name = [], self.goal.criterion
        for task, (judged, _) in self.gaps.items():
            rows += [task.key | {"decided_by": "model"} | gap.record() for gap in judged]
            runs = task.confusions[:, -1]
            # As in the summary, signed differences are averaged over runs before taking their size.
            counts = runs if CRITERION[name].averaged else runs.sum(axis=0)
            gap = criteria.gap(counts, name).mean() if name == self.criterion else np.nan
            about = dict(decided_by="model", rate=name, rows="all", unit="share", value=gap)
            rows.append(task.key | about)
        for repair in self.repairs.values():
            for who, trial in repair.trials.items():
                rows += [repair.task.key | {"decided_by": who} | g.record() for g in trial.gaps]
        return pd.DataFrame(rows)

    @cached_property
    def findings(self) -> pd.DataFrame:
        """The report's opening, as each paragraph's ``part``, ``lead`` and ``text``."""
        parts = ("verdict", "doubt", "audited", "detail")
        rows = [(part, *paragraph) for part in parts for paragraph in self.passage(part)]
        return pd.DataFrame(rows, columns=["part", "lead", "text"])

    def passage(self, name: str, *about: Any) -> list[tuple[str, str]]:
        """The paragraphs of one of the macros in words.jinja, each as its lead and its text."""
        return words.passage(name, self, *about)

    def failures(self, limit: float) -> list[str]:
        """A line for each task whose unrepaired gap, over all groups, is undefined or too wide."""
        lines = []
        for row in self.verdicts.query("unit == 'share'").to_dict("records"):
            name = "the gap in {rate} by {attribute} on {test_set!r}".format_map(row)
            gap = round(row["value"], 8)  # so that 0.4 − 0.1 is not above 0.3
            if np.isnan(gap):
                lines.append(
                    f"{name} is undefined. It needs true labels, and rows of each class in every "
                    f"group. Without those, give --criterion demographic_parity."
                )
            elif gap > limit:
                lines.append(
                    f"{name} is {gap:.4g}, which is above {limit:g}. Small groups count too."
                )
        return lines

    def _gaps(self, sample: Bootstrap) -> tuple[list, list]:
        task, goal = sample.task, replace(self.goal, criterion=self.criterion)
        judged = verdicts.gaps(sample, task.decisions.after, goal, "all")
        rest = [rate for rate in task.rate_names if all(gap.rate != rate for gap in judged)]
        others = [verdicts.gaps(sample, task.decisions.after, Goal(_ALONE[r]), "all") for r in rest]
        return verdicts.worst(judged, task.predictions.favourable), [g for o in others for g in o]


@spelling(as_flag)
def examine(options: Options) -> Facts:
    """Read the file, audit it and, unless only the tables are wanted, try the repairs."""
    with noting() as doubts:
        contents = reader.read(options.file, options.reading)
        whole = contents.predictions
        report = Audit.of([whole], options.resamples, options.seed, options.reference_groups)
    if options.goal.min_ratio is not None:
        report = replace(report, min_ratio=options.goal.min_ratio)
    repairs, refusals = {}, {}
    if not options.tables_only:
        from fairens.command.report.repair import repair  # late: the tables need no solver

        options.named_costs(whole.classes)  # bad costs stop the audit, and not just one rule
        divided = whole.with_tuning_rows(seed=options.seed)
        for attribute in whole.attributes:
            try:
                repairs[attribute] = repair(divided, attribute, options, contents.proxy)
            except InputError as error:
                refusals[attribute] = str(error)
    return Facts(options, contents, report, doubts, repairs, refusals)
