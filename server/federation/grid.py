"""Wrappers around any Flower grid, which stream its replies or measure its traffic."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

_MIN_POLL_SECONDS = 0.01
_MAX_POLL_SECONDS = 1.0

REPLY_LIFETIME_SECONDS = 24 * 3600
"""Added to each message's time to live. Flower drops a punctual reply once that has passed."""


class ForwardingGrid(Grid):
    """A base for wrappers, which passes every call but `send_and_receive` to another grid.

    A run and a node's record are typed `Any`, since Flower keeps their classes in private modules.
    """

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def set_run(self, run: Any) -> None:
        """Set the wrapped grid's run."""
        self._grid.set_run(run)

    @property
    def run(self) -> Any:
        """The wrapped grid's run."""
        return self._grid.run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        """Return a new message to one node."""
        return self._grid.create_message(content, message_type, dst_node_id, group_id, ttl)

    def get_node_ids(self) -> Iterable[int]:
        """Return the IDs of the connected nodes."""
        return self._grid.get_node_ids()

    def get_nodes(self) -> Iterable[Any]:
        """Return a record of each connected node, with its `node_id` and registered `name`."""
        return self._grid.get_nodes()

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        """Send the messages, and return their IDs."""
        return self._grid.push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        """Return the replies to these messages that have arrived."""
        return self._grid.pull_messages(message_ids)


class StreamingGrid(ForwardingGrid):
    """A grid that yields each reply as it arrives.

    Flower's grids hold every reply until the last, which hides progress and fills memory. The
    deadline is kept here, so a reply that came in time counts however late we get to it.
    """

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        """Send the messages, and yield replies until all have come or `timeout` seconds pass."""
        messages = list(messages)
        for message in messages:
            message.metadata.ttl += REPLY_LIFETIME_SECONDS
        pending = {message_id for message_id in self.push_messages(messages) if message_id}
        started = time.monotonic()
        while pending:
            # Read the clock first: a reply that came in time is never lost to our own slowness.
            waited = time.monotonic() - started
            replies = list(self.pull_messages(sorted(pending)))
            pending -= {reply.metadata.reply_to_message_id for reply in replies}
            yield from replies
            if not replies:
                if timeout is not None and waited > timeout:
                    return
                time.sleep(_pause(time.monotonic() - started - waited, waited))


def _pause(poll_seconds: float, waited: float) -> float:
    """Return the time to leave before the next poll, so that polls take a shrinking fraction.

    A simulation's polls cost next to nothing, and so stay frequent. A busy SuperLink's grow rare.
    """
    return min(_MAX_POLL_SECONDS, _MIN_POLL_SECONDS + poll_seconds * (10 + waited))


class MeteredGrid(ForwardingGrid):
    """A grid that reports its traffic to `on_traffic(bytes sent, bytes received, seconds)`.

    The seconds are those spent in pulling replies.
    """

    def __init__(self, grid: Grid, on_traffic: Callable[[int, int, float], None]) -> None:
        super().__init__(grid)
        self._on_traffic = on_traffic

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        """Send the messages, and report their size."""
        messages = list(messages)
        self._on_traffic(_payload_bytes(messages), 0, 0)
        return self._grid.push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        """Return the replies that have arrived, and report their size and the time taken."""
        started = time.perf_counter()
        replies = list(self._grid.pull_messages(message_ids))
        self._on_traffic(0, _payload_bytes(replies), time.perf_counter() - started)
        return replies

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        """Send the messages and stream the replies, reporting both."""
        return StreamingGrid(self).send_and_receive(messages, timeout=timeout)


def _payload_bytes(messages: Iterable[Message]) -> int:
    contents = (message.content for message in messages if message.has_content())
    return sum(record.count_bytes() for content in contents for record in content.values())
