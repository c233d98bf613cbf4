"""The first screen, which the command prints and the page opens on: a table, and what to do."""

import re
import shlex
import textwrap
from collections.abc import Hashable
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fairens.command.report.facts import Facts, Finding
from fairens.command.report.verdicts import Gap, printed
from fairens.errors import option
from fairens.postprocess.goal import CONSTRAINT
from fairens.wording import joined

if TYPE_CHECKING:
    from fairens.command.report.action import Action

COLUMNS = 79  # of a terminal
RATES = {
    "pr": "selection rate",
    "tpr": "true positive rate",
    "fpr": "false positive rate",
    "mix-up": "mix-ups of classes",
    "average": "average odds",
    "answered": "share answered",
}


def scope(facts: Facts) -> str:
    """What the verdicts are about."""
    whole, goal = facts.contents.predictions, facts.goal
    limit = f"a tolerance of {100 * goal.tolerance:g} percentage points"
    if goal.min_ratio is not None:
        limit = f"a least ratio of {goal.min_ratio:g}"
    rows = whole.split.isin(whole.test_sets).sum()
    judged = f"{rows:,} rows, judged by {goal.criterion.replace('_', ' ')} with {limit}."
    if not whole.abstains:
        return judged
    silent = 1 - whole.probabilities.any(axis=-1).mean()
    return f"{judged} Of the members' votes, {silent:.1%} are no answer."


def table(facts: Facts) -> pd.DataFrame:
    """A row for each finding. A star marks the columns that `assumption` explains."""
    whole, rows = facts.contents.predictions, []
    star = "*" if whole.favourable is None else ""
    worst = "Worst gap" if facts.goal.min_ratio is None else "Worst ratio"
    for finding in facts.findings:
        gap = None if finding.unjudged else finding.gaps[0]
        row = {
            "Attribute": finding.name,
            f"{worst} (95% interval)": f"{figure(gap)} in {RATES[gap.rate]}" if gap else "–",
            f"Against{star}": _against(gap, facts.selected, len(whole.classes)) if gap else "–",
            f"Selection ratio{star}": ratio_text(finding.compared["ratio"].min(), facts),
            "Verdict": _verdict(finding, facts),
        }
        rows.append(row if facts.options.tables_only else row | {"Action": _action(finding)})
    return pd.DataFrame(rows)


def assumption(facts: Facts) -> str:
    """The table's footnote, if nobody said which class is the favourable one."""
    if facts.contents.predictions.favourable is not None:
        return ""
    if facts.selected is None:
        return "* Name the welcome class with --favourable."
    return f"* If {outcome(facts, facts.selected)} is welcome. If not, give --favourable."


def advice(finding: Finding, facts: Facts) -> str:
    """What to do about one finding, and every group whose selection ratio is too low."""
    sentences = [f"Not judged: {finding.unjudged}."] if finding.unjudged else []
    if not finding.unjudged and len(compared := finding.gaps[0].groups.index) > 2:
        sentences.append(f"The table compares “{compared[0]}” with “{compared[-1]}”.")
    if finding.action:
        sentences.append(_instruction(finding.action, facts))
        if finding.action.mitigates and facts.options.reading.missing:
            sentences.append("It cannot decide for any group that you left out as missing.")
    elif finding.no_rule:
        sentences.append(f"No rule is saved. {finding.no_rule}")
    low = finding.compared.query("below_ratio")
    if len(low):
        groups = joined(f"“{g}” {ratio_text(ratio, facts)}" for g, ratio in low["ratio"].items())
        kind = "Adverse" if _has_clear_impact(finding, facts) else "Possible adverse"
        sentences.append(f"{kind} impact (ratio below {facts.report.min_ratio:g}): {groups}.")
        if len(finding.compared) > 2:
            sentences.append(f"The reference group is “{low['reference'].iloc[0]}”.")
    before, after = held_out_ratios(finding, facts)
    if after < facts.report.min_ratio or (len(low) and after >= 0):
        moved = f"from {ratio_text(before, facts)} to {ratio_text(after, facts)}"
        sentences.append(f"The rule takes the held-out selection ratio {moved}.")
    return " ".join(sentences)


def remedy(facts: Facts) -> str:
    """The flags that would raise a selection ratio which the actions leave too low.

    They are not offered where both the welcome class and the impact are uncertain.
    """
    goal, least = facts.options.goal, facts.report.min_ratio
    is_asked = goal.criterion == "demographic_parity" and goal.min_ratio is not None
    if is_asked or not facts.contents.predictions.has_labels:
        return ""
    is_named = facts.contents.predictions.favourable is not None
    for finding in facts.findings:
        if not (is_named or _has_clear_impact(finding, facts)):
            continue
        _, after = held_out_ratios(finding, facts)
        if after < least or (np.isnan(after) and finding.compared["below_ratio"].any()):
            flags = f"--criterion demographic_parity --min-ratio {least:g}"
            return f"To raise the ratio, give {flags}."
    return ""


def warnings(facts: Facts) -> list[str]:
    """Those of the work, and any budget or floor that a rule misses on the held-out rows."""
    missed = []
    for attribute, action in facts.actions.items():
        for name, (level, is_met) in action.effects.judged.reached().items():
            if CONSTRAINT[name].limits and not is_met and not np.isnan(level):
                change = "a change of " if CONSTRAINT[name].relative else ""
                missed.append(
                    f"On the held-out rows, the rule by {attribute} misses "
                    f"{option(name, getattr(facts.goal, name))}, with {change}{level:.2%}."
                )
    return [*facts.warnings, *missed]


def command(action: "Action", facts: Facts) -> str:
    """A shell's line that applies a rule to a file like the audited one, in the report's folder."""
    name = facts.options.file.name
    rows = [f"./{name}" if name.startswith("-") else name]
    if not facts.contents.slots:  # saved predictions, whose members were in no columns
        rows = ["new_rows.csv", "--members", "model_*"]
    flags = ["--drop-missing"] if facts.options.reading.drop_missing else []
    out = "new_decisions.csv" if name.casefold() == "decisions.csv" else "decisions.csv"
    return shlex.join(["fairens", "apply", action.file, *rows, *flags, "--out", out])


def text(facts: Facts) -> str:
    """The first screen for a terminal, without the warnings."""
    said = [(finding.name, advice(finding, facts)) for finding in facts.findings]
    paragraphs = [f"{name}: {words}" for name, words in said if words] + [remedy(facts)]
    parts = [
        wrapped(scope(facts)),
        f"{_aligned(table(facts))}\n{wrapped(assumption(facts))}".rstrip(),
        "\n".join(wrapped(paragraph) for paragraph in paragraphs if paragraph),
    ]
    return "\n\n".join(filter(None, parts))


def wrapped(paragraph: str) -> str:
    """A paragraph for a terminal, with its flags and names whole."""
    wrapper = textwrap.TextWrapper(
        COLUMNS, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(_printable(paragraph))


def figure(gap: Gap) -> str:
    return f"{gap.text(gap.value)} ({gap.text(gap.low)}–{gap.text(gap.high)})"


def outcome(facts: Facts, name: Hashable) -> str:
    """A class beside its column, so that 1 is not taken for a group."""
    return f"“{facts.contents.predictions.target} = {name}”"


def ratio_text(ratio: float, facts: Facts) -> str:
    return "–" if np.isnan(ratio) else f"{printed(ratio, facts.report.min_ratio, 2):.2f}"


def held_out_ratios(finding: Finding, facts: Facts) -> list[float]:
    """The lowest selection ratio on the held-out rows, before and after a rule that changes it."""
    action, groups = finding.action, finding.compared.index
    if not (action and action.changes_decisions and len(groups)):
        return [np.nan, np.nan]
    rates = action.selection_rates(facts.selected).reindex(groups)
    reference = (facts.report.reference or {}).get(finding.task.attribute)
    top = rates.loc[reference] if reference in rates.index else rates.max()
    return (rates.min() / top.where(top > 0)).tolist()


def held_out(gap: float, facts: Facts) -> str:
    """One of a recommendation's gaps, in the table's unit."""
    goal = facts.goal
    if goal.min_ratio is None:
        return f"{printed(100 * gap, 100 * goal.tolerance, 1):.1f}"
    return f"{printed(1 - gap, goal.min_ratio, 3):.3f}"


def _against(gap: Gap, welcome: Hashable | None, n_classes: int) -> str:
    """The group that gets the welcome class least or, among many classes, meets more errors."""
    highest, lowest = map(str, gap.groups.index[[0, -1]])
    if not gap.is_real:
        return "nobody clearly"
    if gap.rate == "answered":
        return lowest
    if gap.rate == "average" or (welcome is None and gap.rate == "pr"):
        return f"{lowest} or {highest}"
    is_right = n_classes > 2 and gap.rate == "tpr"
    return lowest if gap.decision == welcome or is_right else highest


def _has_clear_impact(finding: Finding, facts: Facts) -> bool:
    return finding.impact is not None and (finding.compared["high"] < facts.report.min_ratio).any()


def _verdict(finding: Finding, facts: Facts) -> str:
    verdict = "too small" if finding.unjudged else finding.gaps[0].verdict
    if verdict == "beyond":
        return "too wide" if facts.goal.min_ratio is None else "too low"
    words = {"within": "within the limit", "open": "too close to call", "too small": "not judged"}
    return words[verdict] + ("; adverse impact" if _has_clear_impact(finding, facts) else "")


def _action(finding: Finding) -> str:
    action = finding.action
    if action is None:
        return "no rule"
    if action.changes_decisions:
        return (
            "deploy rule"
            if action.mitigates or not action.effects.fitted.grid.run
            else "move threshold"
        )
    return "get more rows" if action.advice.outcome == "too few rows" else "keep model"


def _instruction(action: "Action", facts: Facts) -> str:
    """The recommendation in words that claim no more than its outcome does."""
    advice, by_ratio = action.advice, facts.goal.min_ratio is not None
    if action.mitigates and advice.after:
        before, after = (held_out(gap.value, facts) for gap in (advice.before, advice.after))
        what = "lowest ratio among all groups" if by_ratio else "widest gap in any rate"
        moved = f"the {what} from {before} to about {after}"
        claim = (
            "but is not shown to meet your limit. So fairens check will monitor it against "
            f"{held_out(action.effects.goal.limit, facts)}"
        )
        if confidence := action.effects.goal.confidence:
            claim = f"and meets the limit on new data, with {100 * confidence:g}% confidence"
        return f"Deploy {action.file}. On held-out rows it takes {moved}, {claim}."
    state = "The gap needs no change."
    if advice.outcome == "too few rows":
        state = "There are too few rows to show whether a change is needed."
        state += f" About {advice.rows_needed:,} more might do." if advice.rows_needed else ""
    if action.changes_decisions:
        return f"{state} Deploy {action.file}, which follows your costs or budget, for all alike."
    return f"{state} Keep the model. {action.file} repeats its decisions, for monitoring."


def _aligned(cells: pd.DataFrame) -> str:
    """A table as text. Its widest columns wrap until it fits, between words if they can."""
    rows = [list(map(_printable, row)) for row in [cells.columns, *cells.to_numpy()]]
    columns = list(zip(*rows, strict=True))
    words = np.array([max(map(len, " ".join(column).split())) for column in columns])
    widths = np.maximum(words, [max(map(len, column[1:])) for column in columns])
    while widths.sum() + 2 * (len(widths) - 1) > COLUMNS:
        slack = np.where(widths > words, widths, 0)
        widths[slack.argmax() if slack.any() else widths.argmax()] -= 1
    lines: list[tuple[str, ...]] = []
    for row in rows:
        parts = [textwrap.wrap(cell, width) for cell, width in zip(row, widths, strict=True)]
        lines += zip_longest(*parts, fillvalue="")
        if row is rows[0]:
            lines.append(tuple("-" * width for width in widths))
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _printable(words: str) -> str:
    """A user's text without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", words)
