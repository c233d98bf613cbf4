"""The networks. A module holds a *stack* of members, which share no weight.

It maps (stack, batch, ...) inputs to (stack, batch, class) logits. Each of its tensors is the
members' own, joined along the first axis, so dense layers become batched matrix products and
convolutions become grouped ones.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fairens.training.plan import Network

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


class Tiled(nn.Sequential):
    """One member's convolutional layers, where all but the first cut their input into tiles.

    The pixels are gathered once, in an order that puts every later tile in consecutive rows. Each
    layer then reads the one before it without a copy. The faces' network owes its speed to this.
    """

    windows: Tensor

    def __init__(self, layers: Sequence[nn.Module], shape: tuple[int, ...]) -> None:
        super().__init__(*layers)
        first, second, *later = (layer for layer in layers if isinstance(layer, nn.Conv2d))
        # A window holds all the pixels that one tile of the second layer depends on.
        self.shifts = range(0, first.stride[0] * second.stride[0], first.stride[0])
        span, step = first.kernel_size[0] + self.shifts[-1], self.shifts.stop
        # After an image's pixels come a 0, for the padding, and a 1, for the bias.
        zero, edge = math.prod(shape), int(first.padding[0])
        places = pad(torch.arange(zero).view(shape), (0, 0, edge, edge, edge, edge), value=zero)
        windows = places.unfold(0, span, step).unfold(1, span, step).flatten(2)
        windows = pad(windows, (0, 1), value=zero + 1)
        for side in (layer.stride[0] for layer in later):
            tiles = windows.unflatten(1, (-1, side)).unflatten(0, (-1, side))
            windows = tiles.transpose(1, 2).flatten(2)
        self.register_buffer("windows", windows.flatten(), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Map (batch, channel, height, width) to (batch, channel, place)."""
        first: Any
        first, *rest = self
        # The first layer's filters, at each place that they take within a window.
        shifts, reach = self.shifts, self.shifts[-1]
        moved = [pad(first.weight, (x, reach - x, y, reach - y)) for y in shifts for x in shifts]
        weight = torch.cat([torch.cat(moved).flatten(1).T, first.bias.repeat(1, len(moved))])

        pixels = images.permute(0, 2, 3, 1).flatten(1)
        pixels = torch.cat([pixels, pixels.new_tensor([0, 1]).expand(len(pixels), 2)], dim=1)
        rows = pixels.index_select(1, self.windows).view(-1, len(weight)) @ weight
        for layer in rest:
            if isinstance(layer, nn.Conv2d):
                weight = layer.weight.permute(2, 3, 1, 0).flatten(0, 2).contiguous()
                rows = rows.view(-1, len(weight)) @ weight
                rows = rows if layer.bias is None else rows.add_(layer.bias)
            else:
                rows = layer(rows)
        return rows.view(len(images), -1, rows.shape[1]).mT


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
