"""Which fedtally this is: its version, and a hash of its source."""

import hashlib
import os
import re
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Final

from pydantic import BaseModel

_SOURCE_SUFFIXES: Final = (".py", ".html", ".css")


class Build(BaseModel, frozen=True):
    """The fedtally that wrote something."""

    fedtally_version: str
    source_hash: str | None = None
    """None for release 0.1.0, which recorded none."""

    def __str__(self) -> str:
        source = f" (source {self.source_hash:.12})" if self.source_hash else ""
        return f"fedtally {self.fedtally_version:.40}{source}"

    @property
    def release(self) -> tuple[int, ...]:
        """The version as numbers, which sort from oldest to newest."""
        return tuple(int(number) for number in re.findall(r"[0-9]{1,9}", self.fedtally_version)[:3])

    @property
    def is_newer(self) -> bool:
        """Whether it is a later release than the one that is running."""
        return self.release > this_build().release


@cache
def this_build() -> Build:
    """Return the fedtally that is running. A checkout, a wheel and an image of it are equal."""
    source_hash = hash_of_source(Path(str(files("fedtally"))))
    return Build(fedtally_version=version("fedtally"), source_hash=source_hash)


def hash_of_source(package: Path) -> str:
    """Return a SHA-256 of the code and the page templates in a copy of the package."""
    content = hashlib.sha256()
    # In a checkout, four of the package's folders are symlinks.
    walk = os.walk(package, followlinks=True)
    paths = (Path(folder, name) for folder, _, names in walk for name in names)
    for path in sorted(path for path in paths if path.suffix in _SOURCE_SUFFIXES):
        content.update(path.relative_to(package).as_posix().encode())
        content.update(hashlib.sha256(path.read_bytes()).digest())
    return content.hexdigest()
