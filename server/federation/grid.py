"""Views of any Flower grid."""

import time
from collections.abc import Callable, Iterable, Iterator

from flwr.app import Message, RecordDict
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.supercore.run import Run

_LONGEST_PAUSE = 1.0


class ForwardingGrid(Grid):
    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def set_run(self, run: Run) -> None:
        self._grid.set_run(run)

    @property
    def run(self) -> Run:
        return self._grid.run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return self._grid.create_message(content, message_type, dst_node_id, group_id, ttl)

    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    def get_nodes(self) -> Iterable[NodeInfo]:
        return self._grid.get_nodes()

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._grid.push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return self._grid.pull_messages(message_ids)


class StreamingGrid(ForwardingGrid):
    """Flower's grids hold every reply until the last, which hides progress and fills memory."""

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        pending = {message_id for message_id in self.push_messages(list(messages)) if message_id}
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
                time.sleep(min(_LONGEST_PAUSE, 0.02 + waited / 20))


class MeteredGrid(ForwardingGrid):
    """Tells `note` of the bytes sent, the bytes received and the seconds spent waiting."""

    def __init__(self, grid: Grid, note: Callable[[int, int, float], None]) -> None:
        super().__init__(grid)
        self._note = note

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        self._note(_bytes_in(messages := list(messages)), 0, 0)
        return self._grid.push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        started = time.perf_counter()
        replies = list(self._grid.pull_messages(message_ids))
        self._note(0, _bytes_in(replies), time.perf_counter() - started)
        return replies

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return StreamingGrid(self).send_and_receive(messages, timeout=timeout)


def _bytes_in(messages: Iterable[Message]) -> int:
    contents = (message.content for message in messages if message.has_content())
    return sum(record.count_bytes() for content in contents for record in content.values())
