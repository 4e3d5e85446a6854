"""Telling a process that was asked to stop from a study's code that called `sys.exit`."""

import signal
import traceback
from collections.abc import Callable


def watch_for_stop() -> Callable[[BaseException], bool]:
    """Return a test of whether an error came from the present handler of SIGTERM or SIGINT.

    Flower's and Ray's handlers raise `SystemExit`. Call this first: Flower's removes itself.
    """
    handlers = (signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT))
    codes = {getattr(handler, "__code__", None) for handler in handlers}

    def is_stop(error: BaseException) -> bool:
        return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))

    return is_stop
