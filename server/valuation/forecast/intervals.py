"""Intervals that are meant to hold, nine times in ten, the shares that retraining would give."""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from fedtally.common.util.arrays import Floats
from fedtally.server.valuation.forecast.game import ENSEMBLE, RESAMPLES, TWIN
from fedtally.server.valuation.shapley.exact import Valuation

# These were fitted to retrained federations, as docs/benchmarks.md describes.
_REACH: Final = 1.8
_DISAGREEMENT: Final = 0.32
_TRAINING_LUCK: Final = 0.044
_METHOD: Final = 0.06
_METHOD_WITHOUT_LABELS: Final = 0.15


@dataclass(frozen=True)
class ShareVariance:
    """Variances of the members' shares."""

    centres: Floats
    """The shares, with a negative value not yet clipped."""
    validation: Floats
    other: Floats

    @classmethod
    def of(cls, valuation: Valuation, gain: float, examples: float, labelled: bool) -> Self:
        """`gain` is the accuracy above chance that the members' positive values add up to."""
        values, count = valuation.values, len(valuation.values)
        if count == 1 and values[0] > 0:
            return cls(valuation.shares, np.zeros(1), np.zeros(1))
        if (total := values.clip(min=0).sum()) <= 0 or gain <= 0:
            return cls(valuation.shares, np.zeros(count), np.ones(count))
        centres = values / total
        moves = (valuation.columns - values[:, None]) / total
        moves -= centres[:, None] * moves[values > 0].sum(axis=0)  # shares still sum to 1
        errors = (
            _DISAGREEMENT * (moves[:, ENSEMBLE] - moves[:, TWIN]),
            valuation.errors / total,
            _TRAINING_LUCK / (count * gain),
            (_METHOD if labelled else _METHOD_WITHOUT_LABELS) / count,
        )
        # The bootstrap sees no doubt where every example is right, however few they are.
        validation = moves[:, RESAMPLES].var(axis=1) + (examples * gain) ** -2.0
        return cls(centres, validation, np.asarray(sum(error**2 for error in errors)))

    def intervals(self, validation_times: float = 1) -> Floats:
        """A low and a high share for each member, if the validation set were this much larger."""
        reach = _REACH * np.sqrt(self.validation / validation_times + self.other)
        ends: Floats = (self.centres[:, None] + reach[:, None] * [-1, 1]).clip(0, 1)
        return ends

    def narrowing(self, validation_times: float) -> float:
        """The part of the intervals' width that a larger validation set would take away."""
        now, then = (np.ptp(self.intervals(times), axis=1).sum() for times in (1, validation_times))
        return float(1 - then / now) if now else 0.0
