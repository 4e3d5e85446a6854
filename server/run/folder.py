"""The run folder. Everything in it is JSON, CSV, HTML or safetensors."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from pydantic import BaseModel
from safetensors import safe_open
from safetensors.numpy import save

from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.files import locked, write_atomically
from fedtally.common.util.models import as_json
from fedtally.server.evidence.store import EVIDENCE_FILES, EvidenceStore, _reading
from fedtally.server.report import tables
from fedtally.server.report.views import render_files
from fedtally.server.results.schema import Report, RoundResult
from fedtally.server.results.settlement import Settlement
from fedtally.server.run.checksums import add_checksums
from fedtally.server.run.manifest import RUN_FORMAT, Manifest
from fedtally.server.training.state import RunState
from fedtally.server.valuation.game import Game

_FILES: Final = (
    *("run.json", "report.json", "report.html", "settlement.json", "settlement.csv"),
    *("contributions.csv", "coalitions.csv", "history.csv"),
)
_FOLDERS: Final = ("evidence", "checkpoints", "models", "statements", "members")
_RESULTS: Final = (*_FILES, *EVIDENCE_FILES, "statements/[!.]*.html", "models/[!.]*.safetensors")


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

    @property
    def evidence(self) -> EvidenceStore:
        return EvidenceStore(self.path)

    def save_coalitions(self, names: Sequence[str], scores: Game) -> None:
        if len(names) <= tables.MAX_MEMBERS_IN_COALITIONS:
            self._write({"coalitions.csv": tables.coalitions(names, scores)})

    def publish(self, report: Report, settlement: Settlement | None) -> None:
        add_checksums(self.path, report.evidence)
        self._write(render_files(report, settlement))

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
