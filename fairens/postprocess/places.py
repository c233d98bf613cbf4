"""A hard cap on the positive decisions of one batch."""

from numbers import Integral
from typing import Any

import numpy as np

from fairens.errors import InputError, note, option
from fairens.postprocess import wishes, words
from fairens.postprocess.grid import Rows, positions
from fairens.postprocess.rule import Rule


def cap(rule: Rule, rows: Rows, decided: np.ndarray, draws: np.ndarray, places: Any) -> np.ndarray:
    """Withdraw positive decisions until they fit, and say which promises that leaves standing.

    Each group or band keeps its share of them, by largest remainders. Among those whom the rule
    chose there, the highest scores keep their places, and ``draws`` settle ties.
    """
    if isinstance(places, bool) or not isinstance(places, Integral) or int(places) < 0:
        raise InputError(f"{option('places')} takes a whole number from 0 up, not {places!r}.")
    if rule.n_classes > 2:
        raise InputError(f"{option('places')} caps the positive decision, so it needs two classes.")
    if (wanted := decided.sum()) <= places:
        return decided
    chosen = [at[decided[at] == 1] for at in positions(rows, rule.grid.blind, rule.grid.bands)]
    quotas, remainders = np.divmod(np.array([len(at) * int(places) for at in chosen]), wanted)
    quotas[np.argsort(-remainders, kind="stable")[: places - quotas.sum()]] += 1
    capped = np.zeros_like(decided)
    for at, quota in zip(chosen, quotas, strict=True):
        capped[at[np.lexsort((draws[at], -rows.predictions[at]))[:quota]]] = 1
    part = "band" if rule.grid.blind else "group"
    note(
        f"The rule chose {wanted:,} rows for {places:,} places. Each {part} keeps its share of "
        f"them, and its highest scores get them. {_promises(rule)}"
    )
    return capped


def _promises(rule: Rule) -> str:
    """Refusals only grow, and every group's share of positive decisions shrinks in proportion."""
    compared = wishes.compared(rule.goal, 2)
    stands = {compared.wish: compared.among.all() and not rule.grid.blind}
    stands |= {floor.wish: not floor.decision.any() for floor in wishes.floors(rule.goal, 2)}
    kept = "Still kept as well as before, but for rounding to whole places"
    lists: dict[str, list[str]] = {kept: [], "No longer promised": []}
    for name, is_kept in stands.items():
        lists[kept if is_kept else "No longer promised"].append(f"“{words.wish(rule, name)}”")
    return " ".join(f"{lead}: {'; '.join(them)}." for lead, them in lists.items() if them)
