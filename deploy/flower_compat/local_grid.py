"""A base for grids that deliver their messages themselves, with no SuperLink.

Flower internals: `Run`, `SUPERLINK_NODE_ID`, and the `_message_id` of a message's metadata.
"""

from flwr.app import Message, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import Grid
from flwr.supercore.run import Run

from fedtally.deploy.flower_compat.task_identity import set_task_identity


class LocalGrid(Grid):
    """A grid that has a run of its own, and makes this process that run's ServerApp."""

    def __init__(self, run_id: int) -> None:
        set_task_identity(task_id=run_id, run_id=run_id, node_id=SUPERLINK_NODE_ID)
        self._run = Run.create_empty(run_id)

    def set_run(self, run: Run) -> None:
        """Replace the grid's run."""
        self._run = run

    @property
    def run(self) -> Run:
        """The run that the grid belongs to."""
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        """Return a new message to one node."""
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)


def set_message_id(message: Message, message_id: str) -> None:
    """Give a message the ID that its reply will name, as Flower's grids do when they push it."""
    vars(message.metadata)["_message_id"] = message_id
