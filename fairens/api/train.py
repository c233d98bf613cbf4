"""``fairens.train``: a user's own function as a cached, parallel, resumable ensemble."""

import inspect
import os
import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fairens.core.predictions import Predictions
from fairens.errors import InputError, note
from fairens.intake.values import check_aligned, take
from fairens.training import kept, member, rows, selection
from fairens.training.members import Order, get
from fairens.training.selection import Numbers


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
    keep: str | os.PathLike | None = None,
) -> Predictions:
    """Call ``fit`` once for each member, and return the members' predictions of the other rows.

    Members are cached. They are trained again if the data, ``fit``, or any function, class, value,
    file or package that it uses has changed, or if that cannot be told.

    Args:
        fit: ``fit(X, y)`` gets the training rows: ``X`` in the form given, and ``y`` as class
            positions, in a tensor if it was one and otherwise in an array. It also gets
            ``sensitive_features`` and ``seed`` if it has those keywords. It returns a torch
            module that gives logits, or anything with ``predict_proba``. If it returns a list of
            those, such as snapshots, it is called once for each run, and they are its members.
        X: A tensor, an array, a DataFrame, a sparse matrix, a list, a mapping of tensors or a
            torch ``Dataset``, with an entry for each row.
        y: Each row's class. A named Series gives the target its name.
        sensitive_features: Each row's group, or a table with a column for each attribute.
        split: Each row's part: "train", "validation", "fairness", or the name of a test set. By
            default 60% of each class are drawn to train, 20% to validate and 20% to test.
        runs: How many ensembles to train, or a list of particular ones, numbered from 0.
        members: Likewise, the members of each. torch, NumPy and ``random`` are seeded with
            ``10_000 * run + member``.
        scheduler: The address of a Dask scheduler. By default it is the environment variable
            ``FAIRENS_SCHEDULER``, and without that this machine trains.
        seed: Another seed gives other members: its runs are numbered from ``1000 * seed``.
        pos_label: The positive one of two classes, unless it is obvious.
        name: What to call this work in the lines of progress.
        keep: A folder that gets every fitted member, for ``fairens.load_members``. The cache holds
            only predictions, so a member that this folder lacks is trained again.
    """
    seeds = selection.seeds(runs, members, seed)
    keywords = _keywords(fit)
    torch = sys.modules.get("torch")  # importing it would take seconds
    subset = torch.utils.data.Subset if torch and isinstance(X, torch.utils.data.Dataset) else None
    sized = np.arange(len(check_aligned(X=X))) if subset or isinstance(X, Mapping) else X
    truth = rows.describe(sized, y, sensitive_features, split, pos_label)
    learnt, held_out = np.asarray(truth.split == "train"), np.asarray(truth.split != "train")
    labels = truth.labels[learnt].astype(np.int64)
    seen, unseen = (
        subset(X, np.flatnonzero(mask).tolist()) if subset else take(X, mask)
        for mask in (learnt, held_out)
    )
    job = member.Job(
        fit=fit,
        X=seen,
        y=torch.from_numpy(labels) if torch and torch.is_tensor(y) else labels,
        sensitive_features=(
            take(sensitive_features, learnt) if "sensitive_features" in keywords else None
        ),
        wants_seed="seed" in keywords,
        default_dtype=str(torch.get_default_dtype()).removeprefix("torch.") if torch else "float32",
        unseen=unseen,
        shape=(int(held_out.sum()), len(truth.classes)),
    )
    name = name or f"{getattr(fit, '__name__', 'fit')} for {truth.target}"
    folder = None if keep is None else kept.prepare(keep)
    scheduler = scheduler or os.environ.get("FAIRENS_SCHEDULER", "")
    records = get(Order(job, seeds, scheduler, name, folder))

    doubts = (text for record in records.values() for text in record.notes.get("doubts", ()))
    for doubt in dict.fromkeys(doubts):
        note(doubt)
    scores = np.array([[records[each].arrays["probabilities"] for each in run] for run in seeds])
    is_list = "together" in records[seeds[0][0]].notes  # whose doubts give their own cause
    if len(seeds[0]) > 1 and not is_list and (scores == scores[:, :1]).all():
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
