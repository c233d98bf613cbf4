"""Telling the user how training is going, wherever they are watching."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any

from tqdm import tqdm

from fairens.errors import counted

LOG_SECONDS = 5.0  # a log gets a line of progress at most this often

Show = Callable[[str], None]


@contextmanager
def display(name: str) -> Iterator[Show]:
    """Yield a function that shows one line of news about the named work, and tidy up afterwards."""
    with _line() as show:
        yield lambda news: show(f"{name}: {news}")


@contextmanager
def _line() -> Iterator[Show]:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if log := os.environ.get("FAIRENS_PROGRESS"):
        with open(log, "a", encoding="utf-8") as stream:
            yield lambda line: print(line, file=stream, flush=True)
    elif hasattr(shell, "kernel"):
        from IPython import display as notebook

        handle = notebook.display(notebook.Pretty(""), display_id=True)
        try:
            yield lambda line: handle.update(notebook.Pretty(line))
        finally:
            handle.update(notebook.Pretty(""))
    elif sys.stderr.isatty():
        with tqdm(bar_format="{desc}", leave=False, dynamic_ncols=True) as status:
            yield status.set_description_str
    else:
        yield lambda line: print(line, file=sys.stderr, flush=True)


def follow(
    results: Iterator[tuple[int, Any]],
    show: Show,
    workers: int,
    sizes: Sequence[int],
    seconds: Sequence[float] = (),
) -> Iterator[tuple[int, Any]]:
    """Pass on the results of tasks, and report the time left.

    Each task has ``sizes`` members. ``seconds`` is how long each should take, if that is known.
    """
    members, workers, costs = sum(sizes), min(workers, len(sizes)), seconds or sizes
    estimate = f", {about(max(sum(seconds) / workers, *seconds))}" if seconds else ""
    show(f"training {counted(members, 'member')} on {counted(workers, 'worker')}{estimate}")
    started = shown_at = monotonic()
    done, spent = 0, 0.0
    for position, result in results:
        yield position, result
        done, spent, now = done + sizes[position], spent + costs[position], monotonic()
        if done == members:
            show(f"trained {counted(members, 'member')} in {about(now - started)}")
        elif now - shown_at >= LOG_SECONDS:
            # Tasks still running are on average half done.
            under_way = min(spent + costs[position] * (workers - 1) / 2, sum(costs))
            left = (now - started) * (sum(costs) / under_way - 1)
            show(f"trained {done:,} of {members:,} members, {about(left)} left")
            shown_at = now


def about(seconds: float) -> str:
    """A duration, as roughly as a person would say it."""
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return f"about {counted(round(seconds / length), unit)}"
    return f"about {counted(max(1, math.ceil(seconds)), 'second')}"
