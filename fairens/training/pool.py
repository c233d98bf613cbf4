"""Where members train, in joblib's processes here, or on a Dask cluster. And how it goes."""

import functools
import gc
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import cycle, islice
from typing import Any, NamedTuple

import joblib
from joblib.externals.loky import ProcessPoolExecutor
from tqdm import tqdm

from fairens.errors import InputError, counted, note
from fairens.training import TrainingError

CONNECT_SECONDS = 30
IDLE_SECONDS = 120  # workers wait this long for more work, then give back their memory
LOG_SECONDS = 5.0  # a line of progress is shown at most this often
_ENVIRONMENT = {
    "LOKY_MAX_CPU_COUNT": "1",  # what n_jobs=-1 means inside a worker
    "PYTHONHASHSEED": "6640",  # a set of texts has one order in every worker. Dask uses this too.
    # Without these, glibc hands each step's tensors back to the kernel and faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}
_THREAD_LIMITS = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA")]
_ONE_CALLER = threading.RLock()

Slot = tuple[int, str]  # a worker's number, and its GPU if it has one
_PROCESSES: dict[Slot, ProcessPoolExecutor] = {}
_shared: bytes | None = None  # in a worker: what its calls have in common


class Workers(NamedTuple):
    """``run(task, shared, calls)`` yields ``task(shared, *call)`` for each call, as it finishes."""

    count: int  # type: ignore[assignment]
    run: Callable[[Callable, bytes, Iterable[tuple]], Generator]


def connect(scheduler: str, most: int) -> AbstractContextManager[Workers]:
    """Reach a cluster, or use at most so many workers here."""
    return _cluster(scheduler) if scheduler else _local(most)


@contextmanager
def _local(most: int) -> Iterator[Workers]:
    gpus = _gpus()
    chosen = os.environ.get("FAIRENS_WORKERS") or str(len(gpus) or joblib.cpu_count())
    if not chosen.isdecimal() or int(chosen) < 1:
        raise InputError(f"FAIRENS_WORKERS must be a whole number from 1 up, not {chosen!r}.")
    count = min(int(chosen), most)
    slots = list(zip(range(count), cycle(gpus or [""])))
    with _ONE_CALLER:
        try:
            yield Workers(count, functools.partial(_run_here, slots))
        except BrokenExecutor as error:
            raise TrainingError(
                "A training process died, perhaps for lack of memory. Run again to carry on; "
                f"FAIRENS_WORKERS sets how many run at once (now {count})."
            ) from error


def _run_here(
    slots: list[Slot], task: Callable, shared: bytes, calls: Iterable[tuple]
) -> Generator:
    """After a failure, or when no more is wanted, the calls under way still finish.

    ``shared`` holds the user's data, so it never goes into a file. Each worker is sent it once.
    """
    warnings.filterwarnings("ignore", "A worker stopped while")  # one whose memory had grown
    waiting, failure = iter(calls), None
    running: dict[Future, tuple[Slot, tuple]] = {}

    def start(slot: Slot, call: tuple, sent: bytes | None) -> None:
        running[_submit(slot, os.getcwd(), sys.path, task, sent, *call)] = slot, call

    try:
        for slot, call in zip(slots, waiting, strict=False):
            start(slot, call, shared)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                (slot, call), result = running.pop(future), future.result()
                if result is None:  # a new process has taken this worker's place
                    start(slot, call, shared)
                elif isinstance(result, TrainingError):
                    failure = failure or result
                else:
                    yield result
                    for call in () if failure else islice(waiting, 1):
                        start(slot, call, None)
    except GeneratorExit:
        wait(running)
        raise
    except BaseException:  # Ctrl-C, say, or a worker that died
        while _PROCESSES:
            _PROCESSES.popitem()[1].shutdown(kill_workers=True)
        raise
    if failure:
        raise failure


def _submit(slot: Slot, *arguments: Any) -> Future:
    """Give a worker a call. Workers stay between calls, since importing torch takes seconds.

    `joblib.Parallel` would not do: given one worker, it runs the calls in this process.
    """
    with suppress(KeyError, BrokenExecutor):  # it has never started, or was killed while idle
        return _PROCESSES[slot].submit(_attempt, *arguments)
    variables = {name: os.environ.get(name, value) for name, value in _ENVIRONMENT.items()}
    variables |= dict.fromkeys(_THREAD_LIMITS, "1")
    if gpu := slot[1]:
        variables["CUDA_VISIBLE_DEVICES"] = gpu
    _PROCESSES[slot] = ProcessPoolExecutor(
        1, timeout=IDLE_SECONDS, initializer=_start_worker, initargs=(os.getpid(),), env=variables
    )
    return _PROCESSES[slot].submit(_attempt, *arguments)


def _attempt(folder: str, path: list[str], task: Callable, sent: bytes | None, *call: Any) -> Any:
    """The task's result or its `TrainingError`, or None if this process lacks the shared bytes."""
    global _shared
    if sent is not None:
        _shared = sent
    if _shared is None:
        return None
    os.chdir(folder)  # the caller's, which need not be where this worker started
    sys.path[:] = path
    imported = len(sys.modules)
    try:
        return task(_shared, *call)
    except TrainingError as error:
        return error
    finally:
        if len(sys.modules) > imported:
            gc.collect()
            gc.freeze()  # or every later member would pay for a search through those modules


def _gpus() -> list[str]:
    """The GPUs that torch can use, as CUDA_VISIBLE_DEVICES names them."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible == "" or not shutil.which("nvidia-smi"):
        return []
    import torch

    if not torch.cuda.is_available():
        note(
            "This machine has an NVIDIA driver, but torch can use no GPU, so training is on the "
            "CPU. docs/training.md says how to get a CUDA build that suits it."
        )
        return []
    return visible.split(",") if visible else list(map(str, range(torch.cuda.device_count())))


def _start_worker(parent: int) -> None:
    """Have a worker stop if its parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent stops its workers
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
    multiprocessing.set_start_method(None, force=True)  # the usual one, which a DataLoader expects
    gc.set_threshold(50_000)  # importing torch makes many objects, and little garbage


@contextmanager
def _cluster(address: str) -> Iterator[Workers]:
    try:
        import distributed
    except ImportError:
        raise InputError("A scheduler needs Dask: pip install distributed") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r}: {error}") from None

    def run(task: Callable, shared: bytes, calls: Iterable[tuple]) -> Generator:
        warnings.filterwarnings("ignore", "Sending large graph")
        content = client.submit(bytes, shared, pure=False)  # made again if its worker is lost
        futures = [client.submit(task, content, *call, pure=False) for call in calls]
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield future.result()
                future.release()
        finally:
            client.cancel(futures)

    with client:
        client.wait_for_workers(1)
        try:
            yield Workers(len(client.nthreads()), run)
        except distributed.KilledWorker as error:
            raise TrainingError(
                "The cluster gave up. Check that its workers have --memory-limit 0, then run "
                f"again to carry on. {error}"
            ) from error


@contextmanager
def progress(name: str, members: int, workers: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that is told how many members are done, and now and then says so."""
    started = shown_at = time.monotonic()

    def report(done: int) -> None:
        nonlocal shown_at
        now = time.monotonic()
        if 0 < done < members and now - shown_at >= LOG_SECONDS:
            left = tqdm.format_interval((now - started) * (members / done - 1))
            show(f"{name}: trained {done:,} of {members:,} members, about {left} left")
            shown_at = now

    with status_line() as show:
        show(f"{name}: training {counted(members, 'member')} on {counted(workers, 'worker')}")
        yield report
        spent = tqdm.format_interval(time.monotonic() - started)
        show(f"{name}: trained {counted(members, 'member')} in {spent}")


@contextmanager
def status_line() -> Iterator[Callable[[str], Any]]:
    """A function that shows a line: in a log, in a notebook until the work ends, or on stderr."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if log := os.environ.get("FAIRENS_PROGRESS"):
        with open(log, "a", encoding="utf-8") as stream:
            yield functools.partial(print, file=stream, flush=True)
    elif hasattr(shell, "kernel"):
        from IPython import display

        handle = display.display(display.Pretty(""), display_id=True)
        try:
            yield lambda line: handle.update(display.Pretty(line))
        finally:
            handle.update(display.Pretty(""))
    else:
        yield functools.partial(print, file=sys.stderr, flush=True)
