"""The studies' fit: against torch's own classes, and as it resumes, repairs and fails."""

import errno
import shutil
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from fairens import cache, studies
from fairens.training import TrainingError, loop
from fairens.training.loop import learning_rate, orthogonalise
from fairens.training.recipes import Network, Recipe
from fairens.training.study import fit_for

MLP = Network("mlp", hidden=(16,))
CNN = Network("cnn", (8,), ((4, 4, 2), (8, 2, 2)), normalise=True)
GATED = Network("gated", (8,))


@pytest.fixture(autouse=True)
def steps(cache_root, in_process, monkeypatch):
    """Train here, save every epoch, and list the steps that are taken. An epoch has 8."""
    taken = []
    in_process()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(
        loop, "learning_rate", lambda *given: taken.append(given[1]) or learning_rate(*given)
    )
    return taken


def predict(problem, network=MLP):
    return problem.ensembles(network, members=[1]).probabilities[0, 0]


def interrupt(problem, network, monkeypatch):
    """Press Ctrl-C as the third epoch starts."""
    counted = loop.learning_rate

    def until_the_third(recipe, step, steps):
        if step == 16:
            raise KeyboardInterrupt
        return counted(recipe, step, steps)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "learning_rate", until_the_third)
        predict(problem, network)


@pytest.mark.parametrize("kind", ["adam", "sgd"])
def test_the_optimiser_takes_the_steps_that_torchs_classes_do(kind):
    models = []
    for _ in range(2):
        torch.manual_seed(0)
        models.append(loop.build(CNN, (8, 8, 3), 2).double())
    ours, theirs = models[0].to(memory_format=torch.channels_last), models[1]
    optimiser = loop.Optimiser(kind, list(ours.parameters()), torch.float64)
    options = {"adam": (torch.optim.Adam, {}), "sgd": (torch.optim.SGD, {"momentum": 0.9})}
    usual = options[kind][0](theirs.parameters(), lr=0.01, **options[kind][1])
    for images in torch.randn(3, 16, 8, 8, 3, dtype=torch.float64):
        loss = ours(images).square().mean()
        optimiser.step(torch.autograd.grad(loss, list(ours.parameters())), 0.01)
        usual.zero_grad()
        theirs(images).square().mean().backward()
        usual.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-6, rtol=0)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("kind", "network", "optimiser"),
    [
        ("table", MLP, "adam"),
        ("table", GATED, "adam"),
        ("images", CNN, "muon"),
        ("images", Network("mlp", (8,), normalise=True), "muon"),
    ],
)
def test_an_easy_problem_is_learnt(toy, monkeypatch, kind, network, optimiser, precision):
    monkeypatch.setattr(loop, "_precision", lambda device: precision)
    problem = toy(kind, optimiser=optimiser, epochs=6, flip=kind == "images")
    predictions = problem.ensembles(network, members=1)
    assert (predictions.ensemble().argmax(axis=2) == predictions.labels).mean() > 0.9


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_muon_keeps_singular_vectors_and_evens_out_singular_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 50
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    middle = left.T @ orthogonalise(matrix) @ right.T
    torch.testing.assert_close(middle, middle.diag().diag(), atol=1e-4, rtol=0)
    assert middle.diag().min() > 0.65 and middle.diag().max() < 1.25


def test_the_papers_schedule_is_torchs_linear_and_cosine_schedulers_chained():
    schedulers = torch.optim.lr_scheduler
    descent = torch.optim.SGD([nn.Parameter(torch.zeros(1))], lr=0.01)
    linear = schedulers.LinearLR(descent, 1, 0.1, total_iters=100)
    both = schedulers.ChainedScheduler([linear, schedulers.CosineAnnealingLR(descent, 100)])
    for epoch in range(100):
        ours = learning_rate(studies.PAPER_FACES, step=epoch * 7 + 3, steps_per_epoch=7)
        assert ours == pytest.approx(both.get_last_lr()[0])
        descent.step()
        both.step()


def test_one_cycle_rises_for_a_fifth_of_the_steps_and_then_falls():
    recipe = Recipe(2, learning_rate=16, schedule="one_cycle")
    rates = [learning_rate(recipe, step, steps_per_epoch=5) for step in range(10)]
    assert rates == pytest.approx([4, 12, 15, 13, 11, 9, 7, 5, 3, 1])


@pytest.mark.parametrize("optimiser", ["adam", "muon", "sgd"])
def test_training_resumes_from_its_last_epoch_to_the_same_numbers(
    toy, cache_root, monkeypatch, steps, optimiser
):
    problem = toy("images", epochs=4, optimiser=optimiser, schedule="one_cycle", flip=True)
    interrupt(problem, CNN, monkeypatch)
    resumed = predict(problem, CNN)
    assert steps == list(range(32)) and not list(cache_root.rglob("*checkpoint*"))
    shutil.rmtree(cache_root)
    np.testing.assert_array_equal(resumed, predict(problem, CNN))


def test_a_damaged_checkpoint_means_starting_again(toy, cache_root, monkeypatch, steps):
    interrupt(toy(), MLP, monkeypatch)
    (checkpoint,) = cache_root.rglob("*checkpoint.npz")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    predict(toy())
    assert steps == [*range(16), *range(24)]


def test_a_file_system_without_locks_trains(toy, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", unsupported)
    assert predict(toy()).shape == (64, 2)


def test_new_rows_and_damaged_predictions_need_no_training(toy, cache_root, steps):
    first = predict(toy("images"), CNN)
    next(cache_root.rglob("*.on-*")).write_bytes(b"not an archive")
    np.testing.assert_array_equal(predict(toy("images", validation=True), CNN)[:64], first)
    assert len(steps) == 24


@pytest.mark.parametrize(
    ("row", "cause"), [(5, "its loss in epoch 1"), (383, ".* its outputs are NaN")]
)
def test_nan_is_an_error_that_names_the_member(toy, cache_root, row, cause):
    problem = toy()
    np.load(problem.datasets[0].path, mmap_mode="r+")[row] = np.nan
    with pytest.raises(TrainingError, match=f"run 0, member 1: {cause}"):
        predict(problem)
    assert not list(cache_root.rglob("*.on-*"))


def test_all_that_determines_the_weights_changes_the_key_and_a_path_does_not(toy):
    (data,), rows = toy().datasets, np.arange(256)

    def key(network=CNN, recipe=studies.FACES, data=data, rows=rows):
        return fit_for(network, recipe, "y", [(data, rows)])[0].place.folder.name

    keys = [key(rows=rows + 1), key(data=replace(data, fingerprint="other pixels"))]
    keys += [key(data=replace(data, table=data.table[::-1]))]
    keys += [key(network=replace(CNN, **{each.name: ()})) for each in fields(CNN)]
    keys += [key(recipe=replace(studies.FACES, **{each.name: 0})) for each in fields(Recipe)]
    assert len({key(), *keys}) == len(keys) + 1
    assert key(data=replace(data, path=Path("elsewhere"))) == key()


@pytest.mark.parametrize(("kind", "network"), [("table", MLP), ("table", GATED), ("images", CNN)])
def test_members_stored_in_format_1_are_served_and_predict(toy, cache_root, steps, kind, network):
    """Never regenerate cache_v1/: it stands for the caches that users already have."""
    shutil.copytree(Path(__file__).with_name("cache_v1"), cache_root)
    (path,) = cache_root.glob(f"members/{network.family}-*/*.on-*")
    stored = cache.read(path).arrays["probabilities"]
    np.testing.assert_array_equal(predict(toy(kind), network), stored)
    path.unlink()
    np.testing.assert_allclose(predict(toy(kind), network), stored, atol=1e-5)
    assert steps == []
