"""A member's site: its data, and the study that it agreed to."""

import logging
import shutil
import tempfile
import weakref
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from fedtally.client.reading import Reading, is_replaced_outside, stamp_of
from fedtally.client.stacking import Stacking
from fedtally.client.withholding import profile_of
from fedtally.common.data.examples import Data, Examples
from fedtally.common.data.loading import DataCheck
from fedtally.common.errors import InputError
from fedtally.common.model.frozen import Frozen
from fedtally.common.privacy.accounting import Budget
from fedtally.common.protocol.fingerprints import NO_SALT, fingerprint_of
from fedtally.common.protocol.requests import Profile, counts_repeats
from fedtally.common.study.study import Study
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.signing import SigningKey

log = logging.getLogger(__name__)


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
    """The folder for its receipt, its ledger and its group's model."""
    refuses_foreign_models: bool = False
    """The member's own refusal of models that were trained without it, whatever the study says."""
    max_extra_models: int | None = None
    """The most coalitions' models that it trains besides the main one. None: any number."""
    own_limit: Budget | None = None
    """The member's own limit over all studies. None: its ledger's, or at first its study's."""
    allows_changes: bool = True
    """Whether it follows another recipe than the study's, in any number of runs. A kit says."""
    seeds_noise: bool = False
    """Whether a budget's noise follows from the study's seed, and so protects nothing."""
    salt: bytes = field(default=NO_SALT, repr=False)
    """The secret in its fingerprints."""
    key: SigningKey | None = None
    """What it signs its answers with. Only a member with a kit has one."""
    stackings: dict[tuple[int, str], Stacking | None] = field(default_factory=dict, compare=False)
    """What trials have shown of stacking the model, by batch size and loss."""

    def checked(self) -> Self:
        """Read and check all its data now, and not when it is first needed."""
        self._latest_reading()
        _ = self.repeats  # counted once, and not in each request's own process
        return self

    def having_read(self, reading: Reading) -> Self:
        """Take a reading of its data that was just made under its study, to spare another."""
        self._readings[:] = [reading]
        return self

    @property
    def data_check(self) -> DataCheck:
        """Its data, as it was last read."""
        return self._latest_reading().check

    def fingerprint(self) -> str:
        """Read its data again if the files have changed, and return its fingerprint."""
        if self._readings and self._readings[0].stamp != stamp_of(self.data):
            if is_replaced_outside(self.data):
                raise InputError(
                    f"{self.data}: this was replaced on the host, and a container can't see the "
                    "new one. Run start.sh again."
                )
            log.warning(
                "The files of %s have changed, and are read again. A deployed member does that for "
                "each request, until it is started again.",
                self.name,
            )
            self._readings.clear()
            self.stackings.clear()
        return self.last_fingerprint

    @property
    def last_fingerprint(self) -> str:
        """The fingerprint of its data as it was last read. Faults raise an `InputError`."""
        reading = self._latest_reading()
        reading.check.passed()
        return fingerprint_of(self.salt, self.name, reading.digest, reading.covers_inputs)

    @property
    def data_digest(self) -> str:
        """The hash of its data as it was last read. It has no salt, so it never leaves."""
        return self._latest_reading().digest

    @cached_property
    def temporary_records(self) -> Path:
        """A folder that lasts as long as this object, for the ledger of a site without records."""
        folder = tempfile.mkdtemp(prefix="fedtally-ledger-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    @cached_property
    def _readings(self) -> list[Reading]:
        """The latest reading, or none. A copy of the site, which may have other data, has none."""
        return []

    def _latest_reading(self) -> Reading:
        if not self._readings:
            self._readings.append(Reading.of(self.data, self._read))
        return self._readings[0]

    def _read(self) -> DataCheck:
        return self.study.check(self.data)

    @property
    def examples(self) -> Examples:
        """The site's training data, without its holdout. Faults raise an `InputError`."""
        return self.data_check.passed()

    @property
    def holdout(self) -> Examples | None:
        """The examples that it keeps back to judge models by, if the study has holdouts."""
        self.data_check.passed()
        return self.data_check.holdout

    @property
    def repeats(self) -> int | None:
        """How many of its examples repeat another, beyond chance, if the study asks."""
        return self.data_check.repeats if counts_repeats(self.study.settings) else None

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
        return profile_of(self.examples, self.min_class_size, self.study.settings, self.repeats)
