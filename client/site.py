"""A member's data, and what it is willing to say about it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from fedtally.common.datasets.examples import Examples
from fedtally.common.datasets.reader import read_examples
from fedtally.common.requests import Profile
from fedtally.common.study import Study


@dataclass(frozen=True)
class Site:
    name: str
    study: Study
    path: Path
    threads: int

    @cached_property
    def examples(self) -> Examples:
        return read_examples(self.path, self.study.settings.data, "train")

    def profile(self) -> Profile:
        counts = self.examples.class_counts()
        shown = np.where(counts >= self.study.settings.privacy.min_class_size, counts, 0)
        return Profile(examples=len(self.examples), counts=tuple(shown.tolist()))
