"""Executing notebooks through papermill, side by side, each in a single-threaded kernel."""

import logging
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import joblib
import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from tqdm import tqdm

from fairens.command.run.parameters import without_injected
from fairens.errors import InputError, NotebookFailed
from fairens.paths import bundled, cache_dir, data_dir

MOST_KERNELS = 4
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "MPLBACKEND": "module://matplotlib_inline.backend_inline",  # any other drops the figures
}
# Python 3.12 looks for garbage after every 700 new objects, which takes 6% of a notebook's time.
# At exit it would search every library's objects too, for about a second, unless they are frozen.
_SELDOM_COLLECT = (
    "__import__('gc').set_threshold(20_000); __import__('atexit').register(__import__('gc').freeze)"
)
_EXPLAINED = {"InputError": InputError, "TrainingError": NotebookFailed}  # need no traceback


@dataclass(eq=False)
class Job:
    """One notebook to execute, and how far it has got."""

    name: str
    notebook: NotebookNode
    parameters: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    cells_begun: int = 0
    kernel: AsyncKernelManager | None = None

    def place(self) -> str:
        """The notebook and its current cell, counted from 1 as in the source."""
        cell = self.notebook.cells[max(self.cells_begun - 1, 0)]
        first_line = cell.source.strip().partition("\n")[0][:60]
        return f"{self.name}, cell {self.cells_begun} ({first_line})"

    def kill(self) -> None:
        """End the kernel, and with it any workers that it started."""
        if pid := getattr(getattr(self.kernel, "provisioner", None), "pid", None):
            with suppress(OSError):
                if sys.platform == "win32":
                    subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
                else:
                    os.killpg(pid, signal.SIGKILL)


def execute(
    jobs: Sequence[Job], environment: Mapping[str, str], at_once: int | None, all_train: bool
) -> list[NotebookNode]:
    """Execute every job and show progress. The first failure stops them all, and is raised."""
    finished = {}
    with closing(outcomes(jobs, environment, at_once, all_train)) as results:
        for job, result in results:
            if isinstance(result, Exception):
                raise result
            finished[job] = result
    return [finished[job] for job in jobs]


def outcomes(
    jobs: Sequence[Job],
    environment: Mapping[str, str],
    at_once: int | None,
    all_train: bool = False,
) -> Generator[tuple[Job, NotebookNode | Exception], None, None]:
    """Yield each job as it ends, with its notebook or its failure. Closing this ends the rest.

    If ``all_train``, the kernels divide the cores. Otherwise one may train while the others wait.
    """
    cores = joblib.cpu_count()
    at_once = at_once or min(cores, MOST_KERNELS)
    if all_train and not os.environ.get("FAIRENS_WORKERS"):
        environment = {**environment, "FAIRENS_WORKERS": str(max(1, cores // at_once))}
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    total = sum(len(job.notebook.cells) for job in jobs)
    with (
        tempfile.TemporaryDirectory(prefix="fairens-", ignore_cleanup_errors=True) as scratch,
        Path(scratch, "progress").open("w+", encoding="utf-8") as progress,
        tqdm(total=total, unit="cell", disable=None, leave=False, smoothing=0) as bar,
        ThreadPoolExecutor(at_once) as pool,
    ):
        variables = {**_ENVIRONMENT, **environment, "FAIRENS_PROGRESS": progress.name}
        waiting = list(jobs)
        running: dict[Future, tuple[Job, float]] = {}
        try:
            while waiting or running:
                while waiting and len(running) < at_once:
                    job = waiting.pop(0)
                    socket = Path(scratch, str(len(waiting)))
                    future = pool.submit(_execute, job, variables | job.environment, socket)
                    running[future] = job, time.monotonic()
                    bar.write(f"{job.name}: started")
                done, _ = wait(running, timeout=0.25, return_when=FIRST_COMPLETED)
                for line in progress.read().splitlines():
                    bar.write(f"  {line}")
                bar.update(sum(job.cells_begun for job in jobs) - bar.n)
                for future in done:
                    job, start = running.pop(future)
                    error = future.exception()
                    failure = error if isinstance(error, InputError | NotebookFailed) else None
                    seconds = time.monotonic() - start
                    bar.write(f"{job.name}: {'failed' if error else 'done'} in {seconds:.0f} s")
                    yield job, failure or future.result()
                sys.stdout.flush()
        finally:
            while not all(future.done() for future in running):  # a kernel may still be starting
                for job, _ in running.values():
                    job.kill()
                wait(running, timeout=0.25)


def _execute(job: Job, variables: dict[str, str], socket: Path) -> NotebookNode:
    class Kernel(AsyncKernelManager):
        """This Python, whichever kernel the notebook names or the user has installed."""

        def __init__(self, **options: Any) -> None:
            super().__init__(**options)
            job.kernel = self
            if os.name == "posix" and len(bytes(socket)) < 100:  # no ports to race for
                self.transport, self.ip = "ipc", str(socket)

        @property
        def kernel_spec(self) -> KernelSpec:
            command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
            command.append(f"--IPKernelApp.exec_lines={_SELDOM_COLLECT}")
            literal = {name: value.replace("$", "$$") for name, value in variables.items()}
            return KernelSpec(argv=command, env=literal, language="python")

        async def shutdown_kernel(self, now: bool = False, restart: bool = False) -> None:  # type: ignore[override]
            """End it without the usual interrupt first, which an idle kernel logs as an error."""
            await self.request_shutdown()
            await self.finish_shutdown()

    def count(cell: NotebookNode, cell_index: int) -> None:
        job.cells_begun += len(without_injected([cell]))

    try:
        notebook = papermill.execute_notebook(
            job.notebook,
            None,
            job.parameters,
            kernel_name="python3",
            language="python",
            progress_bar=False,
            start_timeout=300,
            kernel_manager_class=Kernel,
            on_cell_start=count,
            record_timing=False,
            coalesce_streams=True,
        )
    except papermill.PapermillExecutionError as error:
        if plain := _EXPLAINED.get(error.ename):
            raise plain(f"{error.evalue}\n(in {job.place()})") from None
        trace = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error.traceback))
        raise NotebookFailed(f"{trace}\n\nFailed in {job.place()}: {error.ename}") from None
    except DeadKernelError:
        job.kill()
        raise NotebookFailed(f"The kernel died in {job.place()}. Is memory short?") from None
    except RuntimeError as error:  # how jupyter_client reports a kernel that does not start
        raise NotebookFailed(f"The kernel of {job.name} failed: {error}") from error
    if job.cells_begun < len(job.notebook.cells):
        raise NotebookFailed(f"Stopped early, by an exit in {job.place()}.")
    return _tidy(notebook, variables)


def _tidy(notebook: NotebookNode, variables: Mapping[str, str]) -> NotebookNode:
    """Remove what differs from run to run and machine to machine: timings and folders."""
    folders = {
        variables.get("FAIRENS_FIGURES"): "figures",
        str(cache_dir()): "$FAIRENS_CACHE",
        str(data_dir()): "$FAIRENS_DATA",
        sys.prefix: ".venv",
        str(bundled()): ".",
    }
    notebook.metadata.pop("papermill", None)
    for cell in notebook.cells:
        cell.metadata.pop("papermill", None)
        if not cell.metadata.get("tags"):
            cell.metadata.pop("tags", None)
        for output in cell.get("outputs", []):
            if output.output_type == "stream":
                output.text = re.sub(r"\S*ipykernel_\d+.\d+\.py", "<cell>", output.text)
                for folder, name in folders.items():
                    if folder:
                        output.text = re.sub(rf"(?<![\w/]){re.escape(folder)}\b", name, output.text)
    return notebook
