"""The parameters with which each lesson's results were committed.

A kernel cannot look them up in its notebook, since an edit in JupyterLab rewrites that.
"""

from collections.abc import Mapping
from typing import Any

_STUDY = {
    **dict.fromkeys(("runs", "members", "threshold", "targets", "attributes")),
    **dict.fromkeys(("datasets", "architectures", "old_from")),
    **dict.fromkeys(("study", "reading", "combine", "feature_table", "image_table"), ""),
    **dict(table_options={}, image_options={}, tolerance=0.05),
}
# Notebook 07 fills in its blanks, so a tuple lists the value before and after.
_NEW_DATA = {
    **dict(study=("", "adult_multiclass"), attribute=("", "sex")),
    **dict(criterion="demographic_parity", tolerance=0.05, confidence=0.95),
}
_AUDIT = {
    **dict.fromkeys(("threshold", "reference", "confidence", "costs")),
    **dict.fromkeys(("budget", "min_ratio", "min_recall")),
    **dict(file="", reading="", combine="", criterion="equalized_odds", tolerance=0.05),
    **dict(loss="unweighted", no_harm=False, blind=False, chance=True, shrink=False),
    "resamples": 1000,
}
# By the name that starts the lesson. Each also has the parameter `seed`, which is 0.
COMMITTED: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("eigenfaces", "adult"), _STUDY),
    "fashion_mnist": dict(runs=None, members=None, architecture="small"),
    "multiclass_synthetic": dict(rows=1000, tolerance=0.0),
    "multiclass_real_world": dict(train_forests=False, example="cannabis"),
    **dict.fromkeys(("adult_multiclass", "faces_age_bands"), _NEW_DATA),
    "audit": _AUDIT,
    "deployment": dict(miss_cost=3.0, budget=0.2, min_ratio=0.8),
    "recipes": dict(runs=None, members=None, backbone="", image_size=64),
    **{lab: {} for lab in ("lab1", "lab2", "lab3")},
}


def edits(name: str, notebook: Mapping[str, Any]) -> str:
    """Which of a notebook's ``globals()`` are not as committed, as in "seed=1, rows=500"."""
    changed = []
    for parameter, usual in (COMMITTED[name] | {"seed": 0} if name in COMMITTED else {}).items():
        allowed = map(repr, usual if isinstance(usual, tuple) else [usual])
        if parameter in notebook and repr(notebook[parameter]) not in allowed:
            changed.append(f"{parameter}={notebook[parameter]!r}")
    return ", ".join(changed)
