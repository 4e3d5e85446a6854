"""A member's own deadline. Flower never interrupts a ClientApp, so a hung one blocks its node."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


class DeadlinePassed(BaseException):
    """Not an `Exception`, so that the study's own code doesn't swallow it."""


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    # Signals reach only the main thread, which is where every Flower runtime calls a ClientApp.
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> NoReturn:
        raise DeadlinePassed

    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
