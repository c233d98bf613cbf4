"""The report's tables, laid out for a reader. The CSV files beside it keep every digit."""

import numpy as np
import pandas as pd

from fairens.command.report import verdicts
from fairens.command.report.repair import Repair
from fairens.command.report.words import phrase
from fairens.measure.audit import Audit
from fairens.measure.task import Task
from fairens.plots.style import NAMES
from fairens.wording import rows_of, signed

MOST_DRAWN = 10  # groups in one panel
MOST_CLASSES = 6  # that a page has room for, side by side
MOST_MEMBERS = 12  # that are listed


def drawn(report: Audit, table: pd.DataFrame) -> pd.DataFrame:
    """The rows of each attribute's largest groups, as many as a figure can tell apart."""
    keys = ["attribute", "group"]
    sizes = report.groups.sort_values("n", ascending=False, kind="stable").drop_duplicates(keys)
    largest = pd.MultiIndex.from_frame(sizes.groupby("attribute").head(MOST_DRAWN)[keys])
    return table[pd.MultiIndex.from_frame(table[keys]).isin(largest)]


def sizes(report: Audit, task: Task) -> pd.DataFrame:
    """Each group's rows, its share of each true class, and whether it is too small to judge."""
    groups = rows_of(report.groups, task)
    by_group = groups.groupby("group", sort=False)
    table = pd.DataFrame({"Rows": by_group["n"].first().map("{:,}".format)})
    if task.predictions.has_labels and len(task.predictions.classes) <= MOST_CLASSES:
        for name, rows in groups.groupby("class", sort=False):
            table[f"Truly “{name}”"] = rows["base_rate"].map("{:.1%}".format).to_numpy()
    if (small := by_group["too_small"].first()).any():
        table["Caution"] = np.where(small, "too small for some rates", "")
    return _grouped(table, task.attribute)


def rates(report: Audit, task: Task) -> pd.DataFrame:
    """Each group's rates under the ensemble, with their intervals."""
    parts = rows_of(report.rates, task).groupby("rate", sort=False)
    return _side_by_side({NAMES[rate]: rows for rate, rows in parts}, task)


def further(report: Audit, task: Task) -> pd.DataFrame:
    """Each group's precision and AUROC, as far as they are known."""
    titles = {"precision": "Precision", "auroc": "AUROC"}
    known = [name for name in titles if name in report.available]
    return _side_by_side({titles[n]: rows_of(getattr(report, n), task) for n in known}, task)


def impact(report: Audit, task: Task) -> pd.DataFrame:
    """How often each group is selected, against the reference group."""
    rows, least = rows_of(report.adverse_impact, task).set_index("group"), report.min_ratio
    ratios = rows[["ratio", "low", "high"]].map(verdicts.printed, limit=least, decimals=3)
    ratios = ratios.map("{:.3f}".format).replace("nan", "undefined")
    is_other, weighted = rows.index != rows["reference"], task.predictions.weights is not None
    flags = rows["below_ratio"].map({True: "yes", False: "no"}).where(rows["ratio"].notna(), "–")
    is_close = rows["low"].lt(least) & rows["high"].ge(least)
    doubts = [" (too small to judge)", " (too close to call)"]
    columns = {
        "Ratio": ratios["ratio"].where(is_other, "reference"),
        f"Below {least:g}": flags + np.select([rows["too_small"], is_close], doubts, ""),
        "95% interval": (ratios["low"] + "–" + ratios["high"]).where(is_other & (flags != "–"), ""),
        "Weighted rate" if weighted else "Rate": rows["rate"].map("{:.1%}".format),
        "Selected": rows["selected"].map("{:,.0f}".format),
        phrase("unit", task.predictions).capitalize(): rows["people"].map("{:,}".format),
    }
    return _grouped(pd.DataFrame(columns), task.attribute)


def members(report: Audit, task: Task) -> pd.DataFrame:
    """The members that disagree most with their ensemble, with their accuracy and gaps."""
    rows = rows_of(report.members, task).nlargest(MOST_MEMBERS, "disagreement")
    table = rows[["name", "disagreement", "accuracy", "selected", *task.metrics]]
    titles = {"disagreement": "Disagrees", "selected": NAMES["pr"]}
    titles["name"] = f"Member (gaps by {task.attribute})"
    return table.dropna(axis=1, how="all").rename(columns=NAMES | titles).reset_index(drop=True)


def forecast(report: Audit, task: Task) -> pd.DataFrame:
    """Each gap now and as forecast, beside the forecast's trial on members that it did not see."""
    gaps = rows_of(report.forecast, task).query("metric in @task.metrics").set_index("metric")
    table = pd.DataFrame({"Now": gaps["ensemble"].groupby(level=0, sort=False).first()})
    for size, rows in gaps.groupby("size"):
        table[f"Forecast for {size} members"] = rows["forecast"]
    if "forecast_check" in report.available:
        trial = rows_of(report.forecast_check, task).query("metric in @task.metrics")
        for name in ("forecast", "observed"):
            table[f"Trial: {name} change"] = trial.set_index("metric")[name].map(signed)
    return table.rename(index=NAMES).reset_index(names=f"Gap by {task.attribute}")


def choices(repair: Repair) -> pd.DataFrame:
    """The model, the rule and its rivals side by side, on the held-out rows."""
    columns, total = {}, repair.task.weights.sum()
    for name, trial in repair.trials.items():
        summary, when = (trial.judged or repair.judged).summary, "after" if trial.rule else "before"
        gaps = sorted(trial.gaps, key=lambda gap: gap.rate)
        cells = {phrase("measure", gap).capitalize(): phrase("figure", gap) for gap in gaps}
        cells["Target"] = phrase("target", trial)
        shares = {"Mistakes": 1 - summary[f"accuracy_{when}"]}
        for title, share in {"changed": "changed", "left to chance": "randomised"}.items():
            shares[f"Decisions {title}"] = summary[share] if trial.rule else 0
        cells |= {t: phrase("amount", repair.task, total * s, total) for t, s in shares.items()}
        if f"cost_{when}" in summary:
            cells["Average cost"] = f"{summary[f'cost_{when}']:.3f}"
        columns[name.capitalize()] = cells
    return pd.DataFrame(columns).reset_index(names=f"Held out, by {repair.task.attribute}")


def effects(repair: Repair) -> pd.DataFrame:
    """Each group's rates before and after the rule, and what it loses and gains, when held out."""
    rates, people = repair.judged.rates, repair.judged.people
    table = pd.DataFrame(index=rates.index)
    prize = "a right one" if repair.prize is None else f"“{repair.prize}”"
    for name in ("lose", "gain"):
        amounts = {
            g: phrase("amount", repair.task, n[name], n.people) for g, n in people.iterrows()
        }
        table[f"{name.capitalize()} {prize}"] = rates.index.get_level_values("group").map(amounts)
    for name in ("accuracy", "pr", "tpr", "fpr"):
        pairs = rates[[f"{name}_before", f"{name}_after"]].to_numpy()
        table[NAMES[name]] = [f"{a:.3f} → {b:.3f}".replace("nan", "–") for a, b in pairs]
    return _grouped(table, repair.task.attribute)


def _side_by_side(measures: dict[str, pd.DataFrame], task: Task) -> pd.DataFrame:
    """A row for each group and judged class, and a column of intervals for each measure."""
    classes = [task.predictions.classes[c] for c in task.judged_classes]
    index = pd.MultiIndex.from_product([task.group_names, classes])
    table = pd.DataFrame(index=index)
    for title, rows in measures.items():
        columns = rows[["group", "class", "ensemble", "ensemble_low", "ensemble_high"]]
        cells = {  # a measure with no class, such as accuracy, takes its group's first row
            (group, classes[0] if pd.isna(name) else name): _interval(*numbers)
            for group, name, *numbers in columns.itertuples(index=False)
        }
        table[title] = [cells.get(key, "") for key in index]
    return _grouped(table if len(classes) > 1 else table.droplevel(1), task.attribute)


def _interval(value: float, low: float, high: float) -> str:
    return "undefined" if np.isnan(value) else f"{value:.3f} ({low:.3f}–{high:.3f})"


def _grouped(table: pd.DataFrame, attribute: str) -> pd.DataFrame:
    """Make the groups an ordinary first column, headed by the attribute."""
    names = [f"Group by {attribute}", "Class"][: table.index.nlevels]
    return table.rename_axis(index=names, columns=None).reset_index()
