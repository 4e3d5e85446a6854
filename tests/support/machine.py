"""What slow tests need from the machine."""

import os
import shutil
import time

import pytest


def lacking(what):
    """Skip the test, except in CI, where that would hide it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(*names):
    """Return the path of the first of these programs that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or lacking(names[0])


def wait_for(condition, seconds=300, pause=0.2):
    """Return once the condition holds, and fail if it doesn't in time."""
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(pause)
