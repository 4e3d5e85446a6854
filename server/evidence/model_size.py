"""Measuring how large the model is to send, and how much arithmetic it takes."""

from typing import Final

import torch
from torch.utils.flop_counter import FlopCounterMode

from fedtally.common.model.task import Task
from fedtally.server.evidence.schema import ModelSize

_EXAMPLES: Final = 2


def size_of_model(task: Task) -> ModelSize:
    """Count the weights that are sent, and the operations of a forward pass."""
    model = task.model({})
    batch = task.layers.inputs.dummy_batch(_EXAMPLES).to(task.device)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        task.layers.logits(model, batch)
    return ModelSize(weights=task.weight_count, operations=counter.get_total_flops() // _EXAMPLES)
