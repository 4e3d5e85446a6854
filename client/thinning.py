"""A thinned teacher: the usual steps on smaller batches. See docs/forecast.md, "Thinned teachers".

How far SGD gets depends on its steps, and the time that it takes on their examples. Smaller batches
add noise, much of which the mean of the last weights takes out.
"""

import math
from collections.abc import Iterator
from typing import Final

import numpy as np
from torch import Tensor

from fedtally.common.util.arrays import Integers

_TAIL_FRACTION: Final = 0.1


def thinned_epochs(
    examples: int, steps: int, thinning: int, rng: np.random.Generator
) -> Iterator[list[Integers]]:
    """Yield the rows of each epoch's `steps` batches, for ever.

    Each `thinning` epochs in turn go through every example once between them.
    """
    while True:
        for rows in np.array_split(rng.permutation(examples), thinning):
            yield np.array_split(rows, steps)


class TailMean:
    """The mean of some weights over the last tenth of a training of so many `steps`."""

    def __init__(self, weights: list[Tensor], steps: int) -> None:
        self._weights = [weight.detach() for weight in weights]
        self._means = [weight.clone() for weight in self._weights]
        # It is negative until the tail begins.
        self._steps_in_tail = math.ceil(_TAIL_FRACTION * steps) - steps

    def note_step(self) -> None:
        """Count a step that was just taken, and add its weights if it is in the tail."""
        self._steps_in_tail += 1
        if self._steps_in_tail > 0:
            for mean, weight in zip(self._means, self._weights, strict=True):
                mean.lerp_(weight, 1 / self._steps_in_tail)

    def apply(self) -> None:
        """Replace the weights with their means."""
        for mean, weight in zip(self._means, self._weights, strict=True):
            weight.copy_(mean)
