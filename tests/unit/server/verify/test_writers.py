"""A run can't escape any check by what it says of the fedtally that wrote it."""

import shutil

import pytest

from fedtally.common.util.build import this_build
from fedtally.server.run.folder import RunFolder
from tests.support.consortium import Consortium, fedtally
from tests.support.tampering import (
    METADATA,
    change,
    change_json,
    remake_checksums,
    republish,
    verify,
)

OLD = {"fedtally_version": "0.1.0", "source_hash": "0" * 64}
OTHER_SOURCE = {"source_hash": "0" * 64}
NEWER = {"fedtally_version": "99.0.0"}


@pytest.fixture(scope="module")
def settled(tmp_path_factory):
    """A new study's run, made whole by today's code."""
    run = Consortium.create(tmp_path_factory.mktemp("writers")).run("--report-only").path
    fedtally("settle", run, "--pool", 1000, "--cost", 90)
    return run


@pytest.fixture
def run(settled, tmp_path):
    return shutil.copytree(settled, tmp_path / "run")


def claim(run, writer):
    """Have report.json say that `writer` wrote it and the pages."""
    change_json(run / "report.json", lambda r: (r.update(writer), r["pages"].update(writer)))


def test_a_run_records_its_fedtally_and_its_formulas_and_all_its_text_is_checked(run):
    folder, today = RunFolder(run), this_build()
    metadata, report = folder.evidence.load().metadata, folder.report()
    assert metadata.build == report.build == report.pages.build == today
    assert folder.manifest().source_hash == today.source_hash
    assert metadata.versions == report.versions
    assert {f"versions.{name}": n for name, n in report.versions.items()}.items() < (
        metadata.agreed.items()
    )
    assert "wasn't checked" not in verify(run)


@pytest.mark.parametrize("writer", [OLD, OTHER_SOURCE, NEWER])
def test_forged_words_fail_whoever_the_report_says_wrote_them(run, writer):
    change(run / "statements/ash.html", "You get ", "You owe ")
    claim(run, writer)
    remake_checksums(run)
    assert "statements/ash.html: it is not" in verify(run, code=1)


def test_a_new_study_cannot_be_passed_off_as_one_from_before_versions(run):
    republish(run, lambda metadata: metadata.update(OLD))
    assert f"{METADATA}: it names fedtally 0.1.0" in verify(run, code=1)


def test_a_forged_figure_fails_even_if_the_evidence_names_another_fedtally(run):
    republish(run, lambda metadata: metadata.update(OTHER_SOURCE))
    fedtally("settle", run, "--pool", 1000)
    claim(run, OTHER_SOURCE)
    remake_checksums(run)
    assert "visible text wasn't checked" in verify(run)
    change(run / "statements/ash.html", "You get ", "You get 1")
    remake_checksums(run)
    assert "statements/ash.html: it is not" in verify(run, code=1)


def test_the_evidence_cannot_name_other_formulas_than_the_rules(run):
    republish(run, lambda metadata: metadata["versions"].update(forecast=7))
    assert f"{METADATA}: versions is not" in verify(run, code=1)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("report.json", lambda report: report.update(schema_version=2)),
        ("report.json", lambda report: report.update(NEWER, metric="a later one")),
        ("report.json", lambda report: report["rules"].update({"versions.forecast": 99})),
        ("settlement.json", lambda settlement: settlement.update(format=2)),
        ("run.json", lambda manifest: manifest.update(format=2)),
    ],
)
def test_altered_is_told_from_needing_a_newer_fedtally(run, name, edit):
    change_json(run / name, edit)
    assert f"{name}: it was changed" in verify(run, code=1)
    remake_checksums(run)
    assert "newer fedtally" in verify(run, code=2)


def test_an_unknown_choice_in_this_fedtallys_own_report_is_an_alteration(run):
    change_json(run / "report.json", lambda report: report.update(metric="a later one"))
    remake_checksums(run)
    assert "report.json: this is missing, damaged or altered" in verify(run, code=1)
