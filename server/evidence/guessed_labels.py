"""Guessing labels for a validation set that has none, from everything that the members sent."""

import numpy as np

from fedtally.common.util.arrays import Floats, Integers
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.evidence.whitening import WhiteningConstants, whiten_features


def guess_labels(
    features: Floats, prototypes: Prototypes, examples: Integers, predictions: Floats | None
) -> Integers:
    """Return each validation example's likeliest class, by the prototypes and the teachers.

    `features` (validation examples x features) and `prototypes` are the probe's. `examples` are the
    members' sizes, and `predictions` is teachers x validation examples x classes, if there are
    teachers. See docs/forecast.md, "A validation set without labels".

    The student won't do: it follows the most confident teacher, which is one with few classes.
    """
    votes = _votes_of_prototypes(features, prototypes)
    if predictions is not None:
        votes += _votes_of_teachers(predictions, examples)
    labels: Integers = votes.argmax(axis=1)
    return labels


def _votes_of_prototypes(features: Floats, prototypes: Prototypes) -> Floats:
    """Return the outputs of a least-squares head on the pooled prototypes: examples x classes."""
    inputs, means = whiten_features(features, prototypes, WhiteningConstants())
    classes = prototypes.counts.shape[1]
    # Each member's fraction of each class, so that the classes are weighed alike.
    fractions = prototypes.counts / np.maximum(prototypes.counts.sum(axis=0), 1)
    cross_moment = np.einsum("mk,mka->ak", fractions, means) / classes
    second_moment = inputs.T @ inputs / len(inputs)
    head, *_ = np.linalg.lstsq(second_moment, cross_moment, rcond=None)
    votes: Floats = inputs @ head
    return votes


def _votes_of_teachers(predictions: Floats, examples: Integers) -> Floats:
    """Return the ensemble's probabilities, with all classes equally likely: examples x classes."""
    ensemble = np.tensordot(examples / examples.sum(), predictions, 1)
    ensemble /= ensemble.mean(axis=0).clip(min=1e-9)
    votes: Floats = ensemble / ensemble.sum(axis=1, keepdims=True)
    return votes
