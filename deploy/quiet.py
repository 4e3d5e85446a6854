"""Keeping Flower and Ray from contacting any host that the user didn't name."""

import os
import site
import sysconfig
from pathlib import Path
from typing import Final

NO_TELEMETRY: Final = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}

NO_DOWNLOADS: Final = {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1"}
"""Keeps transformers, peft and timm from asking their hub. The Dockerfile repeats these."""


def keep_quiet() -> None:
    """Turn off Flower's and Ray's telemetry, and keep calls on loopback away from web proxies."""
    no_proxy = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
    if no_proxy != "*":  # a site's web proxy must not get the calls between our own processes
        os.environ["no_proxy"] = f"{no_proxy},127.0.0.1,localhost".lstrip(",")
    os.environ.update(NO_TELEMETRY)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # or each build of a model has one
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # keeps a Ray that we start on loopback


def private_environment(home: Path) -> dict[str, str]:
    """Prepare `home` for Flower's and Ray's processes, and return their environment."""
    # Ray asks the cloud metadata addresses where it is, statistics or not, unless this file exists.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "XDG_CACHE_HOME": str(Path.home() / ".cache"),  # models that torch or a hub has cached
        "XDG_CONFIG_HOME": str(Path.home() / ".config"),
        "PYTHONUSERBASE": site.getuserbase(),
        **os.environ,
        "HOME": str(home),
        "FLWR_HOME": str(home / "flwr"),
        "RAY_TMPDIR": str(home),
        "RAY_ADDRESS": "local",
        # Flower starts its own commands by name, and the environment may not be activated.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
    }
