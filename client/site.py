"""A member's data, and what it is willing to say about it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from fedtally.common.datasets.examples import Examples
from fedtally.common.datasets.reader import read_examples
from fedtally.common.errors import InputError
from fedtally.common.requests import Profile
from fedtally.common.study import Study


@dataclass(frozen=True)
class Site:
    name: str
    study: Study
    pinned: str
    """The hash of the study that the member agreed to."""
    path: Path
    threads: int | None = None
    min_class_size: int = 1
    """The member's own bar, which counts where it is above the study's."""
    records: Path | None = None
    """The folder for its receipt and its group's model."""
    failed_check: bool = False

    @cached_property
    def examples(self) -> Examples:
        if self.failed_check:
            raise InputError(f"{self.path}: it failed its check when the member started.")
        return read_examples(self.path, self.study.settings.data, "train")

    def profile(self) -> Profile:
        counts = self.examples.class_counts()
        bar = max(self.min_class_size, self.study.settings.privacy.min_class_size)
        shown = np.where(counts >= bar, counts, 0)
        return Profile(examples=len(self.examples), counts=tuple(shown.tolist()))
