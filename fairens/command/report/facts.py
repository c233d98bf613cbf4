"""From a file and a goal to an audit's facts, for the command and for notebook 08 alike."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fairens.command.report import verdicts, words
from fairens.command.report.words import noting
from fairens.errors import InputError, as_flag, spelling
from fairens.files import sha256, write_csv
from fairens.intake import Reading, reader
from fairens.latex import write_tex
from fairens.measure.audit import Audit
from fairens.measure.bootstrap import Bootstrap
from fairens.postprocess import criteria
from fairens.postprocess.goal import CRITERION, Goal
from fairens.wording import for_paper, named_tasks

if TYPE_CHECKING:
    from fairens.command.report.repair import Repair

_ALONE = {"pr": "demographic_parity", "tpr": "equal_opportunity", "fpr": "predictive_equality"}


@dataclass(frozen=True, eq=False)
class Facts:
    """All that a report says. ``doubts`` are the notes of reading and measuring the file."""

    path: Path
    reading: Reading
    contents: reader.Contents
    report: Audit
    goal: Goal
    doubts: list[str]
    repairs: dict[str, "Repair"] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)  # why an attribute has no rule

    @property
    def tasks(self) -> dict[str, Any]:
        return named_tasks(self.report)

    @property
    def checksum(self) -> str:
        return checksum(self.path)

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
        for found in self.repairs.values():
            for who, trial in found.trials.items():
                rows += [found.task.key | {"decided_by": who} | g.record() for g in trial.gaps]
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

    def save(self, folder: Path, tex: bool = False) -> None:
        """Write the audit's tables, the verdicts and the rules."""
        for name, table in (self.report.tables() | {"verdicts": self.verdicts}).items():
            write_csv(table, folder / f"{name}.csv")
            if tex:
                write_tex(for_paper(table), folder / f"{name}.tex")
        if self.repairs or self.refusals:  # which only a full report has
            write_csv(self.findings, folder / "findings.csv")
        for found in self.repairs.values():
            found.save(folder, self.contents, self.reading, tex)

    def _gaps(self, sample: Bootstrap) -> tuple[list, list]:
        task, goal = sample.task, replace(self.goal, criterion=self.criterion)
        judged = verdicts.gaps(sample, task.decisions.after, goal, "all")
        rest = [rate for rate in task.rate_names if all(gap.rate != rate for gap in judged)]
        others = [verdicts.gaps(sample, task.decisions.after, Goal(_ALONE[r]), "all") for r in rest]
        return verdicts.worst(judged, task.predictions.favourable), [g for o in others for g in o]


@spelling(as_flag)
def examine(
    path: Path | str,
    reading: Reading,
    *,
    resamples: int = 1000,
    seed: int = 0,
    reference: Any = None,
    repair: bool = True,
    **options: Any,
) -> Facts:
    """Read a file, audit it, and try a repair for each attribute. ``options`` are a `Goal`'s."""
    goal = Goal(**options)
    if reading.proxy and not goal.blind:
        raise InputError("--proxy stands in for the group in a blind rule. Give --blind too.")
    if isinstance(reference, str | list):  # as the flag gives it: COL=GROUP
        reference = dict(text.partition("=")[::2] for text in np.ravel(reference).tolist())
    with noting() as doubts:
        contents = reader.read(path, reading)
        whole, reading = contents.predictions, contents.reading
        report = Audit.of([whole], resamples, seed, reference)
    if goal.min_ratio is not None:
        report = replace(report, min_ratio=goal.min_ratio)
    facts = Facts(Path(path), reading, contents, report, goal, doubts)
    if repair:
        from fairens.command.report import repair as repairs  # late: the tables need no solver

        repairs.named_costs(goal.costs, whole.classes)  # bad costs stop the audit, not one rule
        divided, how = whole.with_tuning_rows(seed=seed), dict(proxy=contents.proxy, **options)
        for name in whole.attributes:
            try:
                facts.repairs[name] = repairs.repair(
                    divided, name, seed, resamples=resamples, **how
                )
            except InputError as error:
                facts.refusals[name] = str(error)
    return facts


def checksum(path: Path) -> str:
    """A file's SHA-256. For a folder, that of a list of its files' checksums and names."""
    if not path.is_dir():
        return sha256(path)
    names = sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
    listing = "".join(f"{sha256(path / name)}  {name}\n" for name in names)
    return hashlib.sha256(listing.encode()).hexdigest()
