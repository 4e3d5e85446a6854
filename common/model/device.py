"""Choosing between a GPU and the CPU: docs/method.md, "On a GPU"."""

import os
from functools import cache

import torch

from fedtally.common.model.device_choice import DEVICE_VARIABLE, allows_a_gpu
from fedtally.common.util.progress import log


@cache
def best_device() -> torch.device:
    """Return the CUDA GPU if there is one that works and the user allows it, and else the CPU."""
    if not allows_a_gpu():
        hide_gpus()
    elif torch.cuda.is_available():
        # Older releases of torch need this before CUDA starts, for its products to repeat.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        try:
            _run_kernels(torch.device("cuda"))
        except Exception as error:  # drivers, cuBLAS and cuDNN each fail in their own way
            log.warning(
                "The GPU can't run this build of torch, so the CPU is used. Update the driver or "
                "torch, or set %s=cpu. The error was: %s",
                DEVICE_VARIABLE,
                str(error).partition("\n")[0],
            )
            hide_gpus()
        else:
            return torch.device("cuda")
    return torch.device("cpu")


def ask_without_starting_cuda() -> None:
    """Have torch look for GPUs by the driver's management library, which leaves CUDA unstarted."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"


def hide_gpus() -> None:
    """Hide the GPUs from this process and its children.

    It is not enough to leave them unused: Adam's step starts CUDA wherever its weights are.
    """
    ask_without_starting_cuda()  # which reads the variable anew each time
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def device_name(device: torch.device) -> str:
    """Return the name of a device for the record: the model of a GPU, or "cpu"."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def _run_kernels(device: torch.device) -> None:
    """Run one of torch's own kernels, one of cuDNN's and one of cuBLAS's, and wait for them."""
    ones = torch.ones(1, 1, 4, 4, device=device)
    convolved = torch.nn.functional.conv2d(ones, ones[:, :, :3, :3])
    (convolved @ convolved).sum().item()
