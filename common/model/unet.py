"""A small U-Net (Ronneberger et al., 2015) for images and volumes of any size."""

import math
from itertools import pairwise
from typing import Final

import torch
from torch import Tensor, nn

_FIRST_WIDTH: Final = 8
_MAX_HALVINGS: Final = 4
_SMALLEST_SIDE: Final = 8
_WEIGHT_SCALE: Final = 0.4
_BACKGROUND_LOGIT: Final = 3.0


class UNet(nn.Module):
    """The network from (examples, channels, *sides) to (examples, classes, *sides).

    It halves the sides until none is over 8 pixels, and at most four times. It normalises each
    example alone, since BatchNorm's statistics differ between members and don't average well.
    """

    def __init__(self, shape: tuple[int, ...], classes: int) -> None:
        super().__init__()
        channels, *sides = shape
        is_volume = len(sides) == 3
        convolution = nn.Conv3d if is_volume else nn.Conv2d
        transposed = nn.ConvTranspose3d if is_volume else nn.ConvTranspose2d

        def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
            return nn.Sequential(
                convolution(inputs, outputs, 3, stride, padding=1),
                nn.GroupNorm(outputs // 2, outputs),
                nn.ReLU(),
            )

        halvings = math.ceil(math.log2(max(sides) / _SMALLEST_SIDE))
        widths = [
            _FIRST_WIDTH << level for level in range(min(max(halvings, 1), _MAX_HALVINGS) + 1)
        ]
        levels = list(pairwise(widths))
        self.first = block(channels, widths[0])
        self.down = nn.ModuleList(block(fine, coarse, stride=2) for fine, coarse in levels)
        self.up = nn.ModuleList(transposed(coarse, fine, 2, 2) for fine, coarse in levels[::-1])
        self.merge = nn.ModuleList(block(2 * fine, fine) for fine, _ in levels[::-1])
        self.head = convolution(widths[0], classes, 1)

        with torch.no_grad():
            for layer in self.modules():
                if isinstance(layer, (nn.Conv2d, nn.Conv3d)):
                    layer.weight *= _WEIGHT_SCALE  # before a norm, smaller weights turn faster
            # Most pixels are background, and a member's few steps shouldn't go on learning that.
            self.get_parameter("head.bias")[0] += _BACKGROUND_LOGIT

    def forward(self, inputs: Tensor) -> Tensor:
        """Return each class's logit at each pixel."""
        features = self.first(inputs)
        skipped = []
        for down in self.down:
            skipped.append(features)
            features = down(features)
        for up, merge in zip(self.up, self.merge, strict=True):
            finer = skipped.pop()
            doubled = up(features)[tuple(map(slice, finer.shape))]  # an odd side comes back longer
            features = merge(torch.cat([finer, doubled], dim=1))
        logits: Tensor = self.head(features)
        return logits
