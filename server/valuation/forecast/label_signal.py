"""Finding the members whose labels say nothing, so that their teachers' luck isn't paid.

A model that learned from shuffled labels still ranks the validation set in some order, and by luck
that order may be good. docs/forecast.md, "Labels without signal", has the test.
"""

from dataclasses import dataclass

import numpy as np

from fedtally.common.util.arrays import Booleans, means_by_label
from fedtally.server.evidence.schema import Probe
from fedtally.server.evidence.whitening import WhiteningConstants, whiten_features


@dataclass(frozen=True)
class SignalConstants:
    """The constants of the test. The defaults are version 1's: see `versions.py`."""

    chance_errors: float = 3.0
    """Shuffled labels may separate a member's classes by this many standard errors."""
    shortfall_errors: float = 4.0
    """The separation must fall short of the validation set's by this many, to be missed."""
    max_separation: float = 0.4
    """It must also be under this fraction of the validation set's."""
    max_gain: float = 0.5
    """The member's teacher must have under this fraction of the best teacher's gain."""


def lacks_signal(probe: Probe, constants: SignalConstants) -> Booleans:
    """Tell, for each member, whether its classes lie no further apart than shuffled ones would.

    Separation is measured along the directions in which the validation set's classes differ.
    """
    # Validation examples x axes, and members x classes x axes.
    inputs, prototypes = whiten_features(probe.features, probe.prototypes, WhiteningConstants())
    counts = probe.prototypes.counts
    class_means = means_by_label(inputs, probe.labels, counts.shape[1])
    centred = inputs - inputs.mean(axis=0)
    covariance = centred.T @ centred / len(inputs)

    # Each class's direction, from the centre of the member's own mix of classes.
    centres = counts @ class_means / counts.sum(axis=1, keepdims=True).clip(min=1)
    directions = class_means - centres[:, None]
    weighted = counts[:, :, None] * directions
    seen = (weighted * prototypes).sum(axis=(1, 2))
    expected = (weighted * directions).sum(axis=(1, 2))
    error = np.sqrt((weighted * (directions @ covariance)).sum(axis=(1, 2)).clip(min=0))
    lacks: Booleans = (
        (np.count_nonzero(counts, axis=1) > 1)
        & (seen < constants.chance_errors * error)
        & (expected - seen > constants.shortfall_errors * error)
        & (seen < constants.max_separation * expected)
    )
    return lacks
