"""The checks that a study's model must pass before anything is trained."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import is_lazy

from fedtally.common.limits import MAX_MODEL_BYTES
from fedtally.common.model.layers import Layers, UnusableModelError, logits_in, running_every_hook


def build_checked(factory: Callable[[], nn.Module]) -> nn.Module:
    """Build the model on the CPU, and refuse one that is too large or no plain float32 module.

    Layers register their weights before they fill them, so a huge model never takes memory.
    """
    sizes: dict[int, int] = {}

    def count(_module: nn.Module, _name: str, weight: Tensor) -> None:
        sizes[id(weight)] = 0 if is_lazy(weight) or weight.is_meta else weight.nbytes
        _check_size(sum(sizes.values()))

    with register_module_parameter_registration_hook(count):
        model = factory()
    if not isinstance(model, nn.Module):
        raise UnusableModelError(f"it is a {type(model).__name__}, not a torch nn.Module")
    for name, weight in model.named_parameters():
        if weight.dtype in (torch.float16, torch.bfloat16, torch.float64):
            raise UnusableModelError(f"{name!r} is {weight.dtype}. Return model.float()")
    for name, buffer in model.named_buffers():
        if buffer.dtype == torch.bfloat16 and name in model.state_dict():
            raise UnusableModelError(f"{name!r} is {buffer.dtype}. Return model.float()")
    if isinstance(model, torch.jit.ScriptModule):
        raise UnusableModelError("TorchScript hides its layers. Return the plain nn.Module")
    return model.cpu()


def check_weights(model: nn.Module) -> None:
    """Refuse a model whose state_dict is too large, or holds anything but finite tensors."""
    state = model.state_dict()
    if others := [name for name, value in state.items() if not isinstance(value, Tensor)]:
        raise UnusableModelError(f"{others[0]!r} in its state_dict is not a tensor")
    _check_size(sum(tensor.nbytes for tensor in state.values()))
    for name, tensor in state.items():
        if not np.isfinite(tensor.numpy()).all():
            raise UnusableModelError(
                f"{name!r} is not finite. If it is a mask, register it with persistent=False"
            )


def check_training(model: nn.Module, layers: Layers) -> None:
    """Refuse a model that can't take a forward and a backward pass in training mode."""
    model.train()
    with running_every_hook():
        logits = logits_in(layers.inputs.call(model, layers.inputs.dummy_batch(2)))
    if not isinstance(logits, Tensor):
        raise UnusableModelError("in training mode too, it must return only the logits")
    if not logits.requires_grad:
        raise UnusableModelError("all its weights are frozen")
    logits.sum().backward()


def _check_size(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise UnusableModelError(
            f"its weights take more than {MAX_MODEL_BYTES // 2**30} GiB. Use a smaller one"
        )
