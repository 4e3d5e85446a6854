"""Tensors that stay on the device within a budget, and on disk past it."""

import math
import tempfile
from collections.abc import Sequence
from typing import Final

import numpy as np
import torch
from torch import Tensor

from fedtally.common.data.examples import Examples
from fedtally.common.model.compute import to_device

_FLOAT32_BYTES: Final = 4


class Cache:
    """An allocator of float32 tensors, which uses temporary files once its megabytes are spent."""

    def __init__(self, megabytes: int, device: torch.device) -> None:
        self._free_bytes = megabytes * 2**20
        self.device = device

    def allocate(self, shape: Sequence[int]) -> Tensor:
        """Return an uninitialised tensor: on the device if it fits the budget, or else on disk."""
        size = _FLOAT32_BYTES * math.prod(shape)
        if size <= self._free_bytes:
            self._free_bytes -= size
            return torch.empty(shape, device=self.device)
        with tempfile.TemporaryFile() as file:  # the mapping outlives the handle
            return torch.from_numpy(np.memmap(file, np.float32, "w+", shape=tuple(shape)))

    def inputs_of(self, examples: Examples) -> Tensor:
        """Decode every example once, into a cached tensor of examples x the input's shape."""
        inputs = self.allocate((len(examples), *examples.spec.shape))
        for rows in examples.chunks():
            inputs[rows[0] : rows[-1] + 1] = to_device(examples.inputs(rows), inputs.device)
        return inputs

    def fetch(self, cached: Tensor, rows: Tensor) -> Tensor:
        """Return these rows of a cached tensor, on the device.

        Only a tensor on disk makes the device wait for the host.
        """
        return cached.index_select(0, rows.to(cached.device)).to(self.device)
