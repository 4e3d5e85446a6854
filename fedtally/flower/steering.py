"""Steering any strategy from outside, through the grid that it is given."""

from collections.abc import Iterable, Mapping

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from fedtally.server.federation.grid import ForwardingGrid


class SteeringGrid(ForwardingGrid):
    """Shows only the nodes that have a weight, and puts it in their replies. None: as it is."""

    def __init__(self, grid: Grid, weights: Mapping[int, float] | None, weight_key: str) -> None:
        super().__init__(grid)
        self._weights, self._weight_key = weights, weight_key
        self.asked: list[int] = []
        """The nodes of the latest request to train."""
        self.answered: dict[int, float] = {}
        """Those that trained, with the weight that the strategy was given for each."""

    def get_node_ids(self) -> list[int]:
        nodes = self._grid.get_node_ids()
        return [node for node in nodes if self._weights is None or node in self._weights]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        messages = list(messages)
        replies = list(self._grid.send_and_receive(messages, timeout=timeout))
        if asked := [m.metadata.dst_node_id for m in messages if _is_training(m)]:
            trained = (reply for reply in replies if _is_training(reply) and reply.has_content())
            self.asked = asked
            self.answered = {reply.metadata.src_node_id: self._weigh(reply) for reply in trained}
        return replies

    def _weigh(self, reply: Message) -> float:
        for metrics in reply.content.metric_records.values():
            if isinstance(weight := metrics.get(self._weight_key), (int, float)):
                if self._weights is not None:
                    weight = metrics[self._weight_key] = self._weights[reply.metadata.src_node_id]
                return weight
        return 1


def _is_training(message: Message) -> bool:
    return message.metadata.message_type.partition(".")[0] == MessageType.TRAIN
