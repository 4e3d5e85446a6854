"""How many processors this process may keep busy."""

from functools import cache

import joblib


@cache
def usable_cpus() -> int:
    """Return the number of CPUs within this process's affinity and its container's quota."""
    return int(joblib.cpu_count())
