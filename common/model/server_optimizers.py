"""Server optimisers: how a model moves towards the average of its members' local models.

FedAdam and FedYogi are from Reddi et al., "Adaptive Federated Optimization" (ICLR 2021), with the
constants and the details of Flower's strategies. Both sides need them, since a teacher takes these
steps too. See docs/recipes.md, "Server optimisers".
"""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

import numpy as np

from fedtally.common.study.settings import TrainingSettings
from fedtally.common.util.arrays import Arrays, Floats

if TYPE_CHECKING:
    from fedtally.common.model.task import Task

_BETA_1: Final = 0.9
_BETA_2: Final = 0.99
_TAU: Final = 1e-3


class ServerOptimizer:
    """FedAvg's own rule: the new model is the average."""

    def step(
        self, before: Arrays, average: Arrays, moments: Arrays, round_number: int
    ) -> tuple[Arrays, Arrays]:
        """Return the round's model, and the moments to pass to the next step. They start empty."""
        return average, moments


@dataclass(frozen=True)
class _Adaptive(ServerOptimizer):
    """Adds `step_size * m / (sqrt(v) + tau)` to each weight. m and v are moments of its update."""

    learning_rate: float
    trainable: Collection[str]
    """The names of the weights that take the step. Buffers take the average."""

    def step(
        self, before: Arrays, average: Arrays, moments: Arrays, round_number: int
    ) -> tuple[Arrays, Arrays]:
        after = dict(average)
        new_moments = {}
        for name in self.trainable:
            update = average[name].astype(np.float64) - before[name]
            zeros = np.zeros_like(update)
            first = _BETA_1 * moments.get(f"first/{name}", zeros) + (1 - _BETA_1) * update
            second = self._second_moment(moments.get(f"second/{name}", zeros), np.square(update))
            step = self._step_size(round_number) * first / (np.sqrt(second) + _TAU)
            # asarray, because arithmetic on a weight with no axes gives a scalar.
            after[name] = np.asarray(before[name] + step, dtype=before[name].dtype)
            new_moments[f"first/{name}"] = np.asarray(first)
            new_moments[f"second/{name}"] = np.asarray(second)
        return after, new_moments

    @abstractmethod
    def _second_moment(self, previous: Floats, squared_update: Floats) -> Floats: ...

    def _step_size(self, round_number: int) -> float:
        return self.learning_rate


class FedAdam(_Adaptive):
    """v is a moving average of the squared updates, and the step size corrects the bias of both."""

    def _second_moment(self, previous: Floats, squared_update: Floats) -> Floats:
        return _BETA_2 * previous + (1 - _BETA_2) * squared_update

    def _step_size(self, round_number: int) -> float:
        steps = round_number + 1  # as Flower counts them
        return float(self.learning_rate * np.sqrt(1 - _BETA_2**steps) / (1 - _BETA_1**steps))


class FedYogi(_Adaptive):
    """v moves towards the squared update by a fraction of that update, so it falls slowly."""

    def _second_moment(self, previous: Floats, squared_update: Floats) -> Floats:
        change: Floats = (1 - _BETA_2) * squared_update * np.sign(squared_update - previous)
        return previous + change


ADAPTIVE_OPTIMIZERS: Final[dict[str, type[_Adaptive]]] = {"adam": FedAdam, "yogi": FedYogi}
"""By `training.server-optimizer`. Each takes a learning rate and the trainable weights' names."""


def server_optimizer_of(recipe: TrainingSettings, task: "Task") -> ServerOptimizer:
    """Return the recipe's server optimiser, for the task's model."""
    from fedtally.common.model.weights import trainable_names  # which imports torch

    if adaptive := ADAPTIVE_OPTIMIZERS.get(recipe.server_optimizer):
        return adaptive(recipe.server_learning_rate, trainable_names(task.model({})))
    return ServerOptimizer()
