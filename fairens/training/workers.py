"""Where tasks run: in processes on this machine, or on a Dask cluster."""

import asyncio
import os
import shutil
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import fairens
from fairens.errors import InputError, listed, note
from fairens.training import pool
from fairens.training.plan import TrainingError
from fairens.training.pool import Results, call

CONNECT_SECONDS = 30
_ONE_CALLER = threading.RLock()


@dataclass(frozen=True)
class Workers:
    """Some workers.

    Attributes:
        run: Takes the name of a function in ``tasks``, and a tuple of arguments for each call.
            Yields each call's position and result, as it finishes.
        share: Wraps bytes that many calls need, so that they travel only once.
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
def _local(most: int, wants_gpu: bool) -> Iterator[Workers]:
    def share(content: bytes) -> Path:
        (path := Path(scratch, "parcel")).write_bytes(content)
        return path

    with _ONE_CALLER, TemporaryDirectory(dir=os.environ.get("FAIRENS_SCRATCH")) as scratch:
        count = min(pool.size(), most)
        with pool.environment(pool.ENVIRONMENT):
            gpus = max(found for _, found in pool.run(count, "count_gpus", [()] * count))
            if uses_gpus := bool(gpus and wants_gpu):
                count = min(count, gpus)
            elif gpus:
                note('This machine has a GPU, and it is unused: fit never mentions "cuda".')
            elif shutil.which("nvidia-smi") and "CUDA_VISIBLE_DEVICES" not in os.environ:
                note(
                    "This machine has an NVIDIA driver, but torch finds no GPU, so training uses "
                    "the CPU. docs/training.md says how to install a CUDA build of torch."
                )
            # Shared workers are one for each core, and every one would take a part of the GPU.
            yield Workers(count, partial(pool.run, count, may_share=not uses_gpus), share)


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
