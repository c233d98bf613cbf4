"""``fairens.train``: a user's own function as a cached, parallel, resumable ensemble."""

import itertools
import sys
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from fairens.core.predictions import Predictions
from fairens.errors import InputError, note
from fairens.intake.values import take
from fairens.training import selection
from fairens.training.custom import code, parcel, rows, stored
from fairens.training.plan import MOST_MEMBERS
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
) -> Predictions:
    """Call ``fit`` once for each member, and return the members' predictions of the other rows.

    Members are cached. They are trained again if the data, ``fit``, or any function, class, value
    or file that it uses has changed, or if that cannot be told. Libraries are not watched.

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
    found = stored.members(job, list(itertools.chain(*seeds)), scheduler, name)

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
        signature = code.signature(fit)
        wanted = {"sensitive_features", "seed"} & signature.parameters.keys()
        signature.bind("X", "y", **dict.fromkeys(wanted))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"fit must be a function that takes X and y, and returns a trained model: {error}. "
            "Give it any other arguments with functools.partial."
        ) from None
    return wanted
