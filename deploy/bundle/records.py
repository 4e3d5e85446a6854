"""The JSON files that describe a deployment: the coordinator's registry and a member's kit."""

import json
from pathlib import Path
from typing import ClassVar, Final, Literal, Self

from pydantic import BaseModel

from fedtally.common.errors import InputError
from fedtally.common.study.study import Study
from fedtally.common.util.files import write_atomically

DEPLOYMENT_FORMAT: Final = 1
# The container user when the host's user is root, whose containers must not be.
CONTAINER_USER: Final = 10001


class Record(BaseModel, frozen=True):
    file: ClassVar[str]

    format: Literal[1] = DEPLOYMENT_FORMAT

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / cls.file
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > DEPLOYMENT_FORMAT:
                raise InputError(f"{path}: a newer fedtally wrote this. Upgrade fedtally.")
            return cls.model_validate(stored)
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path}: missing or damaged. Name a folder that `fedtally deploy` wrote."
            ) from error

    def write(self, folder: Path) -> None:
        write_atomically(folder / self.file, self.model_dump_json(indent=2) + "\n")


class Registry(Record, frozen=True):
    file = "public/registry.json"

    project: str
    """Tells this deployment's containers from another's on the same machine."""
    host: str
    port: int
    image: str
    study_hash: str
    members: dict[str, str | None]
    """Each member's public key, or None while the member has yet to send it."""
    retired_keys: tuple[str, ...] = ()


class Kit(Record, frozen=True):
    file = "kit.json"

    name: str
    address: str
    study_hash: str
    validation_hash: str

    def study(self, folder: Path) -> Study:
        return Study.load(folder / "study", validation_digest=self.validation_hash)
