"""Asking whether there is enough memory, before the system ends a process for taking too much."""

from pathlib import Path
from typing import Final

import psutil

# Where versions 2 and 1 of Linux's control groups show a container its own limit.
_CONTAINER_LIMITS: Final = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def free_bytes() -> int:
    """Return how much more memory this process can take, on its machine and in its container."""
    on_machine: int = psutil.virtual_memory().available + psutil.swap_memory().free
    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    used = psutil.Process().memory_info().rss
    return min([on_machine, *(int(limit) - used for limit in limits if limit.isdecimal())])


def require_memory(needed_bytes: int) -> None:
    """Raise a `MemoryError` unless this much more is free. Linux would kill the process instead."""
    if needed_bytes > 2**20 and needed_bytes > free_bytes():
        raise MemoryError
