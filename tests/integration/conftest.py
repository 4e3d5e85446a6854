"""One plain run from end to end, shared by the tests that would each make the same one."""

import shutil

import pytest

from tests.support.consortium import Consortium, Run


@pytest.fixture(scope="session")
def plain_run(tmp_path_factory):
    """A finished run of the `consortium` fixture's study and sites. Don't change it."""
    return Consortium.create(tmp_path_factory.mktemp("plain")).run()


@pytest.fixture
def finished(consortium, plain_run):
    """A copy of the plain run in this test's `consortium`, to change or resume."""
    return Run(shutil.copytree(plain_run.path, consortium.root / "run"))
