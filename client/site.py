"""A member's site: its data, and the study that it agreed to."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from fedtally.client.privacy import profile_of
from fedtally.client.stacking import Stacking
from fedtally.common.data.examples import Data, Examples
from fedtally.common.data.loading import DataCheck
from fedtally.common.model.frozen import Frozen
from fedtally.common.protocol.requests import Profile
from fedtally.common.study.study import Study
from fedtally.common.util.arrays import Arrays


@dataclass(frozen=True)
class Site:
    """All that a member needs to answer the coordinator's requests."""

    name: str
    study: Study
    pinned_hash: str
    """The hash of the study that the member agreed to."""
    data: Data
    threads: int | None = None
    """How many CPU threads torch may use. None leaves that to torch."""
    own_min_class_size: int = 1
    """The member's own min class size, which applies where it is above the study's."""
    records: Path | None = None
    """The folder for its receipt and its group's model."""
    data_check: DataCheck | None = None
    """The result of `checked`. Without it, the data is read when it is first needed."""
    refuses_foreign_models: bool = False
    """The member's own refusal of models that were trained without it, whatever the study says."""
    max_extra_models: int | None = None
    """The most coalitions' models that it trains besides the main one. None: any number."""
    stackings: dict[tuple[int, str], Stacking | None] = field(default_factory=dict, compare=False)
    """What trials have shown of stacking the model, by batch size and loss."""

    def checked(self) -> Self:
        """Return a copy that has read and checked all its data, and keeps the result."""
        return replace(self, data_check=self.study.check(self.data))

    @cached_property
    def loaded(self) -> DataCheck:
        """Its data, which is read once."""
        return self.data_check or self.study.read_site(self.data)

    @property
    def examples(self) -> Examples:
        """The site's training data, without its holdout. Faults raise an `InputError`."""
        return self.loaded.passed()

    @property
    def holdout(self) -> Examples | None:
        """The examples that it keeps back to judge models by, if the study has holdouts."""
        self.loaded.passed()
        return self.loaded.holdout

    @property
    def judges_foreign_models(self) -> bool:
        """Whether it will judge a model that was trained without it."""
        return self.study.settings.privacy.models_travel and not self.refuses_foreign_models

    @property
    def min_class_size(self) -> int:
        """The fewest examples that a class needs for its count and mean to be disclosed."""
        return max(self.own_min_class_size, self.study.settings.privacy.min_class_size)

    def require_frozen(self, built_here: Frozen, weights: Arrays) -> None:
        """Refuse the coordinator's weights if they go with other frozen weights than the site's."""
        fix = "Use the study's own model files, and the versions in its model.packages."
        built_here.require_same(weights, "The coordinator's model", fix)

    def profile(self) -> Profile:
        """Return what the site discloses of its data."""
        return profile_of(self.examples, self.min_class_size)
