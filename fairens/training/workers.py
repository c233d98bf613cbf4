"""Where tasks run: in processes on this machine, or on a Dask cluster."""

import asyncio
import importlib
import os
import shutil
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib

import fairens
from fairens.errors import InputError, listed, note
from fairens.training.plan import TrainingError

IDLE_SECONDS = 120  # local workers wait this long for more work, then give back their memory
CONNECT_SECONDS = 30
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "LOKY_MAX_CPU_COUNT": "1",  # what n_jobs=-1 means inside a worker
    "PYTHONHASHSEED": "6640",  # a set of texts has one order in every worker. Dask uses this too.
    # Without these, glibc hands each step's tensors back to the kernel and faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}
_ONE_CALLER = threading.RLock()

Results = Iterator[tuple[int, Any]]


@dataclass(frozen=True)
class Workers:
    """Some workers.

    Attributes:
        run: Takes the name of a function in ``tasks``, and a tuple of arguments for each call.
            Yields each call's position and result, as it finishes.
        share: Wraps bytes that many calls need, so that they travel to a cluster once.
    """

    count: int
    run: Callable[[str, Sequence[tuple]], Results]
    share: Callable[[bytes], Any] = bytes


def connect(
    scheduler: str, files: list[Path], most: int, *, wants_gpu: bool = True
) -> AbstractContextManager[Workers]:
    """Reach a cluster whose workers can all read these files, or use at most so many here."""
    return _cluster(scheduler, files) if scheduler else _local(most, wants_gpu)


@contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables for a while. None unsets one."""

    def assign(chosen: Mapping[str, str | None]) -> None:
        for name, value in chosen.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in values}
    assign(values)
    try:
        yield
    finally:
        assign(before)


def call(task: str, *arguments: Any) -> Any:
    """Tasks travel by name, so that the caller need not import torch."""
    return getattr(importlib.import_module("fairens.training.tasks"), task)(*arguments)


@contextmanager
def _local(most: int, wants_gpu: bool) -> Iterator[Workers]:
    with _ONE_CALLER:
        count = min(_local_count(), most)
        with environment(ENVIRONMENT):
            gpus = max(found for _, found in _run(count, "count_gpus", [()] * count))
            if gpus and wants_gpu:
                count = min(count, gpus)
            elif gpus:
                note('This machine has a GPU, and it is unused: fit never mentions "cuda".')
            elif shutil.which("nvidia-smi") and "CUDA_VISIBLE_DEVICES" not in os.environ:
                note(
                    "This machine has an NVIDIA driver, but torch finds no GPU, so training uses "
                    "the CPU. docs/training.md says how to install a CUDA build of torch."
                )
            yield Workers(count, lambda task, calls: _run(count, task, calls))


def _local_count() -> int:
    chosen = os.environ.get("FAIRENS_WORKERS") or str(joblib.cpu_count())
    if not chosen.isdecimal() or int(chosen) < 1:
        raise InputError(f"FAIRENS_WORKERS must be a whole number from 1 up, not {chosen!r}.")
    return int(chosen)


def _run(count: int, task: str, calls: Sequence[tuple]) -> Results:
    """After a failure no more calls are handed out, but those under way finish and are kept."""
    # joblib warns when it replaces a worker whose memory has grown, and when we stop early.
    warnings.filterwarnings("ignore", "A worker stopped while|.*adjusting the input task iterator")
    parallel = joblib.Parallel(
        max(count, 2),  # given 1, joblib would run the tasks in this process
        backend="loky",
        return_as="generator_unordered",
        pre_dispatch=count,
        batch_size=1,
        max_nbytes=None,
        initializer=_start,
        initargs=(os.getpid(),),
        idle_worker_timeout=IDLE_SECONDS,
    )
    failures: list[TrainingError] = []
    attempts = (
        joblib.delayed(_attempt)(position, os.getcwd(), task, arguments)
        for position, arguments in enumerate(calls)
        if not failures
    )
    try:
        with closing(parallel(attempts)) as results:
            for position, result in results:
                if isinstance(result, TrainingError):
                    failures.append(result)
                else:
                    yield position, result
    except futures.BrokenExecutor as error:
        raise TrainingError(
            "A training process died, perhaps for lack of memory. Run again to carry on; "
            f"FAIRENS_WORKERS sets how many run at once (now {count})."
        ) from error
    if failures:
        raise failures[0]


def _attempt(position: int, folder: str, task: str, arguments: tuple) -> tuple[int, Any]:
    os.chdir(folder)  # the caller may have moved since this worker started
    try:
        return position, call(task, *arguments)
    except TrainingError as error:
        return position, error


def _start(parent: int) -> None:
    """Have a local worker stop if its parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent stops its workers
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _cluster(address: str, files: list[Path]) -> Iterator[Workers]:
    try:
        import distributed
    except ImportError:
        raise InputError("A scheduler needs Dask: pip install distributed") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r}: {error}") from None

    def run(task: str, calls: Sequence[tuple]) -> Results:
        sent = {client.submit(call, task, *each, pure=False): i for i, each in enumerate(calls)}
        for future in distributed.as_completed(sent, loop=client.loop):
            yield sent[future], future.result()

    def share(content: bytes) -> Any:
        """Scattered data would be lost with its worker, but a task's result is made again."""
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(bytes, content, pure=False)

    with client:
        client.wait_for_workers(1)
        try:
            faults = client.run(_fault, fairens.__version__, files)
        except ImportError as error:
            raise InputError(f"Every Dask worker needs fairens installed: {error}") from None
        for worker, fault in faults.items():
            if fault:
                raise InputError(f"The Dask worker at {worker} {fault}.")
        try:
            yield Workers(len(faults), run, share)
        except (distributed.KilledWorker, futures.CancelledError, asyncio.CancelledError) as error:
            raise TrainingError(
                "The cluster gave up. Check that its workers have --memory-limit 0, then run "
                f"again to carry on. {error}"
            ) from error


def _fault(version: str, files: list[Path]) -> str:
    """Why this Dask worker cannot take part, if it cannot."""
    if fairens.__version__ != version:
        return f"has fairens {fairens.__version__}, but this process has {version}"
    if unseen := [str(path) for path in files if not path.exists()]:
        return f"cannot see {listed(unseen, 1)}. Set FAIRENS_CACHE to a folder that all share"
    return ""
