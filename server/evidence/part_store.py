"""The later parts of the evidence on disk, each in a folder `evidence/part-N/`."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Final

from safetensors.numpy import load_file, save

from fedtally.common.util.arrays import Arrays, Floats
from fedtally.common.util.files import write_atomically
from fedtally.common.util.formats import Format
from fedtally.common.util.models import as_json
from fedtally.server.evidence.judgements import Judgements
from fedtally.server.evidence.parts import Part, PartMetadata
from fedtally.server.evidence.remedy import RESTORE

PART_PATTERN: Final = "evidence/part-*/part.json"

_METADATA: Final = Format(PartMetadata, RESTORE)


@dataclass(frozen=True)
class PartFolder:
    """Reads and writes the files of one part. A training's `row` is its index in the part."""

    path: Path

    @property
    def metadata_path(self) -> Path:
        """Where the list of its trainings is kept."""
        return self.path / "part.json"

    @property
    def scores_path(self) -> Path:
        """Where its trainings' scores are kept."""
        return self.path / "scores.safetensors"

    @property
    def judgements_path(self) -> Path:
        """Where members' judgements are kept, if they have holdouts."""
        return self.path / "judgements.safetensors"

    @property
    def own_scores_path(self) -> Path:
        """Where the answers of the study's own metric are kept, for the report on this part."""
        return self.path / "own-scores.safetensors"

    def model_path(self, row: int) -> Path:
        """Return where a training's final weights are kept."""
        return self.path / "models" / f"{row + 1}.safetensors"

    def predictions_path(self, row: int) -> Path:
        """Return where a training's predictions for the validation set are kept."""
        return self.path / "predictions" / f"{row + 1}.safetensors"

    def save(self, part: Part) -> None:
        """Write the part's list of trainings, and what judged them."""
        if part.judgements:
            write_atomically(self.judgements_path, part.judgements.to_bytes())
        write_atomically(self.scores_path, save({"scores": part.scores}))
        write_atomically(self.metadata_path, as_json(part.metadata))

    def metadata(self) -> PartMetadata:
        """Read the part's list of trainings."""
        return _METADATA.read(self.metadata_path)

    def load(self) -> Part:
        """Read what `save` wrote."""
        metadata = self.metadata()
        path = self.judgements_path
        judgements = Judgements.read(path) if path.exists() else None
        with _METADATA.reading(self.scores_path):
            scores = load_file(self.scores_path)["scores"]
        return Part(metadata, scores, judgements, self.predictions)

    def save_model(self, row: int, weights: Arrays) -> None:
        """Write a training's final weights."""
        write_atomically(self.model_path(row), save(weights))

    def model(self, row: int) -> Arrays:
        """Read a training's final weights."""
        with _METADATA.reading(self.model_path(row)):
            return load_file(self.model_path(row))

    def save_predictions(self, row: int, predictions: Floats) -> None:
        """Write a training's predictions for the validation set."""
        write_atomically(self.predictions_path(row), save({"predictions": predictions}))

    def predictions(self, row: int) -> Floats:
        """Read a training's predictions for the validation set."""
        with _METADATA.reading(self.predictions_path(row)):
            return load_file(self.predictions_path(row))["predictions"]


def part_folders(run: Path) -> list[PartFolder]:
    """Return the parts of the run in this folder, in order."""
    paths = (run / "evidence" / f"part-{number}" for number in count(1))
    return [PartFolder(path) for path in takewhile(Path.is_dir, paths)]


@contextmanager
def adding_part(run: Path) -> Iterator[PartFolder]:
    """Yield a folder to fill, which then becomes the run's next part, whole or not at all."""
    draft = run / "checkpoints" / "next-part"
    shutil.rmtree(draft, ignore_errors=True)
    yield PartFolder(draft)
    if draft.exists():
        draft.rename(run / "evidence" / f"part-{len(part_folders(run)) + 1}")
