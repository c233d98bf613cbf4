"""Has anything changed since a rule was fitted? Here the fitted rows' noise counts too.

Each test compares the mean of some value of a cell between new rows and the fitted ones, whose
counts the rule keeps.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from fairens.core.counts import ratio
from fairens.measure.gaps import judged_classes
from fairens.postprocess import words
from fairens.postprocess.cells import Ranges
from fairens.postprocess.grid import Rows, Tally
from fairens.postprocess.promises import FLATTERY, Cases, Rates, Record
from fairens.postprocess.rule import Rule


class Means(NamedTuple):
    """Means and their variances, by (fitted rows or batch, group, column)."""

    value: np.ndarray
    variance: np.ndarray


def of_rows(rule: Rule, rows: Rows, risk: float) -> Iterator[Record]:
    """Each group's scores and its share of the rows. Unless all have a group, they are as one."""
    known = replace(rows, labels=rows.labels.clip(0), codes=rows.codes.clip(0))
    fitted, new = rule.tally, rule.grid.count(known)
    if rows.clusters is not None and not rule.clustered:  # then cautiously take them to be as much
        fitted = Tally(fitted.counts, fitted.squares * new.squares.sum() / (rows.mass @ rows.mass))
    both, has_groups = Tally(*np.stack([fitted, new], axis=1)), (rows.codes >= 0).all()
    if not has_groups:
        both = Tally(*(table.sum(axis=1, keepdims=True) for table in both))
        rule = replace(rule, groups=["everybody"], grid=replace(rule.grid, n_groups=1))
    yield from _scores(rule, both, risk)
    if has_groups:
        yield from _shares(rule, both, risk / 2)


def _means(values: np.ndarray, rows: np.ndarray, squares: np.ndarray, z: float) -> Means:
    """Average ``values[group, cell, column]`` over ``rows[fitted or batch, group, cell, column]``.

    Few rows understate their own scatter, so both samples get the larger one, and Wilson's term.
    """
    total, total_square = rows.sum(axis=2), squares.sum(axis=2)
    mean = ratio((rows * values).sum(axis=2), total)
    scatter = ratio((squares * (values - mean[:, :, None]) ** 2).sum(axis=2), total_square)
    size = ratio(total**2, total_square)
    return Means(mean, scatter.max(axis=0) / size + (z * np.ptp(values, axis=1) / 2 / size) ** 2)


def _has_risen(means: Means, z: float) -> np.ndarray:
    """By how many margins of error the batch is above the fitted rows."""
    margin = z * np.sqrt(FLATTERY * means.variance[0] + means.variance[1])
    return (means.value[1] - means.value[0]) / (margin + 1e-9)


def _scores(rule: Rule, both: Tally, risk: float) -> Iterator[Record]:
    """For each group, the feature of its predictions that has moved the most."""
    for group, name in enumerate(rule.groups):
        rows, squares = (table[:, group].sum(axis=1)[:, None, :, None] for table in both)
        if rows[1].any():
            features = _features(rule, group, rows[0].ravel())
            z = -ndtri(risk / len(rule.groups) / len(features) / 2)
            values = np.column_stack([*features.values()]).astype(float)
            means = _means(values[None], rows, squares, z)
            moved = np.abs(_has_risen(means, z))[0]
            about, shown = [*features][moved.argmax()], means.value[:, 0, moved.argmax()]
            yield _record("scores", name, about, shown, moved.max())


def _features(rule: Rule, group: int, fitted: np.ndarray) -> dict[str, np.ndarray]:
    """Values of a group's cells whose means would show drift, by what each mean is."""
    grid, features = rule.grid, {}
    for c in judged_classes(rule.n_classes):
        features[f"the share that the model calls {rule.classes[c]!r}"] = (
            grid.unadjusted[group] == c
        )
        features[f"the share that the rule gives {rule.classes[c]!r}"] = rule.table[group, :, c]
    part, cell = np.divmod(np.arange(len(fitted)), grid.width)
    if isinstance(cells := grid.cells[0 if grid.blind else group], Ranges):
        below = np.bincount(cell, fitted).cumsum() / fitted.sum()
        for edge in below.searchsorted(np.arange(1, 10) / 10).clip(max=len(cells.edges) - 1):
            features[f"the share of scores up to {cells.edges[edge]:.4g}"] = cell <= edge
    if grid.bands:
        features |= {f"the share in {band}": part == i for i, band in enumerate(words.bands(rule))}
    return features


def _shares(rule: Rule, both: Tally, risk: float) -> Iterator[Record]:
    rows, squares = (table.sum(axis=(2, 3))[:, None, :, None] for table in both)
    z = -ndtri(risk / len(rule.groups) / 2)
    means = _means(np.eye(len(rule.groups))[None], rows, squares, z)
    for group, moved in enumerate(np.abs(_has_risen(means, z))[0]):
        shown = means.value[:, 0, group]
        yield _record("group share", rule.groups[group], "its share of the rows", shown, moved)


def of_decisions(rule: Rule, cases: Cases, chances: np.ndarray, risk: float) -> Iterator[Record]:
    """In each group, whether some decision was made more or less often than the rule would."""
    judged, names = judged_classes(rule.n_classes), [None, *rule.groups]
    parts = np.repeat(cases.groups[:, None] + 1, len(judged), axis=1)
    expected = Rates.of(chances[:, judged], parts, len(names), cases)
    surplus = Rates.of((cases.decided - chances)[:, judged], parts, len(names), cases)
    z = -ndtri(risk / (expected.size > 0).sum() / 2)
    moved = np.abs(surplus.value) / surplus.margin(z, np.where(surplus.value > 0, -1, 1))
    for part in np.flatnonzero(expected.size[:, 0]):
        at = part, moved[part].argmax()
        about = f"the share that really got {rule.classes[judged[at[1]]]!r}"
        shown = expected.value[at] + np.array([0, surplus.value[at]])
        yield _record(
            "decisions", names[part] if part else "no known group", about, shown, moved[at]
        )


def _record(test: str, group: Any, about: str, shown: np.ndarray, moved: float) -> Record:
    verdict = "drifted" if moved > 1 else "steady"
    return dict(
        test=test, group=group, about=about, fitted=shown[0], batch=shown[1], verdict=verdict
    )
