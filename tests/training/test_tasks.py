"""One task, run in this process: resuming, repairing and failing."""

import errno
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from fairens import cache
from fairens.training import tasks
from fairens.training.loop import Stack
from fairens.training.plan import Network, Seed, TrainingError

SEED = Seed(0, 1)


@pytest.fixture(autouse=True)
def epochs(monkeypatch):
    """Train on the CPU, save every epoch, and list the epochs that are trained."""
    seen, train_epoch = [], Stack.train_epoch
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(tasks, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(
        Stack, "train_epoch", lambda *args: seen.append(args[1]) or train_epoch(*args)
    )
    return seen


def complete(root, plan, size=2):
    tasks.complete(root, plan, [SEED], size)
    path = plan.file(root, SEED, plan.tests[0])
    return cache.read(path).arrays["probabilities"]


def interrupt(root, plan, monkeypatch):
    """Press Ctrl-C as the third epoch starts."""
    train_epoch = Stack.train_epoch

    def until_the_third(stack, epoch):
        if epoch == 2:
            raise KeyboardInterrupt
        return train_epoch(stack, epoch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stack, "train_epoch", until_the_third)
        complete(root, plan)


@pytest.mark.parametrize("optimiser", ["adam", "muon", "sgd"])
@pytest.mark.parametrize("keep_best", [False, True])
def test_training_resumes_from_its_last_epoch_to_the_same_numbers(
    toy, tmp_path, monkeypatch, epochs, optimiser, keep_best
):
    plan = toy(
        "images",
        epochs=4,
        optimiser=optimiser,
        schedule="one_cycle",
        flip=True,
        keep_best=keep_best,
    )
    interrupt(tmp_path / "cut", plan, monkeypatch)
    resumed = complete(tmp_path / "cut", plan)
    assert epochs == [0, 1, 2, 3]
    np.testing.assert_array_equal(resumed, complete(tmp_path / "whole", plan))
    assert not list(tmp_path.rglob("*checkpoint*.npz"))


def test_a_damaged_checkpoint_means_starting_again(toy, tmp_path, monkeypatch, epochs):
    plan = toy()
    interrupt(tmp_path / "cut", plan, monkeypatch)
    (checkpoint,) = tmp_path.rglob("*checkpoint*.npz")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    leftover = checkpoint.with_name(f".partial-0123abcd-{checkpoint.name}")
    leftover.write_bytes(b"half a file")
    resumed = complete(tmp_path / "cut", plan)
    assert epochs == [0, 1, 0, 1, 2]
    assert not leftover.exists()
    np.testing.assert_array_equal(resumed, complete(tmp_path / "whole", plan))


def test_a_file_system_without_locks_trains_past_a_killed_workers_marker(
    toy, tmp_path, monkeypatch
):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    plan = toy()
    expected = complete(tmp_path / "locks", plan)
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", unsupported)
    marker = plan.file(tmp_path / "none", Seed(0, 0), "checkpoint-of-2").with_suffix(".lock")
    marker.parent.mkdir(parents=True)
    marker.write_text("4242\nanother-host\n")
    np.testing.assert_array_equal(complete(tmp_path / "none", plan), expected)


def test_a_new_test_set_needs_no_training(toy, tmp_path, epochs):
    plan = toy("images")
    complete(tmp_path / "old", plan)
    elsewhere = replace(plan, tests=(plan.validation,))
    from_weights = complete(tmp_path / "old", elsewhere)
    assert epochs == [0, 1, 2]
    np.testing.assert_array_equal(from_weights, complete(tmp_path / "new", elsewhere))


def test_damaged_weights_are_trained_again(toy, tmp_path, epochs):
    plan = toy()
    first = complete(tmp_path, plan)
    weights = plan.file(tmp_path, SEED, "weights")
    weights.write_bytes(b"")
    np.testing.assert_array_equal(complete(tmp_path, plan), first)
    assert epochs == [0, 1, 2] * 2
    assert cache.read(weights).notes["recipe"]["epochs"] == 3


@pytest.mark.parametrize(("row", "cause"), [(5, "its loss in epoch 1"), (383, "one of its pred")])
def test_nan_is_an_error_that_names_the_member(toy, tmp_path, row, cause):
    plan = toy()
    np.load(plan.training.path, mmap_mode="r+")[row] = np.nan
    with pytest.raises(TrainingError, match=f"the toy, run 0, member 1: {cause}"):
        complete(tmp_path, plan)
    assert not list(tmp_path.rglob("*.on-*"))


@pytest.mark.parametrize(
    ("kind", "network"), [("table", None), ("table", Network("gated", (8,))), ("images", None)]
)
def test_members_stored_in_format_1_still_load_and_predict(toy, tmp_path, epochs, kind, network):
    """Never regenerate cache_v1/: it stands for the caches that users already have."""
    root, plan = tmp_path / "cache", toy(kind, network)
    shutil.copytree(Path(__file__).with_name("cache_v1"), root)
    path = plan.file(root, SEED, plan.tests[0])
    stored = cache.read(path).arrays["probabilities"]
    path.unlink()
    np.testing.assert_allclose(complete(root, plan), stored, atol=1e-5)
    assert epochs == []
