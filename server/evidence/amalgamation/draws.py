"""Drawing one teacher a step, so that the loss of equations 5 and 6 is estimated without bias."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedtally.common.util.arrays import Floats, Integers


@dataclass(frozen=True)
class Draws:
    """For every step, its teacher and the examples whose features are matched to that teacher's."""

    teachers: Integers
    """The index of each step's teacher."""
    batch_indices: Integers
    """Steps x draws: each drawn example's index in its step's batch."""
    rows: Integers
    """Steps x draws: each drawn example's index in the validation set."""
    importance: Floats
    """Steps x draws x 2: what the feature loss and the reconstruction loss are multiplied by."""

    @classmethod
    def of(
        cls, weights: Floats, batches: Sequence[Integers], count: int, rng: np.random.Generator
    ) -> Self:
        """Draw a teacher and `count` examples for each batch.

        `weights` is w of equation 5, as validation examples x teachers.
        """
        # Equation 5 weighs teachers by w and equation 6 evenly, so the odds are half way between.
        odds = (weights + 1 / weights.shape[1]) / 2
        teachers = np.array([_draw(odds[batch].sum(axis=0), 1, rng)[0] for batch in batches])
        steps = zip(batches, teachers, strict=True)
        indices = np.array([_draw(odds[batch, teacher], count, rng) for batch, teacher in steps])
        rows = np.array([batch[indices[step]] for step, batch in enumerate(batches)])

        drawn = (rows, teachers[:, None])
        loss_weights = np.stack([weights[drawn], np.ones(rows.shape)], axis=-1)
        importance = loss_weights / odds[drawn][..., None]
        return cls(teachers, indices, rows, importance.astype(np.float32))


def _draw(odds: Floats, count: int, rng: np.random.Generator) -> Integers:
    """Draw `count` indices with replacement, in proportion to `odds`."""
    return rng.choice(len(odds), count, p=odds / odds.sum())
