"""`fedtally diagnose`: the tests of a member's connection, and then of its kit and its data."""

import os
from collections.abc import Iterator
from pathlib import Path

from fedtally.common.errors import InputError
from fedtally.common.model.packages import require_packages
from fedtally.common.util.files import is_held
from fedtally.deploy.bundle.records import KIT_LOCK, Kit
from fedtally.deploy.quiet import NO_DOWNLOADS
from fedtally.deploy.services.connection_checks import Check, check_connection


def diagnose(kit_folder: Path, data: Path | None) -> Iterator[Check]:
    """Yield the result of each test. Any data is tested even if the connection fails."""
    is_running_here = is_held(kit_folder / KIT_LOCK)
    yield from check_connection(kit_folder, expect_key_free=not is_running_here)
    if data:
        try:
            yield Check("Data", True, _check_data(kit_folder, data))
        except InputError as error:
            more = " `fedtally check` lists every fault." if len(error.faults) > 1 else ""
            yield Check("Data", False, f"{error.faults[0]}{more}")


def _check_data(kit_folder: Path, data: Path) -> str:
    os.environ.update(NO_DOWNLOADS)
    kit = Kit.read(kit_folder)
    study = kit.study(kit_folder)
    if study.digest != kit.study_hash:  # before a loader in a changed task.py can run
        raise InputError("The kit's study/ was changed, so every request is refused. Restore it.")
    require_packages(study.settings.model.packages)
    return f"{len(study.check(data).passed()):,} examples to train on."
