"""Taking tasks from Flower's Runtime API, to run the installed apps on them.

Flower's own SuperExec runs whatever code a run's bundle holds, and can't be told to refuse a bundle
that was built locally. So a deployment takes its tasks here, and never opens the bundle.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Final

import httpx
from flwr.common.constant import SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest, AcquireTaskResponse, PushTaskOutputRequest
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import (
    RuntimeTokenHttpInterceptor,
    SuperExecAuthHttpInterceptor,
)
from flwr.supercore.protobuf.client import ProtobufClientInterceptor
from flwr.supercore.runtime import RuntimeHttpClient

_ACQUIRE: Final = frozenset({"/flwr.proto.Runtime/AcquireTask"})


@dataclass(frozen=True)
class RuntimeApi:
    address: str
    authority: bytes | None = None
    """The CA certificate. None is for a SuperNode on loopback, which speaks plain HTTP."""
    secret: bytes | None = None

    def client(self, token: str = "") -> RuntimeHttpClient:
        interceptors: list[ProtobufClientInterceptor] = []
        if token:
            interceptors.append(RuntimeTokenHttpInterceptor(token))
        elif self.secret:
            interceptors.append(
                SuperExecAuthHttpInterceptor(master_secret=self.secret, protected_methods=_ACQUIRE)
            )
        insecure = self.authority is None
        return RuntimeHttpClient.from_server_address(
            self.address, insecure, self.authority, interceptors
        )


def acquire(client: RuntimeHttpClient, task_type: str) -> AcquireTaskResponse | None:
    response = client.AcquireTask(AcquireTaskRequest(supported_task_types=[task_type]))
    return response if response.token else None


@contextmanager
def beating(client: RuntimeHttpClient) -> Iterator[None]:
    """Keep the client's task alive. Flower gives up on a new one after 30 seconds of silence."""
    heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(client))
    heartbeat.start()
    try:
        yield
    finally:
        if heartbeat.is_running:
            heartbeat.stop()


@contextmanager
def working(client: RuntimeHttpClient) -> Iterator[None]:
    """Keep the client's task alive, and tell Flower how it ended."""
    outcome = SubStatus.FAILED
    try:
        with beating(client):
            yield
        outcome = SubStatus.COMPLETED
    finally:
        with suppress(httpx.HTTPError):  # a task that isn't closed expires within a minute
            client.PushTaskOutput(PushTaskOutputRequest(sub_status=outcome))
