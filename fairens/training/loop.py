"""The training loop, for one stack of members."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fairens.training import devices, networks
from fairens.training.batches import Feed
from fairens.training.optimiser import Optimiser, learning_rate
from fairens.training.plan import Examples, Plan, Seed

Weights = dict[str, np.ndarray]


class Stack:
    """Members that train side by side. Each has its own weights, batches and optimiser state."""

    def __init__(self, plan: Plan, seeds: Sequence[Seed]) -> None:
        self.plan, self.seeds = plan, seeds
        self.device = devices.choose()
        self.precision = devices.training_precision(self.device)
        self.feed = Feed(plan.training, self.device)
        design = plan.network, self.feed.shape, plan.classes
        _seed_torch(seeds[0], "weights")
        self.model = networks.build(*design, len(seeds))
        self.model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.weights = networks.state(self.model)
        if len(seeds) > 1:  # each member starts as it would alone
            for slot, seed in enumerate(seeds):
                _seed_torch(seed, "weights")
                self.set_member(slot, networks.state(networks.build(*design)))

        parameters: dict[str, Tensor] = dict(self.model.named_parameters())
        self.parameters = list(parameters.values())
        self.optimiser = Optimiser(plan.recipe.optimiser, parameters, len(seeds), self.precision)
        kept = self.weights if plan.recipe.keep_best else {}
        self.best = {name: tensor.clone() for name, tensor in kept.items()}
        self.best_accuracy = torch.full((len(seeds),), -1.0)

    def state(self) -> dict[str, Tensor]:
        """Every tensor that one epoch hands to the next."""
        optimiser = enumerate(self.optimiser.state())
        return {
            **self.weights,
            **{f"optimiser.{position}": tensor for position, tensor in optimiser},
            **{f"best.{name}": tensor for name, tensor in self.best.items()},
            "best_accuracy": self.best_accuracy,
        }

    def member(self, slot: int) -> Weights:
        """One member's trained weights."""
        kept = self.best or self.weights
        return {
            name: self._part(tensor, slot).cpu().numpy().copy() for name, tensor in kept.items()
        }

    def notes(self) -> dict[str, Any]:
        """How the weights came about."""
        return {
            "name": self.plan.name,
            "network": asdict(self.plan.network),
            "recipe": asdict(self.plan.recipe),
            "device": self.device.type,
            "precision": str(self.precision),
            "torch": str(torch.__version__),
        }

    def set_member(self, slot: int, weights: Mapping[str, Tensor | np.ndarray]) -> None:
        for name, tensor in self.weights.items():
            self._part(tensor, slot).copy_(torch.as_tensor(weights[name]))

    def train_epoch(self, epoch: int) -> None:
        _seed_torch(self.seeds[0], "dropout", epoch)  # networks with dropout are never stacked
        self.model.train()
        steps = self.plan.steps_per_epoch
        batches = self.feed.shuffled(self.plan, self.seeds, epoch, self.precision)
        for step, (inputs, labels) in enumerate(batches, start=epoch * steps):
            self.step(inputs, labels, learning_rate(self.plan.recipe, step, steps))
        if self.plan.recipe.keep_best:
            self._keep_best()

    def step(self, inputs: Tensor, labels: Tensor, rate: float) -> None:
        """Take one step of gradient descent on each member's mean cross-entropy."""
        with torch.autocast(self.device.type, torch.bfloat16, self.precision != torch.float32):
            logits = self.model(inputs)
        loss = cross_entropy(logits.float().mT, labels, reduction="sum") / labels.shape[1]
        self.optimiser.step(torch.autograd.grad(loss, self.parameters), rate)

    def magnitudes(self) -> np.ndarray:
        """Each member's largest weight. After one loss of NaN, this is NaN for good."""
        parts = [tensor.reshape(len(self.seeds), -1) for tensor in self.weights.values()]
        return torch.cat(parts, dim=1).abs().amax(dim=1).cpu().numpy()

    @torch.no_grad()
    def predict(self, examples: Examples) -> np.ndarray:
        """Class probabilities, of shape (stack, example, class)."""
        self.model.eval()
        batches = Feed(examples, self.device).in_order(self.seeds, self.plan.recipe.batch_size)
        logits = torch.cat([self.model(inputs) for inputs in batches], dim=1)
        return logits.softmax(dim=2).cpu().numpy()

    def _keep_best(self) -> None:
        validation = self.plan.validation
        accuracies = (self.predict(validation).argmax(axis=2) == validation.labels).mean(axis=1)
        for slot, accuracy in enumerate(accuracies.astype(np.float32)):
            if accuracy > self.best_accuracy[slot].item():
                self.best_accuracy[slot] = float(accuracy)
                for name, tensor in self.weights.items():
                    self._part(self.best[name], slot).copy_(self._part(tensor, slot))

    def _part(self, tensor: Tensor, slot: int) -> Tensor:
        return tensor.chunk(len(self.seeds))[slot]


def _seed_torch(seed: Seed, purpose: str, epoch: int = 0) -> None:
    torch.manual_seed(int(seed.stream(purpose, epoch).integers(2**63)))
