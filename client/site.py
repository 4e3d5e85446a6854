"""A member's data, and what it is willing to say about it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from fedtally.common.data.examples import ColumnAnomaly, Data, Examples
from fedtally.common.data.loading import DataCheck
from fedtally.common.protocol.requests import Profile
from fedtally.common.study.study import Study


@dataclass(frozen=True)
class Site:
    name: str
    study: Study
    pinned_hash: str
    """The hash of the study that the member agreed to."""
    data: Data
    threads: int | None = None
    own_min_class_size: int = 1
    """The member's own bar, which counts where it is above the study's."""
    records: Path | None = None
    """The folder for its receipt and its group's model."""
    data_check: DataCheck | None = None

    def checked(self) -> Self:
        """The site with its data read once and for all, or with the faults that stop that."""
        return replace(self, data_check=self.study.check(self.data))

    @cached_property
    def examples(self) -> Examples:
        return self.data_check.passed() if self.data_check else self.study.read(self.data)

    @property
    def min_class_size(self) -> int:
        return max(self.own_min_class_size, self.study.settings.privacy.min_class_size)

    def profile(self) -> Profile:
        return profile_of(self.examples, self.min_class_size)


def profile_of(examples: Examples, min_class_size: int) -> Profile:
    counts = examples.class_counts()
    shown, total = np.where(counts >= min_class_size, counts, 0), int(counts.sum())
    oddities = tuple(
        anomaly if total >= min_class_size else ColumnAnomaly.NONE for anomaly in examples.anomalies
    )
    return Profile(examples=total, counts=tuple(shown.tolist()), oddities=oddities)
