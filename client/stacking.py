"""What a trial has shown of training a model in a stack."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stacking:
    """How a model is stacked."""

    size: int
    """The most models in one stack."""
    is_random: bool
    """Whether a step draws random numbers, so that only models with one seed can share a stack."""
    trained_keys: frozenset[str]
    """The arrays that each model has for itself. A stack's models share the others."""
