"""The run folder. Everything in it is JSON, CSV, HTML or safetensors."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from fedtally.common.arrays import Arrays
from fedtally.common.errors import InputError
from fedtally.common.files import hash_of_file, locked, write_atomically
from fedtally.common.names import unique_stem
from fedtally.common.prototypes import Prototypes
from fedtally.common.requests import Profile
from fedtally.server.checksums import add_checksums
from fedtally.server.evidence import Evidence, Minutes, Probe
from fedtally.server.manifest import RUN_FORMAT, Manifest
from fedtally.server.report import tables
from fedtally.server.report.model import Report, RoundResult
from fedtally.server.report.settlement import Settlement
from fedtally.server.report.views import as_json, views_of
from fedtally.server.state import RunState
from fedtally.server.valuation.game import Game

_FILES: Final = (
    *("run.json", "report.json", "report.html", "settlement.json", "settlement.csv"),
    *("contributions.csv", "coalitions.csv", "history.csv"),
)
_FOLDERS: Final = ("evidence", "checkpoints", "models", "statements", "members")
_EVIDENCE: Final = ("evidence/minutes.json", "evidence/**/[!.]*.safetensors")
_RESULTS: Final = (*_FILES, *_EVIDENCE, "statements/[!.]*.html", "models/[!.]*.safetensors")


class _CheckpointNotes(BaseModel):
    round: int
    history: tuple[RoundResult, ...]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def events(self) -> Path:
        return self.path / "logs" / "events.jsonl"

    @property
    def page(self) -> Path:
        return self.path / "report.html"

    def holds_a_run(self) -> bool:
        return any((self.path / name).exists() for name in (*_FILES, *_FOLDERS))

    def results(self, patterns: Sequence[str] = _RESULTS) -> set[str]:
        """The files here of the kinds that have checksums."""
        paths = (path for pattern in patterns for path in self.path.glob(pattern))
        return {path.relative_to(self.path).as_posix() for path in paths if path.is_file()}

    def create(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.path}: can't be a run folder: {error.strerror}.") from error

    def locked(self) -> AbstractContextManager[None]:
        refusal = f"{self.path}: another command is running here. Stop it or wait for it."
        return locked(self.path, refusal)

    def save_manifest(self, manifest: Manifest) -> None:
        self._write({"run.json": as_json(manifest)})

    def manifest(self) -> Manifest:
        path = self.path / "run.json"
        if not path.is_file():
            raise InputError(f"{self.path}: there is no run here to resume. Leave out --resume.")
        with _reading(path):
            stored = json.loads(path.read_bytes())
            if stored["format"] > RUN_FORMAT:
                raise InputError(f"{path}: a newer fedtally wrote this run. Upgrade fedtally.")
            return Manifest.model_validate(stored)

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

    def save_evidence(self, evidence: Evidence, student: Arrays, probe: Arrays) -> None:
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
        write_atomically(self.path / "evidence/minutes.json", as_json(evidence.minutes))

    def evidence_hashes(self) -> dict[str, str]:
        return {name: hash_of_file(self.path / name) for name in sorted(self.results(_EVIDENCE))}

    def has_evidence(self) -> bool:
        return (self.path / "evidence/minutes.json").exists()

    def evidence(self) -> Evidence:
        with _reading(self.path / "evidence"):
            minutes = Minutes.model_validate_json(
                (self.path / "evidence/minutes.json").read_bytes()
            )
            arrays = load_file(self.path / "evidence/arrays.safetensors")
            prototypes, probed = (
                Prototypes(tuple(minutes.profiles), arrays[means], arrays["counts"])
                for means in ("means", "probe-means")
            )
            probe = Probe(probed, arrays["probe-features"], arrays["validation-labels"])
            predictions = arrays["predictions"] if minutes.teacher_accuracy else None
            return Evidence(minutes, prototypes, arrays["validation-means"], probe, predictions)

    def extractor(self, name: Literal["student", "probe"]) -> Arrays:
        with _reading(path := self.path / f"evidence/{name}.safetensors"):
            return load_file(path)

    def save_coalitions(self, names: Sequence[str], scores: Game) -> None:
        if len(names) <= tables.MAX_MEMBERS_IN_COALITIONS:
            self._write({"coalitions.csv": tables.coalitions(names, scores)})

    def publish(self, report: Report, settlement: Settlement | None) -> None:
        add_checksums(self.path, report.evidence)
        self._write(views_of(report, settlement))

    def has_report(self) -> bool:
        return (self.path / "report.json").exists()

    def require_report(self) -> None:
        if not self.has_report():
            raise InputError(
                f"{self.path}: no report.json. Name a run that has finished round one."
            )

    def report(self) -> Report:
        with _reading(path := self.path / "report.json"):
            return Report.model_validate_json(path.read_bytes())

    def settlement(self) -> Settlement | None:
        with _reading(path := self.path / "settlement.json"):
            return Settlement.model_validate_json(path.read_bytes()) if path.exists() else None

    def save_checkpoint(self, state: RunState) -> None:
        """One file, so that a round is saved whole or not at all. It replaces the one before."""
        arrays = {f"update/{name}": update for name, update in state.updates.items()}
        for label, model in state.models.items():
            arrays |= {f"model/{label}/{key}": array for key, array in model.items()}
        notes = _CheckpointNotes(round=state.round, history=state.history).model_dump_json()
        earlier = self._checkpoints()
        path = self.path / "checkpoints" / f"round-{state.round:06}.safetensors"
        write_atomically(path, save(arrays, {"notes": notes}))
        for checkpoint in earlier:
            checkpoint.unlink()
        self._write({"history.csv": tables.history(state.history)})

    def checkpoint(self) -> RunState | None:
        if not (saved := self._checkpoints()):
            return None
        models: dict[str, Arrays] = {}
        updates: Arrays = {}
        with _reading(saved[-1]), safe_open(saved[-1], "numpy") as file:
            notes = _CheckpointNotes.model_validate_json(file.metadata()["notes"])
            for stored in file.offset_keys():
                kind, name = stored.split("/", 1)
                if kind == "update":
                    updates[name] = file.get_tensor(stored)
                else:
                    label, key = name.split("/", 1)
                    models.setdefault(label, {})[key] = file.get_tensor(stored)
        return RunState(notes.round, models, updates, notes.history)

    def save_model(self, label: str, content: bytes) -> str:
        """Returns the file's path within the run folder."""
        name = f"models/{label}.safetensors"
        self._write({name: content})
        return name

    def _checkpoints(self) -> list[Path]:
        return sorted(self.path.glob("checkpoints/round-*.safetensors"))

    def _write(self, files: Mapping[str, bytes]) -> None:
        """Checksums first: a run that is cut off then writes these files again."""
        add_checksums(self.path, {n: hashlib.sha256(data).hexdigest() for n, data in files.items()})
        for name, content in files.items():
            write_atomically(self.path / name, content)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, TypeError, ValueError, SafetensorError) as error:
        raise InputError(
            f"{path}: this part of the run is missing or damaged. Restore it, or start a new run."
        ) from error
