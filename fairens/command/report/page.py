"""The report's one page of HTML, which has no scripts and nothing to fetch: its tables and figures.

The CSV files beside it keep every digit.
"""

import base64
import re
from collections.abc import Iterator
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
from markupsafe import Markup, escape
from matplotlib.figure import Figure

import fairens
from fairens import wording
from fairens.command.report import screen
from fairens.command.report.action import Action
from fairens.command.report.facts import Facts, Finding
from fairens.measure.slices import searched_attributes, shortfall
from fairens.measure.task import FEW_ROWS
from fairens.plots import benefits, style
from fairens.postprocess import explanation

MOST_DRAWN = 10  # groups in one panel
MOST_NAMED = 3  # groups, among those that pay
MOST_SLICES = 5  # for each rate
_FLAG = re.compile(r"(?<![^ (])--[a-z-]{2,20}\b( \w+_\w+| [\d.]*\d\b)?")  # and a plain value
_TITLES = {rate: style.NAMES[rate] for rate in ("pr", "tpr", "fpr", "accuracy")}
_TITLES["precision"] = "Precision"
_SLICE_RATES = _TITLES | {"gain": "Gain from averaging"}


def write(facts: Facts, folder: Path) -> None:
    """Write each figure, and the page that shows them."""
    pictures = {}
    for name, figure in figures(facts):
        path = folder / f"{name}.png"
        style.save(figure, path, pdf="pdf" in facts.options.formats)
        pictures[name] = base64.b64encode(path.read_bytes()).decode()
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(prose=_prose, table=_table, count="{:,.0f}".format)
    templates.filters.update(percent=_percent, joined=wording.joined)
    templates.filters.update(rate_name=lambda rate: _SLICE_RATES[rate].lower())
    templates.globals.update(screen=screen, wording=wording, explanation=explanation, FEW=FEW_ROWS)
    templates.globals.update(impact=impact, rates=rates, effects=effects, payers=payers)
    templates.globals.update(calibration=calibration, left_behind=left_behind)
    templates.globals.update(searched_attributes=searched_attributes, shortfall=shortfall)
    page = templates.get_template("page.html")
    text = page.render(facts=facts, pictures=pictures, version=fairens.__version__)
    (folder / "report.html").write_text(text, encoding="utf-8")


def impact(finding: Finding, facts: Facts) -> pd.DataFrame:
    """Each group's size and, if some class counts as being selected, its selection ratio."""
    task, rows = finding.task, finding.impact
    table = pd.DataFrame({"Rows": task.sizes.sum(axis=1)}, task.group_names)
    if task.predictions.weights is not None or task.predictions.clusters is not None:
        table["Effective rows"] = task.effective_rows["pr"][:, 0]
    table = table.map("{:,.0f}".format)
    if task.decisions.abstains:
        silent = wording.rows_of(facts.report.rates, task).query("rate == 'no_answer'")
        if task.predictions.n_members > 1:
            table["No answer from a member"] = silent["member"].map(_percent).array
        table["No answer at all"] = silent["ensemble"].map(_percent).array
    if rows is not None:
        ratios = rows[["ratio", "low", "high"]].map(screen.ratio_text, facts=facts)
        cells = ratios["ratio"] + " (" + ratios["low"] + "–" + ratios["high"] + ")"
        cells = cells.where(rows.index.isin(finding.compared.index), cells + ", too few rows")
        cells = cells.where(rows["ratio"].notna(), "–").mask(rows["unknown"], "group unknown")
        table[f"Gets {screen.outcome(facts, facts.selected)}"] = rows["rate"].map(_percent)
        table["Selection ratio"] = cells.where(rows.index != rows["reference"], "reference")
    return table.reset_index(names="Group")


def rates(finding: Finding, facts: Facts) -> pd.DataFrame:
    """Each group's error rates and precision under the model, for each class if there are many."""
    rows = wording.rows_of(facts.report.rates, finding.task).query("rate in ('tpr', 'fpr')")
    precision = wording.rows_of(facts.report.precision, finding.task).assign(rate="precision")
    rows = pd.concat([rows, precision])
    values = 100 * rows[["ensemble", "ensemble_low", "ensemble_high"]].to_numpy()
    rows["cell"] = ["–" if np.isnan(v) else f"{v:.1f}% ({a:.1f}–{b:.1f})" for v, a, b in values]
    keys = ["group", "class"] if len(finding.task.judged_classes) > 1 else ["group"]
    table = rows.pivot_table("cell", keys, "rate", "first", sort=False).rename_axis(columns=None)
    return table.rename(columns=_TITLES).reset_index(names=[key.title() for key in keys])


def calibration(finding: Finding, facts: Facts) -> pd.DataFrame:
    """The calibration error of each group, and of all of them together, in points."""
    report, is_ensemble = facts.report, finding.task.predictions.n_members > 1
    groups = wording.rows_of(report.calibration_by_group, finding.task)
    pooled = report.calibration[report.calibration["test_set"] == finding.task.key["test_set"]]
    everyone = dict(zip(pooled["model"], pooled["ece"], strict=True), group="(everyone)")
    rows = pd.DataFrame([*groups.to_dict("records"), everyone]).set_index("group")
    titles = {"ensemble": "Calibration error, in points", "noise": "Expected by chance"}
    titles |= {"member": "Average member's error"} if is_ensemble else {}
    cells = rows[list(titles)].map(wording.points, na_action="ignore").fillna("–")
    return cells.rename(columns=titles).reset_index(names="Group")


def left_behind(facts: Facts) -> pd.DataFrame:
    """For each rate, the worst of the slices that are significantly behind the other rows."""
    whole, slices = facts.contents.predictions, facts.report.slices
    rows = slices[shortfall(slices) > 0].groupby("rate").head(MOST_SLICES)
    rows = rows.sort_values("rate", key=lambda rate: rate.factorize()[0], kind="stable")
    rate = rows["rate"].map(_SLICE_RATES).astype(object)
    if len(whole.classes) > 2:
        rate += rows["class"].map(" for “{}”".format, na_action="ignore").fillna("").astype(object)
    differences = rows.assign(difference=rows["value"] - rows["rest"])[
        ["difference", "low", "high"]
    ]
    table = {"Slice": rows["slice"], "Test set": rows["test_set"], "Rate": rate}
    table |= {"Rows": rows["rows"].map("{:,}".format), "In the slice": rows["value"].map(_percent)}
    table["Elsewhere"] = rows["rest"].map(_percent)
    table["Difference, in points"] = [
        "{} ({} to {})".format(*map(wording.points, row)) for row in differences.to_numpy()
    ]
    return pd.DataFrame(table).drop(columns=[] if whole.test_sets[1:] else "Test set")


def effects(action: Action) -> pd.DataFrame:
    """Each group's rates on the held-out rows, before and after the rule."""
    rows = action.effects.rates
    table = pd.DataFrame(index=rows.index)
    for rate, title in _TITLES.items():
        before, after = (rows[f"{rate}_{when}"].map(_percent) for when in ("before", "after"))
        table[title] = before.str.removesuffix("%") + " → " + after
    table["Randomized"] = rows["randomised"].map(_percent)
    return table.reset_index(names=[str(name).title() for name in rows.index.names])


def payers(action: Action) -> dict[str, str]:
    """For each burden, the groups that bear it most, as a share of their own held-out rows."""
    named = {}
    for burden in ("net_loss", "accuracy_loss", "share_by_chance"):
        shares = action.effects.people[burden]
        most = shares[shares.round(3) > 0].nlargest(MOST_NAMED, keep="all")
        parts = [f"{share:.1%} of “{group}”" for group, share in most.items()]
        named[burden] = wording.joined(parts) if parts else ""
    return named


def figures(facts: Facts) -> Iterator[tuple[str, Figure]]:
    """The page's figures, each named after the table of its numbers."""
    yield "rates", _rates_figure(facts)
    if facts.contents.predictions.n_members > 1:
        yield "summary", benefits.changes(facts.report.summary)


def _rates_figure(facts: Facts) -> Figure:
    """The largest groups' rates with their intervals: a row of panels for each finding."""
    report, drawn = facts.report, []
    for finding in facts.findings:
        task = finding.task
        largest = pd.Series(task.sizes.sum(axis=1), task.group_names).nlargest(MOST_DRAWN).index
        rows = wording.rows_of(report.rates, task)
        drawn.append(rows[rows["group"].isin(largest)])
    names = {g: style.wrapped(style.legend_label(g), 1.7) for g in pd.concat(drawn)["group"]}
    lines = 1 + max(name.count("\n") for name in names.values())
    heights = [0.45 + (0.07 + 0.15 * lines) * rows["group"].nunique() for rows in drawn]  # inches
    size, n_rates = (2.4, 0.4 + sum(heights) / len(drawn)), len(report.tasks[0].rate_names)
    figure, axes = style.panels(
        len(drawn), n_rates, size, height_ratios=heights, sharex=True, sharey="row"
    )
    for row, finding, rows in zip(axes, facts.findings, drawn, strict=True):
        widest = wording.rows_of(report.widest, finding.task)
        for ax, rate, of_class in zip(row, widest["rate"], widest["class"], strict=True):
            dots = rows[(rows["rate"] == rate) & (rows["class"] == of_class)]
            places = range(len(dots), 0, -1)
            ax.hlines(places, dots["ensemble_low"], dots["ensemble_high"], color=style.ENSEMBLE)
            ax.plot(dots["ensemble"], places, "o", color=style.ENSEMBLE)
            ax.set_yticks(places, dots["group"].map(names))
            ax.set_ylim(0.4, len(dots) + 0.6)
            style.name_panel(ax, f"{style.NAMES[rate]}\nfor “{style.legend_label(of_class)}”")
            ax.xaxis.set_major_formatter("{x:.0%}")
        style.name_row(row[0], f"By {finding.name}")
    shown = "At most ten groups, and the class with the widest gap."
    return style.finish(figure, f"Lines: simultaneous 95% intervals. {shown}")


def _percent(share: float) -> str:
    return "–" if np.isnan(share) else f"{share:z.1%}".replace("-", "−")


def _prose(text: str) -> Markup:
    """Any text as HTML, with the command's flags set as code."""
    return Markup(_FLAG.sub(r'<code class="flag">\g<0></code>', str(escape(text))))


def _table(table: pd.DataFrame, kind: str = "table") -> Markup:
    return Markup(f'<div class="{kind}">{table.to_html(index=False, border=0)}</div>')
