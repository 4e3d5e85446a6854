"""A deployed member: a SuperNode, and the installed ClientApp to answer its messages."""

import faulthandler
import multiprocessing
import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Final, NoReturn, cast

import httpx
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.supercore.constant import TaskType
from flwr.supercore.inflatable.inflatable_utils import ObjectPullError
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message

from fedtally.client.app import client_app, refusal, time_allowed
from fedtally.client.site import Site
from fedtally.common.data.loading import DataCheck
from fedtally.common.errors import InputError
from fedtally.common.model.compute import cpu_threads
from fedtally.common.protocol.failures import Fault
from fedtally.common.util.files import write_atomically
from fedtally.common.util.progress import log
from fedtally.deploy.bundle.keys import create_member_key
from fedtally.deploy.bundle.records import Kit
from fedtally.deploy.flower_compat.runtime_api import RuntimeApi, acquire, beating, working
from fedtally.deploy.processes import LOOPBACK, free_port, process_group

_RECONNECT_SECONDS: Final = 10
# After its deadline, a ClientApp gets this long to stop by itself before its process is ended.
_SECONDS_TO_STOP: Final = 5


def serve_member(
    folder: Path, data: Path, threads: int | None, min_class_size: int, local_port: int
) -> NoReturn:
    kit, key = Kit.read(folder), folder / "keys" / "member.key"
    study, records = kit.study(folder), _writable(folder / "records")
    if not key.exists():
        create_member_key(key)
        log.warning("Made a key. Send %s.pub, and only that, to the coordinator.", key)

    # Each message gets a forked process, which then starts at once. CUDA must not start before it.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    import_module("fedtally.client.training")
    import_module("fedtally.client.prototypes")
    site = _checked(Site(kit.name, study, kit.study_hash, data, threads, min_class_size, records))
    app = client_app(lambda _: site)  # nothing in the coordinator's run config can redirect it

    home, port = Path(tempfile.mkdtemp(prefix="fedtally-")), local_port or free_port()
    api = RuntimeApi(f"{LOOPBACK}:{port}", secret=secrets.token_bytes(32))
    write_atomically(home / "secret", api.secret or b"", 0o600)
    with process_group(home) as processes:
        while True:
            log.info("Connecting to %s as %s", kit.address, kit.name)
            supernode = processes.start(
                *(sys.executable, "-Pm", "fedtally.deploy.flower_compat.supernode_patch"),
                *("--superlink", kit.address, "--isolation", "process"),
                *("--root-certificates", str(folder / "ca.crt")),
                *("--auth-supernode-private-key", str(key)),
                *("--superexec-auth-secret-file", str(home / "secret")),
                *("--host", LOOPBACK, "--port", str(port)),
            )
            _serve(supernode, api, app)
            log.warning(
                "Not connected. The coordinator may not have this key yet, or may have revoked it; "
                "after a crash it also refuses the key for a minute. Trying again."
            )
            time.sleep(_RECONNECT_SECONDS)


def _writable(records: Path) -> Path:
    records.mkdir(exist_ok=True)
    if not os.access(records, os.W_OK):
        raise InputError(f"{records}: your receipt and model go here. Let this user write to it.")
    return records


def _checked(site: Site) -> Site:
    """A faulty site still connects, so that the coordinator's `status` can show what is wrong."""
    log.info("The study's hash is %s", site.pinned_hash)
    if site.study.digest != site.pinned_hash:
        log.warning("The kit's study/ was changed, so every request will be refused. Restore it.")
    with cpu_threads(1):  # a loader may use torch, whose pool of threads would hang after a fork
        site = site.checked()
    data_check = cast(DataCheck, site.data_check)
    for note in data_check.notes:
        log.info("%s", note)
    if data_check.faults:
        faults = "\n".join(data_check.faults)
        log.warning("The data failed its check. Fix it, and start again.\n%s", faults)
    else:
        log.info("The data passed its check: %s examples.", f"{len(site.examples):,}")
    return site


def _serve(supernode: subprocess.Popen[bytes], api: RuntimeApi, app: ClientApp) -> None:
    try:
        with api.client() as client:
            while supernode.poll() is None:
                # The SuperNode is starting or has just stopped, or a download was cut off.
                with suppress(httpx.HTTPError, ObjectPullError):
                    if task := acquire(client, TaskType.CLIENT_APP):
                        _answer(api, task.token, app)
                time.sleep(0.25)
    finally:
        supernode.terminate()  # it signs off, so that it can come back without a minute's wait
        with suppress(subprocess.TimeoutExpired):
            supernode.wait(5)


def _answer(api: RuntimeApi, token: str, app: ClientApp) -> None:
    """Answer in a process of its own, so that neither a crash nor a hang outlasts the message."""
    with api.client(token) as client:
        with beating(client):  # a large model may still be on its way, over a slow line
            message, context, _, _ = pull_task_input(client)
        worker = multiprocessing.get_context("fork").Process(
            target=_work, args=(api, token, app, message, context), daemon=True
        )
        started = time.monotonic()
        worker.start()  # while no heartbeat's thread exists
        with working(client):
            worker.join()
            if worker.exitcode:
                late = time.monotonic() - started > time_allowed(message)
                push_message(
                    client, refusal(message, Fault.LATE if late else Fault.CRASHED), context
                )


def _work(api: RuntimeApi, token: str, app: ClientApp, message: Message, context: Context) -> None:
    # This works even when native code hangs, and logs where.
    faulthandler.dump_traceback_later(time_allowed(message) + _SECONDS_TO_STOP, exit=True)
    reply = app(message, context)
    faulthandler.cancel_dump_traceback_later()
    with api.client(token) as client:
        push_message(client, reply, context)
