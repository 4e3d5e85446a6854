"""Asking a SuperLink's Fleet API what it makes of a member's key.

Flower internals: `FleetHttpClient` with its protobuf messages, `NodeAuthHttpInterceptor`,
`FlowerError` and its codes, the constants of its time checks, and that `activate_node` looks the
key up before it checks the heartbeat's interval.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL, SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE
from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest
from flwr.supercore.error import ApiErrorCode, FlowerError
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

MAX_SECONDS_FAST: Final = SYSTEM_TIME_TOLERANCE
"""The SuperLink refuses every call from a member whose clock is further ahead than this."""
MAX_SECONDS_SLOW: Final = TIMESTAMP_TOLERANCE
KEY_REFUSED: Final = 3
"""The exit code of a SuperNode under `exit_if_key_is_refused`."""


class FleetApi:
    """A member's calls to the Fleet API. Any other outcome than those described is raised."""

    def __init__(self, client: FleetHttpClient, public_key: bytes) -> None:
        self._client = client
        self._public_key = public_key

    def is_key_registered(self) -> bool:
        """Tell whether the SuperLink has this key. Asking changes nothing there."""
        try:
            self._activate(heartbeat_interval=0)  # which Flower refuses, once it knows the key
        except httpx.HTTPStatusError as error:
            if _code_of(error) == ApiErrorCode.FLEET_NODE_ACTIVATION_FAILED:
                return False
            if _code_of(error) != ApiErrorCode.FLEET_INVALID_HEARTBEAT_INTERVAL:
                raise
        return True

    def is_key_in_use(self) -> bool:
        """Tell whether a node is connected with this registered key, by signing on and off."""
        try:
            node_id = self._activate(HEARTBEAT_MIN_INTERVAL)
        except httpx.HTTPStatusError as error:
            if _code_of(error) == ApiErrorCode.FLEET_NODE_ACTIVATION_FAILED:
                return True
            raise
        self._client.DeactivateNode(DeactivateNodeRequest(node_id=node_id))
        return False

    def _activate(self, heartbeat_interval: float) -> int:
        request = ActivateNodeRequest(
            public_key=self._public_key, heartbeat_interval=heartbeat_interval
        )
        return self._client.ActivateNode(request).node_id


@contextmanager
def open_fleet_api(
    address: str, authorities: bytes, key: ec.EllipticCurvePrivateKey
) -> Iterator[FleetApi]:
    """Connect as the SuperNode would, trusting these PEM certificates and signing with `key`."""
    insecure = False
    signer = NodeAuthHttpInterceptor(key, key.public_key())
    with FleetHttpClient.from_server_address(address, insecure, authorities, [signer]) as client:
        yield FleetApi(client, public_key_to_bytes(key.public_key()))


def exit_if_key_is_refused() -> None:
    """Patch this SuperNode to exit with `KEY_REFUSED`. Flower exits with 1 whatever the cause."""
    activate = FleetHttpClient.ActivateNode

    def activate_or_exit(client: FleetHttpClient, request: ActivateNodeRequest) -> Any:
        try:
            return activate(client, request)
        except httpx.HTTPStatusError as error:
            if _code_of(error) == ApiErrorCode.FLEET_NODE_ACTIVATION_FAILED:
                os._exit(KEY_REFUSED)  # it has nothing to sign off, and threads that would linger
            raise

    FleetHttpClient.ActivateNode = activate_or_exit  # type: ignore[method-assign,assignment]


def _code_of(error: httpx.HTTPStatusError) -> int | None:
    flower_error = FlowerError.from_json(error.response.text)
    return flower_error.code if flower_error else None
