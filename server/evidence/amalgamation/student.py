"""Training the student, through a hierarchy when there are many teachers."""

import math
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import Tensor, nn

from fedtally.common.data.examples import Examples
from fedtally.common.errors import RunError
from fedtally.common.model.compute import (
    mixed_precision,
    seeded,
    set_training_mode,
    shuffled_batches,
)
from fedtally.common.model.inference import run_inference
from fedtally.common.model.task import Task, weights_of
from fedtally.common.seeds import derive_seed
from fedtally.common.study.settings import AmalgamationSettings
from fedtally.common.util.arrays import Arrays, Integers
from fedtally.common.util.progress import report_progress, track
from fedtally.server.evidence.amalgamation.batches import DistillationBatches, Teacher
from fedtally.server.evidence.amalgamation.cache import Cache
from fedtally.server.evidence.amalgamation.loss import AmalgamationLoss
from fedtally.server.evidence.stages import Stage

_DIVERGED = "The student diverged. Lower amalgamation.learning-rate."


@dataclass(frozen=True)
class Amalgamator:
    task: Task
    initial: Arrays
    validation: Examples
    settings: AmalgamationSettings
    seed: int

    def amalgamate(self, teachers: Sequence[Teacher]) -> Arrays:
        """The student of these teachers. Students of groups teach the next level."""
        level = 0
        with tempfile.TemporaryDirectory(prefix="fedtally-") as scratch:
            while len(teachers) > self.settings.group_size:
                level += 1
                count = math.ceil(len(teachers) / self.settings.group_size)
                groups = [teachers[start::count] for start in range(count)]
                students = [group[0] for group in groups]  # a group of one passes up as it is
                for number, group in enumerate(groups):
                    if len(group) > 1:
                        step = f"{Stage.AMALGAMATION}: level {level}, group {number + 1} of {count}"
                        student = self._distil(group, step, level, number)
                        path = Path(scratch, f"{level}-{number}.safetensors")
                        students[number] = self._as_teacher(student, path)
                teachers = students
            return self._distil(teachers, Stage.AMALGAMATION, 0, 0)

    def train(self, teachers: Sequence[Teacher], seed: int, step: str) -> nn.Module:
        """A student on the device. Nothing comes back from there, so it never waits."""
        task, settings, rng = self.task, self.settings, np.random.default_rng(seed)
        batches, cache = self.batches(rng), Cache(settings.cache_megabytes, task.device)
        report_progress(step, 0, len(batches))
        lessons = DistillationBatches(
            task, teachers, self.validation, batches, settings.draws, cache, rng
        )
        student = self.new_student(batches)
        with seeded(seed):
            shapes = [tap.shape[2:] for tap in lessons.taps]
            criterion = AmalgamationLoss(len(teachers), shapes, settings).to(task.device)

            def loss_in(number: int) -> Tensor:
                lesson = lessons[number]
                return criterion.forward(task.layers.run(student, lesson.inputs), lesson)

            self.minimise(loss_in, [student, criterion], len(batches), step)
        return student

    def batches(self, rng: np.random.Generator) -> list[Integers]:
        settings, count = self.settings, len(self.validation)
        batches = shuffled_batches(count, settings.batch_size, rng)
        for _ in range(max(settings.epochs, math.ceil(settings.min_steps / len(batches))) - 1):
            batches += shuffled_batches(count, settings.batch_size, rng)
        return batches

    def new_student(self, batches: Sequence[Integers]) -> nn.Module:
        set_training_mode(student := self.task.model(self.initial), min(map(len, batches)))
        return student

    def minimise(
        self, loss_in: Callable[[int], Tensor], models: Iterable[nn.Module], steps: int, step: str
    ) -> None:
        """Adam passes over weights without a gradient, as are those of teachers not drawn."""
        weights = [w for model in models for w in model.parameters() if w.requires_grad]
        peak = self.settings.learning_rate
        optimiser = torch.optim.Adam(weights, lr=peak, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, peak, total_steps=steps)
        precision = mixed_precision(self.task.device)
        for number in track(range(steps), step):
            try:
                with precision or nullcontext():
                    loss = loss_in(number)
            except RuntimeError as error:
                if not precision or isinstance(error, torch.OutOfMemoryError):
                    raise
                # Some models, sound in float32, write a layer's output into a float32 tensor.
                precision, loss = None, loss_in(number)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()

    def _distil(self, teachers: Sequence[Teacher], step: str, level: int, group: int) -> Arrays:
        seed = derive_seed(self.seed, "amalgamation", level, str(group))
        try:
            trained = weights_of(self.train(teachers, seed, step))
        except torch.OutOfMemoryError as error:
            raise RunError(
                "The GPU ran out of memory while amalgamating. Lower amalgamation.batch-size, "
                "amalgamation.cache-megabytes or amalgamation.group-size."
            ) from error
        if not all(np.isfinite(array).all() for array in trained.values()):
            raise RunError(_DIVERGED)
        return trained

    def _as_teacher(self, student: Arrays, path: Path) -> Teacher:
        if not (reading := run_inference(self.task, student, self.validation)):
            raise RunError(_DIVERGED)
        save_file(student, path)
        return Teacher(path, reading.probabilities)
