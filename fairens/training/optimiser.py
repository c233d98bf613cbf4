"""Gradient descent for a stack of members: SGD, Adam or Muon, and the learning-rate schedules.

It uses the functions of ``torch.optim``, whose classes take seconds to import in each worker.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fairens.training.plan import Recipe

MOMENTUM = 0.9
MUON_DECAY = 0.15  # Muon's weight decay. SGD and Adam have none.
ADAM_BESIDE_MUON = 0.2  # the share of Muon's learning rate that the remaining parameters get

_SGD: dict[str, Any] = dict(momentum=MOMENTUM, dampening=0.0, nesterov=False)
_ADAM: dict[str, Any] = dict(beta1=MOMENTUM, beta2=0.999, eps=1e-8, amsgrad=False)
_PLAIN: dict[str, Any] = dict(weight_decay=0.0, maximize=False, fused=True)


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


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push every singular value of each matrix towards 1, by three Newton-Schulz steps."""
    if matrices.shape[1] < matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(3):
        gram = matrices.mT @ matrices
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, matrices, polynomial, beta=3.4445)
    return matrices


class Optimiser:
    """Updates a stack's parameters in place.

    Muon (Keller Jordan and others, 2024) orthogonalises the momentum of each hidden layer's
    weights. It leaves biases, batch norm and the output layer to Adam.
    """

    def __init__(
        self, kind: str, parameters: dict[str, Tensor], stack: int, precision: torch.dtype
    ) -> None:
        self.kind, self.stack, self.precision = kind, stack, precision
        self.weights = [tensor.detach() for tensor in parameters.values()]
        self.momenta = [torch.zeros_like(tensor) for tensor in self.weights]
        matrices = [
            position
            for position, (name, tensor) in enumerate(parameters.items())
            if name.endswith("weight") and tensor.ndim > 1
        ]
        self.by_muon = matrices[:-1] if kind == "muon" else []
        self.by_adam = [
            i for i in range(len(parameters)) if kind != "sgd" and i not in self.by_muon
        ]
        self.variances = [torch.zeros_like(self.weights[i]) for i in self.by_adam]
        self.steps = self.weights[0].new_zeros(len(self.by_adam))

    def state(self) -> list[Tensor]:
        return [*self.momenta, *self.variances, self.steps]

    def step(self, gradients: Sequence[Tensor], rate: float) -> None:
        gradients = list(map(_laid_out_like, self.weights, gradients))
        if self.kind == "sgd":
            sgd(self.weights, gradients, [*self.momenta], lr=rate, **_SGD, **_PLAIN)
            return
        for i in self.by_muon:
            self._muon(self.weights[i], gradients[i], self.momenta[i], rate)
        weights, gradients, momenta = (
            [part[i] for i in self.by_adam] for part in (self.weights, gradients, self.momenta)
        )
        rate *= ADAM_BESIDE_MUON if self.by_muon else 1
        steps = list(self.steps)
        adam(weights, gradients, momenta, self.variances, [], steps, lr=rate, **_ADAM, **_PLAIN)

    def _muon(self, weight: Tensor, gradient: Tensor, momentum: Tensor, rate: float) -> None:
        momentum.lerp_(gradient, 1 - MOMENTUM)
        ahead = gradient.lerp(momentum, MOMENTUM).to(self.precision)
        direction = orthogonalise(self._by_member(ahead)).to(weight.dtype)
        self._by_member(weight).mul_(1 - rate * MUON_DECAY).sub_(direction, alpha=rate)

    def _by_member(self, weight: Tensor) -> Tensor:
        """View a layer's weights as one matrix for each member."""
        if weight.ndim == 3:
            return weight
        return weight.permute(0, 2, 3, 1).view(self.stack, len(weight) // self.stack, -1)


def _laid_out_like(parameter: Tensor, gradient: Tensor) -> Tensor:
    """A fused kernel reads raw memory, so a gradient must have its parameter's layout."""
    if (gradient.stride(), gradient.dtype) == (parameter.stride(), parameter.dtype):
        return gradient
    return torch.empty_like(parameter).copy_(gradient)
