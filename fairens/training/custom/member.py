"""One member of a user's ensemble: seeded, fitted, asked for its predictions, and checked."""

import copy
import gc
import inspect
import linecache
import os
import pickle
import random
import re
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from fairens.cache import Record
from fairens.intake.values import as_array
from fairens.training import devices, watching
from fairens.training.custom import code
from fairens.training.custom.fingerprint import Fingerprint, UntrackableError
from fairens.training.custom.parcel import Job, Parcel
from fairens.training.plan import Seed, TrainingError
from fairens.training.pool import environment

BATCH_SIZE = 1024
_BROKEN_BY_FORK = {"polars", "jax", "tensorflow"}  # a copy of the process would lack their threads


def train_packed(packed: bytes, seed: Seed) -> Record:
    """Each member unpacks its own copy, so nothing that one changes can reach the next."""
    gc.collect()  # or cloudpickle would reuse the last member's classes, with what it left in them
    with _blamed(seed):
        parcel: Parcel = pickle.loads(packed)
    for file, lines in parcel.lines.items():
        linecache.cache[file] = (0, None, lines, file)
    if parcel.wants_gpu:
        devices.choose()
    with (
        environment(parcel.variables),
        tempfile.TemporaryFile("a+b", buffering=0) as log,
    ):
        with watching.watched(log, code.is_installed) as watch, _apart(parcel.modules, watch):
            record = _train(parcel.job, seed)
            for path in parcel.paths:  # compiled code opens files unseen
                if os.path.abspath(path) not in watch.written and not os.path.isdir(path):
                    watch.file(path)
        log.seek(0)
        record.notes["reads"] = watching.account(log.read())
    sys.stdout.flush()
    return record


def train_here(job: Job, seeds: list[Seed]) -> Iterator[Record]:
    """Train each member in a copy of this process. Failing that, see that it leaves no trace."""
    can_fork = sys.platform == "linux" and _BROKEN_BY_FORK.isdisjoint(sys.modules)
    if can_fork and not torch.cuda.is_available():
        yield from (_train_forked(job, seed) for seed in seeds)
        return
    before = _visible_state(job.fit)
    for seed in seeds:
        if _visible_state(job.fit) != before:
            raise TrainingError(
                f"fit changes a value outside itself, so {seed} would go on from the member "
                "before it. Make that value inside fit, or work on a copy.deepcopy of it."
            )
        with threadpool_limits(1):
            record = _train(copy.deepcopy(job._replace(fit=None))._replace(fit=job.fit), seed)
        yield record


def _visible_state(fit: Any) -> str:
    try:
        return Fingerprint({"fit": fit}).key
    except UntrackableError as error:
        return error.key


def _train_forked(job: Job, seed: Seed) -> Record:
    def work() -> None:
        try:
            with threadpool_limits(1), joblib.parallel_config("sequential"):
                theirs.send(_train(job, seed))
        except TrainingError as error:
            theirs.send(error)

    ours, theirs = get_context("fork").Pipe(duplex=False)
    (child := get_context("fork").Process(target=work)).start()
    theirs.close()
    try:
        outcome = ours.recv()
        child.join()
    except EOFError:
        outcome = TrainingError(f"The process of {seed} died, perhaps for lack of memory.")
    finally:
        child.kill()
    if isinstance(outcome, TrainingError):
        raise outcome
    return outcome


def _train(job: Job, seed: Seed) -> Record:
    options: dict[str, Any] = {"seed": seed.number} if job.wants_seed else {}
    if job.sensitive_features is not None:
        options["sensitive_features"] = job.sensitive_features
    doubts: list[str] = []
    with _seeded(seed.number, job.default_dtype), _blamed(seed):
        model = job.fit(job.X, job.y, **options)
        if isinstance(model, nn.Module):
            model.eval()
        with torch.no_grad():
            if hasattr(model, "predict_proba"):
                probabilities = _from_estimator(model, job, doubts)
            elif isinstance(model, nn.Module):
                probabilities = _from_module(model, job, doubts)
            else:
                raise _BadOutputError(
                    f"fit returned {'nothing' if model is None else type(model).__name__}, and "
                    "not a torch module or a model with predict_proba"
                )
    return Record({"probabilities": probabilities.astype(np.float32)}, {"doubts": doubts})


def _from_estimator(model: Any, job: Job, doubts: list[str]) -> np.ndarray:
    scores = as_array(model.predict_proba(job.unseen)).astype(float)
    rows, classes = job.shape
    known = list(getattr(model, "classes_", range(classes)))
    if not set(known) <= set(range(classes)):
        doubts.append(
            "The model's classes_ are not the class positions that fit was given. Its columns "
            "were taken to be in their order."
        )
    elif scores.shape == (rows, len(known)):  # a member that resamples may have missed a class
        given, scores = scores, np.zeros(job.shape)
        scores[:, np.array(known, dtype=int)] = given
    _check(scores, job.shape, "probabilities")
    if scores.min() < -1e-6 or not np.allclose(scores.sum(axis=1), 1, atol=0.01):
        raise _BadOutputError("predict_proba gave rows that are negative, or do not add up to 1")
    return scores.clip(0, 1)


def _from_module(module: nn.Module, job: Job, doubts: list[str]) -> np.ndarray:
    rows, classes = job.shape
    sliced = getattr(job.unseen, "iloc", job.unseen)
    batches = (sliced[start : start + BATCH_SIZE] for start in range(0, rows, BATCH_SIZE))
    outputs = [module(_as_input(batch, module)) for batch in batches]
    if not isinstance(outputs[0], Tensor):
        raise _BadOutputError(f"it gave a {type(outputs[0]).__name__}, not a tensor of logits")
    logits = torch.cat([torch.atleast_1d(output) for output in outputs]).cpu().double()
    is_single = classes == 2 and logits.shape in ((rows,), (rows, 1))
    if is_single:  # the positive class's logit alone
        logits = torch.column_stack([logits.new_zeros(rows), logits])
    _check(logits.numpy(), job.shape, "logits")
    is_bounded = logits.min() >= 0 and logits.max() <= 1
    if is_bounded and (is_single or np.allclose(logits.sum(dim=1).numpy(), 1, atol=0.01)):
        doubts.append(
            "The module's outputs look like probabilities, but were read as logits. Leave out "
            "any final softmax or sigmoid."
        )
    return logits.softmax(dim=1).numpy()


def _as_input(batch: Any, module: nn.Module) -> Any:
    """Numbers go in as a tensor like the module's weights. Texts and the like go in as they are."""
    if isinstance(batch, pd.DataFrame) and all(kind.kind in "biuf" for kind in batch.dtypes):
        batch = batch.to_numpy(float if batch.dtypes.nunique() > 1 else None)
    weights = next(module.parameters(), torch.zeros(0))
    if isinstance(batch, np.ndarray) and batch.dtype.kind in "biuf":
        batch = torch.tensor(batch)
        looks_up = any(
            isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in module.modules()
        )
        if not looks_up and batch.dtype != torch.uint8:  # tokens and pixels stay whole numbers
            batch = batch.to(weights.dtype)
    if not isinstance(batch, Tensor):
        return batch
    return batch.to(weights.device, weights.dtype if batch.is_floating_point() else None)


class _BadOutputError(Exception):
    """A member's output cannot be used."""


def _check(values: np.ndarray, shape: tuple[int, int], what: str) -> None:
    if values.shape != shape:
        raise _BadOutputError(
            f"its {what} have the shape {values.shape}, but {shape[0]:,} rows and {shape[1]} "
            f"classes need {shape}"
        )
    if faulty := (~np.isfinite(values.max(axis=1))).sum():
        raise _BadOutputError(
            f"its {what} are NaN or infinite in {faulty:,} of {shape[0]:,} rows. Look for such "
            "values in X, or lower the learning rate"
        )


@contextmanager
def _blamed(seed: Seed) -> Iterator[None]:
    """Name the member in any error, with the user's part of the traceback."""
    try:
        yield
    except _BadOutputError as error:
        raise TrainingError(f"Training failed for {seed}: {error}.") from None
    except (Exception, SystemExit) as error:
        trace = traceback.TracebackException.from_exception(error)
        trace.stack[:] = [frame for frame in trace.stack if frame.filename != __file__]
        text = "".join(trace.format()).rstrip()
        if re.search(r'(?s)dataloader\.py".*multiprocessing.process\.py"', text):
            text += "\n\nThe DataLoader could not start its processes. Give it num_workers=0."
        raise TrainingError(f"Training failed for {seed}.\n\n{text}") from None


@contextmanager
def _seeded(number: int, default_dtype: str) -> Iterator[None]:
    """Seed the global generators and use one thread. Afterwards, undo whatever was set."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        undo.enter_context(torch.enable_grad())
        torch.set_num_threads(1)
        torch.set_default_dtype(getattr(torch, default_dtype))
        random.seed(number)
        np.random.seed(number)
        torch.manual_seed(number)
        yield


@contextmanager
def _apart(modules: dict[str, Any], watch: watching.Watch) -> Iterator[None]:
    """Have ``import`` find the caller's copies of the user's modules, and doubt any other source.

    A library may load a module by its name, or read the command line. Neither is the caller's here.
    """
    reached = []

    class CommandLine(list):
        def __getitem__(self, place: Any) -> Any:
            reached.extend(["the command line"] if place != 0 else [])
            return super().__getitem__(place)

        def __reduce__(self) -> tuple:  # a spawned process is sent a copy
            return list, (arguments,)

    before, arguments = dict(sys.modules), sys.argv
    sys.modules.update(modules)
    sys.argv = CommandLine(arguments)
    try:
        yield
    finally:
        sys.argv = arguments
        for name in sorted(sys.modules.keys() - before.keys() - modules.keys()):
            file = inspect.getattr_static(sys.modules[name], "__file__", None)
            if file in watch.logged and name.partition(".")[0] not in before:
                reached.append(f"the module `{name}`")
                del sys.modules[name]
        for name in modules:
            del sys.modules[name]
        sys.modules.update({name: before[name] for name in modules if name in before})
        if reached:
            raise UntrackableError(f"{reached[0]}, which fit reaches unseen, has changed")
