"""FedAvg's average."""

from collections.abc import Mapping

import numpy as np

from fedtally.common.util.arrays import Arrays


def average(models: Mapping[str, Arrays], weights: Mapping[str, float]) -> Arrays:
    """The weighted mean of members' models. Integer buffers are counters, and take the largest."""
    names = sorted(models)  # a sum's last bits depend on its order
    total = sum(weights[name] for name in names)
    mean = {}
    for key, first in models[names[0]].items():
        if first.dtype.kind == "f":
            value = sum(models[n][key].astype(np.float64) * (weights[n] / total) for n in names)
        else:
            value = np.max([models[name][key] for name in names], axis=0)
        mean[key] = np.asarray(value, dtype=first.dtype)
    return mean
