"""Projectors into a common space and back. Each model has its own, and all run as one batch."""

import torch
from torch import Tensor, nn


class VectorProjectors(nn.Module):
    """A linear layer a model, on the last axis of examples x models x ... x features."""

    def __init__(self, models: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5  # nn.Linear's own initialisation
        self.weight = nn.Parameter(torch.empty(models, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(models, 1, outputs).uniform_(-bound, bound))

    def forward(self, features: Tensor) -> Tensor:
        by_model = features.transpose(0, 1)
        projected = torch.baddbmm(self.bias, by_model.flatten(1, -2), self.weight)
        return torch.unflatten(projected, 1, by_model.shape[1:-1]).transpose(0, 1)


class MapProjectors(nn.Module):
    """Two 3 x 3 convolutions a model, on examples x models x channels x height x width."""

    def __init__(self, models: int, inputs: int, outputs: int) -> None:
        super().__init__()
        hidden = min(inputs, outputs)
        self.convolutions = nn.Sequential(
            nn.Conv2d(models * inputs, models * hidden, 3, padding=1, groups=models),
            nn.ReLU(),
            nn.Conv2d(models * hidden, models * outputs, 3, padding=1, groups=models),
        )

    def forward(self, maps: Tensor) -> Tensor:
        projected = self.convolutions(maps.flatten(1, 2))
        return torch.unflatten(projected, 1, (maps.shape[1], -1))


class Alignment(nn.Module):
    """The student's projector, and every teacher's projector and inverse, at one tap."""

    def __init__(self, teachers: int, tap_shape: torch.Size, width: int) -> None:
        super().__init__()
        is_map = len(tap_shape) == 3
        projectors = MapProjectors if is_map else VectorProjectors
        channels = tap_shape[0] if is_map else tap_shape[-1]
        self.student = projectors(1, channels, width)
        self.teachers = projectors(teachers, channels, width)
        self.inverses = projectors(teachers, width, channels)

    def forward(self, student: Tensor, teachers: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The feature loss of equation 5 and the reconstruction loss of equation 6."""
        common = self.teachers(teachers)
        distances = (self.student(student[:, None]) - common).abs().flatten(2).mean(2)
        errors = (self.inverses(common) - teachers).abs().flatten(2).mean(2)
        return (weights * distances).sum(1).mean(), errors.sum(1).mean()
