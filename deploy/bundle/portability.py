"""Checking that members can build the model from their kits alone.

Run as a program, this builds the model of the study in a folder, and may open no connection.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Final

from fedtally.common.errors import InputError
from fedtally.common.model.packages import package_name, packages_imported_by
from fedtally.common.model.trial import task_unless_known
from fedtally.common.study.study import Study
from fedtally.common.util.progress import log
from fedtally.deploy.bundle.contents import write_study
from fedtally.deploy.quiet import NO_DOWNLOADS

_CACHE_VARIABLES: Final = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME")


def check_portable(study: Study) -> None:
    """Refuse a study whose model can't be built from only what a kit will hold."""
    _warn_of_unlisted_packages(study)
    is_pretrained = study.settings.model.packages or _has_frozen_weights(study)
    with tempfile.TemporaryDirectory(prefix="fedtally-") as scratch:
        write_study(study, Path(scratch))
        try:
            (_build_offline if is_pretrained else _build)(Path(scratch))
        except InputError as error:
            fault = str(error).replace(scratch, str(study.folder))
            raise InputError(
                f"Members could not build the model from their kits. {fault}"
            ) from error


def _warn_of_unlisted_packages(study: Study) -> None:
    listed = {package_name(each) for each in study.settings.model.packages}
    for_text = ["tokenizers"] if study.settings.data.tokenizer else []
    for requirement in packages_imported_by(study.task_source, also=for_text):
        if package_name(requirement) not in listed:
            log.warning("Kits won't install %s, unless model.packages lists it.", requirement)


def _has_frozen_weights(study: Study) -> bool:
    task = task_unless_known(study)
    return bool(task and task.frozen.names)


def _build(folder: Path) -> None:
    task_unless_known(Study.load(folder, validation_digest=""))


def _build_offline(folder: Path) -> None:
    """Build the model with empty download caches, which libraries locate as they are imported."""
    with tempfile.TemporaryDirectory(prefix="fedtally-") as cache:
        built = subprocess.run(
            [sys.executable, "-Pm", __name__, folder],
            env=os.environ | NO_DOWNLOADS | dict.fromkeys(_CACHE_VARIABLES, cache),
            capture_output=True,
            text=True,
        )
    if built.returncode:
        raise InputError(
            f"{(built.stdout or built.stderr).strip()}\nA kit downloads nothing. Save a pretrained "
            "model in the study's folder, load it from there, and list it in model.files."
        )


def _refuse_connections(event: str, _arguments: object) -> None:
    if event in ("socket.getaddrinfo", "socket.connect"):
        raise ConnectionError("it needs the network")


if __name__ == "__main__":
    sys.addaudithook(_refuse_connections)
    try:
        _build(Path(sys.argv[1]))
    except InputError as error:
        print(error)
        sys.exit(2)
