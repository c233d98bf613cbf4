"""What a saved rule says of its fitted rows: rounded counts, and none that describes few people.

A group's cells are pooled where the model and the rule treat them alike, and each pool is counted
by true class. A count under `FEWEST` is withheld, and so is a count of 0, which would give away the
class of all the others. docs/rule-file.md has the reasons and the limits.

Weighted or clustered rows are counted in effective rows, so that neither one heavy row nor one
person's many rows can pass for ten people.
"""

from typing import Any

import numpy as np

from fairens.postprocess.grid import Tally, to_digits

FEWEST = 10
STEP = 5  # every count is a multiple of this

Record = dict[str, Any]


def record(tally: Tally, treatments: np.ndarray, all_squares: float) -> Record:
    """One group's record.

    Args:
        tally: By (true class, cell), with the squares that decide which counts are too few.
        treatments: A row for each cell, which is the same for cells that are treated alike.
        all_squares: The sum of the squares that allow for whole clusters.
    """
    weight, design_effect = 1.0, 1.0
    if tally.counts.any():
        factors = np.array([tally.row_weight, all_squares / tally.squares.sum()])
        weight, design_effect = to_digits(factors, 3).tolist()
    sums = np.array([tally.counts / weight, tally.squares / weight**2])
    alike: dict[tuple[float, ...], list[int]] = {}
    for cell, treatment in enumerate(treatments.round(9).tolist()):
        alike.setdefault(tuple(treatment), []).append(cell)

    pools, small = [], []
    for cells in alike.values():
        pool: Record = {"cells": cells} | _by_class(sums[:, :, cells].sum(axis=2))
        if len(cells) > 1:
            pool["by_cell"] = [_shown(sums[:, :, cell].sum(axis=1)) for cell in cells]
        if pool["rows"] is None:
            small += cells
        pools.append(pool)
    rows = sum(pool["rows"] or 0 for pool in pools)
    if small:
        rows += _shown(sums[:, :, small].sum(axis=(1, 2))) or FEWEST
    scales = {"weight": weight, "design_effect": design_effect}
    return {"rows": rows, **{key: x for key, x in scales.items() if x != 1}, "pools": pools}


def estimate(group: Record, n_classes: int, n_cells: int) -> Tally:
    """A tally by (true class, cell) that agrees with a group's record."""
    pools, counts = group["pools"], np.zeros((n_classes, n_cells))
    if sorted(cell for pool in pools for cell in pool["cells"]) != list(range(n_cells)):
        raise ValueError("its pools do not hold each cell once")
    for pool, rows in zip(pools, _filled(group["rows"], [p["rows"] for p in pools]), strict=True):
        by_class = _filled(rows, pool["by_class"])
        if any(pool["by_class"]):  # then `_by_class` may have lowered the largest
            by_class[by_class.argmax()] += rows - by_class.sum()
        else:
            by_class[:] = rows / n_classes
        by_cell = _filled(rows, pool.get("by_cell", [None]))
        counts[:, pool["cells"]] = np.outer(by_class, by_cell / by_cell.sum())
    weight = float(group.get("weight", 1))
    return Tally(counts * weight, counts * weight**2 * float(group.get("design_effect", 1)))


def _by_class(sums: np.ndarray) -> Record:
    """A pool's rows, and those of each class, from ``sums[weights or squares, true class]``."""
    shown, rows = [_shown(each) for each in sums.T], _shown(sums.sum(axis=1))
    is_withheld = np.array([count is None for count in shown])
    if rows is None or is_withheld.all():
        return {"rows": rows, "by_class": [None] * len(shown)}
    rest = _shown(sums[:, is_withheld].sum(axis=1)) if is_withheld.any() else 0
    if rest is None:
        # A subtraction would reveal the few. So the largest class is counted together with them,
        # less a fixed number, which is the same whether they are nine or none.
        largest = np.where(is_withheld, 0, sums[0]).argmax()
        lowered = _rounded(sums[0, largest] + sums[0, is_withheld].sum()) - FEWEST
        shown[largest] = lowered if lowered >= FEWEST else None
        rest = FEWEST if lowered >= FEWEST else lowered + FEWEST
    return {"rows": rest + sum(filter(None, shown)), "by_class": shown}


def _shown(sums: np.ndarray) -> int | None:
    """A rounded count, from its sums of weights and of squares. None if the rows are too few."""
    count, squares = sums
    is_enough = count > 0 and min(count, count**2 / squares) > FEWEST - 1e-6
    return _rounded(count) if is_enough else None


def _rounded(count: float) -> int:
    return STEP * round(count / STEP)


def _filled(total: float, shown: list[int | None]) -> np.ndarray:
    """Share what is left of a total among the counts that were withheld."""
    counts = np.array(shown, dtype=float)
    if (is_withheld := np.isnan(counts)).any():
        rest = total - np.nansum(counts)
        # A rest of `FEWEST` stands for any number up to that.
        counts[is_withheld] = (rest if rest > FEWEST else FEWEST / 2) / is_withheld.sum()
    return counts
