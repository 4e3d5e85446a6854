"""A heartbeat that outlasts any failure, in place of Flower's.

Flower's thread ends at the first unexpected answer, while its process lives on as if all were well.

Flower internals: the interface of `HeartbeatSender`.
"""

import threading
from collections.abc import Callable
from contextlib import suppress

from fedtally.deploy.flower_compat.timeouts import BEAT_SECONDS


class Heartbeat:
    """Calls `beat` every few seconds from a thread, whether or not it raises."""

    def __init__(self, beat: Callable[[], object]) -> None:
        self._beat = beat
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    @property
    def is_running(self) -> bool:
        """Whether it has been started, and not stopped."""
        return self._thread.is_alive() and not self._stopped.is_set()

    def start(self) -> None:
        """Beat now, and go on."""
        self._thread.start()

    def stop(self) -> None:
        """Stop, once any beat under way is over."""
        self._stopped.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopped.is_set():
            with suppress(Exception):  # the process's other calls report what is wrong
                self._beat()
            self._stopped.wait(BEAT_SECONDS)
