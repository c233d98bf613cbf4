"""The loop, the networks and the optimisers, against torch's own layers and classes."""

import functools
import tempfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torchvision.models import resnet18

from fairens.training import devices, networks, recipes
from fairens.training.batches import Feed
from fairens.training.loop import Stack
from fairens.training.optimiser import learning_rate, orthogonalise
from fairens.training.plan import Network, Recipe, Seed

SEEDS = [Seed(0, member) for member in range(3)]
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setattr(devices, "training_precision", lambda device: torch.float32)


def trained(plan, seeds):
    stack = Stack(plan, seeds)
    for epoch in range(plan.recipe.epochs):
        stack.train_epoch(epoch)
    return stack


@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
def test_a_stacked_member_learns_what_a_textbook_loop_does(toy, float32, optimiser):
    plan = toy(optimiser=optimiser)
    start = [torch.tensor(array[0]) for array in Stack(plan, SEEDS).member(1).values()]
    model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 2))
    for parameter, value in zip(model.parameters(), start, strict=True):
        parameter.data = value.T.reshape(parameter.shape).clone()
    descent = {
        "adam": torch.optim.Adam(model.parameters(), lr=0.01),
        "sgd": torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9),
    }[optimiser]
    inputs, labels = torch.tensor(np.load(plan.training.path)), torch.tensor(plan.training.labels)
    for epoch in range(3):
        for rows in SEEDS[1].stream("order", epoch).permutation(256).reshape(8, 32):
            descent.zero_grad()
            nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
            descent.step()

    expected = model(inputs[320:]).softmax(dim=1).detach()
    np.testing.assert_allclose(trained(plan, SEEDS).predict(plan.tests[0])[1], expected, atol=1e-5)


def test_a_resnet_takes_the_step_that_torchvisions_own_does(toy, float32):
    stack = Stack(toy("images", Network("resnet18"), optimiser="sgd"), SEEDS[:1])
    model = resnet18(num_classes=2)
    for tensor, start in zip(networks.state(model).values(), stack.weights.values(), strict=True):
        tensor.copy_(start)
    inputs, labels = next(stack.feed.shuffled(stack.plan, stack.seeds, 0, torch.float32))
    nn.functional.cross_entropy(
        model(inputs[0].movedim(3, 1).repeat(1, 3, 1, 1)), labels[0]
    ).backward()
    torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9).step()
    stack.step(inputs, labels, rate=0.01)
    ours, expected = list(stack.weights.values()), list(networks.state(model).values())
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("optimiser", ["sgd", "muon"])
def test_convolutional_members_stacked_as_on_a_gpu_match_single_ones(toy, float32, optimiser):
    plan = toy("images", optimiser=optimiser, flip=True, epochs=1)
    together = trained(plan, SEEDS).predict(plan.tests[0])
    alone = [trained(plan, [seed]).predict(plan.tests[0])[0] for seed in SEEDS]
    np.testing.assert_allclose(together, alone, atol=1e-3)
    assert np.abs(together[0] - together[1]).max() > 0.01


@pytest.mark.parametrize("kind", ["table", "images"])
def test_a_member_is_untouched_by_its_neighbours(toy, kind):
    plan = toy(kind, optimiser="muon", keep_best=True)
    first, second = (
        trained(plan, [Seed(run, 0), Seed(0, 1), Seed(run, 2)]).member(1) for run in (0, 7)
    )
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("kind", "network", "optimiser"),
    [
        ("table", None, "adam"),
        ("table", Network("gated", (8,)), "adam"),
        ("images", None, "muon"),
        ("images", Network("mlp", (8,), normalise=True), "muon"),
    ],
)
def test_an_easy_problem_is_learnt(toy, monkeypatch, kind, network, optimiser, precision):
    monkeypatch.setattr(devices, "training_precision", lambda device: precision)
    plan = toy(kind, network, optimiser=optimiser, epochs=6)
    (test,) = plan.tests
    assert (trained(plan, SEEDS[:1]).predict(test).argmax(axis=2) == test.labels).mean() > 0.9


def test_the_best_validation_epoch_is_kept(toy):
    plan = toy(keep_best=True, learning_rate=0.002, epochs=6)
    contrary = replace(plan.validation, labels=1 - plan.validation.labels)  # so learning hurts
    stack, history = Stack(replace(plan, validation=contrary), SEEDS), []
    for epoch in range(6):
        stack.train_epoch(epoch)
        history.append(stack.predict(contrary))
    best = (np.argmax(history, axis=3) == contrary.labels).mean(axis=2).argmax(axis=0)
    assert best.min() < 5
    for slot in range(3):
        stack.set_member(slot, stack.member(slot))
        np.testing.assert_array_equal(stack.predict(contrary)[slot], history[best[slot]][slot])


@pytest.mark.parametrize("shape", [(32, 32, 1), (16, 8, 3), (10, 8, 1)])
def test_the_faces_network_gives_the_outputs_and_gradients_of_torchs_own_layers(shape):
    torch.manual_seed(0)
    ours = networks.build(recipes.FACE_NETWORKS["CNN"], shape, classes=2).double()
    *weights, hidden, hidden_bias, last, last_bias = ours.parameters()
    images = torch.randn(6, *shape, dtype=torch.float64)

    first, bias, *later = weights
    seen = F.layer_norm(images, shape, eps=0.01).movedim(3, 1)
    seen = F.conv2d(seen, first, bias, stride=2, padding=1).relu()
    for kernel, scale, shift in (later[:3], later[3:]):
        seen = F.conv2d(seen, kernel, stride=2)
        seen = F.batch_norm(seen, None, None, scale, shift, training=True).relu()
    seen = seen.movedim(1, 3).flatten(1)
    expected = (seen @ hidden + hidden_bias).relu() @ last + last_bias

    found = [
        (logits, *torch.autograd.grad(logits.square().sum(), list(ours.parameters())))
        for logits in (ours(images[None]), expected)
    ]
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("shape", [(2, 8, 40), (2, 40, 8)])
def test_muon_keeps_singular_vectors_and_evens_out_singular_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 50
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    middle = left.mT @ orthogonalise(matrices) @ right.mT
    values = middle.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(middle, values.diag_embed(), atol=1e-4, rtol=0)
    assert values.min() > 0.65 and values.max() < 1.25


def test_the_papers_schedule_is_torchs_linear_and_cosine_schedulers_chained():
    schedulers = torch.optim.lr_scheduler
    descent = torch.optim.SGD([nn.Parameter(torch.zeros(1))], lr=0.01)
    linear = schedulers.LinearLR(descent, 1, 0.1, total_iters=100)
    both = schedulers.ChainedScheduler([linear, schedulers.CosineAnnealingLR(descent, 100)])
    for epoch in range(100):
        ours = learning_rate(recipes.PAPER_FACES, step=epoch * 7 + 3, steps_per_epoch=7)
        assert ours == pytest.approx(both.get_last_lr()[0])
        descent.step()
        both.step()


def test_one_cycle_rises_for_a_fifth_of_the_steps_and_then_falls():
    recipe = Recipe(2, learning_rate=16, schedule="one_cycle")
    rates = [learning_rate(recipe, step, steps_per_epoch=5) for step in range(10)]
    assert rates == pytest.approx([4, 12, 15, 13, 11, 9, 7, 5, 3, 1])


@pytest.mark.parametrize("resident", [False, True])
def test_an_epoch_serves_each_image_once_with_its_label_and_mirrors_about_half(
    toy, monkeypatch, resident
):
    monkeypatch.setattr(devices, "has_room", lambda device, size: resident)
    plan = toy("images", flip=True)
    images = np.load(plan.training.path)[:256]
    known = {
        (image[:, ::-1] if mirrored else image).tobytes(): (row, mirrored)
        for row, image in enumerate(images)
        for mirrored in (False, True)
    }
    batches = Feed(plan.training, CPU).shuffled(plan, SEEDS, 0, torch.bfloat16)
    inputs, labels = (torch.cat(parts, dim=1) for parts in zip(*batches, strict=True))
    pixels = (inputs.float() * 64 + 128).byte().numpy()
    for slot in range(3):
        rows, mirrored = np.transpose([known[image.tobytes()] for image in pixels[slot]])
        assert sorted(rows) == list(range(256))
        assert labels[slot].tolist() == plan.training.labels[rows].tolist()
        assert 0.35 < mirrored.mean() < 0.65


def test_partners_are_redrawn_each_epoch_and_for_each_member_only_on_request(toy):
    plan = toy("images")
    paired = replace(plan.training, partnered=np.ones(256, bool))

    def served(epoch):
        batches = Feed(paired, CPU).shuffled(plan, SEEDS[:1], epoch, torch.float32)
        return {image.numpy().tobytes() for inputs, _ in batches for image in inputs[0]}

    assert len(served(0) & served(1)) < 10
    shared = next(Feed(paired, CPU).in_order(SEEDS, 256))
    own = next(Feed(replace(paired, redraw=True), CPU).in_order(SEEDS, 256))
    assert shared.shape == (3, 256, 16, 8, 1)
    assert torch.equal(shared[0], shared[1])
    assert torch.equal(own[:, :, :8], shared[:, :, :8])
    assert not torch.equal(own[0, :, 8:], own[1, :, 8:])


def test_each_worker_claims_another_gpu(monkeypatch, tmp_path):
    """No GPU takes part: torch is only told that there are three."""
    chosen, claims = [], []
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    for _ in range(3):  # each stands for a process, which makes its claim once
        claims.append(functools.cache(devices.claim_gpu.__wrapped__))
        monkeypatch.setattr(devices, "claim_gpu", claims[-1])
        devices.choose()
        devices.choose()
    assert chosen == [0, 0, 1, 1, 2, 2]
