"""Checkpoints: the state after the latest round, in one file with a checksum."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal

from pydantic import BaseModel
from safetensors import safe_open
from safetensors.numpy import save

from fedtally.common.protocol.receipts import hash_of_arrays
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.files import write_atomically
from fedtally.common.util.formats import Format, Table
from fedtally.server.results.schema import RoundResult
from fedtally.server.training.state import RunState

DELETE_IT: Final = "Delete it, and --resume trains the later rounds again. The evidence stays."


class _Notes(BaseModel):
    format: Literal[2] = 2
    round: int
    history: tuple[RoundResult, ...]
    sha256: str | None
    """Of the arrays and the rest of these notes. Format 1 had none."""


_FORMAT: Final = Format(_Notes, DELETE_IT, {1: lambda stored: stored | {"sha256": None}})


@dataclass(frozen=True)
class Checkpoint:
    """A saved state, as it was read back."""

    path: Path
    state: RunState
    has_checksum: bool
    """False for one by release 0.1.0, whose damage can't be seen from the file alone."""


def save_checkpoint(folder: Path, state: RunState) -> None:
    """Write the state as one file, so that it is whole or absent, in place of the one before."""
    arrays = {f"update/{name}": update for name, update in state.updates.items()}
    for kind, by_group in (("model", state.models), ("moment", state.moments)):
        for label, of_group in by_group.items():
            arrays |= {f"{kind}/{label}/{key}": array for key, array in of_group.items()}
    notes = _Notes(round=state.round, history=state.history, sha256=None).model_dump(mode="json")
    notes["sha256"] = _checksum(notes, arrays)
    earlier = _saved_in(folder)
    path = folder / f"round-{state.round:06}.safetensors"
    write_atomically(path, save(arrays, {"notes": json.dumps(notes)}))
    for checkpoint in earlier:
        checkpoint.unlink()


def latest_checkpoint(folder: Path) -> Checkpoint | None:
    """Read the latest checkpoint, if there is one. A damaged one is an error."""
    saved = _saved_in(folder)
    if not saved:
        return None
    path = saved[-1]
    with _FORMAT.reading(path), safe_open(path, "numpy") as file:
        stored = json.loads(file.metadata()["notes"])
        notes = _FORMAT.parse(stored, path)
        arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        if notes.sha256 not in (None, _checksum(stored, arrays)):
            raise ValueError("the checksum differs")
        return Checkpoint(path, _state_of(notes, arrays), has_checksum=notes.sha256 is not None)


def _saved_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("round-*.safetensors"))


def _checksum(notes: Table, arrays: Arrays) -> str:
    """Return the SHA-256 of the arrays and the notes.

    The notes are taken as stored, so that a field added to the history changes no old checksum.
    """
    covered = json.dumps([notes | {"sha256": None}, hash_of_arrays(arrays)])
    return hashlib.sha256(covered.encode()).hexdigest()


def _state_of(notes: _Notes, arrays: Arrays) -> RunState:
    models: dict[str, Arrays] = {}
    moments: dict[str, Arrays] = {}
    updates: Arrays = {}
    for stored_name, array in arrays.items():
        kind, name = stored_name.split("/", 1)
        if kind == "update":
            updates[name] = array
        else:
            label, key = name.split("/", 1)
            by_group = moments if kind == "moment" else models
            by_group.setdefault(label, {})[key] = array
    return RunState(notes.round, models, updates, notes.history, moments)
