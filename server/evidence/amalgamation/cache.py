"""Tensors that stay on the device within a budget, and on disk past it."""

import math
import tempfile
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fedtally.common.data.examples import Examples
from fedtally.common.model.compute import to_device


class Cache:
    def __init__(self, megabytes: int, device: torch.device) -> None:
        self._room, self.device = megabytes * 2**20, device

    def allocate(self, shape: Sequence[int]) -> Tensor:
        if (size := 4 * math.prod(shape)) <= self._room:
            self._room -= size
            return torch.empty(shape, device=self.device)
        with tempfile.TemporaryFile() as file:  # the mapping outlives the handle
            return torch.from_numpy(np.memmap(file, np.float32, "w+", shape=tuple(shape)))

    def inputs_of(self, examples: Examples) -> Tensor:
        """Every example, decoded once."""
        inputs = self.allocate((len(examples), *examples.spec.shape))
        for rows in examples.chunks():
            inputs[rows[0] : rows[-1] + 1] = to_device(examples.inputs(rows), inputs.device)
        return inputs

    def fetch(self, cached: Tensor, rows: Tensor) -> Tensor:
        """Only a tensor on disk makes the device wait for the host."""
        return cached.index_select(0, rows.to(cached.device)).to(self.device)
