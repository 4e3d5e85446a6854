"""How many examples a member's prototypes seem to come from, against how many it declared."""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from fedtally.server.findings.geometry import Geometry

_TOO_ROUGH: Final = 3.0
_SURE: Final = 2.5


@dataclass(frozen=True)
class Overdispersion:
    """A prototype's offsets from two independent references have only its own noise in common.

    So their dot product measures that noise, however small or unusual either reference is.
    """

    labels: tuple[int, ...] = ()
    """Those that other members hold too, the roughest first."""
    ratio: float = 1.0
    """The median label's noise, over what its count would give."""
    excess: float = 0.0
    """The noise beyond that, as a part of a class's own variance. 0 if it may be chance."""

    @classmethod
    def of(cls, geometry: Geometry, member: int) -> Self:
        axes, counts = geometry.off_the_classes, geometry.counts[member]
        # Counts are what is in doubt, so none is allowed to dominate the reference.
        others = np.sqrt(geometry.counts) * (np.arange(len(geometry.counts)) != member)[:, None]
        spreads, freedom = geometry.spreads(axes), geometry.degrees_of_freedom(axes)
        labels = np.flatnonzero((counts > 0) & others.any(axis=0) & (spreads > 0))
        if not labels.size:
            return cls()
        weights, means = others[:, labels], geometry.means[:, labels]
        peers = np.einsum("ml,mla->la", weights / weights.sum(axis=0), means)
        offsets = (means[member] - np.stack([geometry.centres[labels], peers])) @ axes
        products = np.einsum("ila,jla->ijl", offsets, offsets) / spreads[labels]

        noise, expected = products[0, 1], 1 / counts[labels]
        errors = np.sqrt((products[0, 0] * products[1, 1] + noise**2) / freedom).clip(min=1e-12)
        is_sure = ((noise - expected) / errors).sum() > _SURE * np.sqrt(len(labels))
        order = np.argsort(-noise / expected)
        middle = order[len(order) // 2]
        ratio = float(noise[middle] / expected[middle])
        excess = float(noise[middle] - expected[middle]) if is_sure and ratio > _TOO_ROUGH else 0
        return cls(tuple(labels[order].tolist()), ratio, excess)
