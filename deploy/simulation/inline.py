"""The inline runtime: the same two apps, in this process, through a grid of our own."""

from collections.abc import Iterable
from itertools import count

from flwr.app import Context, Message, RecordDict, UserConfig
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from fedtally.client.app import client_app, simulated_site
from fedtally.client.site import Site
from fedtally.common.study.job import Job
from fedtally.server.app import run_study

_RUN_ID = 1
_FIRST_NODE = 100


class InlineGrid(Grid):
    """Runs the ClientApp on one waiting message each time that replies are pulled."""

    def __init__(self, app: ClientApp, nodes: int, run_config: UserConfig) -> None:
        # Flower's runtimes set this private state, without which no Message can be made.
        TaskIdentity.run_id = TaskIdentity.task_id = _RUN_ID
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        self._app = app
        self._run = Run.create_empty(_RUN_ID)
        self._contexts = {
            node: Context(_RUN_ID, node, {"partition-id": partition}, RecordDict(), run_config)
            for partition, node in enumerate(range(_FIRST_NODE, _FIRST_NODE + nodes))
        }
        self._waiting: dict[str, Message] = {}
        self._serial = count()

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = {f"{next(self._serial):012}": message for message in messages}
        for message_id, message in pushed.items():
            vars(message.metadata)["_message_id"] = message_id  # as Flower's own grids do
        self._waiting |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        for message_id in message_ids:
            if message := self._waiting.pop(message_id, None):
                return [self._app(message, self._contexts[message.metadata.dst_node_id])]
        return []

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return [
            reply for sent in self.push_messages(messages) for reply in self.pull_messages([sent])
        ]


def inline_grid(job: Job, members: ClientApp | None = None) -> InlineGrid:
    sites: dict[int, Site] = {}  # so that each member reads its data once

    def site_of(context: Context) -> Site:
        if context.node_id not in sites:
            sites[context.node_id] = simulated_site(job, context)
        return sites[context.node_id]

    return InlineGrid(members or client_app(site_of), len(job.members), {})


def run_inline(job: Job, members: ClientApp | None = None) -> None:
    run_study(inline_grid(job, members), job.model_copy(update={"turns": len(job.members)}))
