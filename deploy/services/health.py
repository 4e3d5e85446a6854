"""Watching a member's SuperNode, whose process can live on while it does nothing."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Final

from fedtally.common.util.progress import log
from fedtally.deploy.flower_compat.timeouts import OFFLINE_SECONDS

_SECONDS_TO_START: Final = 300
_SECONDS_TO_SIGN_OFF: Final = 5


class SuperNode:
    """A SuperNode's process, and the file that it touches at each heartbeat once it is connected.

    It touches that even when the line is down, so no outage costs the work that is under way.
    """

    def __init__(self, process: subprocess.Popen[bytes], pulse: Path) -> None:
        self.process = process
        self._pulse = pulse
        self._last_pulse: float | None = None
        self._checked_at = time.monotonic()
        self._silence = 0.0

    @property
    def has_connected(self) -> bool:
        """Whether `is_healthy` has seen a heartbeat."""
        return self._last_pulse is not None

    def is_healthy(self) -> bool:
        """Tell whether it runs and has not fallen silent. Call this at least once a second."""
        now = time.monotonic()
        self._silence += min(now - self._checked_at, 1)  # any longer, and we were paused too
        self._checked_at = now
        pulse = self._pulse.stat().st_mtime if self._pulse.exists() else None
        if pulse != self._last_pulse:
            self._last_pulse, self._silence = pulse, 0
        if self._silence > (OFFLINE_SECONDS if self.has_connected else _SECONDS_TO_START):
            log.warning("The SuperNode hangs, so it is ended.")
            self.process.kill()
            self.process.wait()
        return self.process.poll() is None

    def stop(self) -> None:
        """End it, with time to sign off so that the next one can connect at once."""
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_SECONDS_TO_SIGN_OFF)
        self.process.kill()
        self.process.wait()
        self._pulse.unlink(missing_ok=True)
