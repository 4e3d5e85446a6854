"""The user's own Ray cluster, and whether a job can run on it."""

import json
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import Any, Final

from fedtally.common.errors import InputError
from fedtally.common.study.job import Job
from fedtally.common.util.progress import log
from fedtally.common.util.wording import counted
from fedtally.deploy.processes import new_home, process_group
from fedtally.deploy.quiet import NO_TELEMETRY
from fedtally.deploy.simulation.pool import Node, Pool
from fedtally.server.run.folder import RunFolder

_CONNECT_SECONDS: Final = 5
_SURVEY_SECONDS: Final = 120
# Ray would otherwise try for minutes on a port that isn't its head's.
_SHORT_TIMEOUTS: Final = {
    "RAY_NUM_REDIS_GET_RETRIES": "1",
    "RAY_gcs_server_request_timeout_seconds": "15",
}


class Cluster:
    """A running Ray cluster, given by the HOST:PORT of its head."""

    pool: Pool
    """The workers for the job, set by `admit`."""

    def __init__(self, address: str) -> None:
        self._option = f"--ray-address {address}"
        found = re.fullmatch(r"([\w.-]+):([0-9]{1,5})", address)
        if not found or not 0 < int(found[2]) < 2**16:
            raise InputError(f"{self._option}: write the HOST:PORT that `ray start --head` shows.")
        try:
            socket.create_connection((found[1], int(found[2])), _CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            raise InputError(
                f"{self._option}: nothing answers there ({error}). Start the cluster, or give the "
                "address that `ray start --head` shows."
            ) from error
        self.environment = {
            "RAY_ADDRESS": address,
            # Workers inherit their node's variables, not ours. Ray adds this to Flower's ray.init.
            "RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps({"runtime_env": {"env_vars": NO_TELEMETRY}}),
        }

    def admit(self, job: Job) -> None:
        """Check that the cluster can run the job, and choose its pool of workers.

        What is refused here would otherwise show as absent members, or as a run that hangs.
        """
        log.info("Checking the Ray cluster")
        survey = self._survey(job)
        threads = job.study.settings.simulation.threads
        faults_by_node = {
            Node(node["name"], node["cpus"], node["gpus"]): node["faults"]
            for node in survey["nodes"]
        }
        pool = Pool.fitted(list(faults_by_node), len(job.sites), threads)
        if pool is None:
            raise InputError(
                f"{self._option}: no node has the {counted(threads, 'CPU')} that a member needs. "
                "Lower simulation.threads, or add a node."
            )
        faults = [
            f"Ray node {node.name} {fault}."
            for node in pool.nodes
            for fault in faults_by_node[node]
        ]
        if faults:
            raise InputError(*faults)
        if busy := [f"{used:g} of its {kind}s" for kind, used in survey["in_use"].items() if used]:
            raise InputError(
                f"{self._option}: other work holds {' and '.join(busy)}, and Flower's engine needs "
                "the whole cluster. Wait for that work, or use another cluster."
            )
        concurrency = pool.concurrency(len(job.sites))
        log.info("Members run %d at a time, on %s", concurrency, counted(len(pool.nodes), "node"))
        self.pool = pool

    def _survey(self, job: Job) -> dict[str, Any]:
        """Run the `cluster_survey` program, and return its result."""
        home = new_home()
        request_file = home / "request.json"
        result_file = home / "result.json"
        ray_log = RunFolder(job.out).events.with_name("ray.log")
        ray_log.parent.mkdir(exist_ok=True)
        with (
            ray_log.open("wb") as output,
            process_group(home, output, self.environment | _SHORT_TIMEOUTS) as processes,
            # A new folder, which a node can see only if it shares the run's file system.
            tempfile.TemporaryDirectory(prefix=".", dir=job.out) as scratch,
        ):
            inputs = [str(path) for path in (job.study.folder, *job.sites.values())]
            request_file.write_text(json.dumps({"inputs": inputs, "scratch": scratch}))
            program = (sys.executable, "-P", "-m", "fedtally.deploy.simulation.cluster_survey")
            with suppress(subprocess.TimeoutExpired):
                process = processes.start(*program, str(request_file), str(result_file))
                process.wait(_SURVEY_SECONDS)
            if not result_file.exists():
                raise InputError(
                    f"{self._option}: could not join a Ray cluster there. The port must be the "
                    "head's own (6379 by default), and this machine one of its nodes, with the "
                    f"same versions of Ray and Python. See {ray_log}."
                )
            survey: dict[str, Any] = json.loads(result_file.read_text())
            return survey
