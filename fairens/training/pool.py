"""Where tasks run: on a Dask cluster, or in processes here, which one run's notebooks share."""

import asyncio
import gc
import os
import secrets
import shutil
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, ProcessPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing import active_children, get_context, set_start_method
from multiprocessing.managers import BaseManager
from pathlib import Path
from subprocess import PIPE, Popen
from tempfile import TemporaryDirectory
from typing import Any

import joblib

import fairens
from fairens.errors import InputError, listed, note
from fairens.training.plan import TrainingError

CONNECT_SECONDS = 30
IDLE_SECONDS = 120  # workers wait this long for more work, then give back their memory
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
_SHARED = "FAIRENS_POOL"  # the shared workers' key and address
_ONE_CALLER = threading.RLock()
_ONE_AT_A_TIME = threading.Lock()

Task = Callable[..., Any]
Results = Iterator[tuple[int, Any]]


@dataclass(frozen=True)
class Workers:
    """Some workers.

    Attributes:
        run: Takes a task, and a tuple of arguments for each call.
            Yields each call's position and result, as it finishes.
        share: Wraps bytes that many calls need, so that they travel only once.
    """

    count: int
    run: Callable[[Task, Sequence[tuple]], Results]
    share: Callable[[bytes], Any] = bytes


def connect(
    scheduler: str, files: list[Path], most: int, *, wants_gpu: bool = True
) -> AbstractContextManager[Workers]:
    """Reach a cluster whose workers can all read these files, or use at most so many here."""
    return _cluster(scheduler, files) if scheduler else _local(most, wants_gpu)


@contextmanager
def _local(most: int, wants_gpu: bool) -> Iterator[Workers]:
    def share(content: bytes) -> Path:
        (path := Path(scratch, "parcel")).write_bytes(content)
        return path

    with _ONE_CALLER, TemporaryDirectory(dir=os.environ.get("FAIRENS_SCRATCH")) as scratch:
        count = min(size(), most)
        with environment(ENVIRONMENT):
            gpus = max(found for _, found in _run(count, count_gpus, [()] * count))
            if uses_gpus := bool(gpus and wants_gpu):
                count = min(count, gpus)
            elif gpus:
                note('This machine has a GPU, and it is unused: fit never mentions "cuda".')
            elif shutil.which("nvidia-smi") and "CUDA_VISIBLE_DEVICES" not in os.environ:
                note(
                    "This machine has an NVIDIA driver, but torch can use no GPU, so training is "
                    "on the CPU. docs/training.md says how to get a CUDA build that suits it."
                )
            # Shared workers are one for each core, and every one would take a part of the GPU.
            yield Workers(count, partial(_run, count, may_share=not uses_gpus), share)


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

    def run(task: Task, calls: Sequence[tuple]) -> Results:
        sent = {client.submit(task, *each, pure=False): i for i, each in enumerate(calls)}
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
        except (distributed.KilledWorker, CancelledError, asyncio.CancelledError) as error:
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


def size() -> int:
    """How many processes may train at once."""
    chosen = os.environ.get("FAIRENS_WORKERS") or str(joblib.cpu_count())
    if not chosen.isdecimal() or int(chosen) < 1:
        raise InputError(f"FAIRENS_WORKERS must be a whole number from 1 up, not {chosen!r}.")
    return int(chosen)


def count_gpus() -> int:
    """torch may count a GPU that it cannot use, as when the driver is older than its CUDA."""
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _run(count: int, task: Task, calls: Sequence[tuple], *, may_share: bool = True) -> Results:
    """After a failure no more calls are handed out, but those under way finish and are kept."""
    attempt, backend = _attempt, "loky"
    if may_share and _SHARED in os.environ:
        attempt, backend = _shared_attempt(), "threading"
    # joblib warns when it replaces a worker whose memory has grown, and when we stop early.
    warnings.filterwarnings("ignore", "A worker stopped while|.*adjusting the input task iterator")
    parallel = joblib.Parallel(
        max(count, 2),  # given 1, joblib would run the tasks in this process
        backend=backend,
        return_as="generator_unordered",
        pre_dispatch=count,
        batch_size=1,
        max_nbytes=None,
        initializer=_start_worker,
        initargs=(os.getpid(),),
        idle_worker_timeout=IDLE_SECONDS,
    )
    failures: list[TrainingError] = []
    attempts = (
        joblib.delayed(attempt)(position, os.getcwd(), sys.path, task, arguments)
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
    except BrokenExecutor as error:
        raise TrainingError(
            "A training process died, perhaps for lack of memory. Run again to carry on; "
            f"FAIRENS_WORKERS sets how many run at once (now {count})."
        ) from error
    if failures:
        raise failures[0]


@contextmanager
def shared() -> Iterator[dict[str, str]]:
    """Keep one set of workers for every kernel that has the environment variables yielded.

    A set for each kernel would multiply the memory, and gain no core. They start when first used.
    """
    key = secrets.token_hex()
    command = [sys.executable, "-c", f"from {__name__} import serve; serve({size()})"]
    variables = os.environ | {_SHARED: key}
    with Popen(command, stdin=PIPE, stdout=PIPE, env=variables, text=True) as host:
        address = host.stdout and host.stdout.readline().strip()
        yield {_SHARED: f"{key} {address}"} if address else {}


def serve(count: int) -> None:
    """Host the shared workers, on a private socket file or pipe, until standard input closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(ENVIRONMENT)
    workers = ProcessPoolExecutor(count, get_context("spawn"), _start_worker, (os.getpid(),))

    def attempt(*arguments: Any) -> Any:
        return workers.submit(_attempt, *arguments).result()

    _Host.register("attempt", lambda: attempt, exposed=["__call__"])
    try:
        server = _Host(authkey=os.environ.pop(_SHARED).encode()).get_server()
    except OSError:  # a socket's path may be too long. Each kernel then starts its own workers.
        return
    print(server.address, flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that what a fit prints is seen
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.read()
    for worker in active_children():
        worker.kill()


@contextmanager
def alone() -> Iterator[None]:
    """Have torch to ourselves, because its random state belongs to the whole process."""
    import torch

    with _ONE_AT_A_TIME:
        torch.set_flush_denormal(True)  # Adam's averages decay into them, and they are slow
        try:
            yield
        finally:
            torch.set_flush_denormal(False)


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


class _Host(BaseManager):
    """Both ends of the line between a kernel and the shared workers."""


def _shared_attempt() -> Callable[..., Any]:
    key, address = os.environ[_SHARED].split(" ", 1)
    _Host.register("attempt")
    host: Any = _Host(address, key.encode())
    host.connect()
    return host.attempt()


def _attempt(position: int, folder: str, path: list[str], task: Task, arguments: tuple) -> Any:
    os.chdir(folder)  # the caller's, which need not be where this worker started
    sys.path[:] = path
    imported = len(sys.modules)
    try:
        result = task(*arguments)
    except TrainingError as error:
        return position, error
    if len(sys.modules) > imported:
        gc.collect()
        gc.freeze()  # or every later member would pay for a search through those modules' objects
    return position, result


def _start_worker(parent: int) -> None:
    """Have a worker stop if its parent is killed, and import torch."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent stops its workers
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
    set_start_method(None, force=True)  # the usual one, which a DataLoader in a fit expects
    gc.disable()
    import torch  # noqa: F401

    gc.freeze()
    gc.enable()
