"""Which of the slow libraries a command imports. They are most of a short command's time."""

import os
import subprocess
import sys

import pytest

from fedtally.bench.speed.tables import write_tables

pytestmark = pytest.mark.slow

SLOW = {"torch", "flwr", "matplotlib", "sklearn", "scipy.optimize", "scipy.stats"}


def slow_imports(code, folder):
    """Run the code in a new process, and return the slow libraries that it has then imported."""
    output = subprocess.check_output(
        [sys.executable, "-c", f"{code}\nimport sys\nprint(*sys.modules)"],
        cwd=folder,
        env=os.environ | {"FEDTALLY_DEVICE": "cpu"},
        text=True,
    )
    return SLOW & set(output.splitlines()[-1].split())


def test_a_table_is_set_up_checked_and_deployed_without_them(tmp_path):
    [(_, site)] = write_tables(tmp_path, 1, 100, 100)
    commands = [
        ["init", "study", "--validation=validation.csv", "--label-column=label"],
        ["init", "sampled", "--sample=validation.csv", "--label-column=label"],
        ["check", "study", str(site)],
        ["deploy", "study", "--members=ash,beech", "--address=host.test", "--out=out"],
        ["check", "out/kits/ash", str(site)],
    ]
    code = (
        "from fedtally.cli.main import app\n"
        f"for words in {commands}: assert not app(words, standalone_mode=False)"
    )
    assert slow_imports(code, tmp_path) == set()


def test_status_needs_only_flower(tmp_path):
    assert slow_imports("import fedtally.deploy.services.status", tmp_path) == {"flwr"}
