"""Grow the forests from the raw files, and write the counts in this folder."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import sklearn

from fairens.datasets.multiclass import load
from fairens.experiments.forests import FORMAT, NAMES, SEED, TREES, BlackBox, train
from fairens.experiments.scoring import count_table
from fairens.files import atomic, write_csv


def store(box: BlackBox, path: Path) -> None:
    """Write the counts of a full-size forest as JSON, with a line for each fold."""
    record = {
        "format": FORMAT,
        "forest": {"trees": TREES, "seed": SEED, "scikit-learn": sklearn.__version__},
        "axes": ["fold", "group", "true class", "predicted class"],
        "groups": box.groups,
        "classes": box.classes,
    }
    head = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in record.items())
    schemes = ",\n".join(
        f'    "{scheme}": [\n' + ",\n".join(f"      {fold}" for fold in folds.tolist()) + "\n    ]"
        for scheme, folds in box.folds.items()
    )
    with atomic(path) as scratch:
        scratch.write_text(f'{{\n{head}  "folds": {{\n{schemes}\n  }}\n}}\n', encoding="utf-8")


if __name__ == "__main__":
    folder = Path(__file__).parent
    for name in NAMES:
        store(train(load(name)), folder / f"{name}.json")
    bar = load("bar")
    bar = replace(bar, features=bar.features.round())  # as the paper's code does
    boxes = [train(bar, seed=seed) for seed in range(10)]
    counts = [count_table(box.counts, box.groups, box.classes) for box in boxes]
    write_csv(pd.concat(counts, keys=range(10), names=["seed"]), folder / "bar_by_seed.csv")
    print(f"Wrote the counts to {folder}")
