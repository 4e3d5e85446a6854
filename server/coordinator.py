"""What the coordinator works with throughout a run."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedtally.common.arrays import Arrays
from fedtally.common.datasets.examples import Examples
from fedtally.common.settings import Settings
from fedtally.common.study import Study
from fedtally.common.task import Task
from fedtally.server.federation import Errand, Federation
from fedtally.server.store import RunFolder


@dataclass(frozen=True)
class Coordinator:
    study: Study
    task: Task
    initial: Arrays
    validation: Examples
    test: Examples | None
    federation: Federation
    folder: RunFolder

    @property
    def settings(self) -> Settings:
        return self.study.settings

    def embedding(self, names: Sequence[str], *models: Arrays, round_number: int = 0) -> Errand:
        """Ask for prototypes under each of these models, whose heads stay here."""
        extractors = [self.task.without_head(model) for model in models]
        width = self.task.layers.feature_width
        return self.federation.embedding(names, extractors, width, round_number)
