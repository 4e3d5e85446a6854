"""The package as a user installs it: from a wheel, or from git."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

from tests.support.consortium import REPOSITORY, Run
from tests.support.machine import program

FOLDERS = ("client", "common", "deploy", "server")
OWN_FOLDERS = ("api", "bench", "cli", "ecosystem", "flower")


def test_the_package_list_matches_the_tree():
    listed = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {"fedtally"}
    for folder in (*FOLDERS, *(f"fedtally/{own}" for own in OWN_FOLDERS)):
        for module in (REPOSITORY / folder).rglob("*.py"):
            parts = module.parent.relative_to(REPOSITORY).parts
            found.add(".".join(["fedtally", *(part for part in parts if part != "fedtally")]))
    assert set(listed["packages"]) == found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "runtime"),
    [("wheel", "flower"), pytest.param("git", "inline", marks=pytest.mark.patient)],
)
def test_an_installed_copy_runs_the_demo_outside_the_checkout(tmp_path, source, runtime):
    copy, environment = tmp_path / "copy", tmp_path / "environment"
    for name in (*FOLDERS, "fedtally"):
        shutil.copytree(REPOSITORY / name, copy / name, symlinks=True)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, copy)
    pip, offline = [sys.executable, "-m", "pip", "-q"], ["--no-deps", "--no-build-isolation"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, "-w", tmp_path, copy], check=True)
        [requirement] = tmp_path.glob("*.whl")
    else:
        git = [program("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
            subprocess.run([*git, *words], cwd=copy, check=True)
        requirement = f"git+{copy.as_uri()}"

    # The new environment borrows the dependencies, which are gigabytes, and has its own fedtally.
    venv.create(environment, symlinks=True)
    python = environment / "bin" / "python"
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    install = [python, "-m", "pip", "-q", "install", "--ignore-installed", *offline, requirement]
    subprocess.run(install, cwd=tmp_path, check=True)
    for script in Path(sysconfig.get_path("scripts")).glob("fl*"):
        if not (own := python.with_name(script.name)).exists():
            own.write_text(f"#!{python}\n" + script.read_text().partition("\n")[2])
            own.chmod(0o755)
    shutil.rmtree(copy)

    installed = {path.name for path in packages.iterdir() if path.suffix == ""}
    assert installed == {"fedtally"}
    assert (packages / "fedtally" / "py.typed").exists()
    where = [python, "-c", "import fedtally.server; print(fedtally.server.__file__)"]
    assert subprocess.check_output(where, cwd=tmp_path, text=True).startswith(str(packages))
    subprocess.run(
        [python.with_name("fedtally"), "demo", "--runtime", runtime], cwd=tmp_path, check=True
    )
    assert Run(tmp_path / "fedtally-demo").history[-1]["accuracy"] > 0.85
