"""A proposal: the study, the fedtally and the scripts that the coordinator asks kits to take up.

It is a signed list of files. The files are stored under their hashes, so nothing that arrives
decides where it is written.
"""

import hashlib
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated, Final, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, field_validator, model_validator

from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_PROPOSAL_BYTES, MAX_PROPOSAL_FILES
from fedtally.common.util.build import Build
from fedtally.common.util.files import hash_of_file, write_atomically
from fedtally.common.util.formats import Format
from fedtally.common.util.models import as_json
from fedtally.common.util.signing import PublicKey, Signature, SigningKey

BUNDLES_PROPOSAL: Final = "proposal"
KITS_PROPOSAL: Final = "records/proposal"
"""Where a kit keeps the one that waits: the only place that its container can write to."""

# A kit's README has its member's name here, and its start.sh its Compose project.
MEMBER_PLACEHOLDER: Final = "@MEMBER@"
PROJECT_PLACEHOLDER: Final = "@PROJECT@"

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]

_FOLDERS: Final = ("study", "source")
# Never keys/, records/, trust/, ca.crt, kit.json, .env or docker-compose.override.yml.
_TOP_FILES: Final = re.compile(r"README\.md|[a-z-]{1,40}\.sh|docker-compose(\.gpu)?\.yml")
_REQUIRED: Final = ("study/study.toml", "study/task.py", "source/pyproject.toml")
_MAX_PATH_BYTES: Final = 1000
_MAX_NAME_BYTES: Final = 240
_LIST_FILE: Final = "proposal.json"


class ProposedFile(BaseModel, frozen=True):
    """One file of a proposal."""

    path: str
    """Within the kit."""
    sha256: Sha256
    size: NonNegativeInt

    @field_validator("path")
    @classmethod
    def _stays_in_its_place(cls, path: str) -> str:
        top, *rest = parts = path.split("/")
        is_plain = path.isprintable() and "\\" not in path and {"", ".", ".."}.isdisjoint(parts)
        if not (is_plain and (top in _FOLDERS if rest else _TOP_FILES.fullmatch(top))):
            raise ValueError(f"a kit may not be sent a file named {path!a:.200}")
        longest = max(len(part.encode()) for part in parts)
        if len(path.encode()) > _MAX_PATH_BYTES or longest > _MAX_NAME_BYTES:
            raise ValueError(f"the name {path!a:.200} is too long")
        return path


class Proposal(BaseModel, frozen=True):
    """What a kit is to become."""

    format: Literal[1] = 1
    study_hash: Sha256
    validation_hash: str = Field(pattern=r"^([0-9a-f]{64})?$")
    build: Build
    """The fedtally in its source/."""
    coordinator_keys: tuple[PublicKey, ...]
    files: tuple[ProposedFile, ...]

    @model_validator(mode="after")
    def _is_a_kit_within_limits(self) -> Self:
        if len(self.files) > MAX_PROPOSAL_FILES:
            raise ValueError(f"it has over {MAX_PROPOSAL_FILES:,} files")
        if sum(file.size for file in self.files) > MAX_PROPOSAL_BYTES:
            raise ValueError(f"its files take over {MAX_PROPOSAL_BYTES // 2**30} GiB")
        paths = [PurePosixPath(file.path.casefold()) for file in self.files]
        folders = {folder for path in paths for folder in path.parents}
        if len(set(paths) - folders) != len(paths):
            raise ValueError("two of its files have the same name, apart from their case")
        if not {file.path for file in self.files}.issuperset(_REQUIRED):
            raise ValueError("it lacks a study or fedtally's source")
        return self


class SignedProposal(BaseModel, frozen=True):
    """A proposal as it is sent and stored."""

    format: Literal[1] = 1
    text: str = Field(max_length=2 * _MAX_PATH_BYTES * MAX_PROPOSAL_FILES)
    """JSON, kept as it was signed, since a later release may add keys."""
    signature: Signature

    @model_validator(mode="after")
    def _is_signed_and_readable(self) -> Self:
        if not self.signature.fits("proposal", self.text.encode()):
            raise ValueError("its signature doesn't fit")
        Proposal.model_validate_json(self.text)
        return self

    @classmethod
    def of(cls, proposal: Proposal, key: SigningKey) -> Self:
        """Sign a proposal."""
        text = proposal.model_dump_json()
        return cls(text=text, signature=key.sign("proposal", text.encode()))

    @cached_property
    def proposal(self) -> Proposal:
        """What it proposes."""
        return Proposal.model_validate_json(self.text)

    @property
    def id(self) -> str:
        """A hash of all of it, by which people name it to each other."""
        return hashlib.sha256(self.text.encode()).hexdigest()[:32]


_REMEDY: Final = "Delete its folder, and ask the coordinator to propose it again."
_FORMAT: Final = Format(SignedProposal, _REMEDY)


@dataclass(frozen=True)
class ProposalFolder:
    """Reads and writes one proposal with its files, in a bundle or a kit."""

    path: Path

    def read(self) -> SignedProposal | None:
        """Return the proposal, if there is one. Some of its files may not have arrived."""
        path = self.path / _LIST_FILE
        return _FORMAT.read(path) if path.exists() else None

    def begin(self, signed: SignedProposal) -> None:
        """Make this the folder's proposal, and keep only the files that it lists."""
        write_atomically(self.path / _LIST_FILE, as_json(signed))
        listed = {_LIST_FILE, *(file.sha256 for file in signed.proposal.files)}
        for path in self.path.iterdir():
            if path.name not in listed:
                path.unlink()

    def add(self, file: ProposedFile, content: bytes) -> None:
        """Keep some content if it is that file's."""
        if (len(content), hashlib.sha256(content).hexdigest()) == (file.size, file.sha256):
            (self.path / file.sha256).write_bytes(content)  # half of one counts as missing

    def add_from(self, folder: Path, proposal: Proposal) -> None:
        """Take the missing files from a folder that is laid out as a kit, where it has them."""
        for index in self.missing(proposal):
            file = proposal.files[index]
            path = folder / file.path
            if path.is_file() and path.stat().st_size == file.size:
                self.add(file, path.read_bytes())

    def missing(self, proposal: Proposal) -> list[int]:
        """Return the index of each of the proposal's files that is not here, or not whole."""
        return [index for index, file in enumerate(proposal.files) if not self._has(file)]

    def content(self, file: ProposedFile) -> bytes:
        """Return a file's bytes."""
        content = (self.path / file.sha256).read_bytes()
        if hashlib.sha256(content).hexdigest() != file.sha256:
            raise InputError(f"{self.path / file.sha256}: this is damaged or altered. {_REMEDY}")
        return content

    def delete(self) -> None:
        """Delete the proposal, if there is one."""
        shutil.rmtree(self.path, ignore_errors=True)

    def _has(self, file: ProposedFile) -> bool:
        path = self.path / file.sha256
        return path.is_file() and hash_of_file(path) == file.sha256


def files_in(folder: Path) -> Iterator[dict[str, object]]:
    """Yield the fields of a `ProposedFile` for each file in a folder."""
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        name = path.relative_to(folder).as_posix()
        yield {"path": name, "sha256": hash_of_file(path), "size": path.stat().st_size}
