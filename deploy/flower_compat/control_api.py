"""A SuperLink's Control API, which registers nodes and starts and stops runs.

Flower internals: `ControlHttpClient` with its protobuf messages, `build_fab_from_files` of the
`flwr` command, `NodeStatus` and `Status`.
"""

import hashlib
from dataclasses import dataclass

from flwr.cli.build import build_fab_from_files
from flwr.common.constant import Status
from flwr.proto import control_pb2
from flwr.proto.fab_pb2 import Fab
from flwr.supercore.constant import NodeStatus
from flwr.supercore.control.control_http_client import ControlHttpClient


@dataclass(frozen=True)
class KnownNode:
    """A node whose key the SuperLink has, or once had."""

    node_id: int
    name: str
    public_key: bytes
    """In PEM form."""
    is_registered: bool
    """False once it has been unregistered. Flower never accepts that key again."""
    is_connected: bool


class ControlApi:
    """A client of the Control API, over TLS."""

    def __init__(self, address: str, ca_certificate: bytes) -> None:
        insecure = False
        self._client = ControlHttpClient.from_server_address(address, insecure, ca_certificate, [])

    def list_nodes(self) -> list[KnownNode]:
        """Return every node that has ever been registered."""
        nodes = self._client.ListNodes(control_pb2.ListNodesRequest()).nodes_info
        return [
            KnownNode(
                node_id=node.node_id,
                name=node.name,
                public_key=node.public_key,
                is_registered=node.status != NodeStatus.UNREGISTERED,
                is_connected=node.status == NodeStatus.ONLINE,
            )
            for node in nodes
        ]

    def register_node(self, name: str, public_key: bytes) -> None:
        """Let the node with this PEM key connect, under this name."""
        self._client.RegisterNode(control_pb2.RegisterNodeRequest(public_key=public_key, name=name))

    def unregister_node(self, node_id: int) -> None:
        """Shut a node out for good."""
        self._client.UnregisterNode(control_pb2.UnregisterNodeRequest(node_id=node_id))

    def unfinished_runs(self, app_name: str) -> list[int]:
        """Return the IDs of this app's runs that are pending or running."""
        runs = self._client.ListRuns(control_pb2.ListRunsRequest()).run_dict
        return [
            run_id
            for run_id, run in runs.items()
            if run.fab_id.endswith(f"/{app_name}") and run.status.status != Status.FINISHED
        ]

    def start_run(self, pyproject: str) -> int:
        """Start a run of the app whose only file is this pyproject.toml, and return its ID."""
        bundle, _metadata = build_fab_from_files({"pyproject.toml": pyproject.encode()})
        fab = Fab(hash_str=hashlib.sha256(bundle).hexdigest(), content=bundle)
        return self._client.StartRun(control_pb2.StartRunRequest(fab=fab)).run_id

    def stop_run(self, run_id: int) -> None:
        """Stop a run."""
        self._client.StopRun(control_pb2.StopRunRequest(run_id=run_id))
