"""What the coordinator works with throughout a run."""

from dataclasses import dataclass

from fedtally.common.arrays import Arrays
from fedtally.common.datasets.examples import Examples
from fedtally.common.settings import Settings
from fedtally.common.task import Task
from fedtally.server.federation import Federation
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
