"""FedAvg's trainer for a benchmark, whose sites are all in this process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from fedtally.client import training
from fedtally.client.site import Site
from fedtally.common.model.server_optimizers import ServerOptimizer, server_optimizer_of
from fedtally.common.model.task import load_task
from fedtally.common.protocol.requests import Train
from fedtally.common.study.settings import Settings
from fedtally.common.util.arrays import Arrays
from fedtally.server.federation.fedavg import Coalition


@dataclass(frozen=True)
class LocalTrainer:
    """A `fedavg.Trainer` that calls the members' own training code, with no messages between."""

    sites: Mapping[str, Site]
    settings: Settings

    @cached_property
    def server_optimizer(self) -> ServerOptimizer:
        """The server optimiser of these settings."""
        any_site = next(iter(self.sites.values()))
        return server_optimizer_of(self.settings.training, load_task(any_site.study))

    def train(self, coalitions: Sequence[Coalition], round_number: int) -> list[dict[str, Arrays]]:
        """Return each coalition's local models, training one member after another."""
        recipe = Train.in_round(round_number, self.settings)
        return [
            {name: training.train(self.sites[name], each.model, recipe) for name in each.weights}
            for each in coalitions
        ]
