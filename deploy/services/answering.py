"""Answering one of the coordinator's messages at a deployed member."""

import faulthandler
import multiprocessing
import time
from typing import Final

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedtally.client.app import refusal
from fedtally.client.mods import time_allowed
from fedtally.common.protocol.failures import Fault
from fedtally.deploy.flower_compat.client_task import open_client_task
from fedtally.deploy.flower_compat.runtime_api import RuntimeApi
from fedtally.deploy.services.request_log import RequestLog

# After its deadline, a ClientApp gets this long to stop by itself before its process is ended.
_SECONDS_TO_STOP: Final = 5


def answer_message(api: RuntimeApi, token: str, app: ClientApp, log: RequestLog) -> None:
    """Answer in a process of its own, so that neither a crash nor a hang outlasts the message."""
    with open_client_task(api, token) as task:
        with task.heartbeat():  # a large model may still be on its way, over a slow line
            message, context = task.pull_message()
        log.received(message)
        worker = multiprocessing.get_context("fork").Process(
            target=_run_client_app, args=(api, token, app, log, message, context), daemon=True
        )
        started = time.monotonic()
        worker.start()  # forked while no heartbeat's thread exists
        with task.running():
            worker.join()
            if worker.exitcode:
                is_late = time.monotonic() - started > time_allowed(message)
                fault = Fault.LATE if is_late else Fault.CRASHED
                reply = refusal(message, fault)
                log.sent(message, reply)
                task.push_reply(reply, context)


def _run_client_app(
    api: RuntimeApi, token: str, app: ClientApp, log: RequestLog, message: Message, context: Context
) -> None:
    """Push the app's reply to a message, or end this process soon after the message's deadline."""
    # This works even when native code hangs, and logs where.
    faulthandler.dump_traceback_later(time_allowed(message) + _SECONDS_TO_STOP, exit=True)
    reply = app(message, context)
    faulthandler.cancel_dump_traceback_later()
    log.sent(message, reply)
    with open_client_task(api, token) as task:
        task.push_reply(reply, context)
