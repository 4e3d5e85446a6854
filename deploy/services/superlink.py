"""The deployment's SuperLink: keeping it running with the registry's keys, and running on it."""

import hashlib
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, NoReturn

import httpx
from flwr.cli.build import build_fab_from_files
from flwr.common.constant import Status
from flwr.common.serde import run_from_proto
from flwr.proto import control_pb2 as control
from flwr.proto.fab_pb2 import Fab
from flwr.proto.runtime_pb2 import PullTaskInputRequest
from flwr.serverapp import Grid
from flwr.supercore.constant import NodeStatus, TaskType
from flwr.supercore.control.control_http_client import ControlHttpClient
from flwr.supercore.run import RunNotRunningException
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid

from fedtally.common.errors import InputError, RunError
from fedtally.common.util.progress import log
from fedtally.deploy.bundle.keys import as_pem
from fedtally.deploy.bundle.records import Registry
from fedtally.deploy.flower_app import app_project
from fedtally.deploy.flower_compat.runtime_api import RuntimeApi, acquire, working
from fedtally.deploy.processes import process_group

_PORT: Final = 8000
_SECONDS_TO_ANSWER: Final = 30
# Flower ends a run after a minute without its heartbeat, so waiting much longer gains nothing.
_SECONDS_TO_COME_BACK: Final = 120


def serve_superlink(coordinator: Path, state: Path) -> NoReturn:
    """Run the SuperLink, and make its nodes follow the registry as that changes."""
    link, tls, applied = SuperLink(coordinator, "localhost"), coordinator / "tls", None
    with process_group(Path(tempfile.mkdtemp(prefix="fedtally-"))) as processes:
        superlink = processes.start(
            *(sys.executable, "-m", "fedtally.deploy.flower_compat.superlink_patch"),
            *("--enable-supernode-auth", "--isolation", "process"),
            *("--database", str(state / "superlink.db"), "--host", "0.0.0.0", "--port", str(_PORT)),
            *("--ssl-ca-certfile", str(coordinator / "public/ca.crt")),
            *("--ssl-certfile", str(tls / "server.crt"), "--ssl-keyfile", str(tls / "server.key")),
        )
        while superlink.poll() is None:
            with suppress(httpx.TransportError):  # it is still starting
                if (registry := Registry.read(coordinator)) != applied:
                    link.register(registry)
                    applied = registry
            time.sleep(1)
    raise RunError(f"The SuperLink stopped with exit code {superlink.returncode}.")


class SuperLink:
    def __init__(self, coordinator: Path, host: str = "superlink") -> None:
        self._api = RuntimeApi(f"{host}:{_PORT}", (coordinator / "public/ca.crt").read_bytes())
        self._control = ControlHttpClient.from_server_address(
            self._api.address, False, self._api.authority, []
        )

    def register(self, registry: Registry) -> None:
        """Make the registered nodes exactly the registry's members."""
        wanted = {as_pem(key): name for name, key in registry.members.items() if key}
        for node in self._control.ListNodes(control.ListNodesRequest()).nodes_info:
            # Flower never takes a key back once it has been unregistered.
            if wanted.pop(node.public_key, None) is None and node.status != NodeStatus.UNREGISTERED:
                self._control.UnregisterNode(control.UnregisterNodeRequest(node_id=node.node_id))
                log.info("Revoked a key of %s", node.name)
        for key, name in wanted.items():
            self._control.RegisterNode(control.RegisterNodeRequest(public_key=key, name=name))
            log.info("Registered %s", name)

    @contextmanager
    def grid(self, app_name: str) -> Iterator[Grid]:
        """Start a Flower run in place of any earlier one of this name, and give its grid."""
        try:
            self._stop_runs(app_name)
            token = self._start_run(app_name)
            grid = HttpGrid(self._api.address, root_certificates=self._api.authority, token=token)
            grid._retry_invoker.max_time = _SECONDS_TO_COME_BACK  # Flower would wait for ever
            with self._api.client(token) as client, working(client):
                task = client.PullTaskInput(PullTaskInputRequest())
                TaskIdentity.task_id, TaskIdentity.run_id = task.task_id, task.run.run_id
                TaskIdentity.node_id = task.context.node_id
                grid.set_run(run_from_proto(task.run))
                yield grid
        except (httpx.HTTPError, RunNotRunningException) as error:
            raise RunError(
                "The SuperLink is not answering, or has ended this run. See `docker compose logs "
                "superlink` in the coordinator's folder."
            ) from error

    def _stop_runs(self, app_name: str) -> None:
        give_up = time.monotonic() + _SECONDS_TO_ANSWER
        while True:
            try:
                runs = self._control.ListRuns(control.ListRunsRequest()).run_dict
                break
            except httpx.TransportError:  # it may be starting
                if time.monotonic() > give_up:
                    raise
                time.sleep(1)
        for run_id, run in runs.items():
            if run.fab_id.endswith(f"/{app_name}") and run.status.status != Status.FINISHED:
                self._control.StopRun(control.StopRunRequest(run_id=run_id))

    def _start_run(self, app_name: str) -> str:
        """The token of the new run's ServerApp task."""
        bundle, _ = build_fab_from_files({"pyproject.toml": app_project(app_name, {}).encode()})
        fab = Fab(hash_str=hashlib.sha256(bundle).hexdigest(), content=bundle)
        run_id = self._control.StartRun(control.StartRunRequest(fab=fab)).run_id
        with self._api.client() as client:
            while task := acquire(client, TaskType.SERVER_APP):
                if task.task.run_id == run_id:
                    return task.token
                self._control.StopRun(control.StopRunRequest(run_id=task.task.run_id))
        raise InputError("Another command started at the same moment. Try again.")
