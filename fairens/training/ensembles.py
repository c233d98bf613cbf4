"""Getting members' predictions: from the cache, after training whatever it lacks."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairens import cache
from fairens.errors import counted
from fairens.paths import cache_dir
from fairens.training import pool, progress, tasks
from fairens.training.plan import Plan, Seed, TrainingError, digest


@dataclass(frozen=True, eq=False)
class Trained:
    """A plan's outcome.

    Attributes:
        probabilities: Shape (run, member, example, class), for the plan's tests one after another.
        parameters: The number of weights that one member learns.
    """

    probabilities: np.ndarray
    parameters: int


def train(
    plans: Sequence[Plan], runs: Sequence[Sequence[Seed]], scheduler: str = "", study: str = ""
) -> list[Trained]:
    """Train an ensemble for each plan and run, locally or through a Dask scheduler."""
    root, seeds = cache_dir(), list(itertools.chain(*runs))
    if missing := _missing(root, plans, seeds):
        rows = {plan: len(missing[plan]) * sum(map(len, plan.tests)) for plan in missing}
        members = counted(sum(map(len, missing.values())), "member")
        request = digest([plan.key for plan in plans], seeds)
        with (
            cache.room(root / "members", sum(4 * plan.classes * rows[plan] for plan in rows)),
            progress.display(study or plans[0].name) as show,
        ):
            show(f"the cache lacks {members}. Waiting for workers")
            # A notebook that wants the very same members waits here, where it occupies no worker.
            with cache.lock(root / "members" / f"{request}.lock"):
                if missing := _missing(root, plans, seeds):
                    _fill(root, missing, scheduler, show)
    return [_collect(root, plan, seeds, len(runs)) for plan in plans]


def _missing(root: Path, plans: Sequence[Plan], seeds: Sequence[Seed]) -> dict[Plan, list[Seed]]:
    lacking = {plan: [s for s in seeds if _read(root, plan, s) is None] for plan in plans}
    return {plan: wanted for plan, wanted in lacking.items() if wanted}


def _fill(
    root: Path, missing: dict[Plan, list[Seed]], scheduler: str, show: Callable[[str], None]
) -> None:
    plans, members = list(missing), sum(map(len, missing.values()))
    arrays = {part.path for plan in plans for part in (plan.training, *plan.tests)}
    with pool.connect(scheduler, sorted(arrays), members) as workers:
        paces = dict(workers.run(tasks.rehearse, [(plan,) for plan in plans]))
        calls, sizes, seconds = [], [], []
        for position, plan in enumerate(plans):
            stack_size, step_seconds = paces[position]
            for wanted in _by_stack(missing[plan], stack_size):
                calls.append((root, plan, wanted, stack_size))
                sizes.append(len(wanted))
                seconds.append(step_seconds * _steps(root, plan, wanted))
        results = workers.run(tasks.complete, calls)
        list(progress.follow(results, show, workers.count, sizes, seconds))


def _by_stack(seeds: list[Seed], size: int) -> list[list[Seed]]:
    stacks = itertools.groupby(sorted(seeds), lambda seed: (seed.run, seed.member // size))
    return [list(members) for _, members in stacks]


def _steps(root: Path, plan: Plan, wanted: list[Seed]) -> float:
    """A task's work, in training steps. Predicting a batch counts as half of one."""
    predicting = sum(map(len, plan.tests)) / plan.batch_size / 2
    if all(plan.file(root, seed, "weights").exists() for seed in wanted):
        return predicting
    return predicting + plan.recipe.epochs * plan.steps_per_epoch


def _read(root: Path, plan: Plan, seed: Seed) -> list[cache.Record] | None:
    records = [cache.read(plan.file(root, seed, test)) for test in plan.tests]
    sound = [record for record in records if record]
    return sound if len(sound) == len(records) else None


def _collect(root: Path, plan: Plan, seeds: Sequence[Seed], runs: int) -> Trained:
    probabilities = np.empty((len(seeds), sum(map(len, plan.tests)), plan.classes), np.float32)
    for seed, place in zip(seeds, probabilities, strict=True):
        if (records := _read(root, plan, seed)) is None:
            raise TrainingError(
                f"{plan.name}, {seed} was trained, but is not in {root}. "
                "All workers must share that folder."
            )
        np.concatenate([record.arrays["probabilities"] for record in records], out=place)
        parameters = records[0].notes["parameters"]
    return Trained(probabilities.reshape(runs, -1, *probabilities.shape[1:]), parameters)
