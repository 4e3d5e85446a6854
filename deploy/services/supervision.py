"""Keeping a member's SuperNode connected, and taking the messages that it receives."""

import secrets
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final, NoReturn

from flwr.clientapp import ClientApp

from fedtally.common.util.files import write_atomically
from fedtally.common.util.progress import log
from fedtally.deploy.bundle.certificates import trusted_authorities
from fedtally.deploy.bundle.records import Kit
from fedtally.deploy.flower_compat.client_task import TRANSFER_ERRORS, ClientTask
from fedtally.deploy.flower_compat.fleet_api import KEY_REFUSED
from fedtally.deploy.flower_compat.handover import HANDOVER_VARIABLE, Handover
from fedtally.deploy.flower_compat.runtime_api import RuntimeApi, open_task_queue
from fedtally.deploy.processes import LOOPBACK, command_options, free_port, process_group
from fedtally.deploy.services.answering import answer_message
from fedtally.deploy.services.connection_checks import KEY_IN_USE, wait_until_reachable
from fedtally.deploy.services.health import SuperNode
from fedtally.deploy.services.request_log import RequestLog

_RECONNECT_SECONDS: Final = 5
_LOOK_SECONDS: Final = 0.25


def stay_connected(
    folder: Path, app: ClientApp, local_port: int, when_idle: Callable[[], None]
) -> NoReturn:
    """Run the SuperNode of the kit in `folder` for ever, and answer its messages with `app`."""
    kit = Kit.read(folder)
    home = Path(tempfile.mkdtemp(prefix="fedtally-"))
    port = local_port or free_port()
    secret = secrets.token_bytes(32)
    write_atomically(home / "secret", secret, 0o600)
    api = RuntimeApi(f"{LOOPBACK}:{port}", secret=secret)
    program = [sys.executable, "-Pm", "fedtally.deploy.flower_compat.supernode_patch"]
    options = {
        "--superlink": kit.address,
        "--isolation": "process",
        "--root-certificates": home / "authorities.crt",
        "--auth-supernode-private-key": folder / "keys/member.key",
        "--superexec-auth-secret-file": home / "secret",
        "--host": LOOPBACK,
        "--port": port,
    }
    pulse = home / "pulse"
    handover = Handover(home / "handover")
    request_log = RequestLog(folder / "records")
    variables = {"FEDTALLY_PULSE": str(pulse), HANDOVER_VARIABLE: str(handover.path)}
    with process_group(home, variables=variables) as processes:
        while True:
            log.info("Connecting to %s as %s", kit.address, kit.name)
            wait_until_reachable(folder)
            write_atomically(home / "authorities.crt", trusted_authorities(folder))
            supernode = SuperNode(processes.start(*program, *command_options(options)), pulse)
            try:
                _answer_messages(supernode, api, handover, app, request_log, when_idle)
            finally:
                supernode.stop()
            if supernode.process.returncode == KEY_REFUSED:  # though it was just found registered
                log.warning("Not connected. Key: %s", KEY_IN_USE)
            if not supernode.has_connected:
                time.sleep(_RECONNECT_SECONDS)


def _answer_messages(
    supernode: SuperNode,
    api: RuntimeApi,
    handover: Handover,
    app: ClientApp,
    request_log: RequestLog,
    when_idle: Callable[[], None],
) -> None:
    """Answer each message that the SuperNode receives, until it ends, hangs or fails a call.

    The SuperLink sends the next SuperNode any request that this one leaves unanswered.
    """
    try:
        with open_task_queue(api) as queue:
            while supernode.is_healthy():
                is_announced = supernode.has_connected and handover.wait_for_task(_LOOK_SECONDS)
                if is_announced and (task := queue.acquire_client_task()):
                    client_task = ClientTask(api, task.token, handover.objects)
                    answer_message(client_task, app, request_log, supernode.is_healthy)
                when_idle()
                if not supernode.has_connected:
                    time.sleep(_LOOK_SECONDS)
    except TRANSFER_ERRORS as error:
        log.warning("The SuperNode failed a call (%r), so it is started again.", error)
