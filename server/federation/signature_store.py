"""Members' signatures on disk, in a run's `signatures/` folder.

They are kept beside the evidence and not in it, so that its hash is the same as a simulation's.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal

from pydantic import BaseModel

from fedtally.common.protocol.claims import SignedClaim
from fedtally.common.util.files import write_atomically
from fedtally.common.util.formats import Format
from fedtally.common.util.models import as_json
from fedtally.common.util.names import unique_stem

SIGNATURES_FOLDER: Final = "signatures"


class _SignedAnswers(BaseModel, frozen=True):
    format: Literal[1] = 1
    answers: tuple[SignedClaim, ...]


_FORMAT: Final = Format(_SignedAnswers, "Restore it, or start a new run with --from this one.")


@dataclass(frozen=True)
class SignatureStore:
    """Reads and writes the signatures of one run, in a file for each member."""

    run: Path

    def file_of(self, name: str) -> str:
        """Return the path of a member's file within the run folder."""
        return f"{SIGNATURES_FOLDER}/{unique_stem(name)}.json"

    def read(self, name: str) -> tuple[SignedClaim, ...]:
        """Return what is kept of a member's, unchecked."""
        path = self.run / self.file_of(name)
        return _FORMAT.read(path).answers if path.exists() else ()

    def add(self, name: str, signed: Iterable[SignedClaim]) -> None:
        """Keep those of a member's signatures that are new."""
        kept = self.read(name)
        if new := [each for each in signed if each not in kept]:
            content = as_json(_SignedAnswers(answers=(*kept, *new)))
            write_atomically(self.run / self.file_of(name), content)
