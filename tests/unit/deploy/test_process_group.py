"""How a group's processes are ended."""

import sys
from contextlib import suppress

import pytest

from fedtally.deploy.processes import new_home, process_group

TIDIES_UP = """
import pathlib, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (pathlib.Path(sys.argv[1]).touch(), sys.exit()))
print("ready", flush=True)
time.sleep(60)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("abort_at_once", "is_interrupted", "tidies_up"),
    [(True, True, False), (True, False, True), (False, True, True)],
)
def test_only_an_aborted_group_gets_no_time_to_write(
    tmp_path, abort_at_once, is_interrupted, tidies_up
):
    home = new_home()
    with suppress(KeyboardInterrupt), process_group(home, abort_at_once=abort_at_once) as group:
        child = group.start(sys.executable, "-c", TIDIES_UP, str(tmp_path / "last"), capture=True)
        with child.stdout:
            assert child.stdout.readline() == b"ready\n"
        if is_interrupted:
            raise KeyboardInterrupt
    assert (tmp_path / "last").exists() == tidies_up
    assert child.poll() is not None
    assert not home.exists()
