"""Frozen weights, which every party builds for itself, and the fingerprint that stands for them.

A hash won't do, since a seeded initialiser's last bits differ between processors. See "Frozen
weights" in docs/pretrained.md.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Arrays, Floats, Integers
from fedtally.common.util.wording import listing

FINGERPRINT: Final = ".frozen"
"""The array that travels in place of the frozen weights. No state_dict can have this name."""

# In integers, which averaging and the server's optimisers leave alone.
_UNIT: Final = 1e-7
_TOLERANCE: Final = 1e-5


class OtherFrozenWeightsError(InputError):
    """Some weights were trained on other frozen weights than those that were built here."""


@dataclass(frozen=True, eq=False)
class Frozen:
    """The entries of a model's state_dict that are neither sent nor stored."""

    names: tuple[str, ...]
    fingerprint: Integers
    """Names x 2: the log of each tensor's norm, and a projection of its direction."""

    @classmethod
    def of(cls, weights: Arrays) -> Self:
        """Take the fingerprint of these weights."""
        rows = np.array([_summary(array) for array in weights.values()]).reshape(-1, 2)
        return cls(tuple(weights), np.rint(rows / _UNIT).astype(np.int64))

    def differing(self, fingerprint: Integers) -> list[str]:
        """Return the names of the weights that another fingerprint doesn't match."""
        if fingerprint.shape != self.fingerprint.shape:
            return list(self.names) or ["every layer"]
        gaps = np.abs(fingerprint.astype(np.float64) - self.fingerprint).max(axis=1) * _UNIT
        return [name for name, gap in zip(self.names, gaps, strict=True) if gap > _TOLERANCE]

    def require_same(self, weights: Arrays, source: str, fix: str) -> None:
        """Raise unless `weights` are whole, or were trained on these frozen weights."""
        if FINGERPRINT in weights and (names := self.differing(weights[FINGERPRINT])):
            raise OtherFrozenWeightsError(
                f"{source}: its frozen weights are not those that the model is built with here. "
                f"They differ at {listing(names)}. {fix}"
            )

    def without(self, names: Sequence[str]) -> Self:
        """Return a copy that lacks these weights."""
        kept = [index for index, name in enumerate(self.names) if name not in names]
        return type(self)(tuple(self.names[index] for index in kept), self.fingerprint[kept])

    def left_out_of(self, weights: Arrays) -> Arrays:
        """Return `weights` with the fingerprint in place of the frozen ones, if there are any."""
        if not self.names:
            return weights
        kept = {name: array for name, array in weights.items() if name not in self.names}
        return kept | {FINGERPRINT: self.fingerprint}


NOTHING_FROZEN: Final = Frozen((), np.zeros((0, 2), np.int64))


def _summary(array: Floats) -> tuple[float, float]:
    """Return two numbers that move by about the fraction by which the array does."""
    if not array.any():
        return 0.0, 0.0
    matrix = array.reshape(len(array) if array.ndim else 1, -1)
    # einsum widens to float64 as it goes, and so copies nothing.
    norm = math.sqrt(np.einsum("ij,ij->", matrix, matrix, dtype=np.float64))
    by_row = np.einsum("ij,j->i", matrix, _chirp(matrix.shape[1], phase=1))
    return math.log(norm), float(by_row @ _chirp(len(matrix), phase=2)) / norm


def _chirp(length: int, phase: int) -> Floats:
    """Return a vector that looks random, and depends on no library's generator."""
    return np.cos(np.arange(length, dtype=np.float64) ** 2 + phase)
