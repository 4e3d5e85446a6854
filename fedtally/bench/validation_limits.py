"""Smaller or unlabelled validation sets, for the ablations."""

from dataclasses import dataclass, replace

import numpy as np

from fedtally.common.data.examples import NO_LABEL, Examples
from fedtally.common.errors import InputError
from fedtally.common.seeds import generator
from fedtally.common.util.arrays import Integers


@dataclass(frozen=True)
class ValidationLimits:
    """How much of the validation set round one may see. The fields' names are in cache keys."""

    examples: int | None = None
    labelled: bool = True

    def apply(self, validation: Examples, seed: int) -> Examples:
        """Return the validation set with only so many examples, and perhaps without labels."""
        if self.examples is None:
            rows: Integers = np.arange(len(validation))
        elif validation.spec.task_type.has_classes:
            rows = _stratified_sample(validation, self.examples, seed)
        else:
            rows = _random_sample(validation, self.examples, seed)
        labels = validation.labels[rows] if self.labelled else np.full(len(rows), NO_LABEL)
        return replace(validation, labels=labels, inputs=lambda some: validation.inputs(rows[some]))


def _random_sample(validation: Examples, size: int, seed: int) -> Integers:
    """Return sorted rows, which must be able to judge a model."""
    if not 1 <= size <= len(validation):
        raise InputError(
            f"--validation-size: give 1 to {len(validation):,}, the study's validation examples."
        )
    rows = np.sort(generator(seed, "validation size").permutation(len(validation))[:size])
    if lack := validation.spec.task_type.lack_in_validation(validation.labels[rows]):
        raise InputError(f"--validation-size {size}: that sample has {lack}")
    return rows


def _stratified_sample(validation: Examples, size: int, seed: int) -> Integers:
    """Return sorted rows in which each class keeps its fraction, and at least one example."""
    classes = len(validation.spec.classes)
    if not classes <= size <= len(validation):
        raise InputError(
            f"--validation-size: give {classes} to {len(validation):,}, which "
            "are the study's classes and its validation examples."
        )
    rank_in_class = np.empty(len(validation))  # from 0 to 1
    for label, count in enumerate(validation.class_counts()):
        rng = generator(seed, "validation size", label)
        rank_in_class[validation.labels == label] = rng.permutation(count) / count
    return np.sort(np.argsort(rank_in_class, kind="stable")[:size])
