"""Measuring how large the model is to send, and how much arithmetic it takes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

import torch
from torch.backends import mha, mkldnn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from fedtally.common.model.task import Task
from fedtally.server.evidence.schema import ModelSize

_EXAMPLES: Final = 2


def size_of_model(task: Task) -> ModelSize:
    """Count the weights that are sent, and the operations of a forward pass."""
    # On the CPU, so that all machines count alike. Frozen, since the counter fails on a layer whose
    # input is a view of a trainable weight.
    model = task.model({}).cpu().requires_grad_(False)
    batch = task.layers.inputs.dummy_batch(_EXAMPLES)
    with (
        _unfused_kernels(),
        FlopCounterMode(display=False) as counter,
        torch.no_grad(),
        warnings.catch_warnings(),
    ):
        # torch.compile's wrapper warns of the counter's hooks, which do it no harm.
        warnings.filterwarnings("ignore", "Using `torch.compile.* global hooks")
        task.layers.logits(model, batch)
    return ModelSize(weights=task.weight_count, operations=counter.get_total_flops() // _EXAMPLES)


@contextmanager
def _unfused_kernels() -> Iterator[None]:
    """Run LSTMs and attention as plain matrix products. The counter takes fused ones as free."""
    had_fast_path, had_mkldnn = mha.get_fastpath_enabled(), mkldnn.enabled
    mha.set_fastpath_enabled(False)
    mkldnn.enabled = False  # type: ignore[assignment]
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        mha.set_fastpath_enabled(had_fast_path)
        mkldnn.enabled = had_mkldnn
