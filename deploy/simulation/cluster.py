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
from fedtally.deploy.quiet import NO_REPORTING
from fedtally.deploy.simulation.pool import Node, Pool
from fedtally.server.run.folder import RunFolder

_CONNECT_SECONDS: Final = 5
_SURVEY_SECONDS: Final = 120
# Ray would otherwise try for minutes on a port that isn't its head's.
_IMPATIENT: Final = {
    "RAY_NUM_REDIS_GET_RETRIES": "1",
    "RAY_gcs_server_request_timeout_seconds": "15",
}


class Cluster:
    pool: Pool
    """For the job that was admitted."""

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
            "RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps({"runtime_env": {"env_vars": NO_REPORTING}}),
        }

    def admit(self, job: Job) -> None:
        """Refuse what would otherwise show as absent members, or as a run that hangs."""
        log.info("Checking the Ray cluster")
        survey, threads = self._survey(job), job.study.settings.simulation.threads
        faults = {Node(n["name"], n["cpus"], n["gpus"]): n["faults"] for n in survey["nodes"]}
        if not (pool := Pool.fitted(list(faults), len(job.sites), threads)):
            raise InputError(
                f"{self._option}: no node has the {counted(threads, 'CPU')} that a member needs. "
                "Lower simulation.threads, or add a node."
            )
        if unfit := [f"Ray node {n.name} {fault}." for n in pool.nodes for fault in faults[n]]:
            raise InputError(*unfit)
        if busy := [f"{used:g} of its {kind}s" for kind, used in survey["in_use"].items() if used]:
            raise InputError(
                f"{self._option}: other work holds {' and '.join(busy)}, and Flower's engine needs "
                "the whole cluster. Wait for that work, or use another cluster."
            )
        at_once, nodes = pool.at_once(len(job.sites)), counted(len(pool.nodes), "node")
        log.info("Members run %d at a time, on %s", at_once, nodes)
        self.pool = pool

    def _survey(self, job: Job) -> dict[str, Any]:
        home, ray_log = new_home(), RunFolder(job.out).events.with_name("ray.log")
        question, answer = home / "question.json", home / "answer.json"
        ray_log.parent.mkdir(exist_ok=True)
        with (
            ray_log.open("wb") as output,
            process_group(home, output, self.environment | _IMPATIENT) as processes,
            # A new name, which a node's own folder at the same path doesn't have.
            tempfile.TemporaryDirectory(prefix=".", dir=job.out) as scratch,
        ):
            inputs = [str(path) for path in (job.study.folder, *job.sites.values())]
            question.write_text(json.dumps({"inputs": inputs, "scratch": scratch}))
            program = (sys.executable, "-P", "-m", "fedtally.deploy.simulation.cluster_survey")
            with suppress(subprocess.TimeoutExpired):
                processes.start(*program, str(question), str(answer)).wait(_SURVEY_SECONDS)
            if not answer.exists():
                raise InputError(
                    f"{self._option}: could not join a Ray cluster there. The port must be the "
                    "head's own (6379 by default), and this machine one of its nodes, with the "
                    f"same versions of Ray and Python. See {ray_log}."
                )
            survey: dict[str, Any] = json.loads(answer.read_text())
            return survey
