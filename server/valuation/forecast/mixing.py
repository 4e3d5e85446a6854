"""Weighted sums of the members' arrays, for many coalitions at once."""

from typing import Final

import numpy as np
from scipy.sparse import csr_array

from fedtally.common.util.backend import DeviceArray

# A sparse product takes about five times as long for each weight, and has a cost to set up.
_SPARSE_BELOW: Final = 1 / 8
_FEWEST_MEMBERS: Final = 32


def mixed(weights: DeviceArray, arrays: DeviceArray) -> DeviceArray:
    """Return the sums of `arrays` (members x ...) under `weights` (rows x members): rows x ...."""
    rows, members = weights.shape
    may_be_sparse = isinstance(weights, np.ndarray) and members >= _FEWEST_MEMBERS
    if may_be_sparse and np.count_nonzero(weights) < _SPARSE_BELOW * weights.size:
        weights = csr_array(weights)
    return (weights @ arrays.reshape(members, -1)).reshape(rows, *arrays.shape[1:])
