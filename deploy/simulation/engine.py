"""The flower runtime: Flower's simulation engine, behind a SuperLink of the run's own."""

import json
import logging
import socket
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Final

import tomlkit
import torch

from fedtally.common.errors import RunError
from fedtally.common.model.device import best_device
from fedtally.common.study.job import Job
from fedtally.common.util.cpus import usable_cpus
from fedtally.common.util.files import write_atomically
from fedtally.common.util.progress import Event, EventReader, log
from fedtally.deploy.flower_app import app_project
from fedtally.deploy.processes import (
    LOOPBACK,
    ProcessGroup,
    command_options,
    free_port,
    new_home,
    process_group,
)
from fedtally.deploy.simulation.cluster import Cluster
from fedtally.deploy.simulation.pool import Node, Pool
from fedtally.server.run.folder import RunFolder

CONNECTION: Final = "fedtally"
_START_SECONDS: Final = 120


def run_on_engine(job: Job) -> None:
    """Run the job on Flower's simulation engine, with a Ray instance on this machine."""
    threads = job.study.settings.simulation.threads
    workers = max(1, min(len(job.sites), usable_cpus() // threads))
    gpus = torch.cuda.device_count() if best_device().type == "cuda" else 0
    pool = Pool((Node(LOOPBACK, workers, gpus),), cpus_each=1)
    _run(job, pool, f"init-args-num-cpus={workers}", {})


def run_on_cluster(job: Job, cluster: Cluster) -> None:
    """Run the job on Flower's simulation engine, on a Ray cluster that has admitted it."""
    _run(job, cluster.pool, "", cluster.environment)


def _run(job: Job, pool: Pool, ray_options: str, variables: Mapping[str, str]) -> None:
    job = job.model_copy(update={"turns": pool.turns(len(job.sites))})
    folder = RunFolder(job.out)
    home = new_home()
    folder.events.parent.mkdir(exist_ok=True)
    events = EventReader(folder.events)
    flower_log = folder.events.with_name("flower.log")

    log.info("Starting Flower's simulation engine")
    # A coordinator that outlived its members for a moment would save a round that they had missed.
    with (
        flower_log.open("ab") as output,
        process_group(home, output, variables, abort_at_once=True) as processes,
    ):
        servers = start_superlink(processes, home)
        # Flower sends the app to its workers. They read the job from the run's folder.
        app = home / "app"
        run_config = job.write(flower_log.parent)
        write_atomically(app / "pyproject.toml", app_project("fedtally-study", run_config))
        resources = (
            f"num-supernodes={len(job.sites)} client-resources-num-cpus={pool.cpus_each} "
            f"client-resources-num-gpus={pool.gpus_each} {ray_options}"
        )
        run = processes.start(
            "flwr", "run", str(app), CONNECTION, "--stream", "--federation-config", resources
        )
        relayed = _relay_events(events, [run, *servers])
        failures = [event.text for event in relayed if event.level == logging.CRITICAL]
        if failures:
            raise RunError(failures[-1])
        if not _run_completed(processes):  # `flwr run` exits 0 whatever became of the run
            raise RunError(f"Flower's simulation engine stopped early. See {flower_log}.")


def start_superlink(processes: ProcessGroup, home: Path) -> list[subprocess.Popen[bytes]]:
    """Start a SuperLink and a SuperExec on loopback, and return their processes.

    The group's `flwr` commands then reach the SuperLink by the name `CONNECTION`.
    """
    port = free_port()
    address = f"{LOOPBACK}:{port}"
    (home / "flwr").mkdir()
    connections = {"default": CONNECTION, CONNECTION: {"address": address, "insecure": True}}
    (home / "flwr" / "config.toml").write_text(tomlkit.dumps({"superlink": connections}))

    # The SuperExec is started apart: one that the SuperLink starts leaves the process group.
    options = command_options({"--isolation": "process", "--host": LOOPBACK, "--port": port})
    superlink = processes.start("flower-superlink", "--insecure", "--simulation", *options)
    deadline = time.monotonic() + _START_SECONDS
    while not _is_listening(port):
        if superlink.poll() is not None or time.monotonic() > deadline:
            raise RunError("Flower's SuperLink did not start. See logs/flower.log in the run.")
        time.sleep(0.1)
    superexec = processes.start("flower-superexec", "--insecure", "--runtime-api-address", address)
    return [superlink, superexec]


def _is_listening(port: int) -> bool:
    with socket.socket() as connection:
        return connection.connect_ex((LOOPBACK, port)) == 0


def _relay_events(events: EventReader, processes: list[subprocess.Popen[bytes]]) -> list[Event]:
    """Log the ServerApp's events in this process until a process ends, and return them."""
    relayed = []
    running = True
    while running:
        time.sleep(0.1)
        running = all(process.poll() is None for process in processes)
        for event in events.new_events():
            event.emit()
            relayed.append(event)
    return relayed


def _run_completed(processes: ProcessGroup) -> bool:
    listing = processes.start("flwr", "list", CONNECTION, "--format", "json", capture=True)
    runs = json.loads(listing.communicate()[0] or "{}").get("runs", [])
    return [run["status"] for run in runs] == ["finished:completed"]
