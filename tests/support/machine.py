"""What slow tests need from the machine."""

import os
import shutil
import time

import pytest


def lacking(what):
    """Skip the test, except in CI, where that would hide it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or lacking(names[0])


def wait_for(condition, seconds=300):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.2)
