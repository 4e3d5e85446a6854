"""Where fedtally does not run."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("module", ["fedtally", "fedtally.cli.main", "fedtally.flower"])
def test_windows_gets_one_line(module):
    script = f"import sys; sys.platform = 'win32'; import {module}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert "WSL 2" in line
