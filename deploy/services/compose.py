"""Running a command in one of the coordinator's containers, which alone can reach the SuperLink."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fedtally.common.errors import RunError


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
    tty_options = [] if sys.stdin.isatty() and sys.stdout.isatty() else ["-T"]
    command = [*compose, "run", "--rm", "--no-deps", *tty_options, service, *arguments]
    environment = {**os.environ, **variables}
    with subprocess.Popen(command, cwd=coordinator, env=environment) as process:
        while True:
            try:
                return process.wait()
            except KeyboardInterrupt:  # Compose got it too, and is stopping the container
                continue
