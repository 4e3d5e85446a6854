"""A ServerApp's task on a SuperLink: the grid of its run.

Flower internals: `HttpGrid` and its `_retry_invoker`, the Runtime API's `PullTaskInput`,
`run_from_proto`, and `RunNotRunningException`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

import httpx
from flwr.common.serde import run_from_proto
from flwr.proto.runtime_pb2 import PullTaskInputRequest
from flwr.serverapp import Grid
from flwr.supercore.run import RunNotRunningException
from flwr.superlink.grid import HttpGrid

from fedtally.deploy.flower_compat.runtime_api import RuntimeApi, TaskConnection
from fedtally.deploy.flower_compat.task_identity import set_task_identity

RUN_LOST_ERRORS: Final = (httpx.HTTPError, RunNotRunningException)
"""Raised when the SuperLink is not answering, or has ended the run."""


@contextmanager
def open_server_grid(api: RuntimeApi, token: str, retry_seconds: float) -> Iterator[Grid]:
    """Run the acquired ServerApp task that has this token in this process, and yield its grid.

    The grid retries a call that fails for `retry_seconds`. Flower would retry for ever.
    """
    grid = HttpGrid(api.address, root_certificates=api.ca_certificate, token=token)
    grid._retry_invoker.max_time = retry_seconds
    with api.connect(token) as client, TaskConnection(client).running():
        task = client.PullTaskInput(PullTaskInputRequest())
        set_task_identity(
            task_id=task.task_id, run_id=task.run.run_id, node_id=task.context.node_id
        )
        grid.set_run(run_from_proto(task.run))
        yield grid
