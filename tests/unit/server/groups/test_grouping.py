from fedtally.common.study.versions import LATEST_VERSIONS
from fedtally.server.findings.review import review_members
from fedtally.server.groups.grouping import GROUPS_VERSIONS, Grouping, form_groups
from fedtally.server.valuation.valuations import Valuations
from tests.support.stored import EVIDENCE_DIR, load_evidence


def grouping_of(version):
    evidence = load_evidence(EVIDENCE_DIR / "too-few-to-check-labels", {"versions.groups": version})
    reviews = review_members(evidence, evidence.metadata.settings)
    return form_groups(evidence, Valuations.of(evidence), reviews)


def test_every_version_up_to_the_latest_has_its_formula():
    assert list(GROUPS_VERSIONS) == list(range(1, LATEST_VERSIONS["groups"] + 1))


def test_groups_form_by_the_version_that_the_study_agreed_to(monkeypatch):
    class Later(Grouping):
        pass

    new = LATEST_VERSIONS["groups"] + 1
    monkeypatch.setitem(GROUPS_VERSIONS, new, Later)
    monkeypatch.setitem(LATEST_VERSIONS, "groups", new)
    assert type(grouping_of(new)) is Later
    assert type(grouping_of(1)) is Grouping
