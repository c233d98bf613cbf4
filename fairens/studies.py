"""The studies: which data, networks and recipe each uses. Loading one trains what is missing."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fairens.api.train import train
from fairens.core.predictions import Predictions
from fairens.datasets import adult, catalog, chexpert, fairface, utkface
from fairens.datasets.dataset import Dataset
from fairens.errors import InputError, listed, unknown
from fairens.training.recipes import Network, Recipe
from fairens.training.study import fit_for

Names = str | Sequence[str] | None

PROFILES = {
    **dict.fromkeys(("smoke", "quick", "pretrained"), "adult"),  # 10b and 12 define the last
    **dict(faces="faces", paper="paper"),
}
FACE_LABELS = ("age", "gender", "race")

# In each table, the main network comes first.
ADULT_NETWORKS = {
    "MLP": Network("mlp", hidden=(128, 128)),
    "tiny MLP": Network("mlp", hidden=(16, 16)),
    "small MLP": Network("mlp", hidden=(48, 48)),
    "gated MLP": Network("gated", hidden=(32, 32)),
}
FACE_NETWORKS = {
    "CNN": Network("cnn", (128,), ((16, 4, 2), (32, 2, 2), (64, 2, 2)), normalise=True),
    "tiny CNN": Network("cnn", (16,), ((8, 4, 2), (8, 2, 2), (16, 2, 2)), normalise=True),
    "small CNN": Network("cnn", (48,), ((8, 4, 2), (16, 2, 2), (32, 2, 2)), normalise=True),
    "MLP": Network("mlp", (128, 64), normalise=True),
}
PAPER_NETWORKS = {
    "ResNet50": Network("resnet50"),
    "ResNet18": Network("resnet18"),
    "ResNet34": Network("resnet34"),
    "RegNet-Y 800MF": Network("regnet_y_800mf"),
    "EfficientNetV2-S": Network("efficientnet_v2_s"),
}
ADULT = Recipe(epochs=20)
FACES = Recipe(6, 512, learning_rate=0.05, optimiser="muon", schedule="one_cycle", flip=True)
PAPER_FACES = Recipe(100, learning_rate=0.01, optimiser="sgd", schedule="linear_cosine", flip=True)
PAPER_CHEXPERT = replace(PAPER_FACES, epochs=30)


@dataclass(frozen=True, eq=False)
class Problem:
    """A target, and how to learn it.

    Attributes:
        datasets: Members learn from the first one's training rows, and predict all other rows.
        performance: "accuracy" or "auroc".
        most_rows: If given, each split is thinned evenly to at most this many rows.
    """

    target: str
    attributes: Sequence[str]
    datasets: Sequence[Dataset]
    recipe: Recipe
    performance: str = "accuracy"
    most_rows: int | None = None

    def ensembles(self, network: Network, **options: Any) -> Predictions:
        """Give the data and the network's ``fit`` to ``fairens.train``, with its options."""
        first = self.datasets[0]
        parts = [(first, self._rows(first, "train"))] + [
            (dataset, self._rows(dataset, split))
            for dataset in self.datasets
            for split in dataset.table["split"].cat.remove_unused_categories().cat.categories
            if split != "train"
        ]
        fit, X = fit_for(network, self.recipe, self.target, parts)
        table = pd.concat([data.table.iloc[rows] for data, rows in parts], ignore_index=True)
        y, names = table[self.target], table["split"].astype(str)
        predictions = train(
            fit,
            X,
            y,
            sensitive_features=table[list(self.attributes)],
            split=pd.Categorical(names, names.unique()),
            pos_label=y.cat.categories[1] if fit.classes == 2 else None,
            as_is=True,  # nothing here can be misread, however badly a network has learnt
            **options,
        )
        clusters = None
        if first.people is not None:  # a data set that knows its people is never one of several
            predicted = np.concatenate([rows for _, rows in parts[1:]])
            clusters = pd.factorize(first.people.iloc[predicted])[0]
        return replace(
            predictions,
            attributes=predictions.attributes.reset_index(drop=True),
            split=predictions.split.remove_unused_categories(),
            performance=self.performance,
            clusters=clusters,
        )

    def _rows(self, dataset: Dataset, split: str) -> np.ndarray:
        rows = np.flatnonzero(dataset.table["split"] == split)
        if self.most_rows is None or len(rows) <= self.most_rows:
            return rows
        return rows[np.arange(self.most_rows) * len(rows) // self.most_rows]


@dataclass(frozen=True)
class Study:
    """A study's definition.

    Attributes:
        problems: Loads the data, given the profile and the study's own options.
        networks: The main network, then its variants.
        smoke_rows: How many rows of each split the smoke profile keeps.
        targets_compared: On how many targets, from the first, the networks are compared.
    """

    problems: Callable[..., list[Problem]]
    networks: dict[str, Network]
    runs: int = 5
    smoke_rows: int = 2000
    targets_compared: int = 1


@dataclass(frozen=True, eq=False)
class Variant:
    """One network's ensembles, with a ``Predictions`` for each target."""

    family: str
    parameters: int
    predictions: list[Predictions] = field(repr=False)


def default_study(profile: str) -> str:
    """The study that a profile stands for."""
    if profile not in PROFILES:
        raise unknown("profile", profile, PROFILES)
    return PROFILES[profile]


def load(study: str = "", profile: str = "quick", **options: Any) -> list[Predictions]:
    """Get the predictions of a study's main network, training any members that are not cached.

    Args:
        study: "adult", "adult_multiclass", "faces", "faces_age_bands" or "paper". By default it is
            the profile's own study.
        profile: "quick", "faces", "pretrained" or "paper", or "smoke" for a tiny trial run.
        **options: Every study takes those below, and None, "" or [] leaves one at its default.
            docs/training.md lists the options that belong to one study, such as ``datasets``.

            - ``scheduler``: the address of a Dask scheduler. By default, ``FAIRENS_SCHEDULER``.
            - ``runs``, ``members``: a count, or a list of particular ones, numbered from 0.
            - ``seed``: any number but 0 gives other members, to see whether a finding survives.
            - ``targets``, ``architectures``: a list, or names with commas between them.

    Returns:
        A list with a `~fairens.Predictions` for each target.

    Examples:
        >>> from fairens import studies
        >>> studies.load("adult", "smoke", runs=1, members=2)
        [Predictions of 'income': 1 run × 2 members × 6,000 rows × 2 classes]
    """
    [(_, _, predictions)] = _ensembles(study, profile, compare=False, options=options).values()
    return predictions


def variants(study: str = "", profile: str = "quick", **options: Any) -> dict[str, Variant]:
    """The same study with each of its networks, the main one first. Options are as for ``load``."""
    from fairens.training.loop import build  # only here does this process need torch

    trained, variants = _ensembles(study, profile, compare=True, options=options), {}
    for title, (network, problem, predictions) in trained.items():
        shape, classes = problem.datasets[0].inputs.shape[1:], len(predictions[0].classes)
        weights = sum(part.numel() for part in build(network, shape, classes).parameters())
        family = network.family.rstrip("0123456789")  # resnet18 is a resnet
        variants[title] = Variant(family, weights, predictions)
    return variants


def pick(kind: str, chosen: Names, known: Iterable[str]) -> list[str]:
    """The known names that are in a list, or in a text with commas. No choice means all."""
    parts = chosen.split(",") if isinstance(chosen, str) else chosen or []
    if not isinstance(parts, Sequence):
        raise InputError(f"Expected a name or a list of names, not {chosen!r}.")
    spellings = {name.casefold(): name for name in known}
    wanted = {name.casefold(): name for part in parts if (name := str(part).strip())}
    for folded, name in wanted.items():
        if folded not in spellings:
            raise unknown(kind, name, spellings.values())
    return [name for folded, name in spellings.items() if folded in wanted or not wanted]


def _census(offered: str, profile: str, targets: Names = None) -> list[Problem]:
    (target,) = pick("target", targets, [offered])
    return [Problem(target, ["sex", "race", "age"], [adult.load(target)], ADULT)]


def _faces(
    profile: str, targets: Names = None, datasets: Names = None, old_from: int = 30
) -> list[Problem]:
    chosen = pick("target", targets, FACE_LABELS)
    sets = _require(pick("data set", datasets, ["fairface", "utkface"]))
    return _face_problems(chosen, sets, FACES, size=32, grey=True, old_from=old_from)


def _faces_age_bands(profile: str, targets: Names = None) -> list[Problem]:
    (target,) = pick("target", targets, ["age_band"])
    return [Problem(target, ["gender", "race"], [fairface.load(32, grey=True)], FACES)]


def _paper(
    profile: str, targets: Names = None, datasets: Names = None, old_from: int = 30
) -> list[Problem]:
    sets = pick("data set", datasets, ["fairface", "utkface", "chexpert"])
    offered = [*FACE_LABELS] if sets != ["chexpert"] else []
    chosen = pick("target", targets, [*offered, "no_finding"] if "chexpert" in sets else offered)
    of_faces = [target for target in chosen if target in FACE_LABELS]
    _require(
        [name for name in sets if ("no_finding" in chosen if name == "chexpert" else of_faces)]
    )
    size = 32 if profile == "smoke" else 224
    problems = []
    if of_faces:
        preparation = {"size": size, "grey": False, "old_from": old_from}
        problems += _face_problems(of_faces, sets, PAPER_FACES, **preparation)
    if "no_finding" in chosen:
        x_rays = [chexpert.load(size, grey=True)]
        problems += [Problem("no_finding", FACE_LABELS, x_rays, PAPER_CHEXPERT, "auroc")]
    return problems


def _face_problems(
    targets: list[str], sets: list[str], recipe: Recipe, **preparation: Any
) -> list[Problem]:
    """Each label in turn is the target, and the other two are the protected attributes."""
    faces = [fairface.load(**preparation)]
    faces += [utkface.load(**preparation)] if "utkface" in sets else []
    return [
        Problem(target, [label for label in FACE_LABELS if label != target], faces, recipe)
        for target in targets
    ]


def _require(sets: list[str]) -> list[str]:
    """Report a missing data set before any time goes into preparing the others."""
    if "utkface" in sets and "fairface" not in sets:
        raise InputError("UTKFace only tests networks trained on FairFace: name fairface too.")
    for name in sets:
        catalog.require(name)
    return sets


STUDIES = {
    "adult": Study(partial(_census, "income"), ADULT_NETWORKS),
    "adult_multiclass": Study(partial(_census, "marital_status"), ADULT_NETWORKS, runs=1),
    "faces": Study(_faces, FACE_NETWORKS),
    "faces_age_bands": Study(_faces_age_bands, FACE_NETWORKS),
    "paper": Study(_paper, PAPER_NETWORKS, smoke_rows=96, targets_compared=4),
}


def _ensembles(
    name: str, profile: str, compare: bool, options: dict[str, Any]
) -> dict[str, tuple[Network, Problem, list[Predictions]]]:
    usual = default_study(profile)
    (name,) = pick("study", [name or usual], STUDIES)
    study, is_smoke = STUDIES[name], profile == "smoke"
    options = {key: value for key, value in options.items() if value not in (None, "", [])}
    sizes = {
        "runs": options.pop("runs", min(study.runs, 2) if is_smoke else study.runs),
        "members": options.pop("members", 3 if is_smoke else 10),
        "seed": options.pop("seed", 0),
        "scheduler": options.pop("scheduler", ""),
    }
    networks = pick("architecture", options.pop("architectures", None), study.networks)
    if foreign := options.keys() - inspect.signature(study.problems).parameters.keys():
        raise InputError(f"The {name} study has no option {listed(sorted(foreign))}.")

    problems = study.problems(profile, **options)[: study.targets_compared if compare else None]
    if is_smoke:
        problems = [_shrink(problem, study.smoke_rows) for problem in problems]
    trained = {}
    for title in networks if compare else networks[:1]:
        network = study.networks[title]
        predictions = [
            problem.ensembles(network, name=f"{name}, the {title} for {problem.target}", **sizes)
            for problem in problems
        ]
        trained[title] = network, problems[0], predictions
    return trained


def _shrink(problem: Problem, rows: int) -> Problem:
    """A few steps on a few rows: enough to run every cell, and no more."""
    recipe = replace(problem.recipe, epochs=2, batch_size=max(rows // 16, 48))
    return replace(problem, recipe=recipe, most_rows=rows)
