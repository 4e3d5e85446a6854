"""The watch on a SuperNode, with a sleeping process in its place and a clock to set."""

import os
import subprocess
from types import SimpleNamespace as Stub

import pytest

from fedtally.deploy.flower_compat.timeouts import OFFLINE_SECONDS
from fedtally.deploy.services import health


@pytest.fixture
def watched(tmp_path, monkeypatch):
    clock, pulse = Stub(now=0), tmp_path / "pulse"
    monkeypatch.setattr(health, "time", Stub(monotonic=lambda: clock.now))
    supernode = health.SuperNode(subprocess.Popen(["sleep", "600"]), pulse)

    def beat():
        pulse.touch()
        os.utime(pulse, (clock.now, clock.now))

    def stays_healthy(seconds, step=1):
        for _ in range(0, seconds, step):
            clock.now += step
            if not supernode.is_healthy():
                return False
        return True

    yield Stub(supernode=supernode, beat=beat, stays_healthy=stays_healthy)
    supernode.stop()
    assert not pulse.exists()


def test_a_supernode_that_lives_on_in_silence_is_ended(watched):
    for _ in range(3):
        watched.beat()
        assert watched.stays_healthy(OFFLINE_SECONDS)
    assert watched.supernode.has_connected
    assert not watched.stays_healthy(2)
    assert watched.supernode.process.poll() is not None


def test_it_has_longer_to_start_but_not_for_ever(watched):
    assert watched.stays_healthy(4 * OFFLINE_SECONDS)
    assert not watched.supernode.has_connected
    assert not watched.stays_healthy(600)


def test_a_pause_of_the_whole_machine_is_not_held_against_it(watched):
    watched.beat()
    assert watched.stays_healthy(7200, step=3600)
