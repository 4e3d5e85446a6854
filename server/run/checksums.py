"""The hashes of a run's results, in a file that `sha256sum -c` reads too."""

from pathlib import Path
from typing import Final

from fedtally.common.util.files import write_atomically

CHECKSUMS: Final = "checksums.sha256"


def read_checksums(folder: Path) -> dict[str, str]:
    """Return each listed file's hash by its path in the folder, or nothing if there is no list."""
    path = folder / CHECKSUMS
    lines = path.read_text("ascii", "replace").splitlines() if path.is_file() else []
    return {name: sha256 for sha256, _, name in (line.partition("  ") for line in lines)}


def add_checksums(folder: Path, hashes: dict[str, str]) -> None:
    """Add these files' hashes to the list, in place of any that they had."""
    lines = sorted((read_checksums(folder) | hashes).items())
    write_atomically(folder / CHECKSUMS, "".join(f"{sha256}  {name}\n" for name, sha256 in lines))
