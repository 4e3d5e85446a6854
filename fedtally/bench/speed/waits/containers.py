"""The wait for round one in containers, beside the same study inline.

The coordinator and every member run on this machine. `FEDTALLY_BASE_IMAGE` names the image's base,
as in any deployment. A base with /borrowed on its PYTHONPATH finds this environment there.
"""

import json
import secrets
import subprocess
import sysconfig
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Final

from fedtally.bench.speed.waits.federation import DigitsStudy
from fedtally.bench.speed.waits.timing import THIS_PROGRAM, Measurement, Setup, run_timed
from fedtally.common.errors import RunError
from fedtally.common.study.study import Study
from fedtally.deploy.processes import LOOPBACK, free_port
from fedtally.deploy.services.compose import compose_command
from fedtally.server.run.folder import RunFolder

_HOST: Final = "coordinator.test"
_BORROWING: Final = {"volumes": [f"{sysconfig.get_path('purelib')}:/borrowed:ro"]}


def measure(setup: Setup) -> Iterator[Measurement]:
    """Time `run --report-only` with every member connected, and then `simulate` inline."""
    study = DigitsStudy.write(setup, "resnet18", 10, 100, {"training.teacher-epochs": 1})
    with _in_containers(study):
        run = ("run", "deployment", "--out", "deployed", "--report-only")
        deployed = run_timed(THIS_PROGRAM, *run, cwd=setup.folder)
    valued = RunFolder(setup.folder / "deployed").evidence.load().names
    if len(valued) < len(study.sites):
        raise RunError("A member missed round one, so its time would mean nothing.")
    simulate = ("simulate", "study", "--sites", "sites", "--out", "inline", "--report-only")
    inline = run_timed(THIS_PROGRAM, *simulate, "--runtime", "inline", cwd=setup.folder)
    what = f"Round one in containers, {study}"
    yield Measurement(what, "s", deployed.seconds, "inline", inline.seconds)


@contextmanager
def _in_containers(study: DigitsStudy) -> Iterator[None]:
    """Start the deployment as its users would, on a network that stands in for the internet."""
    kits = study.deploy(f"{_HOST}:8443")
    threads = Study.load(study.folder / "study").settings.simulation.threads
    compose = compose_command()
    network = {"external": True, "name": f"fedtally-bench-{secrets.token_hex(3)}"}
    down = (*compose, "down", "--volumes", "--timeout", "1")

    def start_member(kit: Path) -> None:
        _override(kit, {"member": _BORROWING}, {"default": network})
        (kit / ".env").write_text(f"FEDTALLY_THREADS={threads}\n")
        _call("sh", "start.sh", str(kits[kit]), cwd=kit)

    with ExitStack() as stack:
        _call("docker", "network", "create", "--internal", str(network["name"]), cwd=study.folder)
        stack.callback(_call, "docker", "network", "rm", str(network["name"]), cwd=study.folder)
        proxy = {"networks": {"control": {}, "outside": {}, "between": {"aliases": [_HOST]}}}
        services = {"superlink": _BORROWING, "serverapp": _BORROWING, "proxy": proxy}
        _override(study.coordinator, services, {"between": network})
        with (study.coordinator / ".env").open("a") as settings:
            settings.write(f"FEDTALLY_PUBLISH={LOOPBACK}:{free_port()}\n")
        stack.callback(_call, *down, cwd=study.coordinator)
        _call(*compose, "up", "-d", cwd=study.coordinator)
        for kit in kits:
            stack.callback(_call, *down, cwd=kit)
        with ThreadPoolExecutor() as pool:
            list(pool.map(start_member, kits))
        yield


def _override(folder: Path, services: Mapping[str, object], networks: Mapping[str, object]) -> None:
    content = json.dumps({"services": services, "networks": networks})
    (folder / "docker-compose.override.yml").write_text(content)


def _call(*words: str, cwd: Path) -> None:
    done = subprocess.run(words, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RunError(f"`{' '.join(words)}` failed:\n{(done.stdout + done.stderr)[-2000:]}")
