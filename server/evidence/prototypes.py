"""Class prototypes: the members' data as one feature extractor sums it up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedtally.common.util.arrays import Arrays, Floats, Integers


@dataclass(frozen=True)
class Prototypes:
    names: tuple[str, ...]
    means: Floats
    """Members x classes x features."""
    counts: Integers
    """Members x classes."""

    @classmethod
    def collect(cls, answers: dict[str, Arrays], extractor: int = 0) -> "Prototypes":
        """Stack the members' answers by name, so that their order of arrival doesn't matter."""
        names = tuple(sorted(answers))
        counts = np.stack([answers[name]["counts"] for name in names])
        means = np.stack([answers[name]["means"][extractor] for name in names])
        return cls(names, means * (counts > 0)[..., None], counts)

    def of(self, names: Sequence[str]) -> "Prototypes":
        rows = [self.names.index(name) for name in names]
        return Prototypes(tuple(names), self.means[rows], self.counts[rows])
