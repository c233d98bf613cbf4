"""The studies: which data, networks and recipe each uses. Loading one trains what is missing."""

import inspect
import itertools
import runpy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

from fairens.api.train import train as train_own
from fairens.core.predictions import Predictions
from fairens.datasets import (
    adult,
    catalog,
    chexpert,
    eigenfaces,
    fairface,
    fashion_mnist,
    own_images,
    own_table,
    utkface,
)
from fairens.errors import InputError, listed, unknown
from fairens.training import controlled, recipes, selection
from fairens.training.ensembles import train
from fairens.training.plan import Network, Recipe, Seed
from fairens.training.problem import Problem
from fairens.training.selection import Names, Numbers, pick

PROFILES = {
    **dict.fromkeys(("smoke", "quick", "pretrained"), "adult"),  # notebook 10 defines the last
    **dict(faces="faces", paper="paper"),
}
FACE_LABELS = ("age", "gender", "race")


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
    """The predictions of a study's main network, one ``Predictions`` for each target.

    Every study takes these options. None, "" or [] leaves an option at its default.

    - ``scheduler``: the address of a Dask scheduler. By default, this machine trains.
    - ``runs``, ``members``: a count, or a list of particular ones, numbered from 0.
    - ``seed``: any number but 0 gives other members, to see whether a finding survives.
    - ``targets``, ``architectures``: a list, or names with commas between them.

    docs/training.md lists the options that belong to one study, such as ``datasets``.
    """
    (main,) = _ensembles(study, profile, compare=False, options=options).values()
    return main.predictions


def variants(study: str = "", profile: str = "quick", **options: Any) -> dict[str, Variant]:
    """The same study with each of its networks, the main one first. Options are as for ``load``."""
    return _ensembles(study, profile, compare=True, options=options)


def fashion(
    profile: str = "quick",
    *,
    scheduler: str = "",
    runs: Numbers = None,
    members: Numbers = None,
    seed: int = 0,
) -> controlled.Controlled:
    """The controlled FashionMNIST experiment, which notebook 03 explains."""
    default_study(profile)
    seeds = _seeds(profile, runs, members, seed)
    problem = Problem("garment", ["pair"], [fashion_mnist.load()], recipes.FASHION)
    problem = _shrink(problem, 1000) if profile == "smoke" else problem
    return controlled.run(problem, recipes.FASHION_NETWORK, seeds, scheduler)


def _census(offered: str, profile: str, targets: Names = None) -> list[Problem]:
    (target,) = pick("target", targets, [offered])
    return [Problem(target, ["sex", "race", "age"], [adult.load(target)], recipes.ADULT)]


def _eigenfaces(
    profile: str,
    scheduler: str = "",
    runs: Numbers = None,
    members: Numbers = None,
    seed: int = 0,
    targets: Names = None,
    old_from: int = 30,
) -> dict[str, Variant]:
    """The ensembles of notebook 01: its own lines on the same rows, and so its cached members."""
    page = runpy.run_path(str(eigenfaces.EMBEDDED.with_name("network.py")), run_name="__main__")
    is_smoke = profile == "smoke"
    inputs, people = (table[:: 16 if is_smoke else 1] for table in eigenfaces.features(old_from))
    found = [
        train_own(
            page["fit"],
            inputs.to_numpy(),
            people[target],
            sensitive_features=people[list(FACE_LABELS)].drop(columns=target),
            split=people["split"],
            runs=runs or (2 if is_smoke else 5 if target == "age" else 3),
            members=members or (3 if is_smoke else 10),
            seed=seed,
            scheduler=scheduler,
            name=f"eigenfaces, {target}",
        )
        for target in pick("target", targets, FACE_LABELS)
    ]
    weights = sum(part.numel() for part in page["network"](inputs.shape[1]).parameters())
    return {"MLP": Variant("mlp", weights, found)}


def _faces(
    profile: str, targets: Names = None, datasets: Names = None, old_from: int = 30
) -> list[Problem]:
    chosen = pick("target", targets, FACE_LABELS)
    sets = _require(pick("data set", datasets, ["fairface", "utkface"]))
    return _face_problems(chosen, sets, recipes.FACES, size=32, grey=True, old_from=old_from)


def _faces_age_bands(profile: str, targets: Names = None) -> list[Problem]:
    (target,) = pick("target", targets, ["age_band"])
    return [Problem(target, ["gender", "race"], [fairface.load(32, grey=True)], recipes.FACES)]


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
        problems += _face_problems(of_faces, sets, recipes.PAPER_FACES, **preparation)
    if "no_finding" in chosen:
        x_rays = [chexpert.load(size, grey=True)]
        problems += [Problem("no_finding", FACE_LABELS, x_rays, recipes.PAPER_CHEXPERT, "auroc")]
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


def _images(
    profile: str,
    targets: Names = None,
    attributes: Names = None,
    table: str = "",
    folder: str = "",
    file: str = "file",
    pos_label: object = None,
    person: str | None = None,
    split: str | None = None,
) -> list[Problem]:
    targets, attributes = _columns("images", table, targets, attributes)
    is_full = profile == "paper"
    columns: dict[str, Any] = {"file": file, "person": person, "split": split}
    problems = []
    for target in targets:
        groups = [name for name in attributes if name != target] or attributes
        dataset = own_images.load(
            folder or Path(table).expanduser().parent,
            table,
            target=target,
            attributes=groups,
            size=224 if is_full else 32,
            grey=False,
            pos_label=pos_label,
            **columns,
        )
        recipe = recipes.PAPER_FACES if is_full else recipes.OWN_IMAGES
        problems.append(Problem(target, groups, [dataset], recipe))
    return problems


def _table(
    profile: str,
    targets: Names = None,
    attributes: Names = None,
    table: str = "",
    features: Names = None,
    ignore: Names = None,
    pos_label: object = None,
    cuts: Names = None,
    person: str | None = None,
    split: str | None = None,
    missing: Any = None,
    drop_missing: bool = False,
) -> list[Problem]:
    targets, attributes = _columns("table", table, targets, attributes)
    problems = []
    for target in targets:
        groups = [name for name in attributes if name != target] or attributes
        others = [name for name in targets if name != target and name not in groups]
        dataset = own_table.load(
            table,
            target=target,
            attributes=groups,
            features=selection.names(features),
            ignore=[*selection.names(ignore), *others],
            pos_label=pos_label,
            cuts=cuts or (),
            person=person,
            split=split,
            missing=selection.names(str(missing) if isinstance(missing, Real) else missing),
            drop_missing=drop_missing,
        )
        recipe = recipes.for_table(int((dataset.table["split"] == "train").sum()))
        problems.append(Problem(target, groups, [dataset], recipe))
    return problems


def _columns(study: str, table: str, targets: Names, attributes: Names) -> list[list[str]]:
    chosen = [selection.names(targets), selection.names(attributes)]
    if not (table and all(chosen)):
        raise InputError(
            f"The {study} study needs table (a CSV file), and its columns targets and attributes."
        )
    return chosen


STUDIES = {
    "adult": Study(partial(_census, "income"), recipes.ADULT_NETWORKS),
    "adult_multiclass": Study(partial(_census, "marital_status"), recipes.ADULT_NETWORKS, runs=1),
    "faces": Study(_faces, recipes.FACE_NETWORKS),
    "faces_age_bands": Study(_faces_age_bands, recipes.FACE_NETWORKS),
    "paper": Study(_paper, recipes.PAPER_NETWORKS, smoke_rows=96, targets_compared=4),
    "table": Study(_table, recipes.ADULT_NETWORKS),
    "images": Study(_images, recipes.FACE_NETWORKS),
}


def _ensembles(
    name: str, profile: str, compare: bool, options: dict[str, Any]
) -> dict[str, Variant]:
    usual = default_study(profile)
    (name,) = pick("study", [name or usual], ["eigenfaces", *STUDIES])
    options = {key: value for key, value in options.items() if value not in (None, "", [])}
    if name == "eigenfaces":
        _refuse_foreign(options, name, _eigenfaces)
        return _eigenfaces(profile, **options)
    study = STUDIES[name]
    if (name, profile) == ("images", "paper"):
        study = replace(study, networks=recipes.PAPER_NETWORKS)

    scheduler = options.pop("scheduler", "")
    runs, members = options.pop("runs", None), options.pop("members", None)
    seeds = _seeds(profile, runs, members, options.pop("seed", 0), study.runs)
    networks = pick("architecture", options.pop("architectures", None), study.networks)
    networks = networks if compare else networks[:1]
    _refuse_foreign(options, name, study.problems)

    problems = study.problems(profile, **options)[: study.targets_compared if compare else None]
    if profile == "smoke":
        problems = [_shrink(problem, study.smoke_rows) for problem in problems]
    pairs = itertools.product(networks, problems)
    plans = [problem.plan(network, study.networks[network]) for network, problem in pairs]
    outcomes = iter(train(plans, seeds, scheduler, f"{name}, other networks" if compare else name))
    found = {}
    for network in networks:
        trained = [next(outcomes) for _ in problems]
        found[network] = Variant(
            family=study.networks[network].family.rstrip("0123456789"),  # resnet18 is a resnet
            parameters=trained[0].parameters,
            predictions=[
                problem.predictions(outcome.probabilities)
                for problem, outcome in zip(problems, trained, strict=True)
            ],
        )
    return found


def _refuse_foreign(options: dict[str, Any], study: str, takes: Callable) -> None:
    if foreign := options.keys() - inspect.signature(takes).parameters.keys():
        raise InputError(f"The {study} study has no option {listed(sorted(foreign))}.")


def _seeds(
    profile: str, runs: Numbers, members: Numbers, seed: int, usual_runs: int = 5
) -> list[list[Seed]]:
    usual = (min(usual_runs, 2), 3) if profile == "smoke" else (usual_runs, 10)
    return selection.seeds(
        usual[0] if runs in (None, "") else runs,
        usual[1] if members in (None, "") else members,
        seed,
    )


def _shrink(problem: Problem, rows: int) -> Problem:
    """A few steps on a few rows: enough to run every cell, and no more."""
    recipe = replace(problem.recipe, epochs=2, batch_size=max(rows // 16, 48))
    return replace(problem, recipe=recipe, most_rows=rows)
