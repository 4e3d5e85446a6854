"""Where coalitions are scored. Games are written in what NumPy and torch have in common."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from fedtally.common.util.arrays import Floats

DeviceArray = Any
"""An array of the backend's own kind, on its device."""


@dataclass(frozen=True)
class Backend:
    xp: Any
    """The array library."""
    put: Callable[[NDArray[Any]], DeviceArray]
    get: Callable[[DeviceArray], NDArray[Any]]
    values_a_batch: int

    def in_batches(
        self, score: Callable[[DeviceArray], DeviceArray], rows: NDArray[Any], values_a_row: int
    ) -> Floats:
        """All rows go to the device at once, and all scores come back at once."""
        size = max(_LEAST_ROWS, self.values_a_batch // values_a_row)
        size = max(1, min(size, _MOST_VALUES // values_a_row))
        resident = self.put(rows.astype(np.float64))
        batches = (resident[start : start + size] for start in range(0, len(rows) or 1, size))
        return self.joined(score, batches)

    def joined(
        self, score: Callable[[DeviceArray], DeviceArray], batches: Iterable[DeviceArray]
    ) -> Floats:
        with np.errstate():  # which restores the buffer's size
            np.setbufsize(_BUFFER)
            return self.get(self.xp.concat([score(batch) for batch in batches]))


# A matrix product with fewer rows spends its time reading the other matrix.
_LEAST_ROWS: Final = 48
_MOST_VALUES: Final = 2**25
# NumPy copies a broadcast operand whose rows are shorter than its buffer, at half the speed.
_BUFFER: Final = 256

# A batch that stays in the CPU's cache is several times as fast.
HOST: Final = Backend(np, np.asarray, np.asarray, 2**17)
