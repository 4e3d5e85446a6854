"""Answering one of the coordinator's messages at a deployed member."""

import faulthandler
import multiprocessing
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedtally.client.app import refusal
from fedtally.client.mods import time_allowed
from fedtally.common.protocol.failures import Fault
from fedtally.deploy.flower_compat.client_task import TRANSFER_ERRORS, ClientTask
from fedtally.deploy.services.request_log import RequestLog

# After its deadline, a ClientApp gets this long to stop by itself before its process is ended.
_SECONDS_TO_STOP: Final = 5
_STOP_SIGNALS: Final = (signal.SIGTERM, signal.SIGINT)


def answer_message(
    task: ClientTask, app: ClientApp, log: RequestLog, can_reply: Callable[[], bool]
) -> None:
    """Answer in a process of its own, so that neither a crash nor a hang outlasts the message.

    The work is dropped as soon as `can_reply` is false. Work that is dropped, or stopped by a
    signal, gets no reply, so the coordinator sends its request again if it still wants one.
    """
    message, context = task.pull_message()
    log.received(message)
    worker = multiprocessing.get_context("fork").Process(
        target=_run_client_app, args=(task, app, log, message, context), daemon=True
    )
    started = time.monotonic()
    worker.start()
    try:
        while worker.is_alive():
            if not can_reply():
                return
            worker.join(0.5)
    finally:
        worker.kill()
        worker.join()
    if worker.exitcode and -worker.exitcode not in _STOP_SIGNALS:
        is_late = time.monotonic() - started > time_allowed(message)
        reply = refusal(message, Fault.LATE if is_late else Fault.CRASHED)
        log.sent(message, reply)
        task.push_reply(reply)
    task.finish()


def _run_client_app(
    task: ClientTask, app: ClientApp, log: RequestLog, message: Message, context: Context
) -> None:
    """Push the app's reply to a message, or end this process soon after the message's deadline."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)  # an exception would pass for a crash
    # This works even when native code hangs, and logs where.
    faulthandler.dump_traceback_later(time_allowed(message) + _SECONDS_TO_STOP, exit=True)
    reply = app(message, context)
    faulthandler.cancel_dump_traceback_later()
    log.sent(message, reply)
    with suppress(*TRANSFER_ERRORS):  # the SuperNode's fault, so the request will come again
        task.push_reply(reply)
