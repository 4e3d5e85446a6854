import shutil

import pytest

from tests.compat.frozen import RELEASE


@pytest.fixture
def old(tmp_path):
    """A copy of all that release 0.1.0 stored."""
    return shutil.copytree(RELEASE, tmp_path / "old")


@pytest.fixture(scope="session")
def old_source(tmp_path_factory):
    """Release 0.1.0's own code, as its bundles hold it."""
    folder = tmp_path_factory.mktemp("source")
    shutil.unpack_archive(RELEASE / "source.tar.xz", folder)
    return folder / "source"
