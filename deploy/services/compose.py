"""Running a command in one of the coordinator's containers, which alone can reach the SuperLink."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from fedtally.common.errors import RunError
from fedtally.deploy.bundle.deployment import chown_for_containers
from fedtally.deploy.bundle.proposal import BUNDLES_PROPOSAL
from fedtally.deploy.bundle.records import ACTIVITY_FOLDER, Registry
from fedtally.deploy.bundle.signing_key import BUNDLE_VARIABLE

# Docker then kills the ServerApp, which loses no more than stopping it does.
_SECONDS_TO_STOP: Final = 60


def compose_command() -> list[str]:
    """Return the command that runs Docker Compose on this machine."""
    for command in (["docker", "compose"], ["docker-compose"]):
        with suppress(FileNotFoundError, subprocess.CalledProcessError):
            subprocess.run([*command, "version"], capture_output=True, check=True)
            return command
    raise RunError("Docker Compose is not installed, and the coordinator runs in it.")


def run_service(
    coordinator: Path, service: str, arguments: Sequence[str], variables: Mapping[str, str]
) -> int:
    """Run a Compose service once with these arguments, and return its exit code."""
    tty_options = [] if sys.stdin.isatty() and sys.stdout.isatty() else ["-T"]
    command = [*_prepare_to_run(coordinator), *tty_options, service, *arguments]
    with subprocess.Popen(
        command, cwd=coordinator, env=_environment(coordinator, variables)
    ) as process:
        while True:
            try:
                return process.wait()
            except KeyboardInterrupt:  # Compose got it too, and is stopping the container
                continue


def start_service(
    coordinator: Path,
    service: str,
    arguments: Sequence[str],
    variables: Mapping[str, str],
    has_started: Callable[[], bool],
) -> int | None:
    """Start a service that outlives this terminal, and wait until it `has_started`.

    If it ends first, show its output and return its exit code.
    """
    command = [*_prepare_to_run(coordinator), "-T", service, *arguments]
    with tempfile.TemporaryFile("a+") as output:
        # Not Compose's own --detach, which hides a refusal, and in version 1 ignores --rm.
        process = subprocess.Popen(
            command,
            cwd=coordinator,
            env=_environment(coordinator, variables),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        while process.poll() is None:
            if has_started():
                return None
            time.sleep(0.2)
        output.seek(0)
        sys.stderr.write(output.read())
    return process.returncode


def stop_service(coordinator: Path, service: str) -> bool:
    """Stop a service that was run once, as Ctrl-C would, and tell whether it was running."""
    labels = {"project": Registry.read(coordinator).project, "service": service}
    filters = [f"--filter=label=com.docker.compose.{key}={value}" for key, value in labels.items()]
    containers = _docker("ps", "--quiet", *filters).split()
    if containers:
        _docker("stop", "-t", str(_SECONDS_TO_STOP), *containers)
    return bool(containers)


def _environment(coordinator: Path, variables: Mapping[str, str]) -> dict[str, str]:
    return {**os.environ, BUNDLE_VARIABLE: str(coordinator.resolve()), **variables}


def _docker(*words: str) -> str:
    done = subprocess.run(["docker", *words], capture_output=True, text=True)
    if done.returncode:
        raise RunError(f"`docker {words[0]}` failed. {done.stderr.strip()}")
    return done.stdout


def _prepare_to_run(coordinator: Path) -> list[str]:
    """Check that the coordinator is up, and return the start of a command that runs a service."""
    compose = compose_command()
    listed = subprocess.run(
        [*compose, "ps", "--services", "--filter", "status=running"],
        cwd=coordinator,
        capture_output=True,
        text=True,
    )
    if "superlink" not in listed.stdout.split():
        raise RunError(
            f"The coordinator is not running. Start it in {coordinator} with "
            f"`{' '.join(compose)} up -d`.\n{listed.stderr}".strip()
        )
    for folder in (coordinator / ACTIVITY_FOLDER, coordinator / BUNDLES_PROPOSAL):
        if not folder.exists():  # Docker would make it for root alone
            folder.mkdir()
            chown_for_containers(folder)
    return [*compose, "run", "--rm", "--no-deps"]
