"""Retrained coalitions that are not evidence yet, kept so that a killed run loses no round.

They have files of their own, beside the main model's checkpoint. Each knows its own round, and
follows from round one's rules alone, so the two needn't be saved together.
"""

import hashlib
import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, Literal

from pydantic import BaseModel
from safetensors import safe_open
from safetensors.numpy import save

from fedtally.common.errors import InputError, NewerFormatError
from fedtally.common.protocol.receipts import hash_of_arrays
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.files import write_atomically
from fedtally.common.util.formats import Format
from fedtally.common.util.progress import log
from fedtally.server.evidence.parts import CoalitionTraining


@dataclass(frozen=True)
class Progress:
    """How far one training has come."""

    round: int
    model: Arrays
    moments: Arrays = field(default_factory=dict)
    """The server optimiser's."""


class _Notes(BaseModel):
    format: Literal[1] = 1
    trainings: tuple[tuple[CoalitionTraining, int], ...]
    """Each with its round. Its arrays' names begin with its index here."""
    sha256: str = ""

    def checksum(self, arrays: Arrays) -> str:
        covered = self.model_dump_json(exclude={"sha256"}) + hash_of_arrays(arrays)
        return hashlib.sha256(covered.encode()).hexdigest()


_FORMAT: Final = Format(_Notes, "Its coalitions are trained again.")


@dataclass(frozen=True)
class UnfinishedStore:
    """Reads and writes `checkpoints/retraining/`. What is damaged there is trained again."""

    run: Path

    def save_under_way(self, progress: Mapping[CoalitionTraining, Progress]) -> None:
        """Keep the trainings that have more rounds to go, in place of those from before."""
        _write(self._folder / "under-way.safetensors", progress)

    def under_way(self) -> dict[CoalitionTraining, Progress]:
        """Return the trainings that have more rounds to go."""
        return _read(self._folder / "under-way.safetensors")

    def save_trained(self, training: CoalitionTraining, progress: Progress) -> None:
        """Keep a training that has had its last round."""
        _write(self._path_of(training), {training: progress})
        self._mark_of(training).unlink(missing_ok=True)

    def save_reused(self, training: CoalitionTraining, progress: Progress) -> None:
        """Keep a training that an earlier run finished."""
        self.save_trained(training, progress)
        self._mark_of(training).touch()

    def is_reused(self, training: CoalitionTraining) -> bool:
        """Tell whether a training's final model is from an earlier run."""
        return self._mark_of(training).exists()

    def trained(self, training: CoalitionTraining) -> Arrays | None:
        """Return a training's final model, if it has had its last round."""
        progress = _read(self._path_of(training)).get(training)
        return progress.model if progress else None

    def discard_trained(self) -> None:
        """Delete the final models, once they are evidence."""
        shutil.rmtree(self._folder / "trained", ignore_errors=True)

    @property
    def _folder(self) -> Path:
        return self.run / "checkpoints" / "retraining"

    def _path_of(self, training: CoalitionTraining) -> Path:
        stem = hashlib.sha256(training.model_dump_json().encode()).hexdigest()[:20]
        return self._folder / "trained" / f"{stem}.safetensors"

    def _mark_of(self, training: CoalitionTraining) -> Path:
        return self._path_of(training).with_suffix(".reused")


def _write(path: Path, by_training: Mapping[CoalitionTraining, Progress]) -> None:
    arrays: Arrays = {}
    for index, progress in enumerate(by_training.values()):
        for kind, named in (("model", progress.model), ("moment", progress.moments)):
            arrays |= {f"{index}/{kind}/{key}": array for key, array in named.items()}
    notes = _Notes(trainings=tuple((each, at.round) for each, at in by_training.items()))
    notes.sha256 = notes.checksum(arrays)
    write_atomically(path, save(arrays, {"notes": notes.model_dump_json()}))


def _read(path: Path) -> dict[CoalitionTraining, Progress]:
    if not path.exists():
        return {}
    try:
        with _FORMAT.reading(path), safe_open(path, "numpy") as file:
            notes = _FORMAT.parse(json.loads(file.metadata()["notes"]), path)
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
            if notes.sha256 != notes.checksum(arrays):
                raise ValueError("the checksum differs")
    except NewerFormatError:
        raise
    except InputError as error:
        log.warning("%s", error)
        return {}
    progresses = [Progress(round_number, {}) for _, round_number in notes.trainings]
    for name, array in arrays.items():
        index, kind, key = name.split("/", 2)
        progress = progresses[int(index)]
        (progress.model if kind == "model" else progress.moments)[key] = array
    return dict(zip((training for training, _ in notes.trainings), progresses, strict=True))
