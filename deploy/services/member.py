"""A deployed member: reading its kit and its data, and then taking part."""

import logging
import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from fedtally.client.app import client_app
from fedtally.client.fingerprint import lasting_salt
from fedtally.client.privacy.ledger import read_account, remember_limit
from fedtally.client.site import Site
from fedtally.common.errors import InputError
from fedtally.common.model.compute import cpu_threads
from fedtally.common.model.device import ask_without_starting_cuda
from fedtally.common.model.packages import require_packages
from fedtally.common.util.files import holding
from fedtally.common.util.progress import log
from fedtally.common.util.signing import SigningKey
from fedtally.deploy.bundle.keys import create_member_key, read_member_key
from fedtally.deploy.bundle.records import KIT_LOCK, Kit
from fedtally.deploy.quiet import NO_DOWNLOADS
from fedtally.deploy.services.forking import checked_without_cuda, prepare_for_forks
from fedtally.deploy.services.own_options import OwnOptions
from fedtally.deploy.services.remaining import describe_agreement, describe_limit
from fedtally.deploy.services.restarting import kit_watcher, restarting
from fedtally.deploy.services.supervision import stay_connected
from fedtally.deploy.services.taking_offers import taking_offers


def serve_member(folder: Path, data: Path, options: OwnOptions, local_port: int) -> NoReturn:
    """Answer the coordinator as the member whose kit is in `folder`, reconnecting for ever."""
    os.environ.update(NO_DOWNLOADS)
    kit = Kit.read(folder)
    when_idle = kit_watcher(folder)
    study = kit.study(folder)
    require_packages(study.settings.model.packages)
    records = _writable_folder(folder / "records")
    key = folder / "keys" / "member.key"
    if not key.exists():
        create_member_key(key)
        log.warning("Made a key. Send %s.pub, and only that, to the coordinator.", key)

    # Each message gets a forked process, which then starts at once.
    ask_without_starting_cuda()
    import_module("fedtally.client.many_models")
    import_module("fedtally.client.prototypes")
    if study.settings.privacy.epsilon is not None:
        import_module("fedtally.client.privacy.sgd")  # with Opacus
    site = options.applied_to(Site(kit.name, study, kit.study_hash, data, records=records))
    site = replace(site, salt=lasting_salt(records), key=SigningKey(read_member_key(key)))
    site = checked_without_cuda(site, _check_and_log)
    prepare_for_forks(site.study)
    # Nothing in the coordinator's run config can redirect it.
    app = client_app(lambda _: site, [taking_offers(folder, kit)])
    refusal = f"{folder}: this kit is already running on this machine. Use that one, or stop it."
    with restarting(), holding(folder / KIT_LOCK, refusal):
        remember_limit(site)  # before a proposal can arrive, and only by the member that runs
        _log_what_is_left(site, records)
        stay_connected(folder, app, local_port, when_idle)


def _writable_folder(records: Path) -> Path:
    records.mkdir(exist_ok=True)
    if not os.access(records, os.W_OK):
        raise InputError(f"{records}: your receipt and model go here. Let this user write to it.")
    return records


def _log_what_is_left(site: Site, records: Path) -> None:
    log.info("%s", describe_agreement(site, records))
    if account := read_account(records):
        can_take_part, text = describe_limit(account, site.study.settings.privacy)
        log.log(logging.INFO if can_take_part else logging.WARNING, "%s", text)


def _check_and_log(site: Site) -> Site:
    """Return the site with its data checked, and log what the check found.

    A faulty site still connects, so that the coordinator's `status` can show what is wrong.
    """
    log.info("The study's hash is %s", site.pinned_hash)
    if site.study.digest != site.pinned_hash:
        log.warning("The kit's study/ was changed, so every request will be refused. Restore it.")
    with cpu_threads(1):  # a loader may use torch, whose pool of threads would hang after a fork
        site = site.checked()
    data_check = site.data_check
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
