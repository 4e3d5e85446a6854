"""The `flower-supernode` program, patched so that it either works or ends.

Flower's lives on after its loop or its heartbeat has died, and waits for ever for a reply that
nobody will make. This one ends, and its supervisor starts another, to which the SuperLink sends any
lost request again. It shows that it is alive by touching the file that `FEDTALLY_PULSE` names.

Flower internals: `flower_supernode`; the names that `main` replaces, and how Flower calls them;
`InMemoryNodeState` with its `msg_store`; `pull_objects`; `FleetHttpClient._unary_unary`; `Status`.
"""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Final, NoReturn

import httpx
from flwr.app import Message
from flwr.common.constant import HEARTBEAT_PATIENCE, Status
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.corestate import in_memory_corestate
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import ObjectPullError, pull_objects
from flwr.supercore.object_store import ObjectStore, object_store_factory
from flwr.supernode import fleet_http_connection, start_client_internal
from flwr.supernode.cli import flower_supernode
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.nodestate.in_memory_nodestate import InMemoryNodeState

from fedtally.deploy.flower_compat.fleet_api import exit_if_key_is_refused
from fedtally.deploy.flower_compat.handover import HANDOVER_VARIABLE, FolderObjectStore, Handover
from fedtally.deploy.flower_compat.heartbeat import Heartbeat
from fedtally.deploy.flower_compat.retries import retry_invoker
from fedtally.deploy.flower_compat.timeouts import (
    BEAT_SECONDS,
    NEVER,
    OFFLINE_SECONDS,
    TRANSFER_SECONDS,
)

# With no request in hand it gives up after this long, and its supervisor looks for the cause.
_IDLE_RETRY_SECONDS: Final = 60
_MAX_POLL_SECONDS: Final = 3
_TRANSFERS: Final = ("/push-messages", "/push-object", "/pull-object")
_UNFINISHED: Final = (Status.PENDING, Status.STARTING, Status.RUNNING)

Received = tuple[Message, ObjectTree]

log = logging.getLogger("flwr")

_flowers_store_request = start_client_internal._pull_and_store_message
_retries: Final = retry_invoker(_IDLE_RETRY_SECONDS)


class _PatientClient(FleetHttpClient):
    """Waits longer for a piece of a model than nginx and the database do."""

    def _unary_unary(self, *, path: str, **call: Any) -> Any:
        if path.endswith(_TRANSFERS):
            call["timeout"] = TRANSFER_SECONDS
        return super()._unary_unary(path=path, **call)


def have_request_answered(
    announce_task: Callable[[], None],
    *,
    state: InMemoryNodeState,
    object_store: ObjectStore,
    receive: Callable[[], Received | None],
    pull_object: Callable[[int, str], bytes],
    **others: Any,
) -> int | None:
    """Wait for a request, pass it on whole, and return its run's ID once its reply is stored."""
    object_store.clear()
    _retries.max_time = _IDLE_RETRY_SECONDS
    message, tree = received = _next_request(receive)
    _retries.max_time = None
    run_id = message.metadata.run_id
    pull = partial(pull_object, run_id)

    def download(object_id: str) -> bytes:
        object_store.put(object_id, pull(object_id))
        return b""  # or Flower would keep it in memory

    try:
        # Flower would offer the task first, and leave its taker waiting on a slow or dead line.
        missing = object_store.preregister(run_id, tree)
        pull_objects(list(dict.fromkeys(missing)), download, initial_backoff=0.1, backoff_cap=2)
        stored = _flowers_store_request(
            state=state,
            object_store=object_store,
            receive=lambda: received,
            pull_object=pull_object,
            **others,
        )
        if stored is not None:
            announce_task()
            _wait_for_reply(state, partial(pull, tree.object_id))
    except httpx.HTTPStatusError as error:
        if error.response.status_code == httpx.codes.FORBIDDEN:
            raise RuntimeError("The coordinator no longer wants this request answered.") from error
        raise
    return stored


def _next_request(receive: Callable[[], Received | None]) -> Received:
    """Ask for a request until one comes: often at first, since a round may soon follow the last."""
    started = time.monotonic()
    while (received := receive()) is None:
        time.sleep(min(_MAX_POLL_SECONDS, 0.2 + (time.monotonic() - started) / 4))
    return received


def _wait_for_reply(state: InMemoryNodeState, pull_request: Callable[[], bytes]) -> None:
    """Wait until the task is over. The SuperLink's refusal of a withdrawn request is raised."""
    asked = time.monotonic()
    while state.get_tasks(statuses=_UNFINISHED):
        time.sleep(0.05)
        if time.monotonic() - asked > BEAT_SECONDS:
            with suppress(ObjectPullError):  # release 0.1.0's SuperLink keeps no request
                pull_request()
            asked = time.monotonic()
    if not _has_whole_reply(state):  # Flower would wait for the rest
        raise RuntimeError("The request was left without a whole reply.")


def _has_whole_reply(state: InMemoryNodeState) -> bool:
    store = state.object_store
    messages = (entry.message.metadata for entry in state.msg_store.values())
    replies = [store.get_object_tree(m.message_id) for m in messages if m.reply_to_message_id]
    pieces = [piece for reply in replies for piece in iterate_object_tree(reply)]
    return len(replies) == 1 and all(store.get(piece.object_id) for piece in pieces)


def _heartbeat_with_pulse(send_heartbeat: Callable[[], bool]) -> Heartbeat:
    def beat() -> None:
        Path(os.environ["FEDTALLY_PULSE"]).touch()
        send_heartbeat()

    return Heartbeat(beat)


def _sign_off_when_stopped(**_: object) -> None:
    """Leave the loop at the first signal. Under Flower, a second would prevent signing off."""
    numbers = (signal.SIGTERM, signal.SIGINT)

    def leave(*_: object) -> NoReturn:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        sys.exit()

    for number in numbers:
        signal.signal(number, leave)


def main() -> NoReturn:
    """Run the SuperNode, and end the process when its loop ends."""
    handover = Handover(Path(os.environ[HANDOVER_VARIABLE]))
    vars(object_store_factory)["InMemoryObjectStore"] = partial(FolderObjectStore, handover.objects)
    vars(start_client_internal).update(
        _pull_and_store_message=partial(have_request_answered, handover.announce_task),
        register_signal_handlers=_sign_off_when_stopped,
    )
    vars(fleet_http_connection).update(
        FleetHttpClient=_PatientClient,
        HeartbeatSender=_heartbeat_with_pulse,
        HEARTBEAT_DEFAULT_INTERVAL=OFFLINE_SECONDS / HEARTBEAT_PATIENCE,
        make_simple_http_retry_invoker=lambda: _retries,
    )
    # A task needs no heartbeat: its taker is the supervisor, with which this process ends.
    vars(in_memory_corestate)["HEARTBEAT_DEFAULT_INTERVAL"] = NEVER
    exit_if_key_is_refused()
    try:
        flower_supernode()
    except Exception:
        log.exception("The SuperNode failed")
    finally:
        os._exit(1)  # the thread that serves its Runtime API would keep it alive


if __name__ == "__main__":
    main()
