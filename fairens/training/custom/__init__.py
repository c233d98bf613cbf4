"""``fairens.train``: a user's own function as a cached, parallel, resumable ensemble.

``rows`` checks the data. ``fingerprint`` finds all that the function depends on, with help from
``code``, and ``parcel`` sends just that to a worker, where ``member`` fits and predicts.
"""

import inspect
import itertools
import sys
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fairens import cache
from fairens.core.predictions import Predictions
from fairens.errors import InputError, note
from fairens.intake.values import take
from fairens.paths import cache_dir
from fairens.training import selection
from fairens.training.custom import parcel, rows
from fairens.training.custom.fingerprint import Fingerprint, UntrackableError
from fairens.training.plan import MOST_MEMBERS, Seed
from fairens.training.selection import Numbers

# Raise this when a change to ``member`` alters what a function yields.
REVISION = 1


def train(
    fit: Callable[..., Any],
    X: Any,
    y: Any,
    *,
    sensitive_features: Any,
    split: Any = None,
    runs: Numbers = 1,
    members: Numbers = 10,
    scheduler: str = "",
    seed: int = 0,
    pos_label: Hashable | None = None,
    name: str = "",
) -> Predictions:
    """Call ``fit`` once for each member, and return the members' predictions of the other rows.

    Members are cached. They are trained again if the data, ``fit``, or any function, class or
    value that it uses has changed. Installed libraries, and files that it opens, are not watched.

    Args:
        fit: ``fit(X, y)`` gets the training rows: ``X`` in the form given, and ``y`` as class
            positions, in a tensor if it was one and otherwise in an array. It also gets
            ``sensitive_features`` and ``seed`` if it has those keywords. It returns a torch
            module that gives logits, or anything with ``predict_proba``.
        X: A tensor, an array, a DataFrame, a sparse matrix or a list, with an entry for each row.
        y: Each row's class. A named Series gives the target its name.
        sensitive_features: Each row's group, or a table with a column for each attribute.
        split: Each row's part: "train", "validation", "fairness", or the name of a test set. By
            default 60% of each class are drawn to train, 20% to validate and 20% to test.
        runs: How many ensembles to train, or a list of particular ones, numbered from 0.
        members: Likewise, the members of each. torch, NumPy and ``random`` are seeded with
            ``10_000 * run + member``.
        scheduler: The address of a Dask scheduler. By default, this machine's cores train.
        seed: Another seed gives other members: its runs are numbered from ``1000 * seed``.
        pos_label: The positive one of two classes, unless it is obvious.
        name: What to call this work in the lines of progress.
    """
    seeds = selection.seeds(runs, members, seed)
    if max(seeds[0]).member >= MOST_MEMBERS:
        raise InputError(f"A run can have at most {MOST_MEMBERS:,} members, numbered from 0.")
    keywords = _keywords(fit)
    truth = rows.describe(X, y, sensitive_features, split, pos_label)
    learnt, held_out = np.asarray(truth.split == "train"), np.asarray(truth.split != "train")
    labels = truth.labels[learnt].astype(np.int64)
    torch = sys.modules.get("torch")  # importing it would take seconds
    job = parcel.Job(
        fit=fit,
        X=take(X, learnt),
        y=torch.from_numpy(labels) if torch and torch.is_tensor(y) else labels,
        sensitive_features=(
            take(sensitive_features, learnt) if "sensitive_features" in keywords else None
        ),
        wants_seed="seed" in keywords,
        default_dtype=str(torch.get_default_dtype()).removeprefix("torch.") if torch else "float32",
        unseen=take(X, held_out),
        shape=(int(held_out.sum()), len(truth.classes)),
    )
    name = name or f"{getattr(fit, '__name__', 'fit')} for {truth.target}"
    found = _members(job, list(itertools.chain(*seeds)), scheduler, name)

    for doubt in dict.fromkeys(text for each in found.values() for text in each.notes["doubts"]):
        note(doubt)
    scores = np.array([[found[each].arrays["probabilities"] for each in run] for run in seeds])
    if len(seeds[0]) > 1 and (scores == scores[:, :1]).all():
        note(
            f"Every member gives the same predictions in {name!r}, so averaging can change "
            "nothing. Does fit fix its own seed, or use no randomness? Leave random_state unset, "
            "or give fit a keyword `seed` and use that."
        )
    return replace(truth.take(held_out), probabilities=scores)


def _keywords(fit: Callable[..., Any]) -> set[str]:
    """Which of the optional arguments ``fit`` asks for."""
    try:
        signature = inspect.signature(fit)
        wanted = {"sensitive_features", "seed"} & signature.parameters.keys()
        signature.bind("X", "y", **dict.fromkeys(wanted))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"fit must be a function that takes X and y, and returns a trained model: {error}. "
            "Give it any other arguments with functools.partial."
        ) from None
    return wanted


def _members(
    job: parcel.Job, seeds: list[Seed], scheduler: str, name: str
) -> dict[Seed, cache.Record]:
    """Each member's record: from the cache, or else newly trained and then stored."""
    try:
        fingerprint = Fingerprint(job._asdict())
        for generator in sorted(fingerprint.generators):
            note(
                f"Each member starts from its own copy of the generator in `{generator}`, so all "
                "draw the same numbers from it. To draw others, make it in fit from `seed`."
            )
        folder = cache_dir() / "members" / f"fit{REVISION}-{fingerprint.key}"
        found = {seed: record for seed in seeds if (record := cache.read(_file(folder, seed)))}
        if not (missing := [seed for seed in seeds if seed not in found]):
            return found
        packed = parcel.pack(job, fingerprint)
    except UntrackableError as reason:
        note(
            f"fairens cannot tell whether {reason}. So every member is trained afresh, one at a "
            "time in this process, and none is cached."
        )
        return dict(_train_here(job, seeds, name))

    from fairens.training import progress, workers

    size = len(missing) * 4 * job.shape[0] * job.shape[1]
    connection = workers.connect(scheduler, [], len(missing), wants_gpu=fingerprint.mentions_cuda)
    with cache.room(folder, size), progress.display(name) as show, connection as pool:
        shared = pool.share(packed)
        results = pool.run("fit_member", [(shared, seed) for seed in missing])
        for position, record in progress.follow(results, show, pool.count, [1] * len(missing)):
            found[missing[position]] = record
            cache.write(_file(folder, missing[position]), record)
    return found


def _train_here(
    job: parcel.Job, seeds: list[Seed], name: str
) -> Iterator[tuple[Seed, cache.Record]]:
    from fairens.training import progress
    from fairens.training.custom import member

    results = enumerate(member.train_here(job, seed) for seed in seeds)
    with progress.display(name) as show:
        for position, record in progress.follow(results, show, 1, [1] * len(seeds)):
            yield seeds[position], record


def _file(folder: Path, seed: Seed) -> Path:
    return folder / f"run{seed.run}-member{seed.member}.predictions.npz"
