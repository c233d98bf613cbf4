"""`fairens audit`: from a file of predictions to a folder with a report, tables and rules."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import fairens
from fairens.command.report import facts, folder
from fairens.errors import note
from fairens.intake import Reading
from fairens.paths import bundled

NOTEBOOK = "08_audit_your_ensemble"


def audit(
    path: Path,
    reading: Reading,
    out: Path,
    options: dict[str, Any],
    tables_only: bool = False,
    formats: Sequence[str] = (),
) -> pd.DataFrame:
    """Write and print the audit, and return its verdicts. ``options`` are those of notebook 08."""
    folder.check(out, ["summary.csv"] if tables_only else ["summary.csv", "report.html"])
    with tempfile.TemporaryDirectory(prefix="fairens-audit-") as scratch:
        stage = Path(scratch, "audit")

        def publish() -> None:
            source = {"name": path.name, "sha256": facts.checksum(path)}
            chosen = {"reading": reading.flags(), **options}
            record = {"fairens": fairens.__version__, "input": source, "options": chosen}
            folder.publish(stage, out, record)

        if tables_only:
            found = facts.examine(path, reading, repair=False, **options)
            found.save(stage, "tex" in formats)
            publish()
            findings, closing = (
                found.findings,
                f"Wrote the tables to {out}. Start with summary.csv.",
            )
        else:
            from fairens.command.report import page  # late: the tables need no notebook
            from fairens.command.run import kernels, pairs

            values = {k: list(v) if isinstance(v, tuple) else v for k, v in reading.given().items()}
            parameters = {"file": str(path.resolve()), "reading": values, **options}
            source = pairs.source(bundled("notebooks", f"{NOTEBOOK}.ipynb"))
            environment = {"FAIRENS_FIGURES": scratch, "FAIRENS_FORMATS": ",".join(formats)}
            job = kernels.Job(NOTEBOOK, source, parameters, is_shown=False)
            [notebook] = kernels.execute([job], environment)
            page.write(notebook, f"Fairness audit of {path.name}", stage)
            publish()
            pairs.publish(notebook, out / f"{NOTEBOOK}.ipynb")
            findings, closing = _read(stage / "findings.csv"), f"Open {out / 'report.html'}."
        verdicts = _read(stage / "verdicts.csv")
    is_doubt = findings["part"] == "doubt"
    for doubt in findings.loc[is_doubt, "text"]:
        note(doubt)
    print(*(findings["lead"] + " " + findings["text"])[~is_doubt].str.strip(), closing, sep="\n")
    return verdicts


def failures(verdicts: pd.DataFrame, limit: float) -> list[str]:
    """A line for each task whose unrepaired gap, over all groups, is undefined or above a limit."""
    lines = []
    for row in verdicts[verdicts["unit"] == "share"].to_dict("records"):
        name = "the gap in {rate} by {attribute} on {test_set!r}".format_map(row)
        if not row["value"]:
            lines.append(
                f"{name} is undefined. It needs true labels, and rows of each class in every "
                f"group. Without those, give --criterion demographic_parity."
            )
        elif (gap := float(row["value"])) > limit:
            lines.append(f"{name} is {gap:.4g}, which is above {limit:g}. Small groups count too.")
    return lines


def _read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False)
