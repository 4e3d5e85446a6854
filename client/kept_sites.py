"""The sites that one of a simulation's workers keeps from message to message."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Final

from fedtally.client.site import Site
from fedtally.common.data.listing import files_below
from fedtally.common.errors import InputError

_ROOM_BYTES: Final = 2**27


class KeptSites:
    """Keeps the first sites whose files fit in `room` bytes, so that their data is read once.

    Any worker may get any member's message, so without a limit each would come to hold all the
    data. Members take turns, so making way for the latest would keep none until its next turn.
    """

    def __init__(self, room: int = _ROOM_BYTES) -> None:
        self._room = room
        self._sites: dict[int, Site | None] = {}

    def get(self, node_id: int, new_site: Callable[[], Site]) -> Site:
        """Return the node's kept site, or else a new one."""
        if node_id in self._sites:
            return self._sites[node_id] or new_site()
        site = new_site()
        size = _size_of(site.data) if isinstance(site.data, Path) else 0
        self._sites[node_id] = None
        if size <= self._room:
            self._sites[node_id] = site
            self._room -= size
        return site


def _size_of(data: Path) -> int:
    with suppress(InputError, OSError):  # reading the data says what is wrong
        names = files_below(data) if data.is_dir() else [""]
        return sum((data / name).stat().st_size for name in names)
    return 0
