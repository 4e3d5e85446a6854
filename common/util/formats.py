"""The one reader of stored formats. docs/compatibility.md lists them.

It migrates an old file to today's format, and tells a damaged file from a newer fedtally's.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from fedtally.common.errors import InputError, NewerFormatError
from fedtally.common.util.build import Build

Model = TypeVar("Model", bound=BaseModel)
Table = dict[str, Any]


@dataclass(frozen=True)
class Format(Generic[Model]):
    """One kind of stored file, in all its versions."""

    model: type[Model]
    """Today's version. The default of its field `version_key` is that version's number."""
    remedy: str
    """A sentence that tells the user what to do about a missing or damaged file."""
    migrations: Mapping[int, Callable[[Table], Table]] = field(default_factory=dict)
    """For each earlier version, the function that turns its content into the next version's."""
    version_key: str = "format"

    def read(self, path: Path) -> Model:
        """Read a JSON file."""
        with self.reading(path):
            return self.parse(json.loads(path.read_bytes()), path)

    def parse(self, stored: Table, path: Path) -> Model:
        """Migrate and validate content that was taken from the file at `path`."""
        with self.reading(path):
            migrated = self.migrate(stored, path)
            try:
                return self.model.model_validate_json(json.dumps(migrated))
            except NewerFormatError as error:
                raise NewerFormatError(f"{path}: {error}") from error
            except ValidationError as error:
                if _is_from_a_newer_fedtally(stored, error):
                    raise _needs_upgrade(path) from error
                raise

    def migrate(self, stored: Table, path: Path) -> Table:
        """Return content of any known version as today's. Content without a version is 1."""
        latest = self.model.model_fields[self.version_key].default
        version = stored.get(self.version_key, 1)
        if isinstance(version, int):  # anything else fails validation
            require_known_version(version, latest, path)
            while version in self.migrations:
                stored = self.migrations[version](stored) | {self.version_key: version + 1}
                version += 1
        return stored

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """Turn any failure to read or decode the file at `path` into one message."""
        try:
            yield
        except (
            OSError,
            ArithmeticError,
            AttributeError,
            LookupError,
            RecursionError,
            TypeError,
            ValueError,
            SafetensorError,
        ) as error:
            raise InputError(
                f"{path}: this is missing, damaged or altered. {self.remedy}"
            ) from error


def require_known_version(version: int, latest: int, path: Path) -> None:
    """Refuse a file whose format is later than the `latest` that this fedtally knows."""
    if version > latest:
        raise _needs_upgrade(path)


def _needs_upgrade(path: Path) -> NewerFormatError:
    return NewerFormatError(f"{path}: a newer fedtally wrote this. Upgrade fedtally.")


def _is_from_a_newer_fedtally(stored: Table, error: ValidationError) -> bool:
    """Tell whether a later release wrote this, which may add keys without a new format."""
    writer = stored.get("fedtally_version")
    if isinstance(writer, str):
        return Build(fedtally_version=writer).is_newer
    return all(fault["type"] == "extra_forbidden" for fault in error.errors())
