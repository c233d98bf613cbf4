"""The rule file: readable, versioned JSON, with a checksum that reveals damage.

docs/rule-file.md describes each key.
"""

import hashlib
import json
from collections.abc import Hashable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from fairens import files
from fairens.errors import InputError, unknown
from fairens.postprocess import disclosure, explanation
from fairens.postprocess.goal import Goal
from fairens.postprocess.grid import Bands, Cells, Grid, Labels, Ranges, Tally, Tilts
from fairens.postprocess.rule import VERSION, Rule

FORMAT = "fairens rule"
_LATER_KEYS = ("any_scale", "columns", "clustered", "was_met")  # which older files lack


def write(path: Path, rule: Rule, seed: int, reading: Mapping[str, Any]) -> None:
    """Write a rule, the seed of its decisions, and how its input is read."""
    content = json.loads(to_json(rule))
    saved = parse(content)  # the words may know no more than the rest of the file
    document = {
        "format": FORMAT,
        "version": VERSION,
        "words": [explanation.describe_guarantee(saved), *explanation.describe_parts(saved)],
        "seed": seed,
        "seed_is_given": rule.seed_is_given,
        "reading": _check_reading(reading),
        **content,
    }
    with files.atomic(path) as scratch:
        text = _pretty(document | {"sha256": _checksum(document)})
        scratch.write_text(text + "\n", encoding="utf-8")


def to_json(rule: Rule) -> str:
    """The keys of the file that hold the rule itself."""
    was_met, records, rule = rule.is_met, rule.records or _records(rule), rule.merged()
    grid, favourable = rule.grid, rule.goal.favourable
    document: dict[str, Any] = {
        "first_version": rule.version,
        "goal": asdict(rule.goal) | {"favourable": _name(favourable)},
        "was_met": was_met,
        "columns": rule.columns,
        "any_scale": rule.any_scale,
        "clustered": rule.clustered,
        "classes": [_name(name) for name in rule.classes],
    }
    parts = list(map(_part, grid.cells, rule.chances))
    if grid.blind:
        document |= {"proxy": grid.bands and grid.bands._asdict(), "bands": parts}
    document["groups"] = [
        {"name": _name(name), **({} if grid.blind else parts[group]), "fitted": records[group]}
        for group, name in enumerate(rule.groups)
    ]
    return json.dumps(document, default=lambda array: array.tolist())


def _part(cells: Cells, chances: np.ndarray) -> dict[str, Any]:
    own = {"thresholds": cells.edges} if isinstance(cells, Ranges) else vars(cells)
    return {"cells": cells.kind, **own, "probabilities": chances}


def _records(rule: Rule) -> list[disclosure.Record]:
    """What may be said of each group's fitted rows, in the cells that the file has."""
    counts, squares = rule.tally
    close = squares if rule.close_squares is None else rule.close_squares
    rule, records = replace(rule, tally=Tally(counts, close)).merged(), []
    for group, used in enumerate(rule.grid.used):
        treatments = np.column_stack([rule.grid.unadjusted[group], rule.table[group]])[used]
        tally = Tally(*(table[group][:, used] for table in rule.tally))
        records.append(disclosure.record(tally, treatments, squares[group].sum()))
    return records


def read(path: Path) -> tuple[Rule, int, dict[str, Any]]:
    """Read what `write` wrote. Refuse a file that is damaged, newer, or something else."""
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the rule {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not a rule: it is not valid JSON.") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f'{path} is not a rule: it lacks "format": "{FORMAT}".')
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{path} is a version {version} rule, from a newer fairens. This one reads up to "
            f"version {VERSION}: upgrade it."
        )
    try:
        _require(version in range(1, VERSION + 1), "its version is not a known one")
        rule, reading = parse(document), _check_reading(document["reading"])
        _require(isinstance(document["seed"], int), "its seed is not a whole number")
        stated = document.pop("sha256")
        _require(stated == _checksum(document), "it has changed since it was saved")
    except KeyError as error:
        raise InputError(f"The rule {path} is damaged: {error} is missing.") from error
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError) as error:
        raise InputError(f"The rule {path} is damaged: {str(error).rstrip('.')}.") from error
    return rule, document["seed"], reading


def parse(document: dict[str, Any]) -> Rule:
    """The rule in a document of any version."""
    classes, entries = list(document["classes"]), document["groups"]
    groups = [entry["name"] for entry in entries]
    for names in (classes, groups):
        _require(len(set(names)) == len(names) > 1, "it needs two distinct classes and groups")
    goal, bands = Goal(**document["goal"]), None
    parts = document["bands"] if goal.blind else entries
    if proxy := document.get("proxy"):
        shape = (len(parts), len(proxy["scale"]))
        bands = Bands(_array(proxy, "centres", shape), _array(proxy, "scale", shape[1:]))
    cells = [_parse_cells(part, len(classes), goal.threshold) for part in parts]
    _require(len({kind.kind for kind in cells}) == 1, "its groups' cells differ in kind")
    grid, chances = Grid(cells, len(groups), goal.blind, bands), []
    for part, length in zip(parts, grid.lengths, strict=True):
        chances.append(_array(part, "probabilities", (length, len(classes))))
        valid = (chances[-1] >= 0).all() and np.allclose(chances[-1].sum(axis=1), 1)
        _require(valid, f"the probabilities{_owner(part)} do not add up to 1")
    tables = np.zeros((3, len(groups), len(classes), grid.unadjusted.shape[1]))
    for group, (entry, used) in enumerate(zip(entries, grid.used, strict=True)):
        shape = (len(classes), int(used.sum()))
        if "fitted" in entry:
            tables[:2, group][..., used] = disclosure.estimate(entry["fitted"], *shape)
            continue
        for table, key in zip(tables, ("counts", "squares", "shrunk"), strict=True):
            table[group][:, used] = _array(entry, key if key in entry else "counts", shape)
    later = {key: document[key] for key in _LATER_KEYS if key in document}
    later["version"] = int(document.get("first_version") or document.get("version", VERSION))
    # Before a file said so, 0 was the seed of every rule that was given none.
    later["seed_is_given"] = bool(document.get("seed_is_given", document.get("seed")))
    if "fitted" in entries[0]:
        later["records"] = [entry["fitted"] for entry in entries]
    elif goal.shrink:  # up to version 3, a file held exact counts, and these too
        later["shrunk"] = tables[2]
    return Rule(goal, classes, groups, grid, chances, Tally(*tables[:2]), **later)


def _parse_cells(entry: dict[str, Any], n_classes: int, threshold: float) -> Cells:
    if entry["cells"] == Ranges.kind and n_classes == 2:
        key = "thresholds" if "thresholds" in entry else "edges"  # as up to version 3
        edges = _array(entry, key, (len(entry[key]),))
        _require(len(edges) > 0 and (np.diff(edges) > 0).all(), f"its {key} do not ascend")
        return Ranges(edges, threshold)
    if entry["cells"] == Tilts.kind and n_classes > 2:
        pairs = np.array(entry["pairs"], dtype=int).reshape(-1, 2)
        _require(np.isin(pairs, range(n_classes)).all(), "its pairs are not of its classes")
        return Tilts(float(entry["power"]), _array(entry, "payoff", (n_classes, n_classes)), pairs)
    _require(entry["cells"] == Labels.kind, f"it has cells of the kind {entry['cells']!r}")
    return Labels(n_classes)


def _array(entry: dict[str, Any], key: str, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(entry[key], dtype=float)
    valid = array.shape == shape and np.isfinite(array).all()
    _require(valid, f"the {key}{_owner(entry)} are not numbers of the shape {shape}")
    return array


def _owner(entry: dict[str, Any]) -> str:
    return f" of group {entry['name']!r}" if "name" in entry else ""


def _check_reading(reading: Mapping[str, Any]) -> dict[str, Any]:
    checked: dict[str, Any] = {}
    for key, value in reading.items():
        if key in ("members", "member_classes", "groups", "proxy"):
            checked[key] = [value] if isinstance(value, str) else [str(name) for name in value]
        elif key in ("label", "flags"):  # the latter are for `fairens apply`, such as "--logits"
            checked[key] = str(value)
        elif key == "cuts":
            checked[key] = {str(name): [float(cut) for cut in value[name]] for name in value}
        else:
            raise unknown("entry of reading", key, ("members", "groups", "label", "cuts", "flags"))
    return checked


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _name(value: Hashable) -> Hashable:
    """JSON holds texts, numbers and booleans. Any other name, such as an interval, is spelt."""
    return value if isinstance(value, str | int | float | None) else str(value)


def _checksum(document: dict[str, Any]) -> str:
    """A digest of the content alone: spacing, key order and 1 for 1.0 make no difference."""
    content = json.loads(json.dumps(document), parse_int=float)
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _pretty(value: Any, margin: str = "") -> str:
    """Indented JSON with a line for each sentence, each pool, and each row of a short matrix."""
    inner = margin + "  "
    if isinstance(value, dict) and value and "by_class" not in value:
        lines = [f"{inner}{_pretty(key)}: {_pretty(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{margin}}}"
    first = value[0] if isinstance(value, list) and value else None
    is_sentence = isinstance(first, str) and first.endswith(".")
    if isinstance(first, dict) or is_sentence or (isinstance(first, list) and len(value) <= 40):
        return "[\n" + ",\n".join(inner + _pretty(item, inner) for item in value) + f"\n{margin}]"
    return json.dumps(value, ensure_ascii=False)
