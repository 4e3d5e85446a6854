"""Child processes that end when this process does, even if it is killed."""

import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Final

from fedtally.deploy.quiet import private_environment

LOOPBACK: Final = "127.0.0.1"

# The shell waits on a pipe that only we hold open. However we end, it then ends its whole group.
# It sends the signal that it reads or, if we were cut off and wrote none, its argument.
_WATCHDOG = (
    'read signal; signal=${signal:-$1}; trap "" "$signal"; kill -s "$signal" 0; sleep 1; '
    'rm -rf -- "$0"; kill -KILL 0'
)
# Neither Flower nor Ray handles this signal, so it acts as KILL, which would end the shell too.
_AT_ONCE: Final = "USR2"


class ProcessGroup:
    """Child processes that share an environment, an output file and a watchdog that ends them."""

    def __init__(
        self, leader: int, environment: Mapping[str, str], output: IO[bytes] | None
    ) -> None:
        self._leader = leader
        self._environment = environment
        self._output = output
        self.started: list[subprocess.Popen[bytes]] = []

    def start(self, *command: str, capture: bool = False) -> subprocess.Popen[bytes]:
        """Start a command in the group. With `capture`, its standard output is a pipe."""
        process = subprocess.Popen(
            command,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if capture else self._output,
            stderr=self._output,
            process_group=self._leader,
        )
        self.started.append(process)
        return process


def new_home() -> Path:
    """Create a private home folder for a group of processes."""
    # Not under TMPDIR: Ray puts sockets here, and a socket's path has room for about 100 bytes.
    return Path(tempfile.mkdtemp(prefix="fedtally-", dir="/tmp"))


@contextmanager
def process_group(
    home: Path,
    output: IO[bytes] | None = None,
    variables: Mapping[str, str] | None = None,
    *,
    abort_at_once: bool = False,
) -> Iterator[ProcessGroup]:
    """Yield a group for Flower's and Ray's processes, and end them all on leaving.

    They write to `output`, and get the quiet environment with `variables` on top. When they have
    ended, `home` is removed. With `abort_at_once`, they get no time to shut down if this process is
    interrupted or killed.
    """
    watchdog = subprocess.Popen(
        ["sh", "-c", _WATCHDOG, home, _AT_ONCE if abort_at_once else "TERM"],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        process_group=0,
    )
    group = ProcessGroup(watchdog.pid, private_environment(home) | dict(variables or {}), output)
    signal = b""
    try:
        yield group
        signal = b"TERM\n"
    finally:
        watchdog.communicate(signal)
        for process in group.started:
            process.wait()


def command_options(options: Mapping[str, object]) -> list[str]:
    """Return the arguments of a command line that gives each flag its value."""
    return [argument for flag, value in options.items() for argument in (flag, str(value))]


def free_port() -> int:
    """Return a TCP port on loopback that nothing listens on."""
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])
