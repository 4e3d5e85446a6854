"""Docker, for the tests of real deployments."""

import json
import os
import subprocess
import sysconfig
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fedtally.deploy.services.compose import compose_command
from tests.support.machine import lacking, program

RECIPE = Path(__file__).with_name("base_image.sh")
BORROWED = [f"{sysconfig.get_path('purelib')}:/borrowed:ro"]
# Seconds between polls that run `docker`. Each takes processor time from the containers.
DOCKER_PAUSE = 1

compose = cache(compose_command)


def docker(*words):
    """Run a Docker command, and return its output."""
    return subprocess.check_output(["docker", *words], text=True, stderr=subprocess.STDOUT)


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


@cache
def base_image():
    """Return the name of the base image, which is built if it is missing."""
    if not succeeds(program("docker"), "info"):
        lacking("a running Docker")
    if not succeeds("docker", "compose", "version"):
        program("docker-compose")
    built = subprocess.run(["sh", RECIPE], stdout=subprocess.PIPE, text=True)
    if built.returncode:
        program("debootstrap")
        if os.getuid():
            lacking("root, once, to build a base image")
    built.check_returncode()
    return built.stdout.split()[0]


@dataclass
class Project:
    """A folder with a Compose file."""

    folder: Path

    def override(self, **content):
        (self.folder / "docker-compose.override.yml").write_text(json.dumps(content))

    def __call__(self, *words):
        done = subprocess.run([*compose(), *words], cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def container(self, service):
        """Return the service's newest container. Docker answers far sooner than Compose."""
        labels = {"project.working_dir": self.folder, "service": service}
        filters = [f"--filter=label=com.docker.compose.{key}={v}" for key, v in labels.items()]
        return docker("ps", "--all", "--quiet", *filters).split()[0]

    def inspect(self, service):
        return json.loads(docker("inspect", self.container(service)))[0]

    def logs(self, service):
        return docker("logs", self.container(service))

    def logs_since_start(self, service):
        """Return the log without what was written before the container's latest start."""
        container = self.inspect(service)
        return docker("logs", "--since", container["State"]["StartedAt"], container["Id"])

    def down(self):
        print(self("logs", "--no-color", "--tail", "40"))  # pytest shows this on a failure
        self("down", "--volumes", "--remove-orphans", "--timeout", "1")
