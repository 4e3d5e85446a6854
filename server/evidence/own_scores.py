"""A record of what the study's own metric answered, so that `verify` needn't run task.py."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fedtally.common.util.arrays import Arrays, Floats

_KINDS = {False: "plain", True: "resampled"}


@dataclass(frozen=True)
class OwnScores:
    """The scores of the teachers' ensembles, by their weights and by whether they are resampled."""

    rows: dict[tuple[bool, bytes], Floats] = field(default_factory=dict)

    def look_up(self, weights: Floats, resample: bool, score: Callable[[Floats], Floats]) -> Floats:
        """Return the scores for each row of `weights`. `score` gives those that are new."""
        keys = [(resample, row.tobytes()) for row in weights.astype(np.float64)]
        new = {key: row for row, key in enumerate(keys) if key not in self.rows}
        if new:
            self.rows.update(zip(new, score(weights[list(new.values())]), strict=True))
        return np.array([self.rows[key] for key in keys]) if keys else score(weights)

    def weights_and_scores(self, resample: bool) -> tuple[Floats, Floats]:
        """Return all the rows of one kind: rows x members, and rows x weightings."""
        rows = {weights: each for (kind, weights), each in self.rows.items() if kind == resample}
        return np.array([np.frombuffer(weights) for weights in rows]), np.array(list(rows.values()))

    def arrays(self) -> Arrays:
        """Return the record as it is stored."""
        arrays: Arrays = {}
        for resample, kind in _KINDS.items():
            arrays[f"{kind}-weights"], arrays[f"{kind}-scores"] = self.weights_and_scores(resample)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Return the record that `arrays` stored."""
        record = cls()
        for resample, kind in _KINDS.items():
            pairs = zip(arrays[f"{kind}-weights"], arrays[f"{kind}-scores"], strict=True)
            record.rows.update(((resample, weights.tobytes()), each) for weights, each in pairs)
        return record
