"""One teacher a step, drawn so that the loss of equations 5 and 6 is estimated without bias."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedtally.common.util.arrays import Floats, Integers


@dataclass(frozen=True)
class Draws:
    """A row a step, and a column for each example whose features are matched in it."""

    teachers: Integers
    places: Integers
    """Within the step's batch."""
    rows: Integers
    """Within the validation set."""
    importance: Floats
    """A last axis of two: what the feature loss and the reconstruction loss are multiplied by."""

    @classmethod
    def of(
        cls, weights: Floats, batches: Sequence[Integers], count: int, rng: np.random.Generator
    ) -> Self:
        """`weights` are w, as examples x teachers."""
        # Equation 5 weighs teachers by w and equation 6 alike, so a draw is half way between.
        chances = (weights + 1 / weights.shape[1]) / 2
        teachers = np.array([_draw(chances[batch].sum(axis=0), 1, rng)[0] for batch in batches])
        steps = list(zip(batches, teachers, strict=True))
        places = np.array([_draw(chances[batch, teacher], count, rng) for batch, teacher in steps])
        rows = np.array([batch[own] for batch, own in zip(batches, places, strict=True)])
        drawn = (rows, teachers[:, None])
        importance = np.stack([weights[drawn], np.ones(rows.shape)], -1) / chances[drawn][..., None]
        return cls(teachers, places, rows, importance.astype(np.float32))


def _draw(odds: Floats, count: int, rng: np.random.Generator) -> Integers:
    return rng.choice(len(odds), count, p=odds / odds.sum())
