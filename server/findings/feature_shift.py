"""How far a member's prototypes lie from the validation set's in ways that no label explains."""

from dataclasses import dataclass, field
from typing import Final, Self

import numpy as np
from scipy.special import bdtrc, chdtrc, ndtr

from fedtally.common.util.arrays import Floats, unit_vectors
from fedtally.server.findings.geometry import Geometry

_UNLIKELY: Final = 1e-3
_FAR: Final = 1.8


@dataclass(frozen=True)
class FeatureShift:
    ratios: dict[int, float] = field(default_factory=dict)
    """For each label, its squared distance over the one that sampling alone would give."""
    ratio: float = 1.0
    """The median, because one freak example can carry a single label far away."""
    excess: float = 0.0
    """The squared distance beyond sampling, as a part of a class's own variance."""
    is_real: bool = False
    is_shared: bool = False
    """The labels lean the same way, as they do when the inputs themselves differ."""

    @classmethod
    def of(cls, geometry: Geometry, member: int) -> Self:
        axes, held = geometry.off_the_classes, np.flatnonzero(geometry.counts[member])
        spreads, freedom = geometry.spreads(axes)[held], geometry.degrees_of_freedom(axes)
        if not (held.size and spreads.all()):
            return cls()
        offsets: Floats = (geometry.means[member] - geometry.centres)[held] @ axes
        sampling = 1 / geometry.counts[member, held] + 1 / geometry.sizes[held]
        ratios = np.square(offsets).sum(axis=1) / (spreads * sampling)
        middle = np.argsort(ratios)[(len(held) - 1) // 2]
        chance = bdtrc(len(held) // 2, len(held), chdtrc(freedom, freedom * ratios[middle]))

        cosines = (unit_vectors(offsets) @ unit_vectors(offsets).T)[np.triu_indices(len(held), 1)]
        leaning = cosines.sum() * np.sqrt(freedom / max(1, len(cosines)))
        return cls(
            dict(zip(held.tolist(), ratios.tolist(), strict=True)),
            float(ratios[middle]),
            excess=float((ratios[middle] - 1) * sampling[middle]),
            is_real=bool(ratios[middle] > _FAR and chance < _UNLIKELY),
            is_shared=bool(ndtr(-leaning) < _UNLIKELY),
        )

    @property
    def far_labels(self) -> list[int]:
        """The furthest first."""
        far = [label for label, ratio in self.ratios.items() if ratio > _FAR]
        return sorted(far, key=lambda label: -self.ratios[label])
