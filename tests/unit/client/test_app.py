"""The ClientApp's answers and refusals, one message at a time."""

import signal
import sys

import pytest

from fedtally.client.site import Site
from fedtally.common.protocol.failures import Fault
from fedtally.common.protocol.requests import (
    Deliver,
    Embed,
    NameQuery,
    ProfileQuery,
    Train,
)
from fedtally.common.protocol.versions import PROTOCOL_VERSION
from fedtally.common.study.study import Study
from tests.support.consortium import Consortium
from tests.support.messages import ask

TRAIN = Train(
    seed=0, round=0, epochs=1, restart_every=1, batch_size=32, learning_rate=0.1, momentum=0.0
)
REQUESTS = [NameQuery(), ProfileQuery(), TRAIN, Embed(extractors=1), Deliver()]


@pytest.fixture(scope="module")
def consortium(tmp_path_factory):
    return Consortium.create(tmp_path_factory.mktemp("consortium"))


@pytest.fixture
def site(consortium, tmp_path):
    study = Study.load(consortium.study)
    return Site("ash", study, study.digest, consortium.sites / "ash.npz", records=tmp_path)


@pytest.mark.parametrize("sent", REQUESTS, ids=lambda sent: type(sent).__name__)
def test_a_request_with_a_field_from_a_later_release_is_refused(site, sent):
    assert ask(site, sent, {"from_a_later_release": 0.1}).error.code == Fault.OTHER_PROTOCOL
    assert list(site.records.iterdir()) == []
    assert ask(site, sent).has_content()


def test_another_protocol_and_another_study_are_told_apart(site):
    assert ask(site, TRAIN, protocol=PROTOCOL_VERSION + 1).error.code == Fault.OTHER_PROTOCOL
    assert ask(site, TRAIN, study="another").error.code == Fault.OTHER_STUDY


def test_a_stop_is_no_error_of_the_members_but_its_own_exit_is(site, monkeypatch):
    def exit_as_flower_does(*_):
        signal.signal(signal.SIGTERM, previous)
        sys.exit(0)

    previous = signal.signal(signal.SIGTERM, exit_as_flower_does)
    try:
        monkeypatch.setattr(Site, "profile", lambda _: sys.exit(0))
        assert ask(site, ProfileQuery()).error.reason == "SystemExit"
        monkeypatch.setattr(Site, "profile", lambda _: signal.raise_signal(signal.SIGTERM))
        with pytest.raises(SystemExit):
            ask(site, ProfileQuery())
    finally:
        signal.signal(signal.SIGTERM, previous)


def test_of_an_error_only_its_type_leaves_the_site(site):
    error = ask(site, TRAIN, {"learning_rate": -1.0}).error
    assert (error.code, error.reason) == (Fault.RAISED, "ValueError")
