"""The Python packages that a study needs beyond fedtally's own: `model.packages`."""

import ast
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from importlib.resources import files

from fedtally.common.errors import InputError
from fedtally.common.util.progress import log


def package_name(requirement: str) -> str:
    """Return the name in `name==version`, spelt as package indexes compare names."""
    return re.sub(r"[-_.]+", "-", re.split("[=>]", requirement)[0]).lower()


def own_requirements() -> dict[str, str]:
    """Return the requirements that every kit installs, by their packages' names."""
    lines = files("fedtally").joinpath("deploy/requirements.txt").read_text().splitlines()
    return {package_name(line): line for line in lines if not line.startswith("#")}


def packages_imported_by(task_source: bytes, also: Iterable[str] = ()) -> list[str]:
    """Return `name==version` for what a task.py imports, at the versions installed here.

    `also` names more modules. Python's own are left out, as are those that every kit has.
    """
    modules = set(also)
    with suppress(SyntaxError, ValueError):  # running task.py reports these, with their line
        for node in ast.walk(ast.parse(task_source)):
            if isinstance(node, ast.Import):
                modules.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                modules.add(node.module.partition(".")[0])
    modules -= {*sys.stdlib_module_names, "fedtally", *own_requirements()}
    if not modules:  # which saves going through every installed package
        return []
    providers = packages_distributions()
    names = {package_name(name) for module in modules for name in providers.get(module, [])}
    # A local version, such as +cpu, is in no index.
    return [
        f"{name}=={version(name).partition('+')[0]}"
        for name in sorted(names - own_requirements().keys())
    ]


def require_packages(packages: Iterable[str]) -> None:
    """Raise an `InputError` if any of these is not installed, and warn of another version."""
    missing = []
    for requirement in packages:
        name, _, wanted = requirement.partition("==")
        try:
            installed = version(name)
        except PackageNotFoundError:
            missing.append(requirement)
            continue
        if wanted not in (installed, installed.partition("+")[0]):
            log.warning("model.packages lists %s, and %s is installed.", requirement, installed)
    if missing:
        raise InputError(
            "The study's model.packages lists what is not installed here. Run: "
            f"pip install {' '.join(missing)}"
        )
