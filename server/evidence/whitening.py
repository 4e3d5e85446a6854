"""The probe's features in the standard form that least-squares heads are fitted on."""

from typing import Final

import numpy as np

from fedtally.common.util.arrays import Floats, principal_axes
from fedtally.server.evidence.prototypes import Prototypes

_AXES: Final = 32
_BIAS: Final = 0.5
_RIDGE: Final = 1e-3


def whiten_features(features: Floats, prototypes: Prototypes) -> tuple[Floats, Floats]:
    """The validation features and the prototypes: whitened, near length 1, and with a bias."""
    features, most = features.astype(np.float64), max(_AXES, prototypes.counts.shape[1])
    origin, axes = features.mean(axis=0), principal_axes(features, most)
    variances = (features @ axes).var(axis=0)
    padded = variances + _RIDGE * variances.max(initial=0)
    axes = axes / np.sqrt(padded * (variances / padded).sum())

    def standardise(rows: Floats) -> Floats:
        return np.concatenate([(rows - origin) @ axes, np.full((*rows.shape[:-1], 1), _BIAS)], -1)

    return standardise(features), standardise(prototypes.means)
