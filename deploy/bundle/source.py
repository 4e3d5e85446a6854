"""A copy of fedtally to build the image from or to install, so that no registry is needed."""

import hashlib
import shutil
from collections.abc import Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import tomlkit

from fedtally.common.errors import InputError
from fedtally.common.model.packages import own_requirements, package_name
from fedtally.common.util.files import write_atomically

_PACKAGE = Path(str(files("fedtally")))
_BUILD_FILES = (
    "Dockerfile",
    "gpu_packages.txt",
    "gpu_placeholder.sh",
    "nginx.conf",
    "requirements.txt",
)


def copy_source(folder: Path, packages: Sequence[str] = ()) -> str:
    """Write the copy, and return a name for the image that changes whenever the copy does.

    The image and `pip install` both install the study's `packages` with it.
    """
    ignored = shutil.ignore_patterns("__pycache__", ".*")
    shutil.copytree(_PACKAGE, folder / "fedtally", ignore=ignored, copy_function=shutil.copyfile)
    for name in _BUILD_FILES:  # where the Dockerfile finds them in a checkout
        write_atomically(folder / "deploy" / name, (_PACKAGE / "deploy" / name).read_bytes())
    _add_requirements(folder / "deploy/requirements.txt", packages)
    pyproject = {
        "build-system": {"requires": ["setuptools>=77"], "build-backend": "setuptools.build_meta"},
        "project": {
            "name": "fedtally",
            "version": version("fedtally"),
            "requires-python": ">=3.11",
            "dynamic": ["dependencies"],
            "scripts": {"fedtally": "fedtally.cli.main:app"},
        },
        "tool": {
            "setuptools": {
                "dynamic": {"dependencies": {"file": ["deploy/requirements.txt"]}},
                "packages": {"find": {"include": ["fedtally*"]}},
                "package-data": {"*": ["*"]},
            }
        },
    }
    write_atomically(folder / "pyproject.toml", tomlkit.dumps(pyproject))
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            digest.update(path.read_bytes())
    return f"fedtally:{version('fedtally')}-{digest.hexdigest()[:12]}"


def _add_requirements(path: Path, packages: Sequence[str]) -> None:
    own = own_requirements()
    for requirement in packages:
        pinned = own.get(package_name(requirement), requirement)
        if pinned.lower() != requirement.lower():
            raise InputError(
                f"model.packages lists {requirement}, and every kit has {pinned}. Take it out."
            )
    if packages:
        lines = ["# The study's model.packages.", *packages]
        write_atomically(path, path.read_text() + "".join(f"{line}\n" for line in lines))
