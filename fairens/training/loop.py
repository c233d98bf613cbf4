"""The studies' networks and training loop, in ordinary torch."""

import math
import time
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fairens import cache
from fairens.training import MOST_MEMBERS, Seed, TrainingError
from fairens.training.members import Place
from fairens.training.recipes import Network, Recipe

CHECKPOINT_SECONDS = 30.0  # an epoch is saved if this much work would otherwise be at risk
MOMENTUM = 0.9
MUON_DECAY = 0.15  # Muon's weight decay. SGD and Adam have none.
ADAM_BESIDE_MUON = 0.2  # the share of Muon's learning rate that the remaining parameters get
_SGD: dict[str, Any] = dict(momentum=MOMENTUM, dampening=0.0, nesterov=False)
_ADAM: dict[str, Any] = dict(beta1=MOMENTUM, beta2=0.999, eps=1e-8, amsgrad=False)
_PLAIN: dict[str, Any] = dict(weight_decay=0.0, maximize=False, fused=True)


class Permute(nn.Module):
    """Reorder the axes of a batch, without moving it in memory."""

    def __init__(self, *order: int) -> None:
        super().__init__()
        self.order = order

    def forward(self, images: Tensor) -> Tensor:
        return images.permute(self.order)


class InColour(nn.Module):
    """Give (batch, height, width, channel), grey or not, the form that torchvision expects."""

    def forward(self, images: Tensor) -> Tensor:
        return images.expand(-1, -1, -1, 3).contiguous().permute(0, 3, 1, 2)


def build(network: Network, shape: tuple[int, ...], classes: int) -> nn.Module:
    """Make a network for inputs of shape (feature,) or (height, width, channel)."""
    if network.family not in ("mlp", "gated", "cnn"):
        from torchvision.models import get_model

        return nn.Sequential(InColour(), get_model(network.family, num_classes=classes))

    layers: list[nn.Module] = []
    if network.normalise:
        layers.append(nn.LayerNorm(list(shape), eps=0.01, elementwise_affine=False))
    if network.convolutions:
        layers.append(Permute(0, 3, 1, 2))
        for position, (channels, kernel, stride) in enumerate(network.convolutions):
            batch_norm, padding = network.normalise and position > 0, (kernel - stride + 1) // 2
            layers.append(
                nn.Conv2d(shape[2], channels, kernel, stride, padding, bias=not batch_norm)
            )
            layers += [nn.BatchNorm2d(channels)] if batch_norm else []
            layers.append(nn.ReLU(inplace=True))
            shape = *((side + 2 * padding - kernel) // stride + 1 for side in shape[:2]), channels
        layers.append(Permute(0, 2, 3, 1))
    layers += [nn.Flatten()] if len(shape) > 1 else []
    width = math.prod(shape)
    for units in network.hidden:
        if network.family == "gated":
            layers += [nn.Linear(width, 2 * units), nn.GLU()]
        else:
            layers += [nn.Linear(width, units), nn.ReLU(inplace=True)]
        width = units
    return nn.Sequential(*layers, nn.Linear(width, classes))


def fit(
    X: np.ndarray,
    y: np.ndarray,
    seed: int,
    *,
    network: Network,
    recipe: Recipe,
    classes: int,
    files: tuple[Path, ...],
    place: Place,
) -> SimpleNamespace:
    """One member: from its stored weights if it has any, or else trained, and then stored."""
    if absent := [file for file in files if not file.exists()]:
        raise TrainingError(f"its worker cannot see {absent[0]}. All must share FAIRENS_CACHE")
    arrays = [np.asarray(np.load(file, mmap_mode="r")) for file in files]
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model: Any = build(network, arrays[0].shape[1:], classes)
    model.to(device, memory_format=torch.channels_last)
    file = partial(place.file, Seed(*divmod(seed, MOST_MEMBERS)))

    if stored := cache.read(file("weights")):
        _restore(_weights(model), stored)
    else:
        _learn(model, recipe, arrays[0], X[:, 1], y, seed, file("checkpoint"))
        notes = {"network": asdict(network), "recipe": asdict(recipe)}
        notes |= {"made with": {"device": device.type, "torch": str(torch.__version__)}}
        for outdated in place.folder.glob(file("on-*").name):  # of weights that were lost
            outdated.unlink(missing_ok=True)
        cache.write(file("weights"), _record(_weights(model), notes))
        file("checkpoint").unlink(missing_ok=True)
    return SimpleNamespace(predict_proba=partial(_predict, model, arrays, recipe.batch_size))


def _learn(
    model: nn.Module,
    recipe: Recipe,
    inputs: np.ndarray,
    rows: np.ndarray,
    y: np.ndarray,
    seed: int,
    checkpoint: Path,
) -> None:
    """Each epoch has its own random numbers, so that training can resume after any."""
    parameters = list(model.parameters())
    device, precision = parameters[0].device, _precision(parameters[0].device)
    optimiser = Optimiser(recipe.optimiser, parameters, precision)
    autocast = (
        nullcontext() if precision == torch.float32 else torch.autocast(device.type, precision)
    )
    state = _weights(model) | {f"optimiser.{n}": each for n, each in enumerate(optimiser.state)}
    if saved := cache.read(checkpoint):
        _restore(state, saved)
    size = min(recipe.batch_size, len(rows))
    steps, saved_at = len(rows) // size, time.monotonic()  # every batch is full
    for epoch in range(saved.notes["epochs"] if saved else 0, recipe.epochs):
        random = np.random.default_rng([seed, epoch])
        torch.manual_seed(int(random.integers(2**63)))
        order = random.permutation(len(rows))[: steps * size].reshape(steps, size)
        labels = torch.from_numpy(y[order]).to(device)
        for step, chosen in enumerate(rows[order]):
            batch = torch.from_numpy(inputs.take(chosen, axis=0)).to(device)
            if recipe.flip:  # the rows are shuffled, so this is a random half
                batch[: size // 2] = batch[: size // 2].flip(2)
            with autocast:
                logits = model(_scaled(batch, precision))
            loss = nn.functional.cross_entropy(logits.float(), labels[step])
            rate = learning_rate(recipe, epoch * steps + step, steps)
            optimiser.step(torch.autograd.grad(loss, parameters), rate)
        if not loss.isfinite():
            raise TrainingError(
                f"its loss in epoch {epoch + 1} is NaN or infinite. Look for such values in the "
                "inputs, or lower the learning rate"
            )
        if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
            cache.write(checkpoint, _record(state, {"epochs": epoch + 1}))
            saved_at = time.monotonic()


def _predict(model: nn.Module, arrays: list[np.ndarray], size: int, X: np.ndarray) -> np.ndarray:
    device, logits = next(model.eval().parameters()).device, []
    for number, inputs in enumerate(arrays):
        rows = X[X[:, 0] == number, 1]
        for start in range(0, len(rows), size):
            batch = torch.from_numpy(inputs.take(rows[start : start + size], axis=0))
            logits.append(model(_scaled(batch.to(device), torch.float32)))
    return torch.cat(logits).softmax(dim=1).cpu().numpy()


def learning_rate(recipe: Recipe, step: int, steps_per_epoch: int) -> float:
    """The learning rate for a step, counted from 0."""
    factor = 1.0
    if recipe.schedule == "one_cycle":  # a straight rise for a fifth of the steps, then a fall
        done = (step + 0.5) / (recipe.epochs * steps_per_epoch)
        factor = min(done / 0.2, (1 - done) / 0.8)
    elif recipe.schedule == "linear_cosine":
        done = step // steps_per_epoch / recipe.epochs
        factor = (1 - 0.9 * done) * (1 + math.cos(math.pi * done)) / 2
    return recipe.learning_rate * factor


class Optimiser:
    """SGD, Adam or Muon, through the functions of ``torch.optim``, whose classes are slower.

    Muon (Keller Jordan and others, 2024) orthogonalises the momentum of each hidden layer's
    weights. It leaves biases, batch norm and the output layer to Adam.
    """

    def __init__(self, kind: str, parameters: list[Any], precision: torch.dtype) -> None:
        self.kind, self.precision = kind, precision
        self.weights = [tensor.detach() for tensor in parameters]
        self.momenta = [torch.zeros_like(tensor) for tensor in self.weights]
        matrices = [i for i, tensor in enumerate(parameters) if tensor.ndim > 1]
        self.by_muon = matrices[:-1] if kind == "muon" else []
        others = [i for i in range(len(parameters)) if i not in self.by_muon]
        self.by_adam = [] if kind == "sgd" else others
        self.variances = [torch.zeros_like(self.weights[i]) for i in self.by_adam]
        self.steps = [self.weights[0].new_zeros(()) for _ in self.by_adam]
        self.state = [*self.momenta, *self.variances, *self.steps]

    def step(self, given: tuple[Tensor, ...], rate: float) -> None:
        gradients = list(map(_laid_out_like, self.weights, given))
        if self.kind == "sgd":
            sgd(self.weights, gradients, [*self.momenta], lr=rate, **_SGD, **_PLAIN)
            return
        for i in self.by_muon:
            ahead = gradients[i].lerp(self.momenta[i].lerp_(gradients[i], 1 - MOMENTUM), MOMENTUM)
            direction = orthogonalise(ahead.flatten(1).to(self.precision)).reshape(ahead.shape)
            self.weights[i].mul_(1 - rate * MUON_DECAY).sub_(direction, alpha=rate)
        weights, gradients, momenta = (
            [part[i] for i in self.by_adam] for part in (self.weights, gradients, self.momenta)
        )
        rate *= ADAM_BESIDE_MUON if self.by_muon else 1
        adam(
            weights, gradients, momenta, self.variances, [], self.steps, lr=rate, **_ADAM, **_PLAIN
        )


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push every singular value of a matrix towards 1, by three Newton-Schulz steps."""
    if matrix.shape[0] < matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(3):
        gram = matrix.T @ matrix
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, matrix, polynomial, beta=3.4445)
    return matrix


def _laid_out_like(parameter: Tensor, gradient: Tensor) -> Tensor:
    """A fused kernel reads raw memory, so a gradient must have its parameter's layout."""
    if gradient.stride() == parameter.stride():
        return gradient
    return torch.empty_like(parameter).copy_(gradient)


def _precision(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it. Weights and predictions are always float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:  # older versions of torch cannot say
        offered = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
        is_native = offered.get("avx512_bf16", False)
    return torch.bfloat16 if is_native else torch.float32


def _scaled(inputs: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring pixels to between −2 and 2, in steps that bfloat16 holds exactly."""
    if inputs.dtype == torch.uint8:
        return inputs.to(dtype).sub_(128).mul_(1 / 64)
    return inputs.to(dtype)


def _weights(model: nn.Module) -> dict[str, Tensor]:
    """The model's own weights and running statistics, without batch norm's unused counters."""
    return {name: tensor for name, tensor in model.state_dict().items() if tensor.ndim}


def _record(tensors: dict[str, Tensor], notes: dict[str, Any]) -> cache.Record:
    return cache.Record({name: tensor.cpu().numpy() for name, tensor in tensors.items()}, notes)


def _restore(tensors: dict[str, Tensor], record: cache.Record) -> None:
    """Copy arrays in order. Some stored members have a dense layer's as (1, input, output)."""
    for tensor, array in zip(tensors.values(), record.arrays.values(), strict=True):
        tensor.copy_(torch.tensor(array[0].T if array.ndim == 3 else array).reshape(tensor.shape))
