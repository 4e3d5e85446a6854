"""What is expected of the forecast's errors before any training: docs/retraining.md."""

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.valuation.forecast.versions import RetrainingConstants


class Prior:
    """The shapes that a coalition's score may have, beside its forecast.

    Every size here is relative. `Scales` says what each is in units of the score.
    """

    def __init__(self, examples: Integers, constants: RetrainingConstants) -> None:
        self._examples = examples.astype(np.float64)
        self._constants = constants

    def features(self, coalitions: Booleans) -> Floats:
        """Return coalitions x features, whose weighted sum is the smooth part of an error."""
        sizes = coalitions @ self._examples
        weights = coalitions * self._examples / sizes.clip(min=1)[:, None]
        span = np.log(self._examples.sum() / self._examples.min()) or 1.0
        position = np.log(self._examples.sum() / sizes.clip(min=1)) / span
        bumps = np.exp(-(((position[:, None] - np.linspace(0, 1, 4)) / 0.6) ** 2))
        bumps /= np.linalg.norm(bumps, axis=1, keepdims=True).clip(min=1e-300)
        terms = np.column_stack([np.ones(len(coalitions)), weights])
        features: Floats = (bumps[:, :, None] * terms[:, None]).reshape(
            len(coalitions), bumps.shape[1] * terms.shape[1]
        )
        return features * coalitions.any(axis=1)[:, None]

    def roughness(self, coalitions: Booleans) -> Floats:
        """Return the relative size of what is peculiar to each coalition, or to one training."""
        counts = coalitions.sum(axis=1)
        roughness: Floats = (counts > 0) / np.sqrt(counts.clip(min=1))
        return roughness
