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
import torch
from threadpoolctl import threadpool_limits
from torch import nn

from fairens.cache import Record
from fairens.training import devices, watching
from fairens.training.custom import code, kept, outputs
from fairens.training.custom.fingerprint import Fingerprint, UntrackableError
from fairens.training.custom.parcel import Job, Parcel
from fairens.training.plan import Seed, TrainingError
from fairens.training.pool import environment

_BROKEN_BY_FORK = {"polars", "jax", "tensorflow"}  # a copy of the process would lack their threads


def train_packed(packed: bytes, seed: Seed, keeps: bool) -> list[Record]:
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
            records = _train(parcel.job, seed, keeps)
        for path in parcel.paths:  # compiled code opens files unseen
            if os.path.abspath(path) not in watch.written and not os.path.isdir(path):
                watch.file(path)
        log.seek(0)
        reads = watching.account(log.read())
    sys.stdout.flush()
    return [Record(record.arrays, record.notes | {"reads": reads}) for record in records]


def train_here(job: Job, seed: Seed, keeps: bool, before: str) -> list[Record]:
    """Train in a copy of this process. Failing that, see that no member has left a trace in it."""
    can_fork = sys.platform == "linux" and _BROKEN_BY_FORK.isdisjoint(sys.modules)
    if can_fork and not torch.cuda.is_available():
        return _train_forked(job, seed, keeps)
    if visible_state(job.fit) != before:
        raise TrainingError(
            f"fit changes a value outside itself, so {seed} would go on from the member "
            "before it. Make that value inside fit, or work on a copy.deepcopy of it."
        )
    with threadpool_limits(1):
        return _train(copy.deepcopy(job._replace(fit=None))._replace(fit=job.fit), seed, keeps)


def visible_state(fit: Any) -> str:
    try:
        return Fingerprint({"fit": fit}).key
    except UntrackableError as error:
        return error.key


def _train_forked(job: Job, seed: Seed, keeps: bool) -> list[Record]:
    def work() -> None:
        try:
            with threadpool_limits(1), joblib.parallel_config("sequential"):
                theirs.send(_train(job, seed, keeps))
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


def _train(job: Job, seed: Seed, keeps: bool) -> list[Record]:
    """Call ``fit``. If it gives a list, each record has the note "together", with its length."""
    options: dict[str, Any] = {"seed": seed.number} if job.wants_seed else {}
    if job.sensitive_features is not None:
        options["sensitive_features"] = job.sensitive_features
    notes: dict[str, Any] = {"doubts": []}
    with _seeded(seed.number, job.default_dtype), _blamed(seed):
        result = job.fit(job.X, job.y, **options)
        is_list = type(result) in (list, tuple, nn.ModuleList)  # a subclass may be one model
        if not (models := list(result) if is_list else [result]):
            raise outputs.BadOutputError("fit returned an empty list")
        predictions = [outputs.probabilities(model, job, notes["doubts"]) for model in models]
        if is_list:
            notes["together"] = len(models)
            notes["doubts"] += outputs.why_alike(models, predictions)
        records = [Record({"probabilities": each}, notes) for each in predictions]
        for model, record in zip(models, records, strict=True) if keeps else ():
            pickled = kept.dumps(model.cpu() if isinstance(model, nn.Module) else model)
            record.arrays["model"] = np.frombuffer(pickled, np.uint8)
    return records


@contextmanager
def _blamed(seed: Seed) -> Iterator[None]:
    """Name the member in any error, with the user's part of the traceback."""
    try:
        yield
    except outputs.BadOutputError as error:
        raise TrainingError(f"Training failed for {seed}: {error}.") from None
    except (Exception, SystemExit) as error:
        trace = traceback.TracebackException.from_exception(error)
        ours = __file__, outputs.__file__
        trace.stack[:] = [frame for frame in trace.stack if frame.filename not in ours]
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
