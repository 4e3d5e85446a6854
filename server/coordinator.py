"""What the coordinator works with throughout a run."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedtally.common.arrays import Arrays
from fedtally.common.datasets.examples import Examples
from fedtally.common.settings import Settings
from fedtally.common.task import Task
from fedtally.server.federation import Errand, Federation
from fedtally.server.store import RunFolder


@dataclass(frozen=True)
class Coordinator:
    settings: Settings
    task: Task
    initial: Arrays
    validation: Examples
    test: Examples | None
    federation: Federation
    folder: RunFolder

    def embedding(self, names: Sequence[str], model: Arrays) -> Errand:
        """Ask for prototypes under this model, whose head stays here."""
        extractor, width = self.task.without_head(model), self.task.layers.feature_width
        return self.federation.embedding(names, extractor, width)
