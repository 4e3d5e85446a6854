"""Stands in for `docker compose` in a coordinator's folder: a service runs as a plain process.

tests/support/loopback.py puts this on the PATH as `docker`.
"""

import os
import socket
import sys
from pathlib import Path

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
    os.execv(sys.executable, [sys.executable, *entrypoint, *words[index + 1 :]])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["compose", "version"]:
            pass
        case ["compose", "ps", *_]:
            print("superlink" if superlink_is_up() else "")
        case ["compose", "run", *words]:
            run(words)
        case words:
            sys.exit(f"This stand-in for Docker doesn't know {words}.")
