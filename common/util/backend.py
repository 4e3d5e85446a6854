"""The array library and device on which coalitions are scored.

Games use only the operations that NumPy and torch have in common, so they run on either.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from fedtally.common.util.arrays import Floats

DeviceArray = Any
"""An array of the backend's own kind, on its device."""

# A matrix product with fewer rows spends its time reading the other matrix.
_MIN_BATCH_ROWS: Final = 48
_MAX_BATCH_VALUES: Final = 2**25
# NumPy copies a broadcast operand whose rows are shorter than its buffer, at half the speed.
_UFUNC_BUFFER_SIZE: Final = 256


@dataclass(frozen=True)
class Backend:
    """NumPy on the host, or torch on a GPU."""

    xp: Any
    """The array library."""
    put: Callable[[NDArray[Any]], DeviceArray]
    """Copies an array to the device."""
    get: Callable[[DeviceArray], NDArray[Any]]
    """Copies an array back to the host."""
    values_per_batch: int
    """About how many array elements one batch should work on."""

    def in_batches(
        self, score: Callable[[DeviceArray], DeviceArray], rows: NDArray[Any], values_per_row: int
    ) -> Floats:
        """Apply `score` to the rows a batch at a time, and return the results in order.

        `values_per_row` is how many array elements scoring one row takes. All rows go to the device
        at once, and all scores come back at once.
        """
        size = max(_MIN_BATCH_ROWS, self.values_per_batch // values_per_row)
        size = max(1, min(size, _MAX_BATCH_VALUES // values_per_row))
        on_device = self.put(rows.astype(np.float64))
        batches = (on_device[start : start + size] for start in range(0, len(rows) or 1, size))
        return self.joined(score, batches)

    def joined(
        self, score: Callable[[DeviceArray], DeviceArray], batches: Iterable[DeviceArray]
    ) -> Floats:
        """Apply `score` to each batch, and return the results as one array on the host."""
        with np.errstate():  # which restores the buffer's size
            np.setbufsize(_UFUNC_BUFFER_SIZE)
            return self.get(self.xp.concat([score(batch) for batch in batches]))


# A batch that stays in the CPU's cache is several times as fast.
HOST: Final = Backend(np, np.asarray, np.asarray, 2**17)
