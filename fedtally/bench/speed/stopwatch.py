"""Measuring the time, peak memory and traffic of each stage."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final

import psutil
import torch

from fedtally.common.model.device import best_device
from fedtally.common.util.progress import Event, logging_to
from fedtally.server.evidence.stages import Stage

_SECONDS_BETWEEN_SAMPLES: Final = 0.02


@dataclass
class Lap:
    """The measurements of one timed stretch. Its fields are columns of speed.csv."""

    part: str
    """What was timed."""
    seconds: float = 0
    members_seconds: float = 0
    """Those of the `seconds` in which members worked, one after another."""
    peak_megabytes: float = 0
    """Of the whole process, which simulates the members too."""
    peak_gpu_megabytes: float = 0
    megabytes_to_members: float = 0
    megabytes_from_members: float = 0


class Stopwatch(logging.Handler):
    """Records consecutive laps. As a log handler, it begins one at each stage of round one."""

    def __init__(self) -> None:
        super().__init__()
        self.laps: list[Lap] = []
        self._lap = Lap("")
        self._since = time.perf_counter()

    @contextmanager
    def timing(self, part: str, by_stages: bool = False) -> Iterator[Lap]:
        """Time the block as one lap or, with `by_stages`, as a further lap for each stage in it."""
        is_over = threading.Event()

        def sample() -> None:
            while not is_over.wait(_SECONDS_BETWEEN_SAMPLES):
                self._note_memory()

        lap = Lap(part)
        self._begin(lap)
        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            with logging_to(self if by_stages else logging.NullHandler()):
                yield lap
        finally:
            is_over.set()
            sampler.join()
            self._begin(Lap(""))

    def emit(self, record: logging.LogRecord) -> None:
        """Begin a new lap if this progress event is the first of a stage."""
        stage = next((stage for stage in Stage if Event.of(record).text.startswith(stage)), None)
        if stage and stage != self._lap.part:
            self._begin(Lap(stage.value))

    def exchanged(self, sent: int, received: int, seconds: float) -> None:
        """Add an exchange's bytes, and the time that members worked, to the current lap."""
        self._lap.megabytes_to_members += sent / 1e6
        self._lap.megabytes_from_members += received / 1e6
        self._lap.members_seconds += seconds

    def _begin(self, lap: Lap) -> None:
        """End the current lap and begin this one. A lap with no name is not recorded."""
        if best_device().type == "cuda":
            torch.cuda.synchronize()
            self._lap.peak_gpu_megabytes = torch.cuda.max_memory_allocated() / 1e6
            torch.cuda.reset_peak_memory_stats()
        self._note_memory()
        now = time.perf_counter()
        self._lap.seconds = now - self._since
        self._lap = lap
        self._since = now
        if lap.part:
            self.laps.append(lap)

    def _note_memory(self) -> None:
        lap = self._lap
        lap.peak_megabytes = max(lap.peak_megabytes, psutil.Process().memory_info().rss / 1e6)
