"""`fairens audit`: from its options to a folder of tables, rules, figures and a page.

No file is lost that fairens did not write, or that has changed since. To know which those are,
audit.json records how the audit was made, and the checksum of each file that it wrote.
"""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

import fairens
from fairens.command.report import screen
from fairens.command.report.facts import Facts, examine
from fairens.command.report.options import Options
from fairens.errors import InputError, as_flag, listed, spelling
from fairens.files import atomic, sha256, write_csv
from fairens.publication import write_tex
from fairens.wording import for_paper

RECORD = "audit.json"
FORMAT = "fairens audit"
VERSION = 1


@spelling(as_flag)
def audit(options: Options, out: Path) -> Facts:
    """Write the audit's folder, whole or not at all, and print its first screen."""
    check_folder(out, ["summary.csv"] if options.tables_only else ["summary.csv", "report.html"])
    facts = examine(options)
    source = {"name": options.file.name, "sha256": facts.checksum}
    record = {"fairens": fairens.__version__, "input": source, "options": options.record()}
    with tempfile.TemporaryDirectory(prefix="fairens-audit-") as scratch:
        _write(facts, Path(scratch))
        publish(Path(scratch), out, record)

    print(screen.text(facts), end="\n\n", flush=True)
    for warning in screen.warnings(facts):
        print(screen.wrapped(f"Warning: {warning}"), file=sys.stderr)
    if options.tables_only:
        print(f"Wrote the tables to {out}. Start with summary.csv.")
    else:
        print(f"Open {out / 'report.html'}.")
    return facts


def _write(facts: Facts, stage: Path) -> None:
    tables = facts.report.tables() | {"verdicts": facts.verdicts()}
    for action in facts.actions.values():
        tables[f"people_{action.name}"] = action.effects.people
        tables[f"repair_{action.name}"] = action.effects.rates
    if records := {name: action.record() for name, action in facts.actions.items()}:
        tables["repairs"] = pd.DataFrame.from_dict(records, "index").rename_axis("attribute")
    for name, table in tables.items():
        write_csv(table, stage / f"{name}.csv")
        if "tex" in facts.options.formats:
            write_tex(for_paper(table), stage / f"{name}.tex")
    if not facts.options.tables_only:
        from fairens.command.report import page  # late: the tables need no Matplotlib

        for attribute, action in facts.actions.items():
            action.save(stage, facts.contents, attribute)
        write_csv(screen.table(facts), stage / "findings.csv")
        page.write(facts, stage)


def check_folder(out: Path, names: Iterable[str]) -> set[Path]:
    """Refuse if these names cannot be written, or would replace someone's file. Return ours."""
    if out.exists() and not out.is_dir():
        raise InputError(f"--out must be a folder, but {out} is a file.")
    nearest = next(path for path in [out, *out.absolute().parents] if path.exists())
    try:
        os.rmdir(tempfile.mkdtemp(dir=nearest))
    except OSError as error:
        raise InputError(
            f"Cannot write to {out}: {error.strerror}. Choose another --out."
        ) from None
    ours = set()
    if written := _read_record(out / RECORD).get("files"):
        present = [path for path in out.iterdir() if path.name in written and path.is_file()]
        ours = {out / RECORD, *(path for path in present if sha256(path) == written[path.name])}
    theirs = [name for name in [*names, RECORD] if (out / name).exists() and out / name not in ours]
    if theirs:
        raise InputError(
            f"{out} holds {listed(theirs)}, which fairens did not write or which changed since. "
            f"Nothing was replaced. Move {'them' if theirs[1:] else 'it'}, or choose another --out."
        )
    return ours


def publish(stage: Path, out: Path, record: dict[str, Any]) -> None:
    """Move in the files of ``stage``. Those of a different audit go, so that the two never mix."""
    files = {path.name: sha256(path) for path in sorted(stage.iterdir())}
    stale = sorted(path for path in check_folder(out, files) if path.name not in (*files, RECORD))
    if record.items() <= _read_record(out / RECORD).items():
        files, stale = files | {path.name: sha256(path) for path in stale}, []
    document = {"format": FORMAT, "version": VERSION, **record, "files": files}
    (stage / RECORD).write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
    with ExitStack() as moves:  # copy everything first: a full disk then changes nothing
        for path in stage.iterdir():
            shutil.copyfile(path, moves.enter_context(atomic(out / path.name)))
    for path in stale:
        path.unlink()
    if stale:
        print(f"Removed what an earlier, different audit wrote: {listed(p.name for p in stale)}.")


def _read_record(record: Path) -> dict[str, Any]:
    try:
        document = json.loads(record.read_bytes())
        is_ours = (document["format"], document["version"]) == (FORMAT, VERSION)
        return document if is_ours and isinstance(document["files"], dict) else {}
    except (OSError, ValueError, LookupError, TypeError):
        return {}
