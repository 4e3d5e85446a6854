import json
from pathlib import Path

import pytest

from fedtally.common.study.versions import LATEST_VERSIONS, VersionSettings
from fedtally.server.findings.messages import message_of
from fedtally.server.findings.review import FINDINGS_VERSIONS, review_members
from fedtally.server.run.folder import RunFolder

RUN = Path(__file__).parents[3] / "compat" / "release-0.1.0" / "runs" / "forecast-settled"


@pytest.fixture(scope="module")
def evidence():
    return RunFolder(RUN).evidence.load()


def test_every_version_up_to_the_latest_is_kept():
    assert list(FINDINGS_VERSIONS) == list(range(1, LATEST_VERSIONS["findings"] + 1))


def test_the_study_chooses_the_version(evidence, monkeypatch):
    monkeypatch.setitem(FINDINGS_VERSIONS, 2, lambda evidence, settings: [])
    settings = evidence.metadata.settings
    later = settings.model_copy(update={"versions": VersionSettings(findings=2)})
    assert review_members(evidence, later) == []
    assert len(review_members(evidence, settings)) == len(evidence.examples)


def test_the_first_version_finds_what_the_first_release_stored(evidence):
    members = json.loads((RUN / "report.json").read_bytes())["members"]
    stored = {member["name"]: member["findings"] for member in members}
    reviews = review_members(evidence, evidence.metadata.settings)
    assert any(review.findings for review in reviews)
    for name, review in zip(evidence.prototypes.names, reviews, strict=True):
        found = [(finding.kind, list(finding.classes)) for finding in review.findings]
        assert found == [(finding["kind"], finding["classes"]) for finding in stored[name]]
        for finding in review.findings:
            assert finding.observations
            assert finding.message == message_of(finding.observations)
