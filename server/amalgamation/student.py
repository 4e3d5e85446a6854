"""Training the student, through a hierarchy when there are many teachers."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

from fedtally.common.arrays import Arrays
from fedtally.common.compute import enter_training, seeded, shuffled_batches, to_device
from fedtally.common.datasets.examples import Examples
from fedtally.common.errors import RunError
from fedtally.common.progress import track
from fedtally.common.seeds import derive_seed
from fedtally.common.settings import AmalgamationSettings
from fedtally.common.task import Task, weights_of
from fedtally.server.amalgamation.lessons import record_lessons
from fedtally.server.amalgamation.loss import AmalgamationLoss


@dataclass(frozen=True)
class Amalgamator:
    task: Task
    initial: Arrays
    validation: Examples
    settings: AmalgamationSettings
    seed: int

    def amalgamate(self, teachers: Sequence[Path]) -> Arrays:
        """The student of the teachers in these files. Students of groups teach the next level."""
        level = 0
        with tempfile.TemporaryDirectory(prefix="fedtally-") as scratch:
            while len(teachers) > self.settings.group_size:
                level += 1
                count = math.ceil(len(teachers) / self.settings.group_size)
                groups = [teachers[start::count] for start in range(count)]
                students = [group[0] for group in groups]  # a group of one passes up as it is
                for number, group in enumerate(groups):
                    if len(group) > 1:
                        step = f"Amalgamating group {number + 1} of {count} at level {level}"
                        students[number] = Path(scratch, f"{level}-{number}.safetensors")
                        save_file(self._distil(group, step, level, number), students[number])
                teachers = students
            return self._distil(teachers, "Amalgamating the teachers", 0, 0)

    def _distil(self, teachers: Sequence[Path], step: str, level: int, group: int) -> Arrays:
        task, settings, validation = self.task, self.settings, self.validation
        lessons = record_lessons(task, teachers, validation, settings.cache_megabytes * 2**20)
        seed = derive_seed(self.seed, "amalgamation", level, str(group))
        rng = np.random.default_rng(seed)
        batches = shuffled_batches(len(validation), settings.batch_size, rng)
        for _ in range(max(settings.epochs, math.ceil(settings.min_steps / len(batches))) - 1):
            batches += shuffled_batches(len(validation), settings.batch_size, rng)

        student = task.model(self.initial)
        enter_training(student, min(map(len, batches)))
        with seeded(seed):
            criterion = AmalgamationLoss(lessons, settings).to(task.device)
            weights = [
                w for w in (*student.parameters(), *criterion.parameters()) if w.requires_grad
            ]
            optimiser = torch.optim.Adam(weights, lr=settings.learning_rate, foreach=True)
            schedule = torch.optim.lr_scheduler.OneCycleLR(
                optimiser, settings.learning_rate, total_steps=len(batches)
            )
            for rows in track(batches, step):
                outputs = task.layers.run(student, to_device(validation.inputs(rows), task.device))
                loss = criterion(outputs, lessons.batch(torch.from_numpy(rows), task.device))
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                schedule.step()

        trained = weights_of(student)
        if not all(np.isfinite(array).all() for array in trained.values()):
            raise RunError("The student diverged. Lower amalgamation.learning-rate.")
        return trained
