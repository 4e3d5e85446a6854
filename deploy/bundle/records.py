"""The JSON files that describe a deployment: the coordinator's registry and a member's kit."""

from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar, Final, Literal, Self

from pydantic import BaseModel

from fedtally.common.study.study import Study
from fedtally.common.util.files import write_atomically
from fedtally.common.util.formats import Format
from fedtally.common.util.models import as_json
from fedtally.common.util.signing import PublicKey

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
        return cls.read_file(folder / cls.file)

    @classmethod
    def read_file(cls, path: Path) -> Self:
        """Read the file, or a copy of it."""
        return Format(cls, "Name a folder that `fedtally deploy` wrote.").read(path)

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
    former_keys: dict[str, tuple[str, ...]] = {}
    """Whose the retired keys were, so that old runs still verify. Release 0.1.0 didn't note it."""
    coordinator_keys: tuple[PublicKey, ...] = ()
    """Every key that the coordinator has signed with, the present one last."""

    @property
    def all_keys(self) -> dict[str, tuple[str, ...]]:
        """Every key that each member has had, revoked members too."""
        keys = dict(self.former_keys)
        for name, key in self.members.items():
            keys[name] = keys.get(name, ()) + ((key,) if key else ())
        return keys

    def retiring(self, name: str) -> Self:
        """Return the registry with a member's present key, if it has one, retired for good."""
        key = self.members[name]
        if key is None:
            return self
        retired = {
            "members": self.members | {name: None},
            "retired_keys": (*self.retired_keys, key),
            "former_keys": self.former_keys | {name: self.all_keys[name]},
        }
        return self.model_copy(update=retired)


class Kit(Record, frozen=True):
    """A kit's record of its member, the coordinator's address and the study that it agreed to."""

    file = "kit.json"

    name: str
    address: str
    study_hash: str
    validation_hash: str
    coordinator_keys: tuple[PublicKey, ...] = ()
    """As in the registry. A kit from release 0.1.0 has none."""

    def study(self, folder: Path) -> Study:
        """Read the study in the kit's folder."""
        return Study.load(folder / "study", validation_digest=self.validation_hash)


def ending_in(present: PublicKey, keys: Iterable[PublicKey]) -> tuple[PublicKey, ...]:
    """Return the coordinator's keys as a record lists them: each once, and the present one last."""
    return (*(key for key in dict.fromkeys(keys) if key != present), present)
