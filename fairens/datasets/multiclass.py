"""The four tables of the multiclass paper, prepared as its authors describe. See notebook 06."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fairens.datasets import adult, catalog
from fairens.errors import InputError, unknown


@dataclass(frozen=True, eq=False)
class Records:
    """One data set, in the order of its file.

    Attributes:
        features: Numbers that a model may use. They include the protected attribute.
        labels: Each row's true class.
        groups: Each row's protected group.
        patients: Who each row describes, where one person has many rows.
    """

    features: np.ndarray
    labels: pd.Categorical
    groups: pd.Categorical
    patients: np.ndarray | None = None


def cannabis(path: Path) -> Records:
    """When someone last used cannabis, from background, personality and five other habits."""
    raw = pd.read_csv(path, header=None)  # an id, 12 traits, then one column for each drug
    use = raw.iloc[:, 13:].map(lambda level: int(level.removeprefix("CL")))
    ethnicity, alcohol, caffeine, drug, chocolate, mushrooms, nicotine = 5, 13, 17, 18, 19, 28, 29
    features = raw.iloc[:, 1:13].join(use[[alcohol, caffeine, chocolate, mushrooms, nicotine]])
    labels = pd.cut(use[drug], [-1, 0, 2, 6], labels=["never", "not last year", "last year"])
    groups = np.where(np.isclose(raw[ethnicity], -0.31685), "white", "non-white")
    return Records(features.to_numpy(float), pd.Categorical(labels), pd.Categorical(groups))


def obesity(path: Path) -> Records:
    """Weight category from habits. The two heaviest are left out: each is nearly all one sex."""
    levels = {
        "Insufficient_Weight": "underweight",
        "Normal_Weight": "normal",
        "Overweight_Level_I": "overweight I",
        "Overweight_Level_II": "overweight II",
        "Obesity_Type_I": "obese I",
    }
    raw = pd.read_csv(path)
    raw = raw[raw["NObeyesdad"].isin(levels)]
    features = pd.get_dummies(raw.drop(columns=["Height", "Weight", "NObeyesdad"]))
    labels = pd.Categorical(raw["NObeyesdad"].map(levels), list(levels.values()))
    return Records(features.to_numpy(float), labels, pd.Categorical(raw["Gender"].str.lower()))


def bar(path: Path) -> Records:
    """A graduate's result at the bar exam, from sex, race, LSAT score and college grades.

    As in the paper, the one non-graduate is left out and the 16 people of unrecorded race count
    as non-white. An unrecorded race or sex is a category of its own among the features.
    """
    levels = {
        "a Passed 1st time": "passed first time",
        "b Passed 2nd time": "passed second time",
        "c Failed": "failed",
    }
    raw = pd.read_csv(path, usecols=["sex", "race", "lsat", "ugpa", "bar"])
    raw = raw[raw["bar"].isin(levels)]
    features = pd.get_dummies(raw[["lsat", "ugpa", "sex", "race"]], columns=["sex", "race"])
    labels = pd.Categorical(raw["bar"].map(levels), list(levels.values()))
    groups = np.where(raw["race"] == 7, "white", "non-white")
    return Records(features.to_numpy(float), labels, pd.Categorical(groups))


def parkinsons(path: Path) -> Records:
    """The severity of Parkinson's disease, in three bins, from a recording of the voice."""
    raw = pd.read_csv(path)
    score = raw["total_UPDRS"].to_numpy()
    labels = pd.cut(score, [-np.inf, *otsu_cuts(score), np.inf], labels=["low", "moderate", "high"])
    features = raw.drop(columns=["subject#", "motor_UPDRS", "total_UPDRS"])
    groups = pd.Categorical(np.where(raw["sex"] == 1, "female", "male"))
    return Records(features.to_numpy(float), labels, groups, raw["subject#"].to_numpy())


READERS: dict[str, Callable[[Path], Records]] = {
    reader.__name__: reader for reader in (bar, cannabis, obesity, parkinsons)
}


def load(name: str) -> Records:
    """Read one of the four from its raw file, which `fairens data download` fetches."""
    if name not in READERS:
        raise unknown("data set", name, READERS)
    return READERS[name](catalog.locate(name))


def marital_status(rows: int | None = None) -> Records:
    """A stand-in that needs no download: marital status by sex, in Adult's test file."""
    features, table = adult.features("marital_status")
    tested = np.flatnonzero(table["split"] == "adult")[:rows]
    labels, groups = (pd.Categorical(table[name])[tested] for name in ("marital_status", "sex"))
    return Records(features.to_numpy()[tested], labels, groups)


def otsu_cuts(values: np.ndarray | list[float]) -> tuple[float, float]:
    """Otsu's method: the two thresholds that leave the least variance within three bins.

    The search is exact: it tries every pair of gaps between the values, not a histogram's edges.

    >>> otsu_cuts([1, 2, 3, 10, 11, 12, 30])
    (6.5, 21.0)
    """
    levels, repeats = np.unique(values, return_counts=True)
    if len(levels) < 3:
        raise InputError("Three bins need at least three different values.")
    sizes, sums = np.cumsum(repeats), np.cumsum(repeats * (levels - np.mean(values)))
    low, high = np.triu_indices(len(levels) - 1, 1)  # the last level of the first two bins

    def between(start: np.ndarray, end: np.ndarray | int) -> np.ndarray:
        return (sums[end] - sums[start]) ** 2 / (sizes[end] - sizes[start])

    # The total variance is fixed, so the least within the bins is the most between them.
    best = np.argmax(sums[low] ** 2 / sizes[low] + between(low, high) + between(high, -1))
    midpoints = (levels[:-1] + levels[1:]) / 2
    return float(midpoints[low[best]]), float(midpoints[high[best]])
