"""FedAvg (McMahan et al., 2017): the one routine that trains coalitions.

The later rounds, `space-avg` and the benchmarks all train through `fedavg_round`, and differ only
in their `Trainer`. fedtally/bench/stacks.py has a faster way to the same models, for hundreds of
small ones in one process. See docs/method.md, "Later rounds".
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from fedtally.common.model.server_optimizers import ServerOptimizer
from fedtally.common.protocol.requests import Train
from fedtally.common.util.arrays import Arrays


@dataclass(frozen=True)
class Coalition:
    """Members that train one model together."""

    model: Arrays
    weights: Mapping[str, float]
    """Each member's weight in the average, on any scale. These members are asked to train."""
    moments: Arrays = field(default_factory=dict)
    """The server optimiser's, from the round before."""
    recipe: Train | None = None
    """What its members follow, with its own round and seed. None: the study's, for this round."""
    may_stack: bool = False
    """Whether a member may train it in a stack with others, which changes its last bits."""


@dataclass(frozen=True)
class CoalitionRound:
    """What one round of FedAvg did for one coalition."""

    before: Arrays
    local_models: dict[str, Arrays]
    """The model that each member trained from `before`, for the members that answered."""
    weights: dict[str, float]
    """Those members' weights in the average, which sum to 1."""
    after: Arrays
    """The average, or the server optimiser's step towards it. `before` if nobody answered."""
    moments: Arrays = field(default_factory=dict)
    """The server optimiser's, for the next round."""


class Trainer(Protocol):
    """Gets members to train: the live `Federation`, or a benchmark's local sites."""

    @property
    def server_optimizer(self) -> ServerOptimizer:
        """The coordinator's half of the recipe that its members follow."""

    def train(self, coalitions: Sequence[Coalition], round_number: int) -> list[dict[str, Arrays]]:
        """Return each coalition's local models by member, without any that failed or diverged."""


def fedavg_round(
    trainer: Trainer, coalitions: Sequence[Coalition], round_number: int
) -> list[CoalitionRound]:
    """Have the members of each coalition train its model, and average their local models."""
    results = []
    for coalition, answers in zip(coalitions, trainer.train(coalitions, round_number), strict=True):
        # In the coalition's order, so that nothing depends on the order of arrival.
        local_models = {name: answers[name] for name in coalition.weights if name in answers}
        total = sum(coalition.weights[name] for name in local_models)
        weights = {name: coalition.weights[name] / total for name in local_models}
        after, moments = coalition.model, coalition.moments
        if local_models:
            mean = average(local_models, coalition.weights)
            number = coalition.recipe.round if coalition.recipe else round_number
            after, moments = trainer.server_optimizer.step(after, mean, moments, number)
        results.append(CoalitionRound(coalition.model, local_models, weights, after, moments))
    return results


def train_coalition(
    trainer: Trainer, coalition: Coalition, rounds: int
) -> Iterator[CoalitionRound]:
    """Train one coalition with fixed weights, and yield each round as it ends."""
    for round_number in range(1, rounds + 1):
        [result] = fedavg_round(trainer, [coalition], round_number)
        yield result
        coalition = replace(coalition, model=result.after, moments=result.moments)


def average(models: Mapping[str, Arrays], weights: Mapping[str, float]) -> Arrays:
    """Return the weighted mean of members' models.

    Integer buffers are counters, and take the largest value.
    """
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
