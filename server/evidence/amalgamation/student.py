"""Training the student, through a hierarchy when there are many teachers."""

import math
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Final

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

_DIVERGED: Final = "The student diverged. Lower amalgamation.learning-rate."


@dataclass(frozen=True)
class Amalgamator:
    """The trainer that distils teachers into a student, on the validation set."""

    task: Task
    start: Arrays
    """The weights that the student starts from."""
    validation: Examples
    settings: AmalgamationSettings
    seed: int

    def amalgamate(self, teachers: Sequence[Teacher]) -> Arrays:
        """Return the weights of these teachers' student.

        More than `amalgamation.group-size` teachers are distilled in groups, whose students teach
        the next level.
        """
        level = 0
        with tempfile.TemporaryDirectory(prefix="fedtally-") as scratch:
            while len(teachers) > self.settings.group_size:
                level += 1
                teachers = self._distil_groups(teachers, level, Path(scratch))
            return self._distil(teachers, Stage.AMALGAMATION, 0, 0)

    def train(self, teachers: Sequence[Teacher], seed: int, progress_label: str) -> nn.Module:
        """Train one student, and leave it on the device.

        Nothing is read back from the device here, so the host never waits for it.
        """
        task = self.task
        settings = self.settings
        rng = np.random.default_rng(seed)
        batch_rows = self.batches(rng)
        cache = Cache(settings.cache_megabytes, task.device)
        report_progress(progress_label, 0, len(batch_rows))
        batches = DistillationBatches(
            task, teachers, self.validation, batch_rows, settings.draws, cache, rng
        )
        student = self.new_student(batch_rows)
        with seeded(seed):
            tap_shapes = [tap.shape[2:] for tap in batches.taps]
            criterion = AmalgamationLoss(len(teachers), tap_shapes, settings).to(task.device)

            def loss_at(step: int) -> Tensor:
                batch = batches[step]
                return criterion.forward(task.layers.run(student, batch.inputs), batch)

            self.minimise(loss_at, [student, criterion], len(batch_rows), progress_label)
        return student

    def batches(self, rng: np.random.Generator) -> list[Integers]:
        """Return each step's rows of the validation set, over enough epochs for `min-steps`."""
        settings = self.settings
        batch_rows = shuffled_batches(len(self.validation), settings.batch_size, rng)
        epochs = max(settings.epochs, math.ceil(settings.min_steps / len(batch_rows)))
        for _ in range(epochs - 1):
            batch_rows += shuffled_batches(len(self.validation), settings.batch_size, rng)
        return batch_rows

    def new_student(self, batch_rows: Sequence[Integers]) -> nn.Module:
        """Return the starting model, ready to train on these batches."""
        student = self.task.model(self.start)
        set_training_mode(student, min(len(rows) for rows in batch_rows))
        return student

    def minimise(
        self,
        loss_at: Callable[[int], Tensor],
        models: Iterable[nn.Module],
        steps: int,
        progress_label: str,
    ) -> None:
        """Train the models by Adam on a one-cycle schedule. `loss_at` gives each step's loss.

        Adam skips weights that have no gradient, such as the projectors of teachers not drawn.
        """
        weights = [w for model in models for w in model.parameters() if w.requires_grad]
        peak = self.settings.learning_rate
        optimiser = torch.optim.Adam(weights, lr=peak, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, peak, total_steps=steps)
        precision = mixed_precision(self.task.device)
        for step in track(range(steps), progress_label):
            try:
                with precision or nullcontext():
                    loss = loss_at(step)
            except RuntimeError as error:
                if not precision or isinstance(error, torch.OutOfMemoryError):
                    raise
                # Some models, sound in float32, write a layer's output into a float32 tensor.
                precision = None
                loss = loss_at(step)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()

    def _distil_groups(
        self, teachers: Sequence[Teacher], level: int, scratch: Path
    ) -> list[Teacher]:
        """Deal the teachers into groups, and return each group's student as a teacher."""
        count = math.ceil(len(teachers) / self.settings.group_size)
        students = []
        for index in range(count):
            group = teachers[index::count]
            if len(group) == 1:  # it passes up as it is
                students.append(group[0])
                continue
            label = f"{Stage.AMALGAMATION}: level {level}, group {index + 1} of {count}"
            student = self._distil(group, label, level, index)
            students.append(self._as_teacher(student, scratch / f"{level}-{index}.safetensors"))
        return students

    def _distil(
        self, teachers: Sequence[Teacher], progress_label: str, level: int, group: int
    ) -> Arrays:
        """Return one student's weights, or end the run if it diverged or ran out of memory."""
        seed = derive_seed(self.seed, "amalgamation", level, str(group))
        try:
            trained = weights_of(self.train(teachers, seed, progress_label))
        except torch.OutOfMemoryError as error:
            raise RunError(
                "The GPU ran out of memory while amalgamating. Lower amalgamation.batch-size, "
                "amalgamation.cache-megabytes or amalgamation.group-size."
            ) from error
        if not all(np.isfinite(array).all() for array in trained.values()):
            raise RunError(_DIVERGED)
        return trained

    def _as_teacher(self, student: Arrays, path: Path) -> Teacher:
        """Save a student at `path`, with its predictions, so that it can teach the next level."""
        inference = run_inference(self.task, student, self.validation)
        if not inference:
            raise RunError(_DIVERGED)
        save_file(student, path)
        return Teacher(path, inference.predictions)
