"""The report's figures, and its one page of HTML, which has no scripts and nothing to fetch."""

import base64
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import jinja2
import pandas as pd
from markupsafe import Markup, escape
from matplotlib.figure import Figure

import fairens
from fairens import wording
from fairens.command.report import layout
from fairens.command.report.facts import Facts
from fairens.plots import benefits, calibration, diversity, style, thresholds

_HERE = Path(__file__).parent
_FLAG = re.compile(r"(?<![^ (])--[a-z-]{2,20}\b")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE), autoescape=True, undefined=jinja2.StrictUndefined
)


def write(facts: Facts, folder: Path) -> None:
    """Write each figure, the page that shows them, and a guide to the folder."""
    pictures = {}
    for name, figure in figures(facts):
        path = folder / f"{name}.png"
        style.save(figure, path, pdf="pdf" in facts.options.formats)
        pictures[name] = base64.b64encode(path.read_bytes()).decode()
    page = _TEMPLATES.get_template("page.html").render(
        f=facts, pictures=pictures, layout=layout, wording=wording, version=fairens.__version__
    )
    (folder / "report.html").write_text(page, encoding="utf-8")
    shutil.copyfile(_HERE / "start.txt", folder / "00_START_HERE.txt")


def figures(facts: Facts) -> Iterator[tuple[str, Figure]]:
    """Each figure that the predictions allow, named after the table of its numbers."""
    report, predictions = facts.report, facts.contents.predictions
    is_ensemble = predictions.n_members > 1
    yield "rates", _rates(facts)
    if "threshold_curves" in report.available:
        yield "threshold_curves", thresholds.gaps(report.threshold_curves)
    if is_ensemble:
        yield "summary", benefits.changes(report.summary)
    if is_ensemble and predictions.has_labels:
        yield "curves", benefits.growth(report.curves)
        yield "rate_curves", benefits.rates(layout.drawn(report, report.rate_curves))
    if is_ensemble and report.has_scores:
        yield "diversity", diversity.by_group(layout.drawn(report, report.diversity))
    if report.has_scores:
        bins = report.reliability if is_ensemble else report.reliability.query("model == 'member'")
        yield "reliability", calibration.reliability(bins)
    for attribute, repair in facts.repairs.items():
        figure = fairens.plot_frontier(repair.frontier)
        first = figure.axes[0]
        style.name_panel(first, f"{first.get_title()}, by {style.legend_label(attribute)}")
        yield f"frontier_{repair.name}", figure


def _rates(facts: Facts) -> Figure:
    """Each group's rates with their intervals: a row of panels for each task."""
    report, tasks = facts.report, facts.tasks
    drawn = layout.drawn(report, report.rates)
    names = {group: style.wrapped(style.legend_label(group), 1.7) for group in drawn["group"]}
    lines = 1 + max(name.count("\n") for name in names.values())
    n_groups = [wording.rows_of(drawn, task)["group"].nunique() for task in tasks.values()]
    heights = [0.45 + (0.07 + 0.15 * lines) * n for n in n_groups]  # in inches
    size, n_rates = (2.4, 0.4 + sum(heights) / len(tasks)), len(report.tasks[0].rate_names)
    figure, axes = style.panels(
        len(tasks), n_rates, size, height_ratios=heights, sharex=True, sharey="row"
    )
    for row, (name, task) in zip(axes, tasks.items(), strict=True):
        rates, widest = wording.rows_of(drawn, task), wording.rows_of(report.widest, task)
        for ax, rate, of_class in zip(row, widest["rate"], widest["class"], strict=True):
            dots = rates[(rates["rate"] == rate) & (rates["class"] == of_class)]
            places = range(len(dots), 0, -1)
            ax.hlines(places, dots["ensemble_low"], dots["ensemble_high"], color=style.ENSEMBLE)
            ax.plot(dots["ensemble"], places, "o", color=style.ENSEMBLE)
            ax.set_yticks(places, dots["group"].map(names))
            ax.set_ylim(0.4, len(dots) + 0.6)
            style.name_panel(ax, f"{style.NAMES[rate]}\nfor “{style.legend_label(of_class)}”")
            ax.xaxis.set_major_formatter("{x:.0%}")
        style.name_row(row[0], name)
    shown = "At most ten groups, and the class with the widest gap."
    return style.finish(figure, f"Lines: simultaneous 95% intervals. {shown}")


def _prose(text: str) -> Markup:
    """Any text as HTML, with the command's flags set as code."""
    return Markup(_FLAG.sub(r'<code class="flag">\g<0></code>', str(escape(text))))


def _table(table: pd.DataFrame) -> Markup:
    cells = table.to_html(index=False, border=0, float_format="{:.3f}".format, na_rep="–")
    return Markup(f'<div class="table">{cells}</div>')


_TEMPLATES.filters.update(prose=_prose, table=_table)
