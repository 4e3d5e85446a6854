"""A member's receipt: a hash of each thing that it sent in round one, and on what terms."""

import hashlib
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Final, Literal, Self

import numpy as np
from pydantic import BaseModel, JsonValue

from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.files import write_atomically

RECEIPT_FILE: Final = "receipt.json"

AnswerKind = Literal["counts", "teacher", "prototypes"]


def hash_of_arrays(arrays: Arrays) -> str:
    content = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        content.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        content.update(np.ascontiguousarray(array).data)
    return content.hexdigest()


class Sent(BaseModel, frozen=True):
    kind: AnswerKind
    sha256: str
    study_hash: str
    changes: dict[str, JsonValue]
    """The rules that the coordinator said it was following in place of the study's."""
    request: dict[str, JsonValue]


class Entry(BaseModel, frozen=True):
    first_sent: datetime
    sent: Sent


class Receipt(BaseModel, frozen=True):
    format: Literal[1] = 1
    member: str
    entries: tuple[Entry, ...] = ()

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(
                f"{path}: this is missing, damaged, from a newer fedtally, or not a member's "
                f"{RECEIPT_FILE}."
            ) from error


def record_sent(path: Path, member: str, sent: Sent) -> None:
    """Add to the receipt, which keeps what earlier runs were sent too."""
    entries = Receipt.read(path).entries if path.exists() else ()
    if all(entry.sent != sent for entry in entries):
        entry = Entry(first_sent=datetime.now(UTC).replace(microsecond=0), sent=sent)
        receipt = Receipt(member=member, entries=(*entries, entry))
        write_atomically(path, receipt.model_dump_json(indent=2) + "\n")
