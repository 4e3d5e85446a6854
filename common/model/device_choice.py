"""What can be told of the device without torch: the user's choice, and whether a GPU may exist."""

import os
from pathlib import Path
from typing import Final

from fedtally.common.errors import InputError

DEVICE_VARIABLE: Final = "FEDTALLY_DEVICE"

# The files through which torch reaches a GPU: NVIDIA's, a Jetson's two, WSL's and AMD's.
_DRIVER_FILES: Final = ("/dev/nvidiactl", "/dev/nvgpu", "/dev/nvhost-gpu", "/dev/dxg", "/dev/kfd")


def allows_a_gpu() -> bool:
    """Tell whether the user's choice of device leaves a GPU open."""
    choice = os.environ.get(DEVICE_VARIABLE, "").strip().lower() or "auto"
    if choice not in ("auto", "cpu"):
        raise InputError(f"{DEVICE_VARIABLE} is {choice!r}. Set it to cpu or auto, or unset it.")
    return choice == "auto"


def may_use_a_gpu() -> bool:
    """Tell whether a GPU is allowed, and this machine has a driver for one."""
    return allows_a_gpu() and any(Path(name).exists() for name in _DRIVER_FILES)
