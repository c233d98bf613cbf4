"""Reading what `Predictions.save` wrote."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairens.core.predictions import FORMAT, Predictions
from fairens.core.truth import intersection
from fairens.errors import InputError
from fairens.intake import columns, truth
from fairens.intake.options import Reading
from fairens.intake.table import explained

_MAY_DIFFER = ("groups", "threshold", "combine", "favourable")


def is_saved(path: Path) -> bool:
    """The archive's first entry tells, even if the rest is cut off."""
    if not path.is_file():
        return False
    with explained(path), path.open("rb") as stream:
        return stream.read(41)[30:] == b"fairens.npy"


def read(path: Path) -> Predictions:
    """The predictions, as they were saved. Nothing is unpickled."""
    with explained(path), np.load(path, allow_pickle=False) as arrays:
        about = dict(json.loads(arrays["fairens"].item()))
        if about["version"] > FORMAT:
            raise InputError(f"{path} was saved by a newer fairens. Upgrade to read it.")
        index = pd.MultiIndex.from_arrays(
            [arrays[f"index_{level}"] for level in range(len(about["index"]))], names=about["index"]
        )
        attributes = {
            name: pd.Categorical.from_codes(codes, groups)
            for (name, groups), codes in zip(about["attributes"], arrays["groups"], strict=True)
        }
        found = Predictions(
            arrays["probabilities"],
            arrays["labels"],
            tuple(about["classes"]),
            pd.DataFrame(attributes, index if index.nlevels > 1 else index.get_level_values(0)),
            pd.Categorical.from_codes(arrays["split"], about["splits"]),
            weights=arrays.get("weights"),
            clusters=arrays.get("clusters"),
            member_names=tuple(about["member_names"]),
            **{name: about[name] for name in Predictions.SETTINGS},
        )
    is_class = np.isin(found.labels, range(len(found.classes)))
    if not (is_class.all() and np.isfinite(found.probabilities).all()):
        raise InputError(f"{path} has labels that are no class, or scores that are no number.")
    return found


def adjusted(found: Predictions, reading: Reading, groups: dict[str, list[str]]) -> Predictions:
    """Saved predictions under the few options that can still apply to them."""
    given = reading.given()
    if others := {name: value for name, value in given.items() if name not in _MAY_DIFFER}:
        raise InputError(
            f"Saved predictions know their own columns, so leave out {Reading(**others).flags()}."
        )
    if given.pop("groups", None):
        table, names = found.attributes, list(found.attributes)
        given["attributes"] = pd.DataFrame(
            {
                name: intersection(
                    {p: table[columns.find(p, names, "attribute")].array for p in parts}
                )
                for name, parts in groups.items()
            },
            table.index,
        )
    if "favourable" in given:
        given["favourable"] = truth.named("favourable", reading.favourable, found.classes)
    return replace(found, **given)
