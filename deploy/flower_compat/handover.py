"""The folder through which a member and its SuperNode hand each other messages.

Flower would pass each object of a message in an HTTP call, and have the member poll for its tasks.
Here an object is a file, and a named pipe says when a task waits. Tasks still use the Runtime API.

Flower internals: `InMemoryObjectStore` with its checks of an object, and `ObjectTree`.
"""

import os
import select
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.inflatable.inflatable_object import get_object_id
from flwr.supercore.inflatable.inflatable_utils import validate_object_content
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore

HANDOVER_VARIABLE: Final = "FEDTALLY_HANDOVER"
"""Names the folder to the SuperNode."""


@dataclass(frozen=True)
class ObjectFolder:
    """The contents of Flower's objects, each in a file that is named by its ID."""

    path: Path

    def __contains__(self, object_id: str) -> bool:
        """Tell whether an object is there."""
        return (self.path / object_id).exists()

    def read(self, object_id: str) -> bytes:
        """Return an object's content."""
        return (self.path / object_id).read_bytes()

    def write(self, object_id: str, content: bytes) -> None:
        """Write an object, whole or not at all. It need not outlast a power cut."""
        draft = self.path / f"{object_id}.part"
        draft.write_bytes(content)
        draft.replace(self.path / object_id)

    def remove(self, object_id: str) -> None:
        """Delete an object, if it is there."""
        (self.path / object_id).unlink(missing_ok=True)

    def clear(self) -> None:
        """Delete every object."""
        for file in self.path.iterdir():
            file.unlink()


class Handover:
    """One process's end of the folder, which it creates if it is the first."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.objects = ObjectFolder(path / "objects")
        if not path.exists():
            self.objects.path.mkdir(parents=True)
            os.mkfifo(path / "bell")
        # Open both ways, so that neither end depends on the other's being there.
        self._bell = os.open(path / "bell", os.O_RDWR)

    def announce_task(self) -> None:
        """Tell the member that a task waits."""
        os.write(self._bell, b".")

    def wait_for_task(self, seconds: float) -> bool:
        """Wait this long at most, and tell whether a task has been announced."""
        is_readable, _, _ = select.select([self._bell], [], [], seconds)
        return bool(is_readable and os.read(self._bell, 1))


class FolderObjectStore(InMemoryObjectStore):
    """A SuperNode's object store, with the contents in a folder that its member writes to too."""

    def __init__(self, objects: ObjectFolder) -> None:
        super().__init__()
        self._objects = objects

    def preregister(self, run_id: int, object_tree: ObjectTree) -> list[str]:
        """Register a message's objects, and return the IDs of those that have no file yet."""
        registered = super().preregister(run_id, object_tree)
        return [object_id for object_id in registered if object_id not in self._objects]

    def put(self, object_id: str, object_content: bytes) -> None:
        """Store an object that the SuperLink sent."""
        if get_object_id(object_content) != object_id:
            raise ValueError(f"Object {object_id} does not match its hash.")
        validate_object_content(object_content)
        self._objects.write(object_id, object_content)

    def get(self, object_id: str) -> bytes | None:
        """Return an object's content, which is empty until it has come, or None if unknown."""
        if object_id not in self:
            return None
        return self._objects.read(object_id) if object_id in self._objects else b""

    def delete(self, object_id: str) -> None:
        """Delete an object and its descendants, but for any that another refers to."""
        # Only a registered ID is known to be a hash. The SuperLink may name a message by a path.
        if object_id not in self:
            return
        super().delete(object_id)
        if object_id not in self:
            self._objects.remove(object_id)

    def clear(self) -> None:
        """Delete every object, and any that a killed worker left."""
        super().clear()
        self._objects.clear()
