"""Stands in for `docker compose` in a coordinator's folder: a service runs as a plain process.

tests/support/loopback.py puts this on the PATH as `docker`.
"""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import yaml


def superlink_is_up():
    host, port = os.environ["FEDTALLY_SUPERLINK"].split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def run(words):
    """Become the first service that the words name, with the words after it as its arguments."""
    services = yaml.safe_load(Path("docker-compose.yml").read_text())["services"]
    index = next(index for index, word in enumerate(words) if word in services)
    _python, *entrypoint = services[words[index]]["entrypoint"]
    Path(os.environ["TMPDIR"], f"{words[index]}.pid").write_text(str(os.getpid()))
    os.execv(sys.executable, [sys.executable, *entrypoint, *words[index + 1 :]])


def running(service):
    """Return the ID of the service's latest process, if that has not ended."""
    with suppress(FileNotFoundError, psutil.NoSuchProcess):
        process = psutil.Process(int(Path(os.environ["TMPDIR"], f"{service}.pid").read_text()))
        if process.status() != psutil.STATUS_ZOMBIE:
            return process.pid
    return ""


def stop(pid):
    process = psutil.Process(pid)
    process.terminate()
    process.wait()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["compose", "version"]:
            pass
        case ["compose", "ps", *_]:
            print("superlink" if superlink_is_up() else "")
        case ["compose", "run", *words]:
            run(words)
        case ["ps", *_, service_filter]:
            print(running(service_filter.rpartition("=")[2]))
        case ["stop", *_, pid]:
            stop(int(pid))
        case words:
            sys.exit(f"This stand-in for Docker doesn't know {words}.")
