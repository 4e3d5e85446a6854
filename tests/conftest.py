import os
import shutil

import pytest
from hypothesis import settings

from fedtally.deploy.quiet import keep_quiet
from tests.consortium import Consortium

keep_quiet()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture
def consortium(tmp_path):
    return Consortium.create(tmp_path)


@pytest.fixture(scope="session")
def program():
    """Finds a program. Without it a test skips, except in CI, where it fails."""

    def find(*names):
        if found := next(filter(None, map(shutil.which, names)), None):
            return found
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {names[0]}")

    return find
