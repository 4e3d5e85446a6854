"""Starting a member again when a change to its kit has been accepted.

A container never sees that, since it mounts the files that were replaced. accept.sh restarts it.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fedtally.common.util.progress import log
from fedtally.deploy.bundle.records import Kit


class _KitChanged(BaseException):
    """Not an `Exception`, so that only clean-ups run on its way out."""


def kit_watcher(folder: Path) -> Callable[[], None]:
    """Return a function to call between messages, which ends `restarting` if the kit changed."""
    record = folder / Kit.file
    # Accepting always writes a new file, though an upgrade may leave its content as it was.
    first = record.stat().st_ino

    def look() -> None:
        if record.exists() and record.stat().st_ino != first:
            raise _KitChanged

    return look


@contextmanager
def restarting() -> Iterator[None]:
    """Run this process's command anew if a `kit_watcher` ends the block."""
    try:
        yield
    except _KitChanged:
        log.info("The kit has changed, so the member starts again.")
        os.execv(sys.executable, sys.orig_argv)
