"""Joining the tables of a sweep's points, and choosing the headline to draw."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from fairens.command.run.batch import Request
from fairens.files import atomic, defuse
from fairens.plots import sweeps
from fairens.plots.saving import save


@dataclass(frozen=True)
class Part:
    """One finished notebook of one point, with the record of what it wrote in ``folder``."""

    point: dict[str, str]
    notebook: str
    folder: Path
    record: dict[str, Any]

    def tables(self) -> list[Path]:
        """Each table's place within figures/."""
        files = (Path(file).relative_to("figures") for file in self.record["files"])
        return [file for file in files if file.suffix == ".csv"]


def write(parts: Sequence[Part], out: Path, request: Request) -> list[str]:
    """Write each study's joined tables, and its figure. List the files as seen from ``out``."""
    written = []
    for study, sources in _by_study(parts).items():
        tables = {name: _join(files) for name, files in sources.items()}
        for name, table in tables.items():
            written.append(out / study / f"{name}.csv")
            _write_text(table, written[-1])
        swept = list(parts[0].point)
        marked = [mark for part in parts for mark in part.record["headlines"]]
        headlines = _headlines(tables, marked, swept)
        if first := next(headlines, None):
            responding = (h for h in chain([first], headlines) if _responds(h[1], swept))
            name, table = next(responding, first)
            path = out / study / f"headline_by_{swept[0]}.png"
            figure = sweeps.headline(table, swept, name)
            written += save(figure, path, request.figure_width, "pdf" in request.formats)
            written.append(path.with_suffix(".csv"))
            _write_text(table, written[-1])
    return [path.relative_to(out).as_posix() for path in written]


def _by_study(parts: Sequence[Part]) -> dict[Path, dict[str, dict[Path, dict[str, str]]]]:
    """For each study and table, the files to join and the point that each belongs to."""
    folders = defaultdict(set)
    for part in parts:
        folders[part.notebook].add(frozenset(table.parent for table in part.tables()))
    studies: dict = defaultdict(lambda: defaultdict(dict))
    for part in parts:
        # A study may be named after the very file that is swept. The notebook then names the join.
        own = folders[part.notebook] - {frozenset()}
        is_swept = len(own) > 1 and all(len(found) == 1 for found in own)
        for table in part.tables():
            study = Path(Path(part.notebook).name) if is_swept else table.parent
            studies[study][table.stem][part.folder / "figures" / table] = part.point
    return studies


def _join(files: dict[Path, dict[str, str]]) -> pd.DataFrame:
    """Stack the tables as text, so that no cell changes, after a column for each swept name."""
    tables = []
    for file, point in files.items():
        with suppress(pd.errors.EmptyDataError):
            table = pd.read_csv(file, dtype=str, keep_default_na=False)
            for place, (name, value) in enumerate(point.items()):
                spare = name
                while spare in table:
                    spare += "_in_table"
                table = table.rename(columns={name: spare})
                table.insert(place, name, defuse(value))
            tables.append(table)
    return pd.concat(tables, ignore_index=True).fillna("") if tables else pd.DataFrame()


def _write_text(table: pd.DataFrame, path: Path) -> None:
    with atomic(path) as scratch:
        table.to_csv(scratch, index=False, lineterminator="\n")


def _headlines(
    tables: dict[str, pd.DataFrame], marked: list[dict[str, Any]], swept: list[str]
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Tables of ``swept``, series, measure and value: those that a notebook marks, then others."""
    unique = {mark["table"]: mark for mark in marked}
    summary = {
        "table": "summary",
        "headline": ["ensemble", "change"],
        "by": ["test_set", "target", "attribute"],
    }
    for mark in [*unique.values(), summary, *({"table": name} for name in tables)]:
        table = tables.get(mark["table"], pd.DataFrame())
        own = table.drop(columns=swept, errors="ignore")
        numbers = own.apply(pd.to_numeric, errors="coerce")
        is_number = (numbers.notna() | (own == "")).all() & numbers.notna().any()
        columns = [c for c in mark.get("headline", own) if is_number.get(c)]
        columns = [column for column in columns if not column.endswith("_in_table")][:4]
        by = [c for c in mark.get("by") or own.columns[~is_number] if c in own and c != "metric"]
        by = [column for column in by if own[column].nunique() > 1]
        if columns:
            names = table[swept].assign(series=[", ".join(row) for row in own[by].to_numpy()])
            prefix = own["metric"] + ": " if "metric" in own else ""
            rows = pd.concat(
                names.assign(measure=prefix + c, **_values(numbers, c)) for c in columns
            )
            points = rows.groupby([*swept, "series", "measure"], sort=False)
            drawn = points.mean().assign(rows=points.size()).reset_index()
            drawn.loc[drawn["rows"] > 1, ["low", "high"]] = None  # a mean has no such interval
            yield mark["table"], drawn


def _values(numbers: pd.DataFrame, column: str) -> dict[str, Any]:
    """A column, and the ends of its interval where the table has them."""
    prefix = "" if column == "change" else f"{column}_"
    ends = {end: numbers.get(prefix + end, math.nan) for end in ("low", "high")}
    return {"value": numbers[column], **ends}


def _responds(headline: pd.DataFrame, swept: list[str]) -> bool:
    """Whether the first swept name changes anything in it."""
    lines = headline.groupby([*swept[1:], "series", "measure"])["value"]
    return bool((lines.nunique() > 1).any())
