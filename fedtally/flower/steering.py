"""Steering any strategy from outside, through the grid that it is given."""

from collections.abc import Iterable, Mapping

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from fedtally.server.federation.grid import ForwardingGrid


class SteeringGrid(ForwardingGrid):
    """A grid that makes a strategy select and weight its nodes as `weights` says.

    It shows only the nodes that have a weight, and writes that weight over the metric `weight_key`
    in their replies. With `weights` of None it changes nothing, and only records who trained.
    """

    def __init__(self, grid: Grid, weights: Mapping[int, float] | None, weight_key: str) -> None:
        super().__init__(grid)
        self._weights = weights
        self._weight_key = weight_key
        self.selected_nodes: list[int] = []
        """The nodes of the latest request to train."""
        self.applied_weights: dict[int, float] = {}
        """The nodes that trained, with the weight that the strategy was given for each."""

    def get_node_ids(self) -> list[int]:
        """Return the IDs of the connected nodes that the strategy may select."""
        nodes = self._grid.get_node_ids()
        return [node for node in nodes if self._weights is None or node in self._weights]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """Send the messages, and return the replies with their training weights replaced."""
        messages = list(messages)
        replies = list(self._grid.send_and_receive(messages, timeout=timeout))
        selected_nodes = [
            message.metadata.dst_node_id for message in messages if _is_training(message)
        ]
        if selected_nodes:
            trained = (reply for reply in replies if _is_training(reply) and reply.has_content())
            self.selected_nodes = selected_nodes
            self.applied_weights = {
                reply.metadata.src_node_id: self._apply_weight(reply) for reply in trained
            }
        return replies

    def _apply_weight(self, reply: Message) -> float:
        """Put the node's weight in its reply, and return the weight that the strategy will use."""
        for metrics in reply.content.metric_records.values():
            weight = metrics.get(self._weight_key)
            if isinstance(weight, (int, float)):
                if self._weights is not None:
                    weight = self._weights[reply.metadata.src_node_id]
                    metrics[self._weight_key] = weight
                return weight
        return 1


def _is_training(message: Message) -> bool:
    return message.metadata.message_type.partition(".")[0] == MessageType.TRAIN
