"""`fairens audit`: from a file of predictions to a folder with a report, tables and rules."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fairens
from fairens.datasets import own
from fairens.datasets.tables.reading import Reading
from fairens.files import sha256, write_csv
from fairens.paths import bundled
from fairens.postprocess.criteria import Goal
from fairens.report import folder
from fairens.wording import task_names, verdict

NOTEBOOK = "08_audit_your_ensemble"


def audit(
    path: Path,
    reading: Reading,
    out: Path,
    options: dict[str, Any],
    tables_only: bool = False,
    formats: Sequence[str] = (),
) -> str:
    """Write the audit, and return its verdicts. ``options`` are parameters of notebook 08."""
    Goal(options["criterion"], options["tolerance"], options["loss"], options["confidence"])
    folder.check(out, ["summary.csv"] if tables_only else ["summary.csv", "report.html"])
    predictions = own.read(path, reading).predictions  # so that bad input is refused at once
    report = fairens.audit(
        predictions, resamples=options["resamples"], random_state=options["seed"]
    )
    record = {
        "fairens": fairens.__version__,
        "input": {"name": path.name, "sha256": sha256(path)},
        "options": {"reading": reading.flags(), **options},
    }
    with tempfile.TemporaryDirectory(prefix="fairens-audit-") as scratch:
        stage = Path(scratch, "audit")
        if tables_only:
            for name, table in report.tables().items():
                write_csv(table, stage / f"{name}.csv")
            folder.publish(stage, out, record)
            tasks = zip(task_names(report.summary).unique(), report.tasks, strict=True)
            said = [f"Verdict {name}: {verdict(report, task)[0]}" for name, task in tasks]
            return "\n".join([*said, f"Wrote the tables to {out}. Start with summary.csv."])
        del predictions, report  # the notebook reads the file for itself
        return _report(path, stage, out, record, formats)


def _report(
    path: Path, stage: Path, out: Path, record: dict[str, Any], formats: Sequence[str]
) -> str:
    from fairens.report import page
    from fairens.run import pairs
    from fairens.run.kernels import Job, execute

    source = pairs.source(bundled("notebooks", f"{NOTEBOOK}.ipynb"))
    job = Job(NOTEBOOK, source, {"file": str(path.resolve()), **record["options"]})
    environment = {"FAIRENS_FIGURES": str(stage.parent), "FAIRENS_FORMATS": ",".join(formats)}
    [notebook] = execute([job], environment)
    text = page.render(notebook, f"Fairness audit of {path.name}")
    (stage / "report.html").write_text(text, encoding="utf-8")
    folder.publish(stage, out, record)
    pairs.publish(notebook, out / f"{NOTEBOOK}.ipynb")
    [cell] = [cell for cell in notebook.cells if "verdict" in cell.metadata.get("tags", [])]
    said = [o.data["text/plain"].partition("\n")[0] for o in cell.outputs if "data" in o]
    return "\n".join([*said, f"Open {out / 'report.html'}."])
