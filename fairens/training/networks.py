"""The networks. A module holds a *stack* of members, which share no weight.

It maps (stack, batch, ...) inputs to (stack, batch, class) logits. Each of its tensors is the
members' own, joined along the first axis, so dense layers become batched matrix products and
convolutions become grouped ones.
"""

import math

import torch
from torch import Tensor, nn

from fairens.training.plan import Network
from fairens.training.tiles import Tiled

SMALL_FAMILIES = ("mlp", "gated", "cnn")


class Dense(nn.Module):
    """A fully connected layer for each member, initialised as ``nn.Linear`` is."""

    def __init__(self, stack: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(stack, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(stack, 1, outputs).uniform_(-bound, bound))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.bmm(inputs, self.weight).add_(self.bias)


class SideBySide(nn.Module):
    """Run image layers on a stack, with the members' channels side by side and last in memory."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, images: Tensor) -> Tensor:
        stack, batch = images.shape[:2]
        outputs = self.layers(images.movedim(0, 3).flatten(3).permute(0, 3, 1, 2))
        by_member = outputs.movedim(1, -1).unflatten(-1, (stack, -1)).movedim(-2, 0)
        return by_member.reshape(stack, batch, -1)


class ThreeChannels(nn.Module):
    """Show a grey image to a network that was made for colour."""

    def forward(self, images: Tensor) -> Tensor:
        return images.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)


def build(network: Network, shape: tuple[int, ...], classes: int, stack: int = 1) -> nn.Module:
    """Make a stack of networks for inputs of shape (feature,) or (height, width, channel)."""
    if network.family not in SMALL_FAMILIES:
        from torchvision.models import get_model

        model = get_model(network.family, weights=None, num_classes=classes)
        return SideBySide(nn.Sequential(ThreeChannels(), model))

    layers: list[nn.Module] = [nn.Flatten(2)]
    width = math.prod(shape)
    if network.convolutions:
        convolutions, width = _convolutions(network, shape, stack)
        layers = [SideBySide(convolutions)]
    if network.normalise:
        layers.insert(0, nn.LayerNorm(list(shape), eps=0.01, elementwise_affine=False))
    for units in network.hidden:
        if network.family == "gated":
            layers += [Dense(stack, width, 2 * units), nn.GLU()]
        else:
            layers += [Dense(stack, width, units), nn.ReLU(inplace=True)]
        width = units
    return nn.Sequential(*layers, Dense(stack, width, classes))


def state(model: nn.Module) -> dict[str, Tensor]:
    """The model's own weights and running statistics, without batch norm's unused counters."""
    return {name: tensor for name, tensor in model.state_dict().items() if tensor.ndim}


def _convolutions(network: Network, shape: tuple[int, ...], stack: int) -> tuple[nn.Module, int]:
    """The convolutional layers, and how many features they leave for each member."""
    height, width, depth = shape
    layers: list[nn.Module] = []
    tiles = stack == 1 < len(network.convolutions)
    for position, (_, kernel, stride) in enumerate(network.convolutions):
        tiles &= not position or (kernel == stride and height % stride == width % stride == 0)
        height, width = ((side + (kernel - stride) % 2) // stride for side in (height, width))
    for channels, kernel, stride in network.convolutions:
        sizes = stack * depth, stack * channels, kernel, stride, (kernel - stride + 1) // 2
        batch_norm = network.normalise and bool(layers)
        layers.append(nn.Conv2d(*sizes, groups=stack, bias=not batch_norm))
        if batch_norm:
            layers.append((nn.BatchNorm1d if tiles else nn.BatchNorm2d)(stack * channels))
        layers.append(nn.ReLU(inplace=True))
        depth = channels
    return Tiled(layers, shape) if tiles else nn.Sequential(*layers), height * width * depth
