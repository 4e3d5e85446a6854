"""The twin: FedAvg of a least-squares head on the probe's features, run in closed form."""

import math
from typing import Final

import numpy as np

from fedtally.common.study.settings import TrainingSettings
from fedtally.common.util.arrays import Integers, convex_mix, means_by_label
from fedtally.common.util.backend import HOST, Backend, DeviceArray
from fedtally.server.evidence.schema import Probe
from fedtally.server.evidence.whitening import whiten_features

# How much faster than its head alone a whole network learns. From 3 to 30 changes little.
_PACE: Final = 10.0


class LinearSurrogate:
    """A round of local training takes a head W to W - pull @ W + push, both the member's own."""

    def __init__(
        self, probe: Probe, examples: Integers, recipe: TrainingSettings, backend: Backend = HOST
    ) -> None:
        counts, labels = probe.prototypes.counts, probe.labels
        classes = counts.shape[1]
        inputs, prototypes = whiten_features(probe.features, probe.prototypes)
        centres = means_by_label(inputs, labels, classes)
        class_sizes = np.maximum(np.bincount(labels, minlength=classes), 1)

        pulls, pushes = [], []
        for means, shown, total in zip(prototypes, counts, examples, strict=True):
            # Withheld examples are taken to be ordinary ones, spread over the classes not shown.
            means = np.where(shown[:, None] > 0, means, centres)
            parts = (
                np.where(shown > 0, shown, (total - shown.sum()) / max(1, sum(shown == 0))) / total
            )
            true_parts = parts @ np.array([convex_mix(centres, mean) for mean in means])
            moment = inputs.T * (true_parts / class_sizes)[labels] @ inputs
            curvatures, axes = np.linalg.eigh(moment)
            curvatures = curvatures.clip(min=1e-9)
            progress = -np.expm1(-_PACE * distance_a_round(total, recipe) * curvatures)
            pulls.append(axes * progress @ axes.T)
            pushes.append(axes * (progress / curvatures) @ axes.T @ (means.T * parts))

        self._rounds, self._xp = recipe.rounds, backend.xp
        self._pulls, self._pushes, self._inputs, self._identity = (
            backend.put(np.array(each, order="C"))
            for each in (pulls, pushes, inputs.T, np.eye(inputs.shape[1]))
        )

    def heads(self, weights: DeviceArray) -> DeviceArray:
        """For each row of weights, the head after all the rounds: axes x classes."""
        pull, push = (self._xp.tensordot(weights, each, 1) for each in (self._pulls, self._pushes))
        step, heads = self._identity - pull, self._xp.zeros_like(push)
        for bit in reversed(f"{self._rounds:b}"):  # by squaring, so many rounds cost no more
            if bit == "1":
                heads = step @ heads + push
            push, step = step @ push + push, step @ step
        return heads

    def __call__(self, weights: DeviceArray) -> DeviceArray:
        """Rows x classes x validation examples."""
        return self._xp.tensordot(self.heads(weights).mT, self._inputs, 1)


def distance_a_round(examples: int, recipe: TrainingSettings) -> float:
    """How far SGD travels down a slope of 1 in a round, with momentum starting from rest."""
    steps, momentum = math.ceil(examples / recipe.batch_size) * recipe.local_epochs, recipe.momentum
    lost_at_the_start = momentum * (1 - momentum**steps) / (1 - momentum)
    return recipe.learning_rate * (steps - lost_at_the_start) / (1 - momentum)
