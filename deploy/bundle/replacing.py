"""Putting new files into a bundle or a kit, and keeping those that they replace."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from itertools import count
from pathlib import Path
from typing import Final

from fedtally.common.util.files import hash_of_file

_EARLIER_FOLDER: Final = "earlier"
# What Python and `pip install ./source` leave behind.
_LITTER: Final = ("source/build/*", "source/*.egg-info/*", "source/*/__pycache__/*")


@contextmanager
def drafting_in(root: Path) -> Iterator[Path]:
    """Yield a scratch folder from which files can be renamed into `root`."""
    with tempfile.TemporaryDirectory(dir=root, prefix=".fedtally-") as scratch:
        yield Path(scratch)


def changed_files(root: Path, draft: Path, entry: str) -> list[str]:
    """Return the paths that differ between two versions of one top-level file or folder."""
    old, new = _hashes(root, entry), _hashes(draft, entry)
    old = {name: sha256 for name, sha256 in old.items() if name in new or not _is_litter(name)}
    return sorted(name for name in old | new if old.get(name) != new.get(name))


def replace_entries(root: Path, draft: Path) -> Path:
    """Move the draft's files and folders into `root`, and return where the old ones now are."""
    numbered = (root / _EARLIER_FOLDER / str(number) for number in count(1))
    kept = next(path for path in numbered if not path.exists())
    for new in sorted(draft.iterdir()):
        old = root / new.name
        if changed_files(root, draft, new.name):
            if old.exists():
                kept.mkdir(parents=True, exist_ok=True)
                old.rename(kept / new.name)
            new.rename(old)
    return kept


def _hashes(root: Path, entry: str) -> dict[str, str]:
    paths = (path for path in (root / entry, *(root / entry).rglob("*")) if path.is_file())
    return {path.relative_to(root).as_posix(): hash_of_file(path) for path in paths}


def _is_litter(name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in _LITTER)
