"""A member's deadline: how it stops work on a request that takes too long.

Flower never interrupts a ClientApp, so a hung one would block its node. Every request therefore
carries the study's `federation.deadline`. client/app.py gets it from `time_allowed`, works under
`deadline`, and answers `Fault.LATE` once it has passed. A request with several models
carries a deadline for each of them, added up. See client/many_models.py.

The coordinator has a time limit of its own, after which it stops waiting: `Federation.timeout` in
server/federation/federation.py. That is a deadline for each member that must wait its turn, plus
`federation.grace`.

A signal can't stop native code that hangs, so a deployed member also ends the process that is
answering, a few seconds after its deadline. See deploy/services/answering.py.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


class DeadlinePassed(BaseException):
    """Raised in the work that is under way when its deadline passes.

    It is not an `Exception`, so that the study's own code doesn't swallow it.
    """


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """Raise `DeadlinePassed` in the block after `seconds`. Off the main thread, do nothing."""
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
