"""The first screen, from the pieces that the second release's notebook gathered itself."""

from pathlib import Path
from typing import Any

import pandas as pd

from fairens.command.report.facts import Facts, Goal, Reading


def findings(
    source: Any,
    report: Any,
    criterion: str,
    tolerance: float,
    doubts: Any = (),
    repairs: Any = None,
) -> pd.DataFrame:
    about = (source.contents, report, Goal(criterion, tolerance), [*source.doubts, *doubts])
    rows = Facts(Path(source.name), Reading(), *about).findings.replace(
        {"part": {"detail": "verdict"}}
    )
    for attribute, text in (repairs or {}).items():
        rows.loc[len(rows)] = ["verdict", f"What a repair by {attribute} would cost:", text]
    return rows
