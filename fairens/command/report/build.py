"""`fairens audit`: from its options to a folder of tables, rules, figures and a page."""

import tempfile
from pathlib import Path

import pandas as pd

import fairens
from fairens.command.report import folder
from fairens.command.report.facts import Facts, examine
from fairens.command.report.options import Options
from fairens.errors import note
from fairens.files import write_csv
from fairens.latex import write_tex
from fairens.wording import for_paper


def audit(options: Options, out: Path) -> Facts:
    """Write the audit's folder, whole or not at all, and print its opening."""
    folder.check(out, ["summary.csv"] if options.tables_only else ["summary.csv", "report.html"])
    facts = examine(options)
    source = {"name": options.file.name, "sha256": facts.checksum}
    record = {"fairens": fairens.__version__, "input": source, "options": options.record()}
    with tempfile.TemporaryDirectory(prefix="fairens-audit-") as scratch:
        _write(facts, Path(scratch))
        folder.publish(Path(scratch), out, record)

    for part, lead, text in facts.findings.itertuples(index=False):
        if part == "doubt":
            note(text)
        else:
            print(f"{lead} {text}".strip())
    if options.tables_only:
        print(f"Wrote the tables to {out}. Start with summary.csv.")
    else:
        print(f"Open {out / 'report.html'}.")
    return facts


def _write(facts: Facts, stage: Path) -> None:
    tables = facts.report.tables() | {"verdicts": facts.verdicts}
    for repair in facts.repairs.values():
        repair.save_rules(stage, facts.contents)
        write_csv(repair.frontier, stage / f"frontier_{repair.name}.csv")
        tables[f"people_{repair.name}"] = repair.judged.people
        tables[f"repair_{repair.name}"] = repair.judged.rates
    if summaries := {name: repair.judged.summary for name, repair in facts.repairs.items()}:
        tables["repairs"] = pd.DataFrame(summaries).T.rename_axis("attribute")
    for name, table in tables.items():
        write_csv(table, stage / f"{name}.csv")
        if "tex" in facts.options.formats:
            write_tex(for_paper(table), stage / f"{name}.tex")
    if not facts.options.tables_only:
        from fairens.command.report import page  # late: the tables need no Matplotlib

        write_csv(facts.findings, stage / "findings.csv")
        page.write(facts, stage)
