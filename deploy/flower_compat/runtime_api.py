"""Flower's Runtime API, which hands out the tasks that ServerApps and ClientApps run.

Flower's own SuperExec runs whatever code a run's bundle holds, and can't be told to refuse a bundle
that was built locally. So a deployment takes its tasks here, and never opens the bundle.

Flower internals: `RuntimeHttpClient` with its protobuf messages and its two interceptors for
authentication, `TaskType` and `SubStatus`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final

from flwr.common.constant import SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest, PushTaskOutputRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.interceptors import (
    RuntimeTokenHttpInterceptor,
    SuperExecAuthHttpInterceptor,
)
from flwr.supercore.protobuf.client import ProtobufClientInterceptor
from flwr.supercore.runtime import RuntimeHttpClient

_METHODS_THAT_NEED_THE_SECRET: Final = frozenset({"/flwr.proto.Runtime/AcquireTask"})


@dataclass(frozen=True)
class RuntimeApi:
    """The address of a SuperLink's or a SuperNode's Runtime API, and the credentials for it."""

    address: str
    ca_certificate: bytes | None = None
    """None is for a SuperNode on loopback, which speaks plain HTTP."""
    secret: bytes | None = None
    """The SuperExec secret, if the API demands one before it hands out a task."""

    def connect(self, token: str = "") -> RuntimeHttpClient:
        """Return Flower's client, for the task with this token, or with none to acquire tasks."""
        interceptors: list[ProtobufClientInterceptor] = []
        if token:
            interceptors.append(RuntimeTokenHttpInterceptor(token))
        elif self.secret:
            interceptors.append(
                SuperExecAuthHttpInterceptor(
                    master_secret=self.secret, protected_methods=_METHODS_THAT_NEED_THE_SECRET
                )
            )
        insecure = self.ca_certificate is None
        return RuntimeHttpClient.from_server_address(
            self.address, insecure, self.ca_certificate, interceptors
        )

    def finish_task(self, token: str, *, has_failed: bool) -> None:
        """Tell Flower that the task with this token is over."""
        outcome = SubStatus.FAILED if has_failed else SubStatus.COMPLETED
        with self.connect(token) as client:
            client.PushTaskOutput(PushTaskOutputRequest(sub_status=outcome))


@dataclass(frozen=True)
class AcquiredTask:
    """A task that this process has taken from the queue."""

    token: str
    run_id: int


class TaskQueue:
    """The tasks that wait for an app to run them."""

    def __init__(self, client: RuntimeHttpClient) -> None:
        self._client = client

    def acquire_client_task(self) -> AcquiredTask | None:
        """Take the next ClientApp task, which is one message to answer, if any waits."""
        return self._acquire(TaskType.CLIENT_APP)

    def acquire_server_task(self) -> AcquiredTask | None:
        """Take the next ServerApp task, which is one whole run, if any waits."""
        return self._acquire(TaskType.SERVER_APP)

    def _acquire(self, task_type: str) -> AcquiredTask | None:
        response = self._client.AcquireTask(AcquireTaskRequest(supported_task_types=[task_type]))
        return AcquiredTask(response.token, response.task.run_id) if response.token else None


@contextmanager
def open_task_queue(api: RuntimeApi) -> Iterator[TaskQueue]:
    """Connect to the API's queue of tasks."""
    with api.connect() as client:
        yield TaskQueue(client)
