"""Class prototypes: each member's mean features for each class (SPACE, equation 8)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedtally.common.util.arrays import Arrays, Floats, Integers


@dataclass(frozen=True)
class Prototypes:
    """The members' prototypes under one feature extractor, with the examples behind each."""

    names: tuple[str, ...]
    """The members, in the order of the arrays' first axis."""
    means: Floats
    """Members x classes x features. Zeros for a class that a member lacks or withheld."""
    counts: Integers
    """Members x classes."""

    @classmethod
    def collect(cls, answers: dict[str, Arrays], extractor: int = 0) -> "Prototypes":
        """Stack the members' answers by name, so that their order of arrival doesn't matter.

        An answer has means under each extractor that was sent, and `extractor` is one's index.
        """
        names = tuple(sorted(answers))
        counts = np.stack([answers[name]["counts"] for name in names])
        means = np.stack([answers[name]["means"][extractor] for name in names])
        return cls(names, means * (counts > 0)[..., None], counts)

    def of(self, names: Sequence[str]) -> "Prototypes":
        """Return the prototypes of these members only, in this order."""
        rows = [self.names.index(name) for name in names]
        return Prototypes(tuple(names), self.means[rows], self.counts[rows])
