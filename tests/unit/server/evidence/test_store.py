import numpy as np

from fedtally.common.protocol.requests import Profile
from fedtally.server.evidence.store import EvidenceStore
from tests.compat.frozen import RELEASE, read_json
from tests.support.consortium import assert_same_weights
from tests.support.tampering import zero_the_end

PROFILE = Profile(examples=12, counts=(6, 6))
TEACHER = {"weight": np.arange(1, 101, dtype=np.float32)}


def test_a_kept_teacher_is_used_only_while_it_is_intact(tmp_path):
    store = EvidenceStore(tmp_path)
    assert store.kept_teacher("ash") is None
    store.save_teacher("ash", PROFILE, TEACHER)
    assert_same_weights(store.kept_teacher("ash").weights, TEACHER)
    assert store.kept_teacher("ash").notes.profile == PROFILE
    zero_the_end(store.teacher_path("ash"), 16)
    assert store.kept_teacher("ash") is None
    store.teacher_path("ash").write_bytes(store.teacher_path("ash").read_bytes()[:50])
    assert store.kept_teacher("ash") is None


def test_format_1_is_given_the_requests_that_its_members_recorded():
    run = RELEASE / "runs/forecast-settled"
    metadata = EvidenceStore(run).load().metadata
    entries = read_json(run / "members/noisy/receipt.json")["entries"]
    assert metadata.requests["noisy"] == {e["sent"]["kind"]: e["sent"]["request"] for e in entries}
    assert (metadata.fedtally_version, set(metadata.versions.values())) == ("0.1.0", {1})
