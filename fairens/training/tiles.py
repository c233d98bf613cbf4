"""Convolutions as plain matrix products. The faces' network owes its speed to this."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad


class Tiled(nn.Sequential):
    """One member's convolutional layers, where all but the first cut their input into tiles.

    The pixels are gathered once, in an order that puts every later tile in consecutive rows. Each
    layer then reads the one before it without a copy.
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
