"""The run folder. Everything in it is JSON, CSV, HTML or safetensors."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from fedtally.common.arrays import Arrays
from fedtally.common.errors import InputError
from fedtally.common.files import locked, write_atomically
from fedtally.common.names import file_stem
from fedtally.common.prototypes import Prototypes
from fedtally.common.requests import Profile
from fedtally.server.evidence import Evidence, Minutes, Probe
from fedtally.server.manifest import RUN_FORMAT, Manifest
from fedtally.server.report import tables
from fedtally.server.report.model import Report, RoundResult
from fedtally.server.state import RunState
from fedtally.server.valuation.game import Game

_CONTENTS: Final = (
    *("run.json", "report.json", "report.html"),
    *("contributions.csv", "coalitions.csv", "history.csv"),
    *("evidence", "checkpoints", "models"),
)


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
        return any((self.path / name).exists() for name in _CONTENTS)

    def create(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.path}: can't be a run folder: {error.strerror}.") from error

    def locked(self) -> AbstractContextManager[None]:
        refusal = f"{self.path}: another command is running here. Stop it or wait for it."
        return locked(self.path, refusal)

    def save_manifest(self, manifest: Manifest) -> None:
        self._write_json("run.json", manifest)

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
        """Readable, and safe whatever the name holds."""
        unique = hashlib.sha256(name.encode()).hexdigest()[:12]
        return self.path / "evidence" / "teachers" / f"{file_stem(name)}-{unique}.safetensors"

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

    def save_evidence(self, evidence: Evidence, student: Arrays) -> None:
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
        write_atomically(self.path / "evidence/arrays.safetensors", save(arrays))
        self._write_json("evidence/minutes.json", evidence.minutes)  # last: it marks them complete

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

    def student(self) -> Arrays:
        with _reading(path := self.path / "evidence/student.safetensors"):
            return load_file(path)

    def save_coalitions(self, names: Sequence[str], scores: Game) -> None:
        if len(names) <= tables.MAX_MEMBERS_IN_COALITIONS:
            write_atomically(self.path / "coalitions.csv", tables.coalitions(names, scores))

    def save_report(self, report: Report, page: str) -> None:
        write_atomically(self.path / "contributions.csv", tables.contributions(report))
        write_atomically(self.page, page)
        self._write_json("report.json", report)  # last: it marks the other views complete

    def has_report(self) -> bool:
        return (self.path / "report.json").exists()

    def report(self) -> Report:
        with _reading(path := self.path / "report.json"):
            return Report.model_validate_json(path.read_bytes())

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
        self.save_history(state)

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

    def save_history(self, state: RunState) -> None:
        write_atomically(self.path / "history.csv", tables.history(state.history))

    def save_model(self, label: str, weights: Arrays) -> str:
        """Returns the file's path within the run folder."""
        name = f"models/{label}.safetensors"
        write_atomically(self.path / name, save(weights, {"format": "pt"}))
        return name

    def _checkpoints(self) -> list[Path]:
        return sorted(self.path.glob("checkpoints/round-*.safetensors"))

    def _write_json(self, name: str, content: BaseModel) -> None:
        write_atomically(self.path / name, content.model_dump_json(indent=2) + "\n")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, TypeError, ValueError, SafetensorError) as error:
        raise InputError(
            f"{path}: this part of the run is missing or damaged. Restore it, or start a new run."
        ) from error
