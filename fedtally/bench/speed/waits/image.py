"""The size of a member's image, which is built from a kit's own source."""

import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from fedtally.bench.speed.waits.timing import Measurement, Setup, run_timed
from fedtally.common.errors import InputError
from fedtally.deploy.bundle.source import copy_source

# Docker takes each one's value from the environment, as a kit's Compose file does.
_PASSED_ON: Final = (
    *("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"),
    "FEDTALLY_PROXY_CA",
)


def measure(setup: Setup) -> Iterator[Measurement]:
    """Build the image for CPUs and the one for GPUs, and remove each once it is measured."""
    if (docker := shutil.which("docker")) is None:
        raise InputError("--wait image needs Docker.")
    copy_source(setup.folder)
    cpu, gpu = (_gigabytes(Path(docker), setup.folder, device) for device in ("cpu", "gpu"))
    yield Measurement("A member's image", "GB", cpu, "the image for GPUs", gpu)


def _gigabytes(docker: Path, source: Path, device: str) -> float:
    name = f"fedtally-bench:{secrets.token_hex(6)}-{device}"
    arguments = [f"BUILD_FOR={device}", *_PASSED_ON]
    if base := os.environ.get("FEDTALLY_BASE_IMAGE"):
        arguments.append(f"BASE_IMAGE={base}")
    options = [f"--build-arg={argument}" for argument in arguments]
    run_timed(
        docker, "build", "--file=deploy/Dockerfile", f"--tag={name}", *options, ".", cwd=source
    )
    try:
        # The layers' own sizes, since with some stores `inspect` gives the compressed size.
        history = [str(docker), "history", "--human=false", "--format={{.Size}}", name]
        return sum(map(int, subprocess.check_output(history).split())) / 1e9
    finally:
        run_timed(docker, "rmi", name, cwd=source)
