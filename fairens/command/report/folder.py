"""Filling an audit's folder without losing any file that fairens did not write, or that changed.

audit.json records how the audit was made, and the checksum of each file that it wrote.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fairens.errors import InputError, listed
from fairens.files import atomic, sha256

RECORD = "audit.json"
FORMAT = "fairens audit"
VERSION = 1


def check(out: Path, names: Iterable[str]) -> set[Path]:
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
    if written := _read(out / RECORD).get("files"):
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
    stale = sorted(path for path in check(out, files) if path.name not in (*files, RECORD))
    if record.items() <= _read(out / RECORD).items():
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


def _read(record: Path) -> dict[str, Any]:
    try:
        document = json.loads(record.read_bytes())
        is_ours = (document["format"], document["version"]) == (FORMAT, VERSION)
        return document if is_ours and isinstance(document["files"], dict) else {}
    except (OSError, ValueError, LookupError, TypeError):
        return {}
