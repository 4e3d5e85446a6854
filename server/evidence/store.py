"""The evidence on disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal

from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from fedtally.common.errors import InputError
from fedtally.common.protocol.requests import Profile
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.files import hash_of_file, write_atomically
from fedtally.common.util.models import as_json
from fedtally.common.util.names import unique_stem
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.evidence.schema import Evidence, EvidenceMetadata, Probe

EVIDENCE_FILES: Final = ("evidence/minutes.json", "evidence/**/[!.]*.safetensors")


@dataclass(frozen=True)
class EvidenceStore:
    path: Path

    def teacher_path(self, name: str) -> Path:
        return self.path / "evidence" / "teachers" / f"{unique_stem(name)}.safetensors"

    def save_teacher(self, name: str, profile: Profile, weights: Arrays) -> None:
        metadata = {"profile": profile.model_dump_json()}
        write_atomically(self.teacher_path(name), save(weights, metadata))

    def teacher(self, name: str, profile: Profile) -> Arrays | None:
        """The teacher that this member has already sent, unless its counts have changed since."""
        if not (path := self.teacher_path(name)).exists():
            return None
        with _reading(path), safe_open(path, "numpy") as file:
            same = Profile.model_validate_json(file.metadata()["profile"]) == profile
            return load_file(path) if same else None

    def discard_teachers(self) -> None:
        for path in self.path.glob("evidence/teachers/*.safetensors"):
            path.unlink()

    def save(self, evidence: Evidence, student: Arrays, probe: Arrays) -> None:
        arrays: Arrays = {
            "means": evidence.prototypes.means,
            "counts": evidence.prototypes.counts,
            "validation-means": evidence.validation_means,
            "probe-means": evidence.probe.prototypes.means,
            "probe-features": evidence.probe.features,
            "validation-labels": evidence.probe.labels,
        }
        if evidence.predictions is not None:
            arrays["predictions"] = evidence.predictions
        write_atomically(self.path / "evidence/student.safetensors", save(student))
        write_atomically(self.path / "evidence/probe.safetensors", save(probe))
        write_atomically(self.path / "evidence/arrays.safetensors", save(arrays))
        # Last: it marks them complete.
        write_atomically(self.path / "evidence/minutes.json", as_json(evidence.metadata))

    def hashes(self) -> dict[str, str]:
        return {
            name: hash_of_file(self.path / name)
            for name in sorted(
                p.relative_to(self.path).as_posix()
                for g in EVIDENCE_FILES
                for p in self.path.glob(g)
                if p.is_file()
            )
        }

    def exists(self) -> bool:
        return (self.path / "evidence/minutes.json").exists()

    def load(self) -> Evidence:
        with _reading(self.path / "evidence"):
            metadata = EvidenceMetadata.model_validate_json(
                (self.path / "evidence/minutes.json").read_bytes()
            )
            arrays = load_file(self.path / "evidence/arrays.safetensors")
            prototypes, probed = (
                Prototypes(tuple(metadata.profiles), arrays[means], arrays["counts"])
                for means in ("means", "probe-means")
            )
            probe = Probe(probed, arrays["probe-features"], arrays["validation-labels"])
            predictions = arrays["predictions"] if metadata.teacher_accuracy else None
            return Evidence(metadata, prototypes, arrays["validation-means"], probe, predictions)

    def extractor(self, name: Literal["student", "probe"]) -> Arrays:
        with _reading(path := self.path / f"evidence/{name}.safetensors"):
            return load_file(path)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, TypeError, ValueError, SafetensorError) as error:
        raise InputError(
            f"{path}: this part of the run is missing or damaged. Restore it, or start a new run."
        ) from error
