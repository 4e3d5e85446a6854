"""Checking that members can build the model from their kits alone."""

import tempfile
from pathlib import Path

from fedtally.common.errors import InputError
from fedtally.common.model.task import load_task
from fedtally.common.study.study import Study
from fedtally.deploy.bundle.deployment import write_study


def check_portable(study: Study) -> None:
    """Refuse a study whose model can't be built from only what a kit will hold."""
    with tempfile.TemporaryDirectory(prefix="fedtally-") as scratch:
        write_study(study, Path(scratch))
        try:
            load_task(Study.load(Path(scratch), validation_digest=""))
        except InputError as error:
            fault = str(error).replace(scratch, str(study.folder))
            raise InputError(
                f"Members could not build the model from their kits. {fault}"
            ) from error
