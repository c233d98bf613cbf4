"""One member: seeded, fitted and asked for its predictions, with an account of the files it read.

torch is imported only where a member trains, so that a process which is served need not.
"""

import functools
import gc
import hashlib
import inspect
import json
import linecache
import os
import pickle
import random
import re
import sys
import tempfile
import threading
import traceback
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fairens import cache
from fairens.cache import Record
from fairens.errors import InputError
from fairens.intake import models, networks
from fairens.training import Seed, TrainingError, kept
from fairens.training.fingerprint import is_installed, is_library

LARGE = 10**8  # a file of more bytes is known by its size and time, and not by its content
_SYSTEM = re.compile(r"/(dev(?!/shm)|proc|sys|usr/share|usr/lib)(/|$)")
# What is read during an import, or fetched from a hub of models, counts as part of a library.
_LIBRARY_WORK = re.compile(
    r"<frozen importlib|importlib\Wmetadata|torch\Whub|huggingface_hub\W(?!hub_mixin|serialization)"
)
_FILE_EVENTS = {"open", "os.listdir", "os.scandir", "sqlite3.connect", "tempfile.mkdtemp"}
_ONE_AT_A_TIME = threading.Lock()  # torch's random state belongs to the whole process
_ACCOUNTS: list["_Account"] = []


class Job(NamedTuple):
    """All that determines a member but its seed. ``y`` holds positions among the ``classes``."""

    fit: Any
    X: Any
    y: Any
    sensitive_features: Any
    wants_seed: bool
    default_dtype: str
    unseen: Any
    classes: list[Hashable]


class UnaccountedError(TrainingError):
    """``fit`` reaches something whose changes would go unseen. The message names it."""


def train_packed(packed: Any, seed: Seed, keeps: bool) -> tuple[Seed, list[Record]]:
    """A worker's task. Each member unpacks its own job, so that none can change the next one's."""
    import torch  # noqa: F401  (it loads before the account opens)

    _listen()
    with _ONE_AT_A_TIME, tempfile.TemporaryFile("a+b", buffering=0) as log:
        gc.collect()  # or cloudpickle would reuse the last member's classes, as it left them
        with _blamed(seed):
            job, paths, sources = pickle.loads(packed)
        linecache.cache.update({file: (0, None, lines, file) for file, lines in sources.items()})
        imported = set(sys.modules)
        _ACCOUNTS.append(account := _Account(log))
        try:
            records = train(job, seed, keeps)
        finally:
            _ACCOUNTS.clear()
            # The caller's copy of such a module may differ from the file, which may itself change.
            for name in (own := [n for n in sys.modules.keys() - imported if _is_own_file(n)]):
                del sys.modules[name]
        if own or account.uses_network:
            raise UnaccountedError(f"the module `{min(own)}`" if own else "the network")
        for path in paths:  # compiled code opens files unseen
            if os.path.abspath(path) not in account.appended and not os.path.isdir(path):
                account.add(path)
        log.seek(0)
        reads = dict(map(json.loads, log.read().splitlines()))
    sys.stdout.flush()
    return seed, [Record(record.arrays, record.notes | {"reads": reads}) for record in records]


def train(job: Job, seed: Seed, keeps: bool) -> list[Record]:
    """Call ``fit``. If it gives a list, each record has the note "together", with its length."""
    options: dict[str, Any] = {"seed": seed.number} if job.wants_seed else {}
    if job.sensitive_features is not None:
        options["sensitive_features"] = job.sensitive_features
    with _seeded(seed.number, job.default_dtype), _blamed(seed):
        result = job.fit(job.X, job.y, **options)
        if not (fitted := list(result) if networks.is_list(result) else [result]):
            raise TrainingError("fit returned an empty list")
        notes = {"together": len(fitted)} if networks.is_list(result) else {}
        records = [_record(model, job, notes) for model in fitted]
        for model, record in zip(fitted, records, strict=True) if keeps else ():
            pickled = kept.dumps(model.eval().cpu() if networks.is_module(model) else model)
            record.arrays["model"] = np.frombuffer(pickled, np.uint8)
    return records


def _record(model: Any, job: Job, notes: dict[str, Any]) -> Record:
    try:
        answer = models.outputs(model, job.unseen, job.classes, numbered=True)
    except InputError as error:
        raise TrainingError(f"what fit returned cannot be read: {error}".rstrip(".")) from None
    arrays = {"probabilities": answer.probabilities.astype(np.float32)}
    if answer.decisions is not None:
        arrays["decisions"] = answer.decisions
    return Record(arrays, notes | ({"only votes": True} if answer.only_votes else {}))


def outputs(record: Record) -> models.Outputs:
    """What the member in a record said."""
    arrays = record.arrays
    return models.Outputs(
        arrays["probabilities"], arrays.get("decisions"), "only votes" in record.notes
    )


def state(name: str) -> str | None:
    """A checksum of a file, or of the names in a folder. None if there is neither."""
    path = Path(name)
    try:
        if path.is_dir():
            content = ascii(sorted(set(os.listdir(path)) - {"__pycache__"})).encode()
        elif (status := path.stat()).st_size > LARGE or not path.is_file():
            content = f"{status.st_size} {status.st_mtime_ns}".encode()
        else:
            content = path.read_bytes()
    except (OSError, ValueError):
        return None
    return hashlib.sha256(content).hexdigest()[:20]


class _Account:
    """Logs the files that are read. The log is unbuffered, so that forked processes add to it."""

    def __init__(self, log: BinaryIO) -> None:
        self.log, self.thread, self.uses_network = log, threading.get_ident(), False
        self.settled: set[Path] = set()  # the files that are logged, or that the member made
        self.made_folders: set[Path] = set()
        self.appended: set[str] = set()

    def add(self, name: str) -> None:
        path = Path(os.path.abspath(name))
        is_made = not self.made_folders.isdisjoint([path, *path.parents])
        if not (path in self.settled or is_made or is_installed(name) or _SYSTEM.match(name)):
            self.settled.add(path)  # first, because `state` opens it too
            self.log.write(json.dumps([name, state(name)]).encode() + b"\n")

    def hear(self, event: str, arguments: tuple) -> None:
        if event == "socket.connect":  # a Dask worker's other threads talk to its scheduler
            is_ours = threading.get_ident() == self.thread
            self.uses_network |= is_ours and isinstance(arguments[1], tuple)
        elif not isinstance(arguments[0], int):
            name = os.fsdecode(arguments[0] or ".")
            flags = arguments[2] if event == "open" else 0
            if event == "tempfile.mkdtemp":
                self.made_folders.add(Path(os.path.abspath(name)))
            elif flags & (os.O_TRUNC | os.O_EXCL):
                self.settled.add(Path(os.path.abspath(name)))
            elif flags & os.O_WRONLY:
                self.appended.add(os.path.abspath(name))
            elif event != "open" or not os.path.isdir(name):
                self.add(name)
                if Path(name).name == "config.json":  # compiled code opens the weights beside it
                    for weights in Path(name).parent.glob("*.safetensors"):
                        self.add(str(weights))


@functools.cache
def _listen() -> None:
    """Pass Python's audit events to the open account. A hook can never be removed."""
    busy = threading.local()

    def hook(event: str, arguments: tuple) -> None:
        if (event in _FILE_EVENTS or event == "socket.connect") and not vars(busy):
            frames = traceback.walk_stack(inspect.currentframe())
            if _ACCOUNTS and not any(_LIBRARY_WORK.search(f.f_code.co_filename) for f, _ in frames):
                busy.now = True
                try:
                    _ACCOUNTS[0].hear(event, arguments)
                finally:
                    del busy.now

    sys.addaudithook(hook)


def _is_own_file(module: str) -> bool:
    file = inspect.getattr_static(sys.modules[module], "__file__", None)
    return isinstance(file, str) and not is_installed(file) and not is_library(module)


@contextmanager
def _blamed(seed: Seed) -> Iterator[None]:
    """Name the member in any error, with the user's part of the traceback."""
    try:
        yield
    except TrainingError as error:
        raise TrainingError(f"Training failed for {seed}: {error}.") from None
    except (Exception, SystemExit) as error:
        if isinstance(error, OSError) and error.errno in cache.FULL:
            raise  # for the caller to report
        trace = traceback.TracebackException.from_exception(error)
        ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
        trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(ours)]
        text = "".join(trace.format()).rstrip()
        raise TrainingError(f"Training failed for {seed}.\n\n{text}") from None


@contextmanager
def _seeded(number: int, default_dtype: str) -> Iterator[None]:
    """Seed the global generators and use one thread. Afterwards, undo whatever was set."""
    import torch

    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        undo.callback(torch.set_flush_denormal, False)
        undo.callback(torch.cuda.empty_cache)
        undo.enter_context(torch.enable_grad())
        torch.set_num_threads(1)
        torch.set_default_dtype(getattr(torch, default_dtype))
        torch.set_flush_denormal(True)  # Adam's averages decay into them, and they are slow
        random.seed(number)
        np.random.seed(number)
        torch.manual_seed(number)
        yield
