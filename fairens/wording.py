"""An audit in words, and in tables laid out for reading. Every sentence comes from the data."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from fairens.measure.audit import Audit
from fairens.measure.task import FEW_ROWS, GAPS, KEYS, SIGNED, Task
from fairens.publication import TITLES, metric_name, signed, task_names
from fairens.publication import paper_table as paper_table
from fairens.publication import title as title

REPAIR_CASES = {
    ("member", "none"): "members",
    ("member", "tolerance"): "members, repaired",
    ("ensemble", "none"): "ensemble",
    ("ensemble", "tolerance"): "ensemble, repaired",
    ("ensemble", "members' gap"): "ensemble, at the members' gap",
}
# How to read the cells of `paper_table` and `repair_layout`.
LEVELS_KEY = "Each entry is a mean over runs, ± its standard deviation if there are several runs."
CHANGES_KEY = (
    f"The ensemble minus its average member. {LEVELS_KEY} A * marks a change that passes the "
    "ensembles paper's t-test over runs. A † marks one that is significant by our stricter test, "
    "which also allows for the sampling of test rows and for the number of gaps."
)
REPAIR_KEY = (
    "Each cell holds a model's performance on the test rows and then its gap, both averaged over "
    "runs. A gap below zero means that the other group is now ahead."
)
_SIMULTANEOUS = "simultaneous 95%"  # of intervals that hold for all groups, or all pairs, at once
_MEANINGS = {
    "spd": "how often “{class}” is predicted",
    "eod": "the true positive rate for “{class}”",
    "aod": "the errors made about the class “{class}”",
}


def tested_on(table: pd.DataFrame) -> str:
    """Name the test set, if it is one of our data sets and `task_names` leaves it out."""
    name, *others = table["test_set"].unique()
    return f"Tested on {TITLES[name]}. " if name in TITLES and not others else ""


def named_tasks(report: Audit) -> dict[str, Task]:
    """Each task under its heading, such as "By sex"."""
    names = task_names(report.summary).drop_duplicates().str.replace("^by ", "By ", regex=True)
    return dict(zip(names, report.tasks, strict=True))


def rows_of(table: pd.DataFrame, *tasks: Task) -> pd.DataFrame:
    """The rows of an audit's table that belong to these tasks."""
    wanted = [tuple(task.key.values()) for task in tasks]
    return table[pd.MultiIndex.from_frame(table[KEYS]).isin(wanted)]


def joined(words: Iterable[object]) -> str:
    """Write a list as "a, b and c"."""
    *most, last = [str(word) for word in words] or ["none"]
    return f"{', '.join(most)} and {last}" if most else last


def points(share: float) -> str:
    """Write a difference between two shares as a number of percentage points."""
    return f"{round(100 * share, 1) + 0:.1f}".replace("-", "−")


def verdict(report: Audit, task: Task) -> tuple[str, list[str]]:
    """What averaging did on one task: a one-line answer, and the sentences that support it.

    These speak of performance, of each group's accuracy, of each gap, and of any small groups.
    """
    details = [sentence(task, row) for row in rows_of(report.summary, task).to_dict("records")]
    if len(small := rows_of(report.groups, task).query("too_small")["group"].unique()):
        details.append(
            f"Too small to judge, with under {FEW_ROWS} rows of some class: {joined(small)}."
        )
    if task.predictions.n_members == 1:
        return "This is a single model, so there is no averaging to judge.", details
    if task.predictions.has_labels:
        details.insert(1, _gains_sentence(report, task))
    return _headline(report, task), details


def sentence(task: Task, row: dict[Any, Any]) -> str:
    """One row of the summary in words: the change, or a single model's level."""
    name = metric_name(row["metric"])
    if np.isnan(row["ensemble"]):
        return f"{name} is undefined, because too many groups lack rows of some class."
    subject, kind = "Accuracy" if name == "accuracy" else name, "95%"
    if row["metric"] in GAPS:
        subject = f"The {gap_name(row)} ({name})"
        kind = _SIMULTANEOUS if task.judged(row["metric"]).sum() > 2 else kind
    if task.predictions.n_members == 1:
        interval = f"{row['ensemble_low']:.3f} to {row['ensemble_high']:.3f}".replace("-", "−")
        return f"{subject} is {row['ensemble']:.3f} ({kind} interval {interval})."
    if row["significant"]:
        judgement = "which is more than noise"
    elif row["p_value"] < 0.05:
        judgement = "which could be noise, given how many gaps were tested"
    else:
        judgement = "which could be noise"
    return (
        f"{subject} went from {row['member']:.3f} for the average member to "
        f"{row['ensemble']:.3f} for the ensemble: {_with_interval(row, kind)}, {judgement}."
    )


def gap_name(row: dict[Any, Any]) -> str:
    """Name the gap in a row of the summary. AOD has no direction, so its groups are sorted."""
    pair = [f"“{row['advantaged']}”", f"“{row['other']}”"]
    groups = joined(pair if row["metric"] in SIGNED else sorted(pair))
    return f"gap between {groups} in {_MEANINGS[row['metric']].format_map(row)}"


def for_paper(table: pd.DataFrame) -> pd.DataFrame:
    """Any tidy table, narrowed: an estimate shares a cell with its interval, and a rate with its
    change. Labels that never vary go, and so do spreads and the p-values that are not adjusted.
    """
    table = table.reset_index(drop=not any(table.index.names)).dropna(axis=1, how="all")
    if "rest" in table:  # the interval of a slice is for its difference from the rest
        table = table.assign(difference=table["value"] - table["rest"])
    cells = table.copy()
    for name, column in table.select_dtypes(float).items():
        form = "{:z,.3f}" if (column % 1).any() or column.max() <= 1 else "{:,.0f}"
        cells[name] = column.map(form.format, na_action="ignore").str.replace("-", "−")
    for name in ("ensemble", "change", "ratio", "difference", "value"):
        ends = ["ensemble_low", "ensemble_high"] if name == "ensemble" else ["low", "high"]
        if {name, *ends} <= set(cells):
            low, high = (cells.pop(end) for end in ends)
            cells[name] += (" (" + low + ", " + high + ")").where(table[ends[0]].notna(), "")
    for name in table.filter(regex="_after$").columns.str.removesuffix("_after"):
        cells[name] = cells.pop(f"{name}_before") + " → " + cells.pop(f"{name}_after")
    same = [name for name in [*KEYS, "class"] if name in cells and cells[name].nunique() == 1]
    cells = cells.drop(columns=[*same, *cells.filter(regex="_std$|^p_(seeds|value)$|^significant")])
    if "metric" in cells:
        cells["metric"] = cells["metric"].map(metric_name)
    return cells.rename(columns=lambda n: n.replace("_", " ").capitalize())


def repair_layout(repairs: pd.DataFrame) -> pd.DataFrame:
    """A row for each task and gap, and a column for each case, holding "performance / gap"."""
    cells = repairs["performance"].map("{:.3f} / ".format) + repairs["gap"].map("{:.3f}".format)
    cases = [REPAIR_CASES[case] for case in zip(repairs["model"], repairs["rule"], strict=True)]
    table = repairs.assign(task=task_names(repairs), gap=repairs["metric"].str.upper(), case=cases)
    wide = table.assign(cell=cells).pivot_table(
        "cell", ["task", "gap"], "case", "first", sort=False
    )
    return wide[list(REPAIR_CASES.values())].rename_axis(columns="performance / gap")


def _headline(report: Audit, task: Task) -> str:
    findings: dict[str, list[str]] = {}
    summary = rows_of(report.summary, task)
    for row in summary[summary["significant"] & summary["metric"].isin(GAPS)].to_dict("records"):
        verb = "widened" if row["change"] > 0 else "reversed" if row["ensemble"] < 0 else "narrowed"
        higher, lower = f"“{row['advantaged']}”", f"“{row['other']}”"
        if row["metric"] not in SIGNED:
            gap = f"the difference in errors between {joined(sorted([higher, lower]))}"
        elif row["class"] == task.predictions.favourable:
            gap = f"the lead of {higher} over {lower}"
        elif row["metric"] == "eod":
            rate = f"the true positive rate for “{row['class']}”"
            gap = f"the gap by which {rate} is higher in {higher} than in {lower}"
        else:
            gap = f"the gap by which {higher} is predicted “{row['class']}” more often than {lower}"
        findings.setdefault(f"{verb} {gap}", []).append(metric_name(row["metric"]))
    if not findings:
        return "This sample cannot tell whether averaging favoured any group."
    return f"Averaging {joined(f'{what} ({joined(where)})' for what, where in findings.items())}."


def _gains_sentence(report: Audit, task: Task) -> str:
    rates = rows_of(report.rates, task)
    large = rates[(rates["rate"] == "accuracy") & ~rates["group"].isin(task.left_out("spd"))]
    most, least = large.sort_values("change").iloc[[-1, 0]].to_dict("records")
    ends = [f"by {_with_interval(row)} for “{row['group']}”" for row in (most, least)]
    others = "; the other large groups lie between" if task.judged("spd").any(1).sum() > 2 else ""
    return f"Accuracy changed {ends[0]}, and {ends[1]}{others}."


def _with_interval(row: dict[Any, Any], kind: str = _SIMULTANEOUS) -> str:
    interval = f"{signed(row['low'])} to {signed(row['high'])}"
    return f"{signed(row['change'])} ({kind} interval {interval})"
