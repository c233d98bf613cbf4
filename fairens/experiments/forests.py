"""The black boxes of notebook 06: random forests, and the counts of what they predict.

``python -m fairens.experiments.forests`` rebuilds ``data/multiclass/`` from the raw files.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold

from fairens import cache, paths
from fairens.datasets.multiclass import READERS, Records, load
from fairens.errors import InputError, unknown
from fairens.experiments.scoring import count_table
from fairens.files import atomic, write_csv

NAMES = tuple(READERS)
FORMAT, TREES, FOLDS, SEED = 1, 1000, 5, 0
FEWEST_TREES = 30  # with fewer, some row is likely to be in the sample of every tree


@dataclass(frozen=True, eq=False)
class BlackBox:
    """All that a label rule needs to know about a classifier.

    Attributes:
        groups: The group names.
        classes: The class names.
        folds: Counts with the axes (fold, group, true class, predicted class). "shuffled" and
            "unshuffled" split the same out-of-bag predictions. "unseen patients", where there
            are patients, holds the predictions of forests that never met the fold's patients.
    """

    groups: list[str]
    classes: list[str]
    folds: dict[str, np.ndarray]

    @property
    def counts(self) -> np.ndarray:
        """The counts of all rows, with the axes (group, true class, predicted class)."""
        return self.folds["shuffled"].sum(axis=0)


def raw_tables(wanted: bool | str) -> dict[str, Records]:
    """The paper's four tables if they are wanted, which papermill may say as text. Else none."""
    if (answer := str(wanted).lower()) not in ("true", "false"):
        raise unknown("value of train_forests", wanted, ["true", "false"])
    return {name: load(name) for name in NAMES if answer == "true"}


def out_of_bag(table: Records, trees: int = TREES, *, seed: int = SEED) -> np.ndarray:
    """Each row's class probabilities, from the trees that did not train on it. Cached."""

    def predict() -> np.ndarray:
        forest = _forest(trees, seed).set_params(oob_score=True)
        return forest.fit(table.features, table.labels.codes).oob_decision_function_

    return _cached("out-of-bag", table, trees, seed, predict)


def assign_folds(n: int, shuffle: bool = True, *, seed: int = SEED) -> np.ndarray:
    """Each row's fold: drawn at random, or five consecutive stretches of the file."""
    folds = np.empty(n, dtype=np.intp)
    splitter = KFold(FOLDS, shuffle=shuffle, random_state=seed if shuffle else None)
    for fold, (_, rows) in enumerate(splitter.split(folds)):
        folds[rows] = fold
    return folds


def train(table: Records, trees: int = TREES, *, seed: int = SEED) -> BlackBox:
    """Grow the forests for one table, or find them in the cache, and count their predictions."""
    groups, classes = table.groups.categories.tolist(), table.labels.categories.tolist()

    def tally(folds: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        counts = np.zeros((FOLDS, len(groups), len(classes), len(classes)), int)
        np.add.at(counts, (folds, table.groups.codes, table.labels.codes, predicted), 1)
        return counts

    predicted = out_of_bag(table, trees, seed=seed).argmax(axis=1)
    tallies = {
        "shuffled": tally(assign_folds(len(predicted), seed=seed), predicted),
        "unshuffled": tally(assign_folds(len(predicted), shuffle=False), predicted),
    }
    if table.patients is not None:
        patients, patient = np.unique(table.patients, return_inverse=True)
        folds = assign_folds(len(patients), seed=seed)[patient]
        tallies["unseen patients"] = tally(folds, _predict_unseen(table, folds, trees, seed))
    return BlackBox(groups, classes, tallies)


def stored(name: str) -> BlackBox:
    """The counts that `train` gave for one of the paper's data sets, as shipped in ``data/``."""
    if name not in NAMES:
        raise unknown("data set", name, NAMES)
    path = paths.bundled("data", "multiclass", f"{name}.json")
    record = json.loads(path.read_text(encoding="utf-8"))
    if record["format"] != FORMAT:
        raise InputError(f"{path} has format {record['format']}, but fairens reads {FORMAT}.")
    folds = {scheme: np.array(counts) for scheme, counts in record["folds"].items()}
    return BlackBox(record["groups"], record["classes"], folds)


def bar_by_seed() -> np.ndarray:
    """The stored counts of ten bar exam forests, by (seed, group, true class, prediction)."""
    table = pd.read_csv(paths.bundled("data", "multiclass", "bar_by_seed.csv"), index_col=[0, 1, 2])
    return table.to_numpy().reshape(-1, 2, 3, 3)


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


def _forest(trees: int, seed: int) -> RandomForestClassifier:
    if trees < FEWEST_TREES:
        raise InputError(f"Out-of-bag predictions need at least {FEWEST_TREES} trees, not {trees}.")
    return RandomForestClassifier(trees, random_state=seed, n_jobs=-1)


def _predict_unseen(table: Records, folds: np.ndarray, trees: int, seed: int) -> np.ndarray:
    def predict() -> np.ndarray:
        predicted = np.empty(len(folds), dtype=np.intp)
        for fold in range(FOLDS):
            held = folds == fold
            forest = _forest(trees, seed).fit(table.features[~held], table.labels.codes[~held])
            # One thread, because the order in which threads add votes could break a tie.
            predicted[held] = forest.set_params(n_jobs=1).predict(table.features[held])
        return predicted

    return _cached(f"unseen-{folds.tolist()}", table, trees, seed, predict)


def _cached(
    task: str, table: Records, trees: int, seed: int, predict: Callable[[], np.ndarray]
) -> np.ndarray:
    recipe = (FORMAT, task, trees, seed, sklearn.__version__, table.features.shape)
    key = hashlib.sha256(repr(recipe).encode())
    key.update(table.features.tobytes())
    key.update(table.labels.codes.tobytes())
    path = paths.cache_dir() / "forests" / f"{key.hexdigest()[:20]}.npz"
    if not (record := cache.read(path)):
        with cache.room(path.parent, table.features.nbytes):
            cache.write(path, record := cache.Record({"predictions": predict()}, {}))
    return record.arrays["predictions"]


if __name__ == "__main__":
    folder = paths.bundled("data", "multiclass")
    for name in NAMES:
        store(train(load(name)), folder / f"{name}.json")
    bar = load("bar")
    bar = replace(bar, features=bar.features.round())  # as the paper's code does
    boxes = [train(bar, seed=seed) for seed in range(10)]
    counts = [count_table(box.counts, box.groups, box.classes) for box in boxes]
    write_csv(pd.concat(counts, keys=range(10), names=["seed"]), folder / "bar_by_seed.csv")
    print(f"Wrote the counts to {folder}")
