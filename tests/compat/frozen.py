"""Finding and using the files that release 0.1.0 stored."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.support.consortium import fedtally

RELEASE = Path(__file__).parent / "release-0.1.0"
INPUTS = {
    "forecast-settled": "table",
    "space-reported": "images",
    "space-avg-training": "features",
    "forecast-teachers": "features",
}
REPORTED = ["forecast-settled", "space-reported", "space-avg-training", "python-reported"]


def read_json(path):
    return json.loads(path.read_bytes())


def receipts_of(run):
    """Return the options that give `verify` every member's receipt."""
    return [f"--receipt={path}" for path in sorted(run.glob("members/*/receipt.json"))]


def resume_words(old, name):
    """Return the command line that resumes one of the runs."""
    inputs = old / "inputs" / INPUTS[name]
    where = ["--sites", inputs / "sites", "--out", old / "runs" / name]
    return ["simulate", inputs / "study", *where, "--runtime", "inline", "--resume"]


def succeed(*words):
    """Run a command that must succeed, and return what it printed."""
    result = fedtally(*words)
    assert result.exit_code == 0, result.output
    return result.output


def model_function(study):
    return runpy.run_path(str(study / "task.py"))["net"]


def assert_nearly_the_same_weights(actual, expected):
    """Another processor rounds float32 sums differently from the one that made the fixtures."""
    assert actual.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_allclose(actual[key], array, atol=2e-4, strict=True)


def python_with(source, script, *arguments):
    """Run a script with the fedtally in the folder `source`, and return what it printed."""
    guard = f"import fedtally; assert fedtally.__file__.startswith({str(source)!r})\n"
    command = [sys.executable, "-P", "-c", guard + script, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(source)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
