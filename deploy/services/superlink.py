"""The deployment's SuperLink: serving it with the registry's keys, and starting runs on it."""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, NoReturn

import httpx
from flwr.serverapp import Grid

from fedtally.common.errors import InputError, RunError
from fedtally.common.util.progress import log
from fedtally.deploy.bundle.keys import as_pem
from fedtally.deploy.bundle.records import INTERNAL_TLS, Registry
from fedtally.deploy.flower_app import app_project
from fedtally.deploy.flower_compat.control_api import ControlApi
from fedtally.deploy.flower_compat.runtime_api import RuntimeApi, open_task_queue
from fedtally.deploy.flower_compat.server_task import calling_superlink, open_server_grid
from fedtally.deploy.processes import command_options, process_group

_PORT: Final = 8000
_STARTUP_SECONDS: Final = 30


def serve_superlink(coordinator: Path, state: Path) -> NoReturn:
    """Run the SuperLink, and keep its nodes in step with the registry as that changes."""
    superlink = SuperLink(coordinator, _address("localhost"))
    applied_registry = None
    with process_group(Path(tempfile.mkdtemp(prefix="fedtally-"))) as processes:
        process = processes.start(*_superlink_command(coordinator, state))
        while process.poll() is None:
            with suppress(httpx.TransportError):  # it is still starting
                registry = Registry.read(coordinator)
                if registry != applied_registry:
                    superlink.sync_nodes(registry)
                    applied_registry = registry
            time.sleep(1)
    raise RunError(f"The SuperLink stopped with exit code {process.returncode}.")


def _address(host: str) -> str:
    """Return the SuperLink's HOST:PORT. Tests without containers name another."""
    return os.environ.get("FEDTALLY_SUPERLINK", f"{host}:{_PORT}")


def _superlink_command(coordinator: Path, state: Path) -> list[str]:
    host, port = _address("0.0.0.0").split(":")
    program = [sys.executable, "-m", "fedtally.deploy.flower_compat.superlink_patch"]
    # A company's certificate is for the proxy. It lacks the names by which containers call this.
    tls = coordinator / (INTERNAL_TLS if (coordinator / INTERNAL_TLS).exists() else "tls")
    options = {
        "--isolation": "process",
        "--database": state / "superlink.db",
        "--host": host,
        "--port": port,
        "--ssl-ca-certfile": coordinator / "public/ca.crt",
        "--ssl-certfile": tls / "server.crt",
        "--ssl-keyfile": tls / "server.key",
    }
    return [*program, "--enable-supernode-auth", *command_options(options)]


class SuperLink:
    """A client of the deployment's SuperLink, which only the coordinator's containers can reach."""

    def __init__(self, coordinator: Path, address: str | None = None) -> None:
        address = address or _address("superlink")
        ca_certificate = (coordinator / "public/ca.crt").read_bytes()
        self._runtime = RuntimeApi(address, ca_certificate)
        self._control = ControlApi(address, ca_certificate)

    def sync_nodes(self, registry: Registry) -> None:
        """Make the registered nodes exactly the registry's members."""
        names_by_key = {as_pem(key): name for name, key in registry.members.items() if key}
        nodes = self._control.list_nodes()
        for node in nodes:
            if node.is_registered and node.public_key not in names_by_key:
                self._control.unregister_node(node.node_id)
                log.info("Revoked a key of %s", node.name)
        # This includes the unregistered keys, which Flower would refuse to register again.
        known_keys = {node.public_key for node in nodes}
        for key, name in names_by_key.items():
            if key not in known_keys:
                self._control.register_node(name, key)
                log.info("Registered %s", name)

    def connected_members(self) -> set[str]:
        """Return the names of the members that are connected."""
        with calling_superlink():
            return {node.name for node in self._control.list_nodes() if node.is_connected}

    @contextmanager
    def grid(self, app_name: str, grace: float) -> Iterator[Grid]:
        """Start a Flower run in place of any earlier one of this name, and yield its grid.

        The grid waits `grace` seconds for a member that goes offline.
        """
        with calling_superlink():
            for run_id in self._unfinished_runs(app_name):
                self._control.stop_run(run_id)
            token = self._start_run(app_name)
            with open_server_grid(self._runtime, token, grace) as grid:
                yield grid

    def _unfinished_runs(self, app_name: str) -> list[int]:
        """Return the IDs of the app's unfinished runs, waiting for a SuperLink that is starting."""
        deadline = time.monotonic() + _STARTUP_SECONDS
        while True:
            try:
                return self._control.unfinished_runs(app_name)
            except httpx.TransportError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(1)

    def _start_run(self, app_name: str) -> str:
        """Start a run, and return the token of its ServerApp task."""
        run_id = self._control.start_run(app_project(app_name, {}))
        with open_task_queue(self._runtime) as queue:
            while task := queue.acquire_server_task():
                if task.run_id == run_id:
                    return task.token
                self._control.stop_run(task.run_id)  # its task is taken, so nothing will run it
        raise InputError("Another command started at the same moment. Try again.")
