"""Ready-made models."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from fedtally.common.data.examples import Examples
from fedtally.common.errors import InputError
from fedtally.common.study.settings import PRESETS


class Standardise(nn.Module):
    """Centres and scales each feature or channel. Its figures are saved with the weights."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        per_channel = (shape[0], *[1] * (len(shape) - 1))
        self.register_buffer("mean", torch.zeros(per_channel))
        self.register_buffer("deviation", torch.ones(per_channel))

    def fit(self, examples: Examples) -> None:
        moments = np.zeros((2, len(self.mean)))
        for rows in examples.chunks():
            values = examples.inputs(rows).astype(np.float64).reshape(len(rows), len(self.mean), -1)
            moments += [values.mean(2).sum(0), np.square(values).mean(2).sum(0)]
        mean, mean_square = moments / len(examples)
        variance = mean_square - mean**2
        deviation = np.sqrt(np.where(variance > 1e-12 * mean_square, variance, 1))
        self.mean.copy_(torch.from_numpy(mean).view_as(self.mean))
        self.deviation.copy_(torch.from_numpy(deviation).view_as(self.mean))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) / self.deviation


def build_preset(name: str, shape: tuple[int, ...], classes: int) -> nn.Module:
    if name not in PRESETS:
        raise InputError(f"There is no preset {name!r}. Use {', '.join(PRESETS)}.")
    if name == "mlp":
        return _mlp(shape, classes)
    if len(shape) != 3:
        raise InputError(f"The model {name} takes images, and the data is not images. Use mlp.")
    return _cnn(shape, classes) if name == "cnn" else _resnet18(shape, classes)


def _mlp(shape: tuple[int, ...], classes: int) -> nn.Module:
    return nn.Sequential(
        Standardise(shape),
        nn.Flatten(),
        nn.Linear(math.prod(shape), 128),
        nn.ReLU(),
        nn.Linear(128, 64),
        nn.ReLU(),
        nn.Linear(64, classes),
    )


def _cnn(shape: tuple[int, ...], classes: int) -> nn.Module:
    """Halves the image until it is at most 8 pixels a side, and at least twice."""
    channels, height, width = shape
    layers: list[nn.Module] = [Standardise(shape)]
    for block in range(max(2, math.ceil(math.log2(max(height, width) / 8)))):
        filters = min(64, 16 << block)
        layers += [
            nn.Conv2d(channels, filters, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2, ceil_mode=True),
        ]
        channels, height, width = filters, math.ceil(height / 2), math.ceil(width / 2)
    hidden = nn.Linear(channels * height * width, 64)
    return nn.Sequential(*layers, nn.Flatten(), hidden, nn.ReLU(), nn.Linear(64, classes))


def _resnet18(shape: tuple[int, ...], classes: int) -> nn.Module:
    from torchvision.models import resnet18  # takes seconds, which the other presets needn't pay

    model = resnet18(num_classes=classes)
    if shape[0] != 3:
        model.conv1 = nn.Conv2d(shape[0], 64, 7, stride=2, padding=3, bias=False)
    return model  # type: ignore[no-any-return]
