"""A member's data, and what it is willing to say about it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from fedtally.common.datasets.examples import Data, Examples, Oddity
from fedtally.common.datasets.reader import Checkup
from fedtally.common.requests import Profile
from fedtally.common.study import Study


@dataclass(frozen=True)
class Site:
    name: str
    study: Study
    pinned: str
    """The hash of the study that the member agreed to."""
    data: Data
    threads: int | None = None
    min_class_size: int = 1
    """The member's own bar, which counts where it is above the study's."""
    records: Path | None = None
    """The folder for its receipt and its group's model."""
    checkup: Checkup | None = None

    def checked(self) -> Self:
        """The site with its data read once and for all, or with the faults that stop that."""
        return replace(self, checkup=self.study.check(self.data))

    @cached_property
    def examples(self) -> Examples:
        return self.checkup.passed() if self.checkup else self.study.read(self.data)

    @property
    def bar(self) -> int:
        return max(self.min_class_size, self.study.settings.privacy.min_class_size)

    def profile(self) -> Profile:
        return profile_of(self.examples, self.bar)


def profile_of(examples: Examples, bar: int) -> Profile:
    counts = examples.class_counts()
    shown, total = np.where(counts >= bar, counts, 0), int(counts.sum())
    oddities = tuple(oddity if total >= bar else Oddity.NONE for oddity in examples.oddities)
    return Profile(examples=total, counts=tuple(shown.tolist()), oddities=oddities)
