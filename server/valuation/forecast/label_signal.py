"""Finding the members whose labels say nothing, so that their teachers' luck isn't paid.

A model that learned from shuffled labels still ranks the validation set in some order, and by luck
that order may be good. docs/forecast.md, "Labels without signal", has the test.
"""

from dataclasses import dataclass

import numpy as np

from fedtally.common.util.arrays import Booleans
from fedtally.server.evidence.label_separation import LabelSeparation
from fedtally.server.evidence.schema import Probe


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
    separation = LabelSeparation.of(probe)
    seen, expected, error = separation.seen, separation.expected, separation.error
    lacks: Booleans = (
        (np.count_nonzero(probe.prototypes.counts, axis=1) > 1)
        & (seen < constants.chance_errors * error)
        & (expected - seen > constants.shortfall_errors * error)
        & (seen < constants.max_separation * expected)
    )
    return lacks
