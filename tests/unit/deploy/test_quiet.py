"""Telemetry is off before any entry point imports Flower, which reads that setting only once."""

import os
import subprocess
import sys

import pytest

from fedtally.deploy.quiet import NO_TELEMETRY

# Each argument is code, which runs in a forked process, so that the slow imports are paid for once.
# That process ends at its first import after telemetry is turned off, or at the import of Flower or
# Ray if that comes sooner. So nothing is ever started.
PROBE = """\
import os, sys
import pandas, scipy.optimize, torch

class Probe:
    def find_spec(self, name, path=None, target=None):
        is_quiet = os.environ.get("FLWR_TELEMETRY_ENABLED") == "0"
        if is_quiet or name in ("flwr", "ray"):
            print("quiet" if is_quiet else f"{name} came first", flush=True)
            os._exit(0)

sys.meta_path.insert(0, Probe())
for code in sys.argv[1:]:
    if os.fork() == 0:
        exec(code)
        sys.exit("it imported neither fedtally.deploy nor Flower")
    os.wait()
"""


def command(module, arguments):
    return f"from fedtally.cli.{module} import app; app({arguments.split()})"


ENTRY_POINTS = [
    command("main", "demo"),
    command("main", "simulate study --sites sites --out run"),
    command("main", "member kit --data data"),
    command("flower_simulation", "--app study --num-supernodes 1"),
    command("services", "superlink"),
    command("services", "run --out run"),
    command("services", "status"),
    "from fedtally import simulate",
    "import fedtally.bench.methods",
]


@pytest.mark.slow
def test_every_entry_point_is_quiet_before_it_imports_flower(tmp_path):
    expected = dict.fromkeys(ENTRY_POINTS, "quiet")
    expected["import flwr, fedtally.deploy"] = "flwr came first"  # the probe can tell
    environment = {key: value for key, value in os.environ.items() if key not in NO_TELEMETRY}
    output = subprocess.check_output(
        [sys.executable, "-c", PROBE, *expected], cwd=tmp_path, env=environment, text=True
    )
    assert dict(zip(expected, output.splitlines(), strict=True)) == expected
