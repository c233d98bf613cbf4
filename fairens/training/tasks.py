"""What a worker does. A task may be run twice, or cut short at any point, without harm.

Each task imports torch for itself, so that the process which hands it out need not.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fairens import cache
from fairens.training.plan import Plan, Seed, TrainingError
from fairens.training.pool import alone

if TYPE_CHECKING:
    from fairens.training.loop import Stack

CHECKPOINT_SECONDS = 30.0  # an epoch is saved if this much work would otherwise be at risk
REHEARSAL_SECONDS = 0.05


def rehearse(plan: Plan) -> tuple[int, float]:
    """Return how many members train as one stack here, and the seconds that a step takes."""
    from fairens.training import devices, loop

    with alone():
        size = devices.stack_size(plan.network, devices.choose())
        stack = loop.Stack(plan, [Seed(0, slot) for slot in range(size)])
        batch = next(stack.feed.shuffled(plan, stack.seeds, 0, stack.precision))
        stack.step(*batch, rate=0.0)  # the first step also chooses kernels
        steps, started = 0, time.perf_counter()
        while time.perf_counter() - started < REHEARSAL_SECONDS:
            stack.step(*batch, rate=0.0)
            stack.parameters[-1].cpu()  # wait for a GPU to finish
            steps += 1
        return size, (time.perf_counter() - started) / max(steps, 1)


def complete(root: Path, plan: Plan, wanted: Sequence[Seed], size: int) -> None:
    """See that the cache holds the weights and predictions of some members of one stack.

    A member always has the same slot in a stack of the same size, so its numbers do not depend on
    which others are wanted. The slots that nobody asked for are padding, and are not kept.
    """
    from fairens.training import loop

    run, first = wanted[0].run, wanted[0].member // size * size
    seeds = [Seed(run, first + slot) for slot in range(size)]
    checkpoint = plan.file(root, seeds[0], f"checkpoint-of-{size}")
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    with alone(), cache.lock(checkpoint.with_suffix(".lock")) as is_locked:
        for seed in seeds if is_locked else ():  # what a killed worker was writing
            _remove(plan.file(root, seed, "*"), prefix=".partial-*")
        stack = loop.Stack(plan, seeds)
        weights = {seed: cache.read(plan.file(root, seed, "weights")) for seed in wanted}
        if untrained := [seed for seed, record in weights.items() if record is None]:
            _train(stack, untrained, checkpoint)
        for seed, record in weights.items():
            if record is None:
                record = cache.Record(stack.member(seeds.index(seed)), stack.notes())
                _remove(plan.file(root, seed, "on-*"))  # predictions of weights that were lost
                cache.write(plan.file(root, seed, "weights"), record)
            stack.set_member(seeds.index(seed), record.arrays)
        checkpoint.unlink(missing_ok=True)
        _keep_predictions(root, stack, wanted)


def _train(stack: "Stack", wanted: Sequence[Seed], checkpoint: Path) -> None:
    first_epoch = 0
    if saved := cache.read(checkpoint):
        first_epoch = saved.notes["epochs"]
        for name, tensor in stack.state().items():
            tensor.copy_(tensor.new_tensor(saved.arrays[name]))
    saved_at = time.monotonic()
    for epoch in range(first_epoch, stack.plan.recipe.epochs):
        stack.train_epoch(epoch)
        _check(stack, wanted, stack.magnitudes(), f"its loss in epoch {epoch + 1}")
        if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
            arrays = {name: tensor.cpu().numpy() for name, tensor in stack.state().items()}
            cache.write(checkpoint, cache.Record(arrays, {"epochs": epoch + 1}))
            saved_at = time.monotonic()


def _keep_predictions(root: Path, stack: "Stack", wanted: Sequence[Seed]) -> None:
    notes = {
        "parameters": sum(tensor.numel() for tensor in stack.model.parameters()) // len(stack.seeds)
    }
    for examples in stack.plan.tests:
        paths = {seed: stack.plan.file(root, seed, examples) for seed in wanted}
        if missing := [seed for seed in wanted if cache.read(paths[seed]) is None]:
            probabilities = stack.predict(examples)
            _check(stack, missing, probabilities, "one of its predictions")
            for seed in missing:
                arrays = {"probabilities": probabilities[stack.seeds.index(seed)]}
                cache.write(paths[seed], cache.Record(arrays, notes))


def _check(stack: "Stack", wanted: Sequence[Seed], values: np.ndarray, what: str) -> None:
    for seed in wanted:
        if not np.isfinite(values[stack.seeds.index(seed)]).all():
            raise TrainingError(
                f"Training failed for {stack.plan.name}, {seed}: {what} is NaN or infinite. "
                "Look for such values in the inputs, or lower the learning rate."
            )


def _remove(pattern: Path, prefix: str = "") -> None:
    for path in pattern.parent.glob(prefix + pattern.name):
        path.unlink(missing_ok=True)
