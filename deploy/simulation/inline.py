"""The inline runtime: the same two apps, in this process, through a grid of our own."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import count
from pathlib import Path

from flwr.app import Context, Message, RecordDict, UserConfig
from flwr.clientapp import ClientApp

from fedtally.client.app import client_app, simulated_site
from fedtally.client.reading import Reading
from fedtally.client.site import Site
from fedtally.common.data.examples import Data
from fedtally.common.data.loading import DataCheck
from fedtally.common.study.job import Job
from fedtally.common.study.study import Study
from fedtally.deploy.flower_compat.local_grid import LocalGrid, set_message_id
from fedtally.server.app import run_study
from fedtally.server.run.setup import RunOptions, open_job

_RUN_ID = 1
_FIRST_NODE = 100


class InlineGrid(LocalGrid):
    """A grid whose nodes all run one ClientApp in this process, one message at a time."""

    def __init__(self, app: ClientApp, nodes: int, run_config: UserConfig) -> None:
        super().__init__(_RUN_ID)
        self._app = app
        self._contexts = {
            node: Context(_RUN_ID, node, {"partition-id": partition}, RecordDict(), run_config)
            for partition, node in enumerate(range(_FIRST_NODE, _FIRST_NODE + nodes))
        }
        self._waiting: dict[str, Message] = {}
        self._serial = count()

    def get_node_ids(self) -> list[int]:
        """Return the IDs of all nodes, in the order of their partitions."""
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        """Queue the messages, and return their IDs, which sort in the order of sending."""
        pushed = {f"{next(self._serial):012}": message for message in messages}
        for message_id, message in pushed.items():
            set_message_id(message, message_id)
        self._waiting |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Run the ClientApp on the first of these messages that waits, and return its one reply."""
        for message_id in message_ids:
            if message := self._waiting.pop(message_id, None):
                return [self._app(message, self._contexts[message.metadata.dst_node_id])]
        return []

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """Answer each message in turn, and return the replies. `timeout` has no effect."""
        replies = []
        for message_id in self.push_messages(messages):
            replies += self.pull_messages([message_id])
        return replies


def inline_grid(
    job: Job, members: ClientApp | None = None, readings: dict[str, Reading] | None = None
) -> InlineGrid:
    """Return a grid with a node for each member. `members` replaces fedtally's own ClientApp.

    A member takes its entry out of `readings`, in place of reading its data.
    """
    sites: dict[int, Site] = {}  # so that each member reads its data once

    def site_of(context: Context) -> Site:
        if context.node_id not in sites:
            site = simulated_site(job, context)
            reading = readings.pop(site.name, None) if readings else None
            sites[context.node_id] = site.having_read(reading) if reading else site
        return sites[context.node_id]

    return InlineGrid(members or client_app(site_of), len(job.members), {})


def run_inline(
    job: Job, members: ClientApp | None = None, readings: dict[str, Reading] | None = None
) -> None:
    """Run the job in this process, with the members taking turns."""
    grid = inline_grid(job, members, readings)
    run_study(grid, job.model_copy(update={"turns": len(job.members)}))


def simulate_inline(agreed: Path | Study, sites: Mapping[str, Data], options: RunOptions) -> None:
    """Check a study's inputs and run it in this process. Each site is read once, for both."""
    readings: dict[str, Reading] = {}

    def check_site(study: Study, name: str, data: Data) -> DataCheck:
        readings[name] = Reading.of(data, partial(study.check, data))
        return readings[name].check

    with open_job(agreed, list(sites), options, sites, check_site=check_site) as job:
        run_inline(job, readings=readings)
