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
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Final, NoReturn, cast

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedtally.client.app import client_app, refusal, time_allowed
from fedtally.client.site import Site
from fedtally.common.data.loading import DataCheck
from fedtally.common.errors import InputError
from fedtally.common.model.compute import cpu_threads
from fedtally.common.model.packages import require_packages
from fedtally.common.protocol.failures import Fault
from fedtally.common.util.files import write_atomically
from fedtally.common.util.progress import log
from fedtally.deploy.bundle.keys import create_member_key
from fedtally.deploy.bundle.records import Kit
from fedtally.deploy.flower_compat.client_task import TRANSFER_ERRORS, open_client_task
from fedtally.deploy.flower_compat.runtime_api import RuntimeApi, open_task_queue
from fedtally.deploy.processes import LOOPBACK, command_options, free_port, process_group
from fedtally.deploy.quiet import NO_DOWNLOADS

_RECONNECT_SECONDS: Final = 10
# After its deadline, a ClientApp gets this long to stop by itself before its process is ended.
_SECONDS_TO_STOP: Final = 5


def serve_member(
    folder: Path,
    data: Path,
    threads: int | None,
    min_class_size: int,
    local_port: int,
    refuses_foreign_models: bool = False,
    max_extra_models: int | None = None,
) -> NoReturn:
    """Answer the coordinator as the member whose kit is in `folder`, reconnecting for ever."""
    os.environ.update(NO_DOWNLOADS)
    kit = Kit.read(folder)
    study = kit.study(folder)
    require_packages(study.settings.model.packages)
    records = _writable_folder(folder / "records")
    key = folder / "keys" / "member.key"
    if not key.exists():
        create_member_key(key)
        log.warning("Made a key. Send %s.pub, and only that, to the coordinator.", key)

    # Each message gets a forked process, which then starts at once. CUDA must not start before it.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    import_module("fedtally.client.many_models")
    import_module("fedtally.client.prototypes")
    site = Site(kit.name, study, kit.study_hash, data, threads, min_class_size, records)
    site = replace(
        site, refuses_foreign_models=refuses_foreign_models, max_extra_models=max_extra_models
    )
    site = _check_and_log(site)
    app = client_app(lambda _: site)  # nothing in the coordinator's run config can redirect it

    home = Path(tempfile.mkdtemp(prefix="fedtally-"))
    port = local_port or free_port()
    secret = secrets.token_bytes(32)
    write_atomically(home / "secret", secret, 0o600)
    api = RuntimeApi(f"{LOOPBACK}:{port}", secret=secret)
    program = [sys.executable, "-Pm", "fedtally.deploy.flower_compat.supernode_patch"]
    options = {
        "--superlink": kit.address,
        "--isolation": "process",
        "--root-certificates": folder / "ca.crt",
        "--auth-supernode-private-key": key,
        "--superexec-auth-secret-file": home / "secret",
        "--host": LOOPBACK,
        "--port": port,
    }
    with process_group(home) as processes:
        while True:
            log.info("Connecting to %s as %s", kit.address, kit.name)
            supernode = processes.start(*program, *command_options(options))
            _answer_messages(supernode, api, app)
            log.warning(
                "Not connected. The coordinator may not have this key yet, or may have revoked it; "
                "after a crash it also refuses the key for a minute. Trying again."
            )
            time.sleep(_RECONNECT_SECONDS)


def _writable_folder(records: Path) -> Path:
    records.mkdir(exist_ok=True)
    if not os.access(records, os.W_OK):
        raise InputError(f"{records}: your receipt and model go here. Let this user write to it.")
    return records


def _check_and_log(site: Site) -> Site:
    """Return the site with its data checked, and log what the check found.

    A faulty site still connects, so that the coordinator's `status` can show what is wrong.
    """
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
        if site.holdout is not None:
            log.info("It keeps back %s more as its holdout.", f"{len(site.holdout):,}")
    return site


def _answer_messages(supernode: subprocess.Popen[bytes], api: RuntimeApi, app: ClientApp) -> None:
    """Answer each message that the SuperNode receives, until its process ends."""
    try:
        with open_task_queue(api) as queue:
            while supernode.poll() is None:
                with suppress(*TRANSFER_ERRORS):
                    if task := queue.acquire_client_task():
                        _answer_message(api, task.token, app)
                time.sleep(0.25)
    finally:
        supernode.terminate()  # it signs off, so that it can come back without a minute's wait
        with suppress(subprocess.TimeoutExpired):
            supernode.wait(5)


def _answer_message(api: RuntimeApi, token: str, app: ClientApp) -> None:
    """Answer in a process of its own, so that neither a crash nor a hang outlasts the message."""
    with open_client_task(api, token) as task:
        with task.heartbeat():  # a large model may still be on its way, over a slow line
            message, context = task.pull_message()
        worker = multiprocessing.get_context("fork").Process(
            target=_run_client_app, args=(api, token, app, message, context), daemon=True
        )
        started = time.monotonic()
        worker.start()  # forked while no heartbeat's thread exists
        with task.running():
            worker.join()
            if worker.exitcode:
                is_late = time.monotonic() - started > time_allowed(message)
                fault = Fault.LATE if is_late else Fault.CRASHED
                task.push_reply(refusal(message, fault), context)


def _run_client_app(
    api: RuntimeApi, token: str, app: ClientApp, message: Message, context: Context
) -> None:
    """Push the app's reply to a message, or end this process soon after the message's deadline."""
    # This works even when native code hangs, and logs where.
    faulthandler.dump_traceback_later(time_allowed(message) + _SECONDS_TO_STOP, exit=True)
    reply = app(message, context)
    faulthandler.cancel_dump_traceback_later()
    with open_client_task(api, token) as task:
        task.push_reply(reply, context)
