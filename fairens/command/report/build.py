"""`fairens audit`: from a file of predictions to a folder with a report, tables and rules."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import fairens
from fairens.command.report import folder, opening, source
from fairens.errors import InputError, note
from fairens.files import write_csv
from fairens.intake import Reading
from fairens.latex import write_tex
from fairens.measure.audit import Audit
from fairens.paths import bundled
from fairens.postprocess import criteria

NOTEBOOK = "08_audit_your_ensemble"


class Outcome(NamedTuple):
    """An audit, its findings in words, and whether some rule that was wished for is missing."""

    report: Audit
    text: str
    unmet: bool


def audit(
    path: Path,
    reading: Reading,
    out: Path,
    options: dict[str, Any],
    tables_only: bool = False,
    formats: Sequence[str] = (),
) -> Outcome:
    """Write the audit. ``options`` are parameters of notebook 08."""
    goal = criteria.Goal(**{k: v for k, v in options.items() if k not in ("resamples", "seed")})
    if reading.proxy and not goal.blind:
        raise InputError("--proxy stands in for the group in a blind rule. Give --blind too.")
    folder.check(out, ["summary.csv"] if tables_only else ["summary.csv", "report.html"])
    given = source.read(path, reading)
    with source.noting() as doubts:  # its tables wait until they are read, but not its refusals
        report = fairens.audit(
            given.contents.predictions, resamples=options["resamples"], random_state=options["seed"]
        )
    record = {
        "fairens": fairens.__version__,
        "input": {"name": given.name, "sha256": given.checksum},
        "options": {"reading": reading.flags(), **options},
    }
    with tempfile.TemporaryDirectory(prefix="fairens-audit-") as scratch:
        stage = Path(scratch, "audit")
        if tables_only:
            for name, table in report.tables().items():
                write_csv(table, stage / f"{name}.csv")
                if "tex" in formats:
                    write_tex(table, stage / f"{name}.tex")
            findings = opening.findings(given, report, goal.criterion, goal.tolerance, doubts)
            folder.publish(stage, out, record)
            closing = f"Wrote the tables to {out}. Start with summary.csv."
        else:
            values = {k: list(v) if isinstance(v, tuple) else v for k, v in reading.given().items()}
            parameters = {"file": str(path.resolve()), "reading": values, **options}
            findings = _report(given, parameters, formats, stage, out, record)
            closing = f"Open {out / 'report.html'}."
        rules = len(list(stage.glob("rule_*.json")))
    unmet = not tables_only and rules < len(given.contents.group_columns) and len(goal.wishes) > 1
    is_doubt = findings["part"] == "doubt"
    for doubt in findings.loc[is_doubt, "text"]:
        note(doubt)
    lines = (findings["lead"] + " " + findings["text"])[~is_doubt].str.strip()
    return Outcome(report, "\n".join([*lines, closing]), unmet)


def failures(report: Audit, criterion: str, limit: float) -> list[str]:
    """A line for each task whose unrepaired gap, over all groups, is undefined or above a limit."""
    lines = []
    for task in report.tasks:
        runs = task.confusions[:, -1]
        # As in the summary, signed differences are averaged over runs before their size is taken.
        gap = criteria.gap(runs if criterion == "average_odds" else runs.sum(0), criterion).mean()
        name = f"the gap in {criterion} by {task.attribute} on {task.key['test_set']!r}"
        if not task.predictions.has_labels and criterion != "demographic_parity":
            lines.append(f"{name} needs true labels. Give --criterion demographic_parity.")
        elif pd.isna(gap):
            lines.append(f"{name} is undefined, because a group has no rows of some class.")
        elif round(gap, 12) > limit:
            has_small = any(map(task.left_out, opening.compared_rates(criterion)))
            counted = " It counts the groups that are too small to judge, too." * has_small
            lines.append(f"{name} is {gap:.4g}, which is above {limit:g}.{counted}")
    return lines


def _report(
    given: source.Source,
    parameters: dict[str, Any],
    formats: Sequence[str],
    stage: Path,
    out: Path,
    record: dict[str, Any],
) -> pd.DataFrame:
    """Run notebook 08 on what was read, publish it and its page, and return its findings."""
    from fairens.command.report import page, repair
    from fairens.command.run import pairs
    from fairens.command.run.kernels import Job, execute

    repair.named_costs(parameters.get("costs"), given.contents.predictions.classes)  # or refuse
    job = Job(NOTEBOOK, pairs.source(bundled("notebooks", f"{NOTEBOOK}.ipynb")), parameters)
    environment = {"FAIRENS_FIGURES": str(stage.parent), "FAIRENS_FORMATS": ",".join(formats)}
    [notebook] = execute([job], environment | given.hand_over(stage.parent))
    text = page.render(notebook, f"Fairness audit of {given.name}")
    (stage / "report.html").write_text(text, encoding="utf-8")
    folder.publish(stage, out, record)
    pairs.publish(notebook, out / f"{NOTEBOOK}.ipynb")
    return pd.read_csv(stage / "findings.csv", dtype=str, keep_default_na=False)
