"""Turning decision probabilities into decisions, by a random stream or by each person's key, and
capping how many are positive.

The number for a key is part of the rule format: changing it would change people's decisions.
"""

import hashlib
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairens import errors
from fairens.errors import InputError, note, option
from fairens.postprocess import criteria
from fairens.postprocess.explanation import describe_constraint
from fairens.postprocess.grid import Rows, positions
from fairens.postprocess.rule import Rule

_LEADS = {
    True: "Still met as well as before, apart from rounding to whole places",
    False: "May no longer hold",
}


def sample(probabilities: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """For each row, the first class whose cumulative probability exceeds the row's number."""
    cumulative = probabilities.cumsum(axis=1)
    return (cumulative[:, :-1] <= uniform[:, None] * cumulative[:, -1:]).sum(axis=1)


def decide(rule: Rule, probabilities: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """`sample`, in an order that owes nothing to the classes' names if one is the favourable one.

    Of two classes, the favourable one comes last. Of more, the likelier a class, the later.
    """
    favourable = rule.goal.favourable_index
    if favourable is None:
        return sample(probabilities, uniform)
    if rule.n_classes == 2:
        order = np.broadcast_to([1 - favourable, favourable], probabilities.shape)
    else:
        order = probabilities.argsort(axis=1, kind="stable")
    place = sample(np.take_along_axis(probabilities, order, axis=1), uniform)
    return order[np.arange(len(order)), place]


def own_seed(rule: Rule) -> int:
    """A seed from a rule's counts, so that unrelated rules do not turn the same people down.

    The counts are sorted, so neither the order of the rows nor any name makes a difference. They
    ignore the true classes, since a search over the counts could undo the hash.
    """
    decided = np.sort(rule.confusion_before().sum(axis=1), axis=None)
    counts = " ".join(f"{count:.8g}" for count in decided)
    return int.from_bytes(hashlib.sha256(counts.encode()).digest()[:6])  # exact in any JSON reader


def keyed_uniform(keys: Any, seed: int) -> np.ndarray:
    """A number in [0, 1) for each key, which depends on that key and the seed alone.

    It is the 64-bit FNV-1a hash of the key's UTF-8 text, scrambled with the seed by SplitMix64.
    """
    text = _as_text(keys)
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int64)[text.offset : text.offset + len(text) + 1]
    data = np.frombuffer(data, np.uint8)
    hashes = np.full(len(text), 0xCBF29CE484222325, np.uint64)
    left, at, end = np.arange(len(text)), bounds[:-1], bounds[1:]
    while len(left):  # one byte of every key at a time
        hashes[left] = (hashes[left] ^ data[at]) * np.uint64(0x100000001B3)
        at = at + 1
        if not (going := at < end).all():
            left, at, end = left[going], at[going], end[going]
    return (_splitmix(hashes ^ _splitmix(np.array([seed], np.uint64))) >> np.uint64(11)) / 2.0**53


def cap(rule: Rule, rows: Rows, decided: np.ndarray, draws: np.ndarray, places: Any) -> np.ndarray:
    """Withdraw positive decisions until they fit, and say which constraints that leaves standing.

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
        f"them, and its highest scores get them. {_standing_constraints(rule)}"
    )
    return capped


def _standing_constraints(rule: Rule) -> str:
    """Refusals only grow, and every group's share of positive decisions shrinks in proportion."""
    compared, *floors = criteria.limits(rule.goal, 2)
    stands = {compared.name: compared.among.all() and not rule.grid.blind}
    stands |= {floor.name: not floor.decision.any() for floor in floors}
    sentences = []
    for verdict, lead in _LEADS.items():
        if names := [name for name in stands if stands[name] == verdict]:
            clauses = "; ".join(f"“{describe_constraint(rule, name)}”" for name in names)
            sentences.append(f"{lead}: {clauses}.")
    return " ".join(sentences)


def _as_text(keys: Any) -> pa.LargeStringArray:
    """Spell keys alike however a file was read: 7, 7.0, "7", "007" and " 7" are all "7"."""
    arrow_type = getattr(getattr(keys, "dtype", None), "pyarrow_dtype", getattr(keys, "type", None))
    if getattr(arrow_type, "extension_name", None) == "arrow.uuid":  # which pandas takes for bytes
        keys = pa.array(keys).to_pylist()
    array = np.array(keys, dtype=object) if isinstance(keys, list | tuple) else keys
    if np.shape(array)[1:] == (1,):
        array = np.ravel(array)
    if np.ndim(array) != 1:
        raise InputError("keys must be one column, with an id for each row.")
    column = pd.Series(array).infer_objects()
    if column.dtype.kind in "mM":  # or pandas would spell a date according to its neighbours
        column = column.map(str, na_action="ignore")
    if column.dtype.kind == "f":
        rounded = (column.abs() >= 2 ** (np.finfo(column.to_numpy().dtype).nmant + 1)).to_numpy()
        if rounded.any():
            raise InputError(
                f"The key in {errors.rows(column.index, rounded)} is too long for a float, which "
                f"has lost its last digits. Read the ids as text or as integers."
            )
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
        return pa.array(column.to_numpy()).cast(pa.large_string())
    try:
        text = pc.utf8_trim_whitespace(pa.array(column.astype("string"), pa.large_string()))
    except (UnicodeError, pa.ArrowInvalid):
        raise InputError(
            "keys holds bytes that are not text. To get the decisions that `fairens apply` gives, "
            "pass uuid.UUID(bytes=key) for a UUID, and key.hex() for other bytes."
        ) from None
    text = pc.replace_substring_regex(text, r"^(?:\+|(-))?0*(\d+)(?:\.0*)?$", r"\1\2")
    missing = np.asarray(pc.fill_null(pc.equal(text, ""), True))
    if missing.any():
        raise InputError(f"keys is missing in {errors.rows(column.index, missing)}.")
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def _splitmix(state: np.ndarray) -> np.ndarray:
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
