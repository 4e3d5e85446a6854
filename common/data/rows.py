"""The inputs of a data set, as an array whose rows need not be in memory."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fedtally.common.util.arrays import Integers


class Rows(Protocol):
    """The parts of an array that readers need, so that the rows can stay on disk."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows, and then the shape of one."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""

    def __getitem__(self, rows: Integers, /) -> NDArray[Any]: ...
