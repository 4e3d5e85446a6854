"""The JSON files that describe a deployment: the coordinator's registry and a member's kit."""

from pathlib import Path
from typing import ClassVar, Final, Literal, Self

from pydantic import BaseModel

from fedtally.common.study.study import Study
from fedtally.common.util.files import write_atomically
from fedtally.common.util.formats import Format
from fedtally.common.util.models import as_json

# The container user when the host's user is root, whose containers must not be.
CONTAINER_USER: Final = 10001
KIT_LOCK: Final = "records/.running"
"""The file that a kit's member holds for as long as it runs."""
INTERNAL_TLS: Final = "tls/internal"
"""The SuperLink's own key and certificate, in a bundle whose proxy shows a company's."""
ACTIVITY_FOLDER: Final = "activity"
"""The one folder of a bundle that its ServerApp may write to."""


class Record(BaseModel, frozen=True):
    """A JSON file with a fixed name in its folder.

    A bundle's containers run the fedtally that wrote it, and must still read what later ones write.
    """

    file: ClassVar[str]

    format: Literal[1] = 1

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the folder's file."""
        return Format(cls, "Name a folder that `fedtally deploy` wrote.").read(folder / cls.file)

    def write(self, folder: Path) -> None:
        """Write the folder's file."""
        write_atomically(folder / self.file, as_json(self))


class Registry(Record, frozen=True):
    """The coordinator's record of its address, its image and its members' keys."""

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
    """A kit's record of its member, the coordinator's address and the study that it agreed to."""

    file = "kit.json"

    name: str
    address: str
    study_hash: str
    validation_hash: str

    def study(self, folder: Path) -> Study:
        """Read the study in the kit's folder."""
        return Study.load(folder / "study", validation_digest=self.validation_hash)
