"""Labels for a validation set that has none, from everything that the members sent."""

import numpy as np

from fedtally.common.util.arrays import Floats, Integers
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.evidence.whitening import whiten_features


def guess_labels(
    features: Floats, prototypes: Prototypes, examples: Integers, predictions: Floats | None
) -> Integers:
    """By the teachers and a least-squares head on pooled prototypes, with classes weighed alike.

    The student won't do: it follows the most confident teacher, which is one with few classes.
    """
    inputs, means = whiten_features(features, prototypes)
    parts = prototypes.counts / np.maximum(prototypes.counts.sum(axis=0), 1)
    pooled = np.einsum("mk,mka->ak", parts, means) / parts.shape[1]
    votes = inputs @ np.linalg.lstsq(inputs.T @ inputs / len(inputs), pooled, rcond=None)[0]
    if predictions is not None:
        ensemble = np.tensordot(examples / examples.sum(), predictions, 1)
        ensemble /= ensemble.mean(axis=0).clip(min=1e-9)
        votes += ensemble / ensemble.sum(axis=1, keepdims=True)
    labels: Integers = votes.argmax(axis=1)
    return labels
