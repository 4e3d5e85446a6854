"""Where torch computes, and what makes it repeat itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedtally.common.util.arrays import Floats, Integers
from fedtally.common.util.backend import HOST, Backend


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def to_device(array: Floats | Integers, device: torch.device) -> Tensor:
    # A copy, because torch aligns its own memory and the alignment can change a sum's last bits.
    tensor = torch.tensor(array)
    if device.type == "cuda":  # from pinned memory, the host needn't wait for the GPU's queue
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def backend_on(device: torch.device) -> Backend:
    return HOST if device.type == "cpu" else torch_backend(device)


def torch_backend(device: torch.device) -> Backend:
    return Backend(torch, partial(to_device, device=device), lambda t: t.cpu().numpy(), 2**25)


def name_of(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def mixed_precision(device: torch.device) -> torch.autocast | None:
    """bfloat16 on a GPU that has it. It has float32's range, so no loss needs scaling."""
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.autocast("cuda", torch.bfloat16)
    return None


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generator, which initialisers and dropout draw from, and restore it after."""
    torch.backends.cudnn.deterministic = True
    gpus = [0] if torch.cuda.is_available() else []
    with torch.random.fork_rng(devices=gpus):
        # torch.manual_seed takes milliseconds, to leave a note for each kind of absent device.
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


@contextmanager
def cpu_threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def shuffled_batches(count: int, batch_size: int, rng: np.random.Generator) -> list[Integers]:
    """One epoch's rows. A lone last example joins the batch before it, for BatchNorm's sake."""
    stop = count - 1 if batch_size > 1 else count
    return np.split(rng.permutation(count), range(batch_size, stop, batch_size))


def set_training_mode(model: nn.Module, smallest_batch: int) -> None:
    """Training mode, in which BatchNorm uses its running figures if a batch is one example."""
    model.train()
    if smallest_batch == 1:
        for module in model.modules():
            if isinstance(module, _BatchNorm):
                module.eval()
