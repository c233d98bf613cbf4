"""The tables of `fairens.command.report.layout`, and what only the released notebooks asked for."""

import pandas as pd

from fairens.command.report import layout
from fairens.command.report.layout import *  # noqa: F403
from fairens.measure.audit import Audit
from fairens.measure.task import Task
from fairens.wording import named_tasks as named_tasks
from fairens.wording import rows_of, sentence


def key_sentence(report: Audit, task: Task, details: object = None) -> str:
    """The verdict's sentence on the largest significant change, or else on the widest gap."""
    gaps = rows_of(report.summary, task).query("metric in @task.metrics")
    changed = gaps.loc[gaps["significant"], "change"].abs()
    ranked = changed if len(changed) else gaps["ensemble"].abs().fillna(-1)
    return sentence(task, gaps.loc[ranked.idxmax()].to_dict())


def further(report: Audit, task: Task) -> pd.DataFrame:  # type: ignore[no-redef]
    """With the ratio of selection rates, which now has a table of its own."""
    table = layout.further(report, task)
    has_ratio = "adverse_impact" in report.available
    return layout.impact(report, task).iloc[:, [0, 4, 6]].merge(table) if has_ratio else table
